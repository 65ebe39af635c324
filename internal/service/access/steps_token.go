package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const stepsSecretPrefix = secretPrefix + "steps_"

// StepsSecret returns a token that may only send steps, for as long as the given one may send them.
// It is worked out with no server, so a job gets its token even while the server is away. The
// given token cannot be worked out from it.
func StepsSecret(secret string) string {
	if secret == "" || strings.HasPrefix(secret, stepsSecretPrefix) {
		return secret
	}
	return stepsSecretOf(digestOf(secret))
}

// stepsSecretOf starts from a token's digest, because that is all that a server has of it.
func stepsSecretOf(digest string) string {
	mac := hmac.New(sha256.New, []byte(digest))
	mac.Write([]byte(stepsSecretPrefix))
	return stepsSecretPrefix + hex.EncodeToString(mac.Sum(nil)[:16])
}

// noteParent lets the steps token of a token be recognised. The caller holds the mutex.
func (k *Keyring) noteParent(digest string) { k.parents[digestOf(stepsSecretOf(digest))] = digest }
