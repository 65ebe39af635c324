package clickhouse

import (
	"fmt"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/cespare/xxhash/v2"

	"github.com/gputally/gputally/internal/model/sample"
)

// The journal holds the rows of all tables, so a write is one insert on each shard and needs no DDL.
//
// A row's tags are one array, in the order of the table's tags. Its fields are in three pairs of arrays, for
// floats, whole numbers and texts. The first array of a pair has the indexes of the fields' columns, and the
// second has their values.
var journalColumns = []string{
	"generation", "seq", "arrived", "table_id", "series", "time", "line", "tags",
	"float_columns", "floats", "whole_columns", "wholes", "text_columns", "texts",
}

// journalRow is a row of the journal, apart from the columns that its commit fills in.
type journalRow struct {
	table  *table
	series uint64
	// line is the digest of a log line, and zero for other rows.
	time, line                              int64
	tags, texts                             []string
	floatColumns, wholeColumns, textColumns []uint32
	floats                                  []float64
	wholes                                  []uint64
}

// appendTo passes the values in the order of journalColumns.
func (r *journalRow) appendTo(batch driver.Batch, generation, seq, arrived int64) error {
	return batch.Append(generation, seq, arrived, r.table.ID, r.series, r.time, r.line, r.tags,
		r.floatColumns, r.floats, r.wholeColumns, r.wholes, r.textColumns, r.texts)
}

// isStoredWhole reports whether a column's values go in the journal as whole numbers. Only those of a column
// that can never widen do. All other numbers go as floats, so that they read the same after it has widened.
func isStoredWhole(column sample.Column) bool {
	return column.Fixed && (column.Kind == sample.Int || column.Kind == sample.Uint)
}

// journalValue returns the expression that reads a column of a table from a row of the journal.
func journalValue(t sample.Table, index int) string {
	column := t.Columns[index]
	// For the kind "float", lookUp searches float_columns and reads from floats.
	lookUp := func(kind, otherwise string) string {
		value := fmt.Sprintf("%ss[indexOf(%[1]s_columns, %d)]", kind, index)
		converted := "to" + engineTypes[column.Kind] + "(" + value + ")"
		return fmt.Sprintf("if(has(%s_columns, %d), %s, %s)", kind, index, converted, otherwise)
	}
	switch {
	case column.Tag:
		return fmt.Sprintf("tags[%d]", slices.Index(tagColumns(t), index)+1) // ClickHouse counts from 1.
	case column.Kind == sample.Text:
		return lookUp("text", "NULL")
	case isStoredWhole(column):
		// Rows from before the column became fixed have it as a float.
		return lookUp("whole", lookUp("float", "NULL"))
	}
	return lookUp("float", "NULL")
}

// rowEncoder makes journal rows for one table, as it was defined when the encoder was made.
type rowEncoder struct {
	table      *table
	definition sample.Table
	index      *sample.ColumnIndex
	// tagPositions has, for each column that is a tag, its position among the table's tags.
	tagPositions []int
	tagCount     int
}

// newRowEncoder must be called under the store's mutex. The encoder then needs no lock.
func newRowEncoder(t *table) *rowEncoder {
	e := &rowEncoder{
		table:        t,
		definition:   t.Table,
		index:        sample.NewColumnIndex(t.Columns),
		tagPositions: make([]int, len(t.Columns)),
	}
	for i, column := range t.Columns {
		if column.Tag {
			e.tagPositions[i] = e.tagCount
			e.tagCount++
		}
	}
	return e
}

// encode takes a row that the table has admitted.
func (e *rowEncoder) encode(row *sample.Row) journalRow {
	count := len(row.Fields)
	out := journalRow{
		table:        e.table,
		time:         row.Time,
		tags:         make([]string, e.tagCount),
		floatColumns: make([]uint32, 0, count),
		floats:       make([]float64, 0, count),
	}
	for i, tag := range row.Tags {
		out.tags[e.tagPositions[e.index.Tag(i, tag.Key)]] = tag.Value
	}
	out.series = seriesDigest(out.tags)
	if e.definition.IsLog() {
		out.line = row.LineDigest()
	}

	// Fields are listed last to first. If a row has a field twice the last one counts, and indexOf finds the first.
	for i := range count {
		field := &row.Fields[count-1-i]
		column := e.index.Field(i, field.Key)
		switch {
		case field.Kind == sample.Text:
			out.textColumns = append(out.textColumns, uint32(column))
			out.texts = append(out.texts, field.Text)
		case isStoredWhole(e.definition.Columns[column]):
			out.wholeColumns = append(out.wholeColumns, uint32(column))
			out.wholes = append(out.wholes, field.Bits)
		default:
			out.floatColumns = append(out.floatColumns, uint32(column))
			out.floats = append(out.floats, field.Float())
		}
	}
	return out
}

// seriesDigest chooses a row's shard, and sorts it there. It is stored, so it must never change, and it stays
// the same when the table gains a tag. Rows are merged by their tags themselves, so a collision does no harm.
func seriesDigest(tags []string) uint64 {
	const goldenRatio = 0x9e3779b97f4a7c15
	var digest uint64
	for position, value := range tags {
		if value != "" {
			mixed := (xxhash.Sum64String(value) + uint64(position)) * goldenRatio
			digest += mixed ^ mixed>>32
		}
	}
	return digest
}
