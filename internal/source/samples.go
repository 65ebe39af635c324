package source

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/sample"
	"github.com/gputally/gputally/internal/words"
)

// SampleOptions say how to read telemetry, and where it goes.
type SampleOptions struct {
	Unit        int64 // of line protocol's timestamps, in nanoseconds; 0 tells it from their size
	DefaultTime int64 // for samples that have none
	// Take is given each good row as it is read. If it is nil they are only counted.
	Take func(*sample.Row) error
}

// Samples is the sample.Sink of a file. It fills the file's result.
type Samples struct {
	SampleOptions
	*Result
	// Untimed counts the samples that were given DefaultTime.
	Untimed int
	tables  map[string]bool
}

// NewSamples starts reading a file of telemetry.
func NewSamples(kind string, options *Options, out *Result) *Samples {
	out.Kind, out.IsTelemetry = kind, true
	return &Samples{SampleOptions: options.Samples, Result: out, tables: map[string]bool{}}
}

// Add counts a row, and passes it on.
func (s *Samples) Add(row *sample.Row) error {
	if rejection := row.Tidy(); rejection != nil {
		s.Reject(*rejection)
		return nil
	}
	if s.Report.Records++; len(row.Fields) == 0 {
		s.Skip("samples with no reading")
		return nil
	}
	s.Samples++
	s.Mention(fleet.Time(sample.Floor(row.Time, sample.Millisecond) / sample.Millisecond))
	if !s.tables[row.Table] && len(s.tables) < MaxProblems {
		s.tables[strings.Clone(row.Table)] = true
	}
	if s.Take == nil {
		return nil
	}
	return s.Take(row)
}

// Reject notes a problem.
func (s *Samples) Reject(r sample.Rejection) {
	s.Problem(r.Line, r.Message)
	s.Rejected[r.Cause]++
}

// Close completes the result.
func (s *Samples) Close(zone *time.Location) {
	s.Tables = append(s.Tables, slices.Sorted(maps.Keys(s.tables))...)
	if s.Untimed > 0 {
		s.Warn("%s had no timestamp, and got %s; give another time with --time.",
			words.Count(s.Untimed, "sample"), time.Unix(0, s.DefaultTime).In(zone).Format(time.RFC3339))
	}
}
