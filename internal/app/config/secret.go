package config

import (
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// secret reads the file that a key names. It returns "" if the key was left out.
func (r reader) secret(path strictyaml.Located[string]) (string, error) {
	if !path.Given() {
		return "", nil
	}
	secret, err := process.ReadSecret(r.resolvePath(path.Value))
	return secret, path.Wrap(err)
}
