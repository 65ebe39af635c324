// Package part reads, writes and merges the Parquet files of a table. A file is
// sorted by tags and then time, has each key once, and never changes.
package part

import (
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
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

// Rows calls visit with one run after another, in order, and can be called again. The
// run is valid only during the call, but its texts stay so.
type Rows func(visit func(Run) error) error

// Between keeps the rows from one time up to, but not at, another.
func (rows Rows) Between(from, to int64) Rows {
	return func(visit func(Run) error) error {
		return rows(func(r Run) error {
			first, _ := slices.BinarySearch(r.Times(), from)
			end, _ := slices.BinarySearch(r.Times(), to)
			if first >= end {
				return nil
			}
			return visit(Run{r.block, r.from + first, r.from + end})
		})
	}
}

// Each visits the rows one at a time, with a value for each column.
func (rows Rows) Each(visit func(time int64, values []sample.Value) error) error {
	var values []sample.Value
	return rows(func(r Run) error {
		if values == nil {
			values = make([]sample.Value, len(r.Columns))
		}
		for i, time := range r.Times() {
			if err := visit(time, r.values(i, values)); err != nil {
				return err
			}
		}
		return nil
	})
}
