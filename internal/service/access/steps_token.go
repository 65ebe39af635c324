package access

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

const stepsSecretPrefix = secretPrefix + "steps_"

// StepsSecret derives from a token another that may only send steps, for as long as the first may
// send them. Deriving it needs no server, so a job gets its token even while the server is down.
// The original token cannot be worked out from the derived one.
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

// addStepsToken lets the steps token of a token be recognised. The caller holds the mutex.
func (k *Keyring) addStepsToken(parentDigest string) {
	k.parents[digestOf(stepsSecretOf(parentDigest))] = parentDigest
}

// identifyStepsToken accepts a steps token only while its parent is valid and may send steps. The
// caller holds the mutex.
func (k *Keyring) identifyStepsToken(digest string) (Identity, bool) {
	who, ok := k.identifyToken(k.parents[digest])
	if !ok || who.Refusal(SendingSteps) != "" {
		return Identity{}, false
	}
	who.Rights = Rights{Role: Steps, Scope: fleet.AllAccounts()}
	return who, true
}
