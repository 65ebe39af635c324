package storetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source/influx"
	"github.com/gputally/gputally/internal/store"
)

// OpenSamples opens the sample store that dir stands for, with a test's clock.
type OpenSamples func(t *testing.T, dir string, now func() time.Time, limits sample.Limits) store.Samples

// Noon is where the clock of a SampleStore starts: 2026-11-30T12:00:00Z, in Unix seconds.
const Noon = 1796040000

const (
	secondsPerHour = 3600
	secondsPerDay  = 24 * secondsPerHour
)

// SampleStore lets a test write to a store in line protocol, and check it with SQL.
type SampleStore struct {
	store.Samples
	T   *testing.T
	Dir string
	// Seconds is the store's clock, which moves only when the test moves it.
	Seconds atomic.Int64

	limits sample.Limits
	open   OpenSamples
}

// NewSampleStore opens an empty store, and closes it when the test ends.
func NewSampleStore(t *testing.T, open OpenSamples, limits sample.Limits) *SampleStore {
	s := &SampleStore{
		T:      t,
		Dir:    t.TempDir(),
		limits: limits,
		open:   open,
	}
	s.Seconds.Store(Noon)
	s.Reopen()
	t.Cleanup(func() { s.Must(s.Close()) })
	return s
}

// Must ends the test on an error.
func (s *SampleStore) Must(err error) {
	s.T.Helper()
	must(s.T, err)
}

func (s *SampleStore) now() time.Time { return time.Unix(s.Seconds.Load(), 0) }

// Reopen closes the store and opens it again.
func (s *SampleStore) Reopen() {
	if s.Samples != nil {
		s.Must(s.Close())
	}
	s.Samples = s.open(s.T, s.Dir, s.now, s.limits)
}

func (s *SampleStore) compact() {
	s.T.Helper()
	s.Must(s.Compact(s.T.Context()))
}

// Retain sets how long the raw rows of a table are kept, or with "" those of all tables.
func (s *SampleStore) Retain(table string, hours sample.Retention) {
	s.T.Helper()
	s.Must(s.SetRetention(s.T.Context(), table, store.RetentionChange{Raw: &hours}))
}

// Try writes lines whose times are in seconds, and returns the text of the rejections.
func (s *SampleStore) Try(lines ...string) string {
	s.T.Helper()
	var sink sampletest.Sink
	parser := influx.Parser{Unit: int64(time.Second), DefaultTime: s.now().UnixNano()}
	s.Must(parser.Parse(strings.Join(lines, "\n"), &sink))
	_, rejected, err := s.Write(s.T.Context(), sink.Rows)
	s.Must(err)
	return strings.Trim(fmt.Sprint(append(sink.Rejected, rejected...)), "[]")
}

// Put is like Try, for lines that must all be taken.
func (s *SampleStore) Put(lines ...string) {
	s.T.Helper()
	rejected := s.Try(lines...)
	if rejected != "" {
		s.T.Fatal("rejected:", rejected)
	}
}

func (s *SampleStore) wantRejection(line, why string) {
	s.T.Helper()
	got := s.Try(line)
	if !strings.Contains(got, why) {
		s.T.Errorf("%s: rejected with %q, want %q", line, got, why)
	}
}

// Select returns the JSON of a query's rows.
func (s *SampleStore) Select(sql string) string {
	s.T.Helper()
	return s.rowsOf(store.Query{SQL: sql})
}

func (s *SampleStore) rowsOf(query store.Query) string {
	s.T.Helper()
	result, err := s.Query(s.T.Context(), fleet.AllAccounts(), query)
	if err != nil {
		s.T.Fatalf("%s: %v", query.SQL, err)
	}
	return string(result.Rows)
}

// Want checks the JSON of a query's rows.
func (s *SampleStore) Want(sql, rows string) {
	s.T.Helper()
	got := s.Select(sql)
	if got != rows {
		s.T.Fatalf("%s\n got %.2000s\nwant %.2000s", sql, got, rows)
	}
}

// WantAlways checks a query now, after a restart, and after compaction.
func (s *SampleStore) WantAlways(sql, rows string) {
	s.T.Helper()
	s.Want(sql, rows)
	s.Reopen()
	s.Want(sql, rows)
	s.compact()
	s.Want(sql, rows)
}

// WantRefusal checks that a query fails with a store.QueryError whose text includes why.
func (s *SampleStore) WantRefusal(query store.Query, why string) {
	s.T.Helper()
	_, err := s.Query(s.T.Context(), fleet.AllAccounts(), query)
	if !errors.As(err, new(store.QueryError)) || !strings.Contains(err.Error(), why) {
		s.T.Errorf("%.200s: %v, want %s", query.SQL, err, why)
	}
}

// Search returns the messages of the log lines that a search finds, joined by |, and the page's Next.
func (s *SampleStore) Search(search store.LogSearch) (messages string, next int64) {
	s.T.Helper()
	page, err := s.Logs(s.T.Context(), fleet.AllAccounts(), search)
	s.Must(err)
	var found []string
	for _, line := range page.Lines {
		found = append(found, *line.Message)
	}
	return strings.Join(found, "|"), page.Next
}

// trueAsJSON returns how a result shows true, which is as 1 in an engine that has no booleans.
func (s *SampleStore) trueAsJSON() string {
	_, err := s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{SQL: "SELECT true"})
	if errors.As(err, new(store.QueryError)) {
		return "1"
	}
	return "true"
}

func (s *SampleStore) toJSON(value any) string {
	text, err := json.Marshal(value)
	s.Must(err)
	return string(text)
}
