package part

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/gputally/gputally/internal/model/sample"
)

// Sorter puts packed rows in the order of a file. They stay packed, since a
// sparse table would take many times the memory by column.
type Sorter struct {
	table   sample.Table
	shape   *Shape
	index   *sample.Index
	forms   []*form
	series  [][]tagCell
	extents []Extent                    // of those
	numbers map[string]map[string]int32 // of series: by the columns of their tags, and then the packed values
	entries []entry
	surveys []columnSurvey // of all the rows, as they came
}

type tagCell struct {
	column int
	text   string
}

// form says which columns the values of some packed rows are of.
type form struct {
	tags, fields []int
	numbers      map[string]int32
}

type entry struct {
	at           sample.Unpacker
	time         int64
	order        int64
	line         int64
	series, form int32
}

// NewSorter starts on a number of rows of a table.
func NewSorter(t sample.Table, rows int) *Sorter {
	shape := ShapeOf(t)
	return &Sorter{
		table: t, shape: shape, index: sample.NewIndex(t.Columns), numbers: map[string]map[string]int32{},
		entries: make([]entry, 0, rows), surveys: make([]columnSurvey, len(shape.Columns)),
	}
}

// Add takes rows that were written after those added before. The first has the
// given order, and the others count on from it.
func (s *Sorter) Add(packed string, order int64) error {
	var bare sample.Bare
	var named sample.Row
	for rows := sample.Unpack(packed); rows.More(); order++ {
		e, names := entry{at: rows, order: order}, bare.Names
		err := rows.NextBare(&bare)
		if err == nil && bare.Names != names {
			err = s.addForm(bare.Names)
		}
		if err != nil {
			return err
		}
		f := s.forms[len(s.forms)-1]
		e.time, e.form, e.series = bare.Time, int32(len(s.forms)-1), s.seriesOf(f, &bare)
		extent := &s.extents[e.series]
		extent.First, extent.Last = min(extent.First, e.time), max(extent.Last, e.time)
		for _, column := range f.tags {
			s.surveys[column].count++
		}
		s.survey(f, &bare)
		if s.table.IsLog() {
			again := e.at
			_ = again.Next(&named) // it has just been read
			e.line = named.LineDigest()
			s.surveys[s.shape.line].count++
			s.surveys[s.shape.line+1].count++
		}
		s.entries = append(s.entries, e)
	}
	return nil
}

// Extent is the first and the last time of a series. Others may have the same digest.
type Extent struct {
	Digest      uint64
	First, Last int64
}

// Extents yields that of each series.
func (s *Sorter) Extents() iter.Seq[Extent] { return slices.Values(s.extents) }

var errNoColumn = errors.New("a stored row has a column that its table lacks")

func (s *Sorter) addForm(names *sample.Row) error {
	f := new(form)
	for i, tag := range names.Tags {
		f.tags = append(f.tags, s.index.Tag(i, tag.Key))
	}
	for i, field := range names.Fields {
		f.fields = append(f.fields, s.index.Field(i, field.Key))
	}
	if slices.Contains(f.tags, -1) || slices.Contains(f.fields, -1) {
		return errNoColumn
	}
	for i, column := range f.fields {
		if slices.Contains(f.fields[i+1:], column) {
			f.fields[i] = -1 // of a field that is there twice the last counts
		}
	}
	key := fmt.Sprint(f.tags)
	if s.numbers[key] == nil {
		s.numbers[key] = map[string]int32{}
	}
	f.numbers, s.forms = s.numbers[key], append(s.forms, f)
	return nil
}

func (s *Sorter) seriesOf(f *form, bare *sample.Bare) int32 {
	number, known := f.numbers[bare.PackedTags]
	if !known {
		cells := make([]tagCell, len(f.tags))
		for i, column := range f.tags {
			cells[i] = tagCell{column, bare.Tags[i]}
		}
		slices.SortFunc(cells, func(a, b tagCell) int { return cmp.Compare(a.column, b.column) })
		s.extents = append(s.extents, Extent{xxhash.Sum64String(bare.PackedTags), bare.Time, bare.Time})
		number, f.numbers[bare.PackedTags], s.series = int32(len(s.series)), int32(len(s.series)), append(s.series, cells)
	}
	return number
}

// bitsOf returns a field's value in the kind of its column, which may have widened since.
func (s *Sorter) bitsOf(bare *sample.Bare, field, column int) uint64 {
	if kind := bare.Names.Fields[field].Kind; kind != s.shape.Columns[column].Kind {
		return math.Float64bits(sample.Value{Kind: kind, Bits: bare.Bits[field]}.Float())
	}
	return bare.Bits[field]
}

func (s *Sorter) survey(f *form, bare *sample.Bare) {
	for i, column := range f.fields {
		if column >= 0 {
			if s.surveys[column].count++; s.shape.Columns[column].Kind == sample.Float {
				s.surveys[column].addFloat(s.bitsOf(bare, i, column))
			}
		}
	}
}

// Period is the rows of one file. Its layout is a good guess, which saves reading
// them once more: such a file is soon merged with others.
type Period struct {
	Layout *Layout
	Rows   Rows
}

func (e *entry) hasKeyOf(other *entry) bool {
	return e.series == other.series && e.time == other.time && e.line == other.line
}

func (s *Sorter) layout(order []int32) *Layout {
	layout := emptyLayout()
	layout.draft = true
	for i, at := range order {
		if i == 0 || !s.entries[at].hasKeyOf(&s.entries[order[i-1]]) {
			layout.addRow(s.entries[at].time)
		}
	}
	for i := range s.surveys {
		layout.columns = append(layout.columns, s.surveys[i].layout(s.shape.Columns[i], int64(len(s.entries))))
	}
	return layout
}

// Periods returns the rows, merged and sorted, in one group for each file that
// they should make: one to a day, or to an hour where there are many.
func (s *Sorter) Periods() (periods []Period) {
	for _, day := range s.split(s.sorted(), sample.Day) {
		groups := [][]int32{day}
		if hours := s.split(day, sample.Hour); len(day) >= manyRows*len(hours) {
			groups = hours
		}
		for _, group := range groups {
			periods = append(periods, Period{s.layout(group), s.rows(group)})
		}
	}
	return periods
}

const manyRows = 1000

// sorted returns the places of the entries. A series mostly comes in order, so counting does the work.
func (s *Sorter) sorted() []int32 {
	ends, order := make([]int32, len(s.series)), make([]int32, len(s.entries))
	for i := range s.entries {
		ends[s.entries[i].series]++
	}
	ranked, start := s.rankedSeries(), int32(0)
	for _, series := range ranked {
		ends[series], start = start, start+ends[series]
	}
	for i := range s.entries {
		order[ends[s.entries[i].series]] = int32(i)
		ends[s.entries[i].series]++
	}
	start = 0
	for _, series := range ranked {
		slices.SortFunc(order[start:ends[series]], func(i, j int32) int {
			if a, b := &s.entries[i], &s.entries[j]; a.time != b.time {
				return cmp.Compare(a.time, b.time)
			}
			return cmp.Or(cmp.Compare(s.entries[i].line, s.entries[j].line), cmp.Compare(i, j))
		})
		start = ends[series]
	}
	return order
}

// split keeps the order within each period.
func (s *Sorter) split(order []int32, unit int64) (groups [][]int32) {
	var starts []int64
	for group, i := 0, 0; i < len(order); i++ {
		if time := s.entries[order[i]].time; i == 0 || time < starts[group] || time >= starts[group]+unit {
			var found bool
			if group, found = slices.BinarySearch(starts, sample.Floor(time, unit)); !found {
				starts, groups = slices.Insert(starts, group, sample.Floor(time, unit)), slices.Insert(groups, group, nil)
			}
		}
		groups[group] = append(groups[group], order[i])
	}
	return groups
}

// rankedSeries orders series as compareSeries does, without a whole row for each.
func (s *Sorter) rankedSeries() []int32 {
	order := make([]int32, len(s.series))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortFunc(order, func(i, j int32) int {
		return slices.CompareFunc(s.series[i], s.series[j], func(a, b tagCell) int {
			if a.column != b.column {
				return cmp.Compare(b.column, a.column)
			}
			return cmp.Compare(a.text, b.text)
		})
	})
	return order
}

func (s *Sorter) rows(order []int32) Rows {
	return func(visit func(Run) error) error {
		var bare sample.Bare
		out, size := s.shape.newBlock(), min(len(order), blockRows)
		run := Run{block: out}
		for i, at := range order {
			e := s.entries[at]
			if err := e.at.NextBare(&bare); err != nil {
				return err
			}
			s.overlay(out, size, &e, &bare)
			last := i+1 == len(order)
			if !last && s.entries[order[i+1]].hasKeyOf(&e) {
				continue
			}
			if out.times, run.to = append(out.times, e.time), run.to+1; !last && run.to < size && s.entries[order[i+1]].series == e.series {
				continue
			} else if err := visit(run); err != nil {
				return err
			}
			if run.from = run.to; run.to == size {
				run.from, run.to, out.times = 0, 0, out.times[:0]
				for column := range out.vectors {
					clear(out.vectors[column].present)
				}
			}
		}
		return nil
	}
}

// overlay sets the values that an entry has, in the row that a block is about to get.
func (s *Sorter) overlay(out *block, size int, e *entry, bare *sample.Bare) {
	row := len(out.times)
	for _, cell := range s.series[e.series] {
		v := out.use(cell.column, size)
		v.present[row], v.texts[row] = true, cell.text
	}
	for i, column := range s.forms[e.form].fields {
		if column < 0 {
			continue
		}
		v := &out.vectors[column]
		if v.present == nil {
			out.use(column, size)
		}
		if v.present[row] = true; v.texts != nil {
			v.texts[row] = bare.Texts[i]
		} else {
			v.bits[row] = s.bitsOf(bare, i, column)
		}
	}
	for i := 0; i < 2 && s.shape.line >= 0; i++ {
		v := out.use(s.shape.line+i, size)
		v.present[row], v.bits[row] = true, uint64([...]int64{e.line, e.order}[i])
	}
}
