package part

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/gputally/gputally/internal/model/sample"
)

// Sorter puts the journal's packed rows in the order of a file. The rows stay packed until they are
// written, since a sparse table would take many times the memory if it were held by column.
//
// This file has the first half of the work, which is to index the rows. periods.go sorts and reads them.
type Sorter struct {
	table sample.Table
	shape *Shape
	index *sample.ColumnIndex

	entries  []entry
	mappings []*columnMapping
	// series has the tags of each series, sorted by column, and extents has its first and last time.
	// Both are indexed by the series' id.
	series  [][]tagValue
	extents []Extent
	// seriesIDs finds the id of a series: first by which tag columns it has, then by their packed values.
	seriesIDs map[string]map[string]int32
	// surveys has one entry for each column. They count duplicate rows too.
	surveys []columnSurvey
}

// entry is one packed row, with what is needed to sort it.
type entry struct {
	// at is positioned to unpack the row.
	at   sample.Unpacker
	time int64
	// order and line are the values of sample.OrderColumn and sample.LineColumn, for a log line.
	order, line int64
	// series and mapping are indexes into those lists of the Sorter.
	series, mapping int32
}

type tagValue struct {
	column int
	text   string
}

// columnMapping gives the column of each tag and field, for consecutive packed rows with the same keys.
type columnMapping struct {
	tags []int
	// fields has noColumn for a field that is repeated later in the row, since the last one counts.
	fields []int
	// seriesIDs is the Sorter's map for these tags.
	seriesIDs map[string]int32
}

// Extent is the first and the last time of a series.
type Extent struct {
	// Digest is a hash of the series' tag values. Other series may have the same one.
	Digest      uint64
	First, Last int64
}

// NewSorter returns a sorter with room for some rows of a table.
func NewSorter(t sample.Table, rows int) *Sorter {
	shape := ShapeOf(t)
	return &Sorter{
		table:     t,
		shape:     shape,
		index:     sample.NewColumnIndex(t.Columns),
		entries:   make([]entry, 0, rows),
		seriesIDs: map[string]map[string]int32{},
		surveys:   make([]columnSurvey, len(shape.Columns)),
	}
}

// Extents yields the extent of each series.
func (s *Sorter) Extents() iter.Seq[Extent] { return slices.Values(s.extents) }

// Add takes rows that were written after all those added before. The first gets the given order, and
// the others count on from it.
func (s *Sorter) Add(packed string, order int64) error {
	var row sample.RawRow
	var logLine sample.Row
	for rows := sample.Unpack(packed); rows.More(); order++ {
		e := entry{at: rows, order: order}
		previousNames := row.Shape
		if err := rows.NextRaw(&row); err != nil {
			return err
		}
		if row.Shape != previousNames {
			if err := s.addMapping(row.Shape); err != nil {
				return err
			}
		}
		e.time = row.Time
		e.mapping = int32(len(s.mappings) - 1)
		mapping := s.mappings[e.mapping]
		e.series = s.seriesID(mapping, &row)

		extent := &s.extents[e.series]
		extent.First = min(extent.First, e.time)
		extent.Last = max(extent.Last, e.time)
		s.survey(mapping, &row)

		if s.table.IsLog() {
			again := e.at
			_ = again.Next(&logLine) // The row has just been read without error.
			e.line = logLine.LineDigest()
			s.surveys[s.shape.lineColumn].count++
			s.surveys[s.shape.orderColumn()].count++
		}
		s.entries = append(s.entries, e)
	}
	return nil
}

var errNoColumn = errors.New("a stored row has a column that its table lacks")

func (s *Sorter) addMapping(names *sample.Row) error {
	mapping := &columnMapping{}
	for i, tag := range names.Tags {
		mapping.tags = append(mapping.tags, s.index.Tag(i, tag.Key))
	}
	for i, field := range names.Fields {
		mapping.fields = append(mapping.fields, s.index.Field(i, field.Key))
	}
	if slices.Contains(mapping.tags, noColumn) || slices.Contains(mapping.fields, noColumn) {
		return errNoColumn
	}
	for i, column := range mapping.fields {
		if slices.Contains(mapping.fields[i+1:], column) {
			mapping.fields[i] = noColumn
		}
	}

	key := fmt.Sprint(mapping.tags)
	if s.seriesIDs[key] == nil {
		s.seriesIDs[key] = map[string]int32{}
	}
	mapping.seriesIDs = s.seriesIDs[key]
	s.mappings = append(s.mappings, mapping)
	return nil
}

// seriesID returns the id of a row's series, and adds the series if it is new.
func (s *Sorter) seriesID(mapping *columnMapping, row *sample.RawRow) int32 {
	if id, ok := mapping.seriesIDs[row.PackedTags]; ok {
		return id
	}
	tags := make([]tagValue, len(mapping.tags))
	for i, column := range mapping.tags {
		tags[i] = tagValue{column: column, text: row.Tags[i]}
	}
	slices.SortFunc(tags, func(a, b tagValue) int { return cmp.Compare(a.column, b.column) })

	id := int32(len(s.series))
	mapping.seriesIDs[row.PackedTags] = id
	s.series = append(s.series, tags)
	s.extents = append(s.extents, Extent{
		Digest: xxhash.Sum64String(row.PackedTags),
		First:  row.Time,
		Last:   row.Time,
	})
	return id
}

// fieldBits returns a field's value in the kind of its column, which may have been widened since the
// row was written.
func (s *Sorter) fieldBits(row *sample.RawRow, field, column int) uint64 {
	kind := row.Shape.Fields[field].Kind
	if kind != s.shape.Columns[column].Kind {
		return widenToFloat(kind, row.Bits[field])
	}
	return row.Bits[field]
}

func (s *Sorter) survey(mapping *columnMapping, row *sample.RawRow) {
	for _, column := range mapping.tags {
		s.surveys[column].count++
	}
	for field, column := range mapping.fields {
		if column < 0 {
			continue
		}
		s.surveys[column].count++
		if s.shape.Columns[column].Kind == sample.Float {
			s.surveys[column].addFloat(s.fieldBits(row, field, column))
		}
	}
}
