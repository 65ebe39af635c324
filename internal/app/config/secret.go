package config

import (
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/text/strictyaml"
)

// ReadSecret reads a file that holds a token, a password or a secret URL on one line.
func ReadSecret(path string) (string, error) {
	text, err := strictyaml.ReadFile(path)
	if err != nil {
		return "", err
	}
	const byteOrderMark = "\uFEFF"
	secret := strings.TrimSpace(strings.TrimPrefix(string(text), byteOrderMark))
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return "", fmt.Errorf("%s: a token file holds one line", path)
	}
	return secret, nil
}

// secret reads the file that a key names. It returns "" if the key was left out.
func (r reader) secret(path strictyaml.Located[string]) (string, error) {
	if !path.Given() {
		return "", nil
	}
	secret, err := ReadSecret(r.resolvePath(path.Value))
	return secret, path.Wrap(err)
}
