package clickhouse

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/cespare/xxhash/v2"

	"github.com/gputally/gputally/internal/model/sample"
)

// The journal has the rows of all tables, so a write is one insert on each shard
// and needs no DDL. Tags are listed in the order of the table's. Fields are listed
// with the places of their columns. A number is a float unless its column is of
// integers for good, so its rows are read the same way once a column has widened.
var journalColumns = []string{
	"generation", "seq", "arrived", "table_id", "series", "time", "line", "tags",
	"float_columns", "floats", "whole_columns", "wholes", "text_columns", "texts",
}

type journalRow struct {
	table                                   *table
	series                                  uint64
	time, line                              int64
	tags, texts                             []string
	floatColumns, wholeColumns, textColumns []uint32
	floats                                  []float64
	wholes                                  []uint64
}

func (r *journalRow) appendTo(batch driver.Batch, generation, seq, arrived int64) error {
	return batch.Append(generation, seq, arrived, r.table.ID, r.series, r.time, r.line, r.tags,
		r.floatColumns, r.floats, r.wholeColumns, r.wholes, r.textColumns, r.texts)
}

func isWhole(c sample.Column) bool { return c.Fixed && (c.Kind == sample.Int || c.Kind == sample.Uint) }

// fromJournal is the expression for a column of a table.
func fromJournal(t sample.Table, place int) string {
	lookUp := func(kind, otherwise string) string {
		return fmt.Sprintf("if(has(%s_columns, %d), to%s(%[1]ss[indexOf(%[1]s_columns, %[2]d)]), %[4]s)", kind, place, engineTypes[t.Columns[place].Kind], otherwise)
	}
	switch c := t.Columns[place]; {
	case c.Tag:
		return fmt.Sprintf("tags[%d]", tagsBefore(t, place)+1)
	case c.Kind == sample.Text:
		return lookUp("text", "NULL")
	case isWhole(c):
		return lookUp("whole", lookUp("float", "NULL"))
	}
	return lookUp("float", "NULL")
}

func tagsBefore(t sample.Table, place int) (count int) {
	for _, c := range t.Columns[:place] {
		if c.Tag {
			count++
		}
	}
	return count
}

// encoder makes journal rows of those that a table has taken.
type encoder struct {
	table      *table
	definition sample.Table
	index      *sample.Index
	tagPlaces  []int // by column
	tags       int
}

func newEncoder(t *table) *encoder {
	e := &encoder{table: t, definition: t.Table, index: sample.NewIndex(t.Columns), tagPlaces: make([]int, len(t.Columns))}
	for i, c := range t.Columns {
		if c.Tag {
			e.tagPlaces[i] = e.tags
			e.tags++
		}
	}
	return e
}

func (e *encoder) tagsOf(row *sample.Row) []string {
	tags := make([]string, e.tags)
	for i, tag := range row.Tags {
		tags[e.tagPlaces[e.index.Tag(i, tag.Key)]] = tag.Value
	}
	return tags
}

func (e *encoder) encode(row *sample.Row) journalRow {
	n := len(row.Fields)
	out := journalRow{table: e.table, time: row.Time, tags: e.tagsOf(row), floatColumns: make([]uint32, 0, n), floats: make([]float64, 0, n)}
	if out.series = seriesOf(out.tags); e.definition.IsLog() {
		out.line = row.LineDigest()
	}
	// Of a field that is there twice the last counts, and indexOf finds the first.
	for i := range row.Fields {
		f := &row.Fields[n-1-i]
		switch place := e.index.Field(i, f.Key); {
		case f.Kind == sample.Text:
			out.textColumns, out.texts = append(out.textColumns, uint32(place)), append(out.texts, f.Text)
		case isWhole(e.definition.Columns[place]):
			out.wholeColumns, out.wholes = append(out.wholeColumns, uint32(place)), append(out.wholes, f.Bits)
		default:
			out.floatColumns, out.floats = append(out.floatColumns, uint32(place)), append(out.floats, f.Float())
		}
	}
	return out
}

// seriesOf chooses a row's shard and sorts it there. It is stored, and stays the
// same when the table gains a tag. Rows merge by their tags, so a collision does no harm.
func seriesOf(tags []string) (digest uint64) {
	const odd = 0x9e3779b97f4a7c15
	for place, value := range tags {
		if value != "" {
			mixed := (xxhash.Sum64String(value) + uint64(place)) * odd
			digest += mixed ^ mixed>>32
		}
	}
	return digest
}

// pending is what one generation of the journal has of a table, or may have.
type pending struct {
	generation int64
	rows       int64
	arrived    span
	hours      map[int64]span // the times that it has of each
}

func (t *table) pendingRows() (rows int64) {
	for _, p := range t.pending {
		rows += p.rows
	}
	return rows
}

// note adds rows of one hour. Generations come in order.
func (t *table) note(generation, rows int64, times, arrived span) {
	if n := len(t.pending); n == 0 || t.pending[n-1].generation != generation {
		t.pending = append(t.pending, &pending{generation: generation, hours: map[int64]span{}})
	}
	p, hour := t.pending[len(t.pending)-1], sample.Floor(times.From, sample.Hour)
	p.rows, p.arrived, p.hours[hour] = p.rows+rows, p.arrived.hull(arrived), p.hours[hour].hull(times)
}

// surveyJournal finds what earlier servers left to be merged.
func (s *Store) surveyJournal(ctx context.Context) error {
	byID := map[int64]*table{}
	for _, t := range s.tables {
		byID[t.ID] = t
	}
	sql := fmt.Sprintf(`SELECT table_id, generation, toInt64(count()), min(time), max(time) + 1, min(arrived), max(arrived) + 1
		FROM %s GROUP BY table_id, generation, intDiv(time, %d) ORDER BY generation`, s.everywhere("journal"), sample.Hour)
	return s.gather(ctx, statement{sql: sql, limit: longTime}, func(found driver.Rows) error {
		var id, generation, rows int64
		var times, arrived span
		err := found.Scan(&id, &generation, &rows, &times.From, &times.To, &arrived.From, &arrived.To)
		if t := byID[id]; err == nil && t != nil && generation >= t.Settled {
			t.note(generation, rows, times, arrived)
		}
		return err
	})
}

// beginGeneration returns its number. All rows of earlier ones have been written.
func (s *Store) beginGeneration() int64 {
	s.committing.Lock()
	defer s.committing.Unlock()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.generation = s.next()
	return s.generation
}

// oldestGeneration is the first that has any of these rows.
func oldestGeneration(list []*pending) int64 {
	if len(list) == 0 {
		return math.MaxInt64
	}
	return list[0].generation
}

func those[T any](list []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), func(one T) bool { return !wanted(one) })
}
