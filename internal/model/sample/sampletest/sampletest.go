// Package sampletest helps to test the readers of samples. A test passes a Sink to a reader, and compares the sink's
// String with the rows that it expects.
package sampletest

import (
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// Sink is a sample.Sink that keeps everything that it is given. It tidies the rows, as a store would.
type Sink struct {
	sample.Batch
	Rejected []sample.Rejection
}

// Add keeps a row, unless tidying rejects it or leaves it with no fields.
func (s *Sink) Add(row *sample.Row) error {
	if rejection := row.Normalize(); rejection != nil {
		s.Reject(*rejection)
		return nil
	}
	if len(row.Fields) > 0 {
		s.Batch.Add(row)
	}
	return nil
}

// Reject keeps a rejection.
func (s *Sink) Reject(r sample.Rejection) { s.Rejected = append(s.Rejected, r) }

// String returns a line for each row, and then a line that starts with "!" for each rejection.
func (s *Sink) String() string {
	var lines []string
	for _, row := range s.Rows {
		lines = append(lines, Format(row))
	}
	for _, rejection := range s.Rejected {
		lines = append(lines, "! "+rejection.String())
	}
	return strings.Join(lines, "\n")
}

var valueFormats = map[sample.Kind]string{
	sample.Float: "%v",
	sample.Int:   "%di",
	sample.Uint:  "%du",
	sample.Bool:  "%v",
	sample.Text:  "%q",
}

// Format formats a row much as InfluxDB's line protocol does, but with no names escaped.
func Format(row sample.Row) string {
	series := []string{row.Table}
	for _, tag := range row.Tags {
		series = append(series, tag.Key+"="+tag.Value)
	}
	var fields []string
	for _, field := range row.Fields {
		fields = append(fields, field.Key+"="+fmt.Sprintf(valueFormats[field.Kind], field.Any()))
	}
	return fmt.Sprintf("%s %s %d", strings.Join(series, ","), strings.Join(fields, ","), row.Time)
}
