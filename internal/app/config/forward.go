package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// targetYAML is an item of "forward". It has the keys of all types of target; keysOfTarget says which
// of them each type takes.
type targetYAML struct {
	Type   string   `yaml:"type"`
	Name   string   `yaml:"name"`
	Tables []string `yaml:"tables"`
	Queue  diskSize `yaml:"queue"`

	URL          string                     `yaml:"url"`
	TokenFile    strictyaml.Located[string] `yaml:"token_file"`
	User         string                     `yaml:"user"`
	PasswordFile strictyaml.Located[string] `yaml:"password_file"`
	Database     string                     `yaml:"database"`
	Retention    retention                  `yaml:"retention"`

	Path      string    `yaml:"path"`
	Format    string    `yaml:"format"`
	Precision precision `yaml:"precision"`
	FileSize  diskSize  `yaml:"file_size"`
	Keep      count     `yaml:"keep"`
}

// keysOfTarget returns the keys that a type of target takes.
func keysOfTarget(targetType string) []string {
	keys := []string{"type", "name", "tables", "queue"}
	switch targetType {
	case "file":
		return append(keys, "path", "format", "precision", "file_size", "keep")
	case "greptime":
		return append(keys, "url", "user", "password_file", "database", "retention")
	default:
		return append(keys, "url", "token_file", "user", "password_file")
	}
}

// diskSize is the size in bytes of a queue or a file.
type diskSize int64

func (s *diskSize) UnmarshalText(text []byte) error {
	size, err := parseSize(string(text), humanize.MiByte)
	*s = diskSize(size)
	return err
}

// precision is the unit of the timestamps in a file.
type precision time.Duration

func (p *precision) UnmarshalText(text []byte) error {
	unit, err := sample.ParsePrecision(string(text))
	*p = precision(unit)
	return err
}

func (r reader) targets(list []strictyaml.Located[targetYAML]) ([]forward.Target, error) {
	var targets []forward.Target
	for _, item := range list {
		target, err := r.target(item)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(targets, func(other forward.Target) bool { return other.Name == target.Name }) {
			return nil, item.Errorf("two targets are called %q; give each a name", target.Name)
		}
		targets = append(targets, target)
	}
	return targets, nil
}

func (r reader) target(item strictyaml.Located[targetYAML]) (forward.Target, error) {
	written := item.Value
	targetType := fleet.Fold(written.Type)
	if err := checkTargetKeys(item.Position, targetType); err != nil {
		return forward.Target{}, err
	}
	token, err := r.secret(written.TokenFile)
	if err != nil {
		return forward.Target{}, err
	}
	password, err := r.secret(written.PasswordFile)
	if err != nil {
		return forward.Target{}, err
	}
	target := forward.Target{
		Type:       targetType,
		Name:       cmp.Or(written.Name, targetType),
		Tables:     nilIfEmpty(written.Tables),
		QueueBytes: int64(written.Queue),
		URL:        written.URL,
		Token:      token,
		User:       written.User,
		Password:   password,
		Database:   written.Database,
		Path:       r.resolvePath(written.Path),
		Format:     written.Format,
		Precision:  time.Duration(written.Precision),
		FileBytes:  int64(written.FileSize),
		Keep:       int(written.Keep),
	}
	if written.Retention.value != nil {
		target.Retention = *written.Retention.value
	}
	return target, item.Wrap(target.Check())
}

// checkTargetKeys refuses a type that does not exist, and a key that belongs to another type.
func checkTargetKeys(target strictyaml.Position, targetType string) error {
	if !slices.Contains(forward.Types, targetType) {
		return target.Wrap(forward.Target{Type: targetType}.Check())
	}
	allowed := keysOfTarget(targetType)
	for key, value := range target.Keys() {
		if !slices.Contains(allowed, key) {
			return value.Errorf("a target of type %s takes only %s", targetType, strings.Join(allowed, ", "))
		}
	}
	return nil
}
