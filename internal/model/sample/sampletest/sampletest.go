// Package sampletest helps to test readers of samples.
package sampletest

import (
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// Sink keeps all that it is given, tidied as a store would.
type Sink struct {
	sample.Batch
	Rejected []sample.Rejection
}

// Add keeps a row that has any reading.
func (s *Sink) Add(row *sample.Row) error {
	if rejection := row.Tidy(); rejection != nil {
		s.Reject(*rejection)
	} else if len(row.Fields) > 0 {
		s.Batch.Add(row)
	}
	return nil
}

// Reject keeps a rejection.
func (s *Sink) Reject(r sample.Rejection) { s.Rejected = append(s.Rejected, r) }

// String spells the rows and then the rejections, one to a line.
func (s *Sink) String() string {
	var lines []string
	for _, row := range s.Rows {
		lines = append(lines, Spell(row))
	}
	for _, r := range s.Rejected {
		lines = append(lines, "! "+r.String())
	}
	return strings.Join(lines, "\n")
}

// Spell writes a row much as line protocol does, but with nothing escaped.
func Spell(row sample.Row) string {
	head := []string{row.Table}
	for _, tag := range row.Tags {
		head = append(head, tag.Key+"="+tag.Value)
	}
	var fields []string
	for _, f := range row.Fields {
		format := map[sample.Kind]string{sample.Float: "%v", sample.Int: "%di", sample.Uint: "%du", sample.Bool: "%v", sample.Text: "%q"}[f.Kind]
		fields = append(fields, f.Key+"="+fmt.Sprintf(format, f.Any()))
	}
	return fmt.Sprintf("%s %s %d", strings.Join(head, ","), strings.Join(fields, ","), row.Time)
}
