package forward

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/text/words"
)

// Target is a place to send samples to.
type Target struct {
	// Name names the target's queue, and labels its metrics.
	Name string
	// Type is one of Types.
	Type string
	// Tables selects tables by name, where * matches anything. If it is empty, all tables are sent.
	Tables     []string
	QueueBytes int64
	// Linger is the pause after a small request, which lets rows gather for the next one.
	Linger time.Duration

	// These apply to a file. Keep is the number of rotated files to keep.
	Path, Format string
	Precision    time.Duration
	FileBytes    int64
	Keep         int

	// These apply to every other type.
	URL, Token, User, Password string

	// These apply to GreptimeDB. Without a Retention, each of its tables gets the retention of ours.
	Database  string
	Retention sample.Retention
}

const (
	typeFile            = "file"
	typeInflux          = "influx"
	typeVictoriaMetrics = "victoriametrics"
	typeGreptime        = "greptime"
	typeOTLP            = "otlp"
)

// Types lists the kinds of target.
var Types = []string{typeFile, typeInflux, typeVictoriaMetrics, typeGreptime, typeOTLP}

// Retentions returns how long we keep the raw rows of each table.
type Retentions func(context.Context) (map[string]sample.Retention, error)

// Check finds what is wrong with a target's settings, without contacting it.
func (t Target) Check() error {
	_, err := newSender(t, nil, nil)
	return err
}

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// checkCommonSettings checks the settings that every type of target has.
func (t Target) checkCommonSettings() error {
	if !slices.Contains(Types, t.Type) {
		return fmt.Errorf("there is no type %.40q; %s", t.Type, words.Suggest(t.Type, Types))
	}
	if !namePattern.MatchString(t.Name) {
		return fmt.Errorf("the name %.80q must be of small letters, digits, - and _", t.Name)
	}
	for _, pattern := range t.Tables {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("tables: %.80q: %w", pattern, err)
		}
	}
	return nil
}

// wants reports whether the rows of a table are sent to the target.
func (t Target) wants(table string) bool {
	if len(t.Tables) == 0 {
		return true
	}
	return slices.ContainsFunc(t.Tables, func(pattern string) bool {
		matches, _ := path.Match(sample.CanonicalTableName(pattern), table) // The patterns have been checked.
		// To path.Match, * does not match a slash.
		return matches || pattern == "*"
	})
}

// sender delivers rows to one type of target.
type sender interface {
	// prepare is called before each batch is sent, and now and then while there are no rows.
	prepare(ctx context.Context) error
	// send may change the rows, in ways that do no harm if they are sent again. Any error other than a refusal is
	// a reason to try again.
	send(ctx context.Context, rows []sample.Row) error
	close() error
}

// newSender checks a target, and returns its sender. A sender that uses HTTP stores the skew of each answer in skew.
func newSender(t Target, retentions Retentions, skew *clockSkew) (sender, error) {
	if err := t.checkCommonSettings(); err != nil {
		return nil, err
	}
	if t.Type == typeFile {
		return newFileSender(t)
	}
	address, err := url.Parse(t.URL)
	if err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, errors.New("it needs a url that starts with http:// or https://")
	}
	base := endpoint{
		Target:      t,
		address:     address,
		tokenScheme: "Bearer",
		skew:        skew,
	}
	switch t.Type {
	case typeOTLP:
		return &otlpSender{endpoint: base}, nil
	case typeGreptime:
		return newGreptimeSender(base, retentions), nil
	default:
		return newInfluxSender(base)
	}
}

// refusal is a failure that sending the same rows again would not mend.
type refusal struct {
	cause error
	// rows counts the rows that were refused, wholly or in part.
	rows int
	// split, if it is set, divides the rows into parts, some of which may be accepted when they are sent alone.
	split func([]sample.Row) [][]sample.Row
}

func (r refusal) Error() string { return r.cause.Error() }

func splitInHalves(rows []sample.Row) [][]sample.Row {
	return slices.Collect(slices.Chunk(rows, (len(rows)+1)/2))
}
