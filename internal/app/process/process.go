// Package process has what every gputally process takes from its surroundings: its version, log, data
// directory, token and time zone, and the tuning of its garbage collector.
package process

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// NewLogger returns a log in the format "text" or "json". Empty values mean text, at the level info.
func NewLogger(out io.Writer, format, level string) (*slog.Logger, error) {
	var least slog.Level
	if least.UnmarshalText([]byte(cmp.Or(level, "info"))) != nil {
		return nil, errs.New(errs.Malformed, "there is no log level %.40q; use debug, info, warn or error", level)
	}
	options := &slog.HandlerOptions{Level: least}
	switch strings.ToLower(format) {
	case "", "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, errs.New(errs.Malformed, "there is no log format %.40q; use text or json", format)
}

// Announce says where a process is serving: as a plain sentence for people, or as an entry of a JSON log.
func Announce(stderr io.Writer, log *slog.Logger, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if _, isJSON := log.Handler().(*slog.JSONHandler); isJSON {
		log.Info(message)
		return
	}
	fmt.Fprintln(stderr, message)
}

// DataDir returns a server's data directory: the one given, or else $GPUTALLY_DATA, or else the default.
func DataDir(given string) (string, error) {
	if dir := cmp.Or(given, os.Getenv("GPUTALLY_DATA")); dir != "" {
		return dir, nil
	}
	return DefaultDataDir()
}

// DefaultDataDir returns ~/.local/share/gputally, or its place under $XDG_DATA_HOME.
func DefaultDataDir() (string, error) {
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return filepath.Join(base, "gputally"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", errs.New(errs.Malformed, "name a data directory with --data: %v", err)
	}
	return filepath.Join(home, ".local", "share", "gputally"), nil
}

// ReadToken reads a token from a file, or else from the environment. No flag takes the token itself,
// since other users can see a process's arguments.
func ReadToken(path string) (string, error) {
	if file := cmp.Or(path, os.Getenv("GPUTALLY_TOKEN_FILE")); file != "" {
		return ReadSecret(file)
	}
	return strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN")), nil
}

// ReadSecret reads a file that holds a token or a password on one line.
func ReadSecret(path string) (string, error) {
	text, err := strictyaml.ReadFile(path)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(string(literal.UTF8(text)))
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return "", fmt.Errorf("%s: a token file holds one line", path)
	}
	return secret, nil
}

// Login returns the name of the person who runs this process, even under sudo, or "".
func Login() string {
	current, err := user.Current()
	if err != nil {
		return ""
	}
	return cmp.Or(os.Getenv("SUDO_USER"), current.Username)
}
