package source

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
)

// SampleOptions say how to read telemetry, and where it goes.
type SampleOptions struct {
	Unit        int64  // of line protocol's timestamps, in nanoseconds; 0 tells it from their size
	DefaultTime int64  // for samples that have none
	Node        string // for readings of GPUs that name none
	// Open is called for a file that has samples. If it is nil they are only counted.
	Open func(*Samples) (SampleWriter, error)
}

func (o *SampleOptions) set(f Flags, zone *time.Location) (err error) {
	o.Node = strings.TrimSpace(f.Node)
	if f.Precision != "" {
		if o.Unit, err = sample.ParsePrecision(f.Precision); err != nil {
			return err
		}
	}
	if f.Time != "" {
		at, err := literal.ParseTime(f.Time, zone, 0)
		if err != nil {
			return fmt.Errorf("time: %w", err)
		}
		o.DefaultTime = int64(at) * sample.Millisecond
	}
	return nil
}

// SampleWriter stores a file's rows. It calls Revoke for each that it rejects.
type SampleWriter interface {
	Add(*sample.Row) error
	Flush() error
}

// Samples is the sample.Sink of a file. It fills the file's result.
type Samples struct {
	SampleOptions
	*Result
	// Untimed counts the samples that were given DefaultTime.
	Untimed int
	// Watch, if it is set, sees each good row.
	Watch  func(*sample.Row)
	tables map[string]bool
	writer SampleWriter
}

// ReadSamples runs the reader of a file of telemetry.
func ReadSamples(kind string, options *Options, out *Result, read func(*Samples) error) (err error) {
	out.Kind, out.IsTelemetry = kind, true
	s := &Samples{SampleOptions: options.Samples, Result: out, tables: map[string]bool{}}
	if s.Open != nil {
		if s.writer, err = s.Open(s); err != nil {
			return err
		}
	}
	if err = read(s); err == nil && s.writer != nil {
		err = s.writer.Flush()
	}
	s.Tables = append(s.Tables, slices.Sorted(maps.Keys(s.tables))...)
	if s.Untimed > 0 {
		s.Warn("%s had no timestamp, and got %s; give another time with --time.",
			words.Count(s.Untimed, "sample"), time.Unix(0, s.DefaultTime).In(options.Zone).Format(time.RFC3339))
	}
	return err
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
	if s.Samples++; s.Watch != nil {
		s.Watch(row)
	}
	s.extendSpan(fleet.Time(sample.Floor(row.Time, sample.Millisecond) / sample.Millisecond))
	if !s.tables[row.Table] && len(s.tables) < MaxProblems {
		s.tables[strings.Clone(row.Table)] = true
	}
	if s.writer == nil {
		return nil
	}
	return s.writer.Add(row)
}

// Reject notes a problem.
func (s *Samples) Reject(r sample.Rejection) {
	s.Problem(r.Line, r.Message)
	s.Rejected[r.Cause]++
}

// Revoke makes a problem of a row that was counted as read.
func (s *Samples) Revoke(r sample.Rejection) {
	s.Report.Records, s.Samples = s.Report.Records-1, s.Samples-1
	s.Reject(r)
}
