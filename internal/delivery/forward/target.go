// Package forward sends stored samples on to files and other databases. Each
// target has a queue on disk, so its outages and ours lose nothing.
package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/text/words"
)

// Target is a place to send samples to.
type Target struct {
	// Name is that of its queue, and a label of its metrics.
	Name string
	Type string
	// Tables are names, in which * matches anything. None is all.
	Tables     []string
	QueueBytes int64
	// Linger is the pause after a small request, in which rows gather for the next.
	Linger time.Duration

	// Of a file.
	Path, Format string
	Precision    time.Duration
	FileBytes    int64
	Keep         int

	// Of the others.
	skew                       *atomic.Pointer[time.Duration]
	URL, Token, User, Password string
	// Of GreptimeDB. Without a retention, its tables follow ours.
	Database  string
	Retention sample.Retention
}

// Types are the kinds of target.
var Types = []string{"file", "influx", "victoriametrics", "greptime", "otlp"}

const defaultQueueBytes = 1 << 30

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// Check finds what is wrong with a target, without reaching it.
func (t Target) Check() error {
	_, err := t.sender(nil)
	return err
}

// sender delivers rows to one kind of target.
type sender interface {
	// prepare is called before rows are sent, and now and then when there are none.
	prepare(ctx context.Context) error
	// send may change the rows, in ways that do no harm when they are sent again. Any
	// error but a refusal is a reason to try again.
	send(ctx context.Context, rows []sample.Row) error
	close() error
}

// refusal is a failure that trying again would not mend.
type refusal struct {
	error
	// rows counts those that were refused, wholly or in part.
	rows int
	// retryParts, if it is not nil, splits the rows in the hope that some parts pass.
	retryParts func([]sample.Row) [][]sample.Row
}

func halves(rows []sample.Row) [][]sample.Row {
	return slices.Collect(slices.Chunk(rows, (len(rows)+1)/2))
}

// Retentions returns how long we keep the raw rows of each table.
type Retentions func(context.Context) (map[string]sample.Retention, error)

func (t Target) sender(retentions Retentions) (sender, error) {
	switch {
	case !slices.Contains(Types, t.Type):
		return nil, fmt.Errorf("there is no type %.40q; %s", t.Type, words.Suggest(t.Type, Types))
	case !namePattern.MatchString(t.Name):
		return nil, fmt.Errorf("the name %.80q must be of small letters, digits, - and _", t.Name)
	}
	for _, pattern := range t.Tables {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("tables: %.80q: %w", pattern, err)
		}
	}
	if t.Type == "file" {
		return newFile(t)
	}
	address, err := url.Parse(t.URL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("it needs a url that starts with http:// or https://")
	}
	switch t.Type {
	case "otlp":
		return &otlpSender{endpoint{t, address, "Bearer"}}, nil
	case "greptime":
		return newGreptime(t, address, retentions), nil
	}
	return newInflux(t, address)
}

func (t Target) wants(table string) bool {
	return len(t.Tables) == 0 || slices.ContainsFunc(t.Tables, func(pattern string) bool {
		matches, _ := path.Match(sample.Canonical(pattern), table) // sender has checked it
		return matches || pattern == "*"
	})
}

func (t Target) queueBytes() int64 { return cmp.Or(t.QueueBytes, defaultQueueBytes) }
