package storetest

import (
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

// OpenSamples opens the sample store that dir stands for, on a test's clock.
type OpenSamples func(t *testing.T, dir string, now func() time.Time, limits sample.Limits) store.Samples

// Noon is where the clock of a SampleStore starts: 2026-11-30T12:00:00Z.
const Noon = 1796040000

// SampleStore drives a store in a test, with line protocol and SQL.
type SampleStore struct {
	store.Samples
	T       *testing.T
	Dir     string
	Seconds atomic.Int64 // the clock
	limits  sample.Limits
	open    OpenSamples
}

// NewSampleStore opens an empty store until the test ends.
func NewSampleStore(t *testing.T, open OpenSamples, limits sample.Limits) *SampleStore {
	s := &SampleStore{T: t, Dir: t.TempDir(), limits: limits, open: open}
	s.Seconds.Store(Noon)
	s.Reopen()
	t.Cleanup(func() { s.Must(s.Close()) })
	return s
}

// Must ends the test on an error.
func (s *SampleStore) Must(err error) {
	if s.T.Helper(); err != nil {
		s.T.Fatal(err)
	}
}

// Reopen closes the store and opens it again.
func (s *SampleStore) Reopen() {
	if s.Samples != nil {
		s.Must(s.Close())
	}
	s.Samples = s.open(s.T, s.Dir, func() time.Time { return time.Unix(s.Seconds.Load(), 0) }, s.limits)
}

// Try writes lines whose times are in seconds, and returns the rejections.
func (s *SampleStore) Try(lines ...string) string {
	s.T.Helper()
	var sink sampletest.Sink
	parser := influx.Parser{Unit: int64(time.Second), DefaultTime: s.Seconds.Load() * int64(time.Second)}
	s.Must(parser.Parse(strings.Join(lines, "\n"), &sink))
	_, rejected, err := s.Write(s.T.Context(), sink.Rows)
	s.Must(err)
	return strings.Trim(fmt.Sprint(append(sink.Rejected, rejected...)), "[]")
}

// Put writes lines that must all be taken.
func (s *SampleStore) Put(lines ...string) {
	if s.T.Helper(); s.Try(lines...) != "" {
		s.T.Fatal("rejected:", s.Try(lines...))
	}
}

// Select returns the JSON of a query's rows.
func (s *SampleStore) Select(sql string) string {
	s.T.Helper()
	result, err := s.Query(s.T.Context(), fleet.AllAccounts(), store.Query{SQL: sql})
	if err != nil {
		s.T.Fatalf("%s: %v", sql, err)
	}
	return string(result.Rows)
}

// Want checks the JSON of a query's rows.
func (s *SampleStore) Want(sql, rows string) {
	if got := s.Select(sql); got != rows {
		s.T.Helper()
		s.T.Fatalf("%s\n got %.2000s\nwant %.2000s", sql, got, rows)
	}
}

// WantAlways checks a query now, after a restart and after compaction.
func (s *SampleStore) WantAlways(sql, rows string) {
	s.T.Helper()
	s.Want(sql, rows)
	s.Reopen()
	s.Want(sql, rows)
	s.Must(s.Compact(s.T.Context()))
	s.Want(sql, rows)
}

// Retain sets the retention of raw rows.
func (s *SampleStore) Retain(table string, hours sample.Retention) {
	s.T.Helper()
	s.Must(s.SetRetention(s.T.Context(), table, store.RetentionChange{Raw: &hours}))
}
