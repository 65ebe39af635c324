// Package part reads, writes and merges the Parquet files of a table. A file is
// sorted by tags and then time, has each key once, and never changes.
package part

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/sample"
)

// Shape is the columns that rows have. A file holds those that have any value.
type Shape struct {
	TimeColumn string
	Columns    []sample.Column
	tags       []int
	line       int // the column that tells log lines of one instant apart, or -1
}

// NewShape returns the shape of rows with these columns.
func NewShape(timeColumn string, columns []sample.Column) *Shape {
	s := &Shape{TimeColumn: timeColumn, Columns: columns}
	s.line = slices.IndexFunc(columns, func(c sample.Column) bool { return c.SQL == sample.LineColumn })
	for i, c := range columns {
		if c.Tag {
			s.tags = append(s.tags, i)
		}
	}
	return s
}

// ShapeOf returns the shape of a table's raw rows. Those of logs end with the
// line and order columns.
func ShapeOf(t sample.Table) *Shape {
	if !t.IsLog() {
		return NewShape(t.TimeColumn, t.Columns)
	}
	return NewShape(t.TimeColumn, slices.Concat(t.Columns, []sample.Column{
		{SQL: sample.LineColumn, Kind: sample.Int}, {SQL: sample.OrderColumn, Kind: sample.Int},
	}))
}

// Row has a value, which may be null, for each column of its shape.
type Row struct {
	Time   int64
	Values []sample.Value
}

// NewRow returns a row of nulls.
func (s *Shape) NewRow() *Row { return &Row{Values: make([]sample.Value, len(s.Columns))} }

// Rows calls visit with each row, in order, and can be called again. The row is
// valid only during the call.
type Rows func(visit func(*Row) error) error

// CompareSeries orders rows by their tags. A missing tag sorts first, so a file
// stays sorted when its table gains a tag.
func (s *Shape) CompareSeries(a, b *Row) int {
	for _, i := range s.tags {
		if order := strings.Compare(a.Values[i].Text, b.Values[i].Text); order != 0 {
			return order
		}
	}
	return 0
}

func (s *Shape) compare(a, b *Row) int {
	order := cmp.Or(s.CompareSeries(a, b), cmp.Compare(a.Time, b.Time))
	if order == 0 && s.line >= 0 {
		return cmp.Compare(int64(a.Values[s.line].Bits), int64(b.Values[s.line].Bits))
	}
	return order
}

// Between keeps the rows from one time up to, but not at, another.
func (rows Rows) Between(from, to int64) Rows {
	return func(visit func(*Row) error) error {
		return rows(func(r *Row) error {
			if r.Time < from || r.Time >= to {
				return nil
			}
			return visit(r)
		})
	}
}
