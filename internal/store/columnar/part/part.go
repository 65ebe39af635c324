// Package part reads, writes and merges the Parquet files of a sample table.
//
// A row's key is its tags, which name its series, and its time. A file is sorted by key, has each key
// once, and never changes. Rows travel between the pieces of this package as [Rows], a stream of
// [Run] values, each of which is some consecutive rows of one series, held by column:
//
//	Sorter        sorts the packed rows of the journal into Rows
//	Merge         reads several files as one Rows
//	Survey        finds the most compact Layout for some Rows
//	Writer        writes Rows to a file
//	RollUpWriter  writes their hourly roll-up to a file
//
// This is the hot path of compaction. The code works down one column at a time in tight loops and
// reuses its buffers, so that it allocates nothing for each row.
package part

import (
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// noColumn stands in for the index of a column that does not exist.
const noColumn = -1

// Shape lists the columns of some rows. A file holds only those of them that have any value.
type Shape struct {
	TimeColumn string
	Columns    []sample.Column
	// tagColumns has the indexes of the tags in Columns.
	tagColumns []int
	// lineColumn is the index of sample.LineColumn, which tells apart log lines of one series and
	// time, or noColumn. In a table's shape, sample.OrderColumn follows it.
	lineColumn int
}

// NewShape returns the shape of rows with these columns.
func NewShape(timeColumn string, columns []sample.Column) *Shape {
	s := &Shape{
		TimeColumn: timeColumn,
		Columns:    columns,
		lineColumn: slices.IndexFunc(columns, func(c sample.Column) bool { return c.SQL == sample.LineColumn }),
	}
	for i, column := range columns {
		if column.Tag {
			s.tagColumns = append(s.tagColumns, i)
		}
	}
	return s
}

// ShapeOf returns the shape of a table's raw rows. Log lines have two more columns than their table.
func ShapeOf(t sample.Table) *Shape {
	if !t.IsLog() {
		return NewShape(t.TimeColumn, t.Columns)
	}
	return NewShape(t.TimeColumn, slices.Concat(t.Columns, []sample.Column{
		{SQL: sample.LineColumn, Kind: sample.Int},
		{SQL: sample.OrderColumn, Kind: sample.Int},
	}))
}

func (s *Shape) orderColumn() int { return s.lineColumn + 1 }

// Rows calls visit with one run after another, in order of key. It can be called again to start over.
// A run is valid only during the call, but the strings in it stay valid.
type Rows func(visit func(Run) error) error

// Between keeps the rows whose time is at least from, and less than to.
func (rows Rows) Between(from, to int64) Rows {
	return func(visit func(Run) error) error {
		return rows(func(run Run) error {
			first, _ := slices.BinarySearch(run.Times(), from)
			end, _ := slices.BinarySearch(run.Times(), to)
			if first >= end {
				return nil
			}
			return visit(run.slice(first, end))
		})
	}
}

// Each visits the rows one at a time, with a value for each column.
func (rows Rows) Each(visit func(time int64, values []sample.Value) error) error {
	var values []sample.Value
	return rows(func(run Run) error {
		if values == nil {
			values = make([]sample.Value, len(run.Columns))
		}
		for i, time := range run.Times() {
			run.copyRow(i, values)
			if err := visit(time, values); err != nil {
				return err
			}
		}
		return nil
	})
}
