package part

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// In this file, an "order" is a list of indexes into Sorter.entries.

// Period is the rows of one day or hour, which are to make one file.
type Period struct {
	// Layout loses nothing, but may not be the most compact. Finding that would mean reading the rows
	// once more, and the file will soon be merged with others anyway.
	Layout *Layout
	Rows   Rows
}

// minRowsPerHour is the average from which a day gets a file for each hour instead of one in all.
const minRowsPerHour = 1000

// Periods returns the rows, sorted and with duplicates merged, in one group for each file to be made.
func (s *Sorter) Periods() []Period {
	var periods []Period
	for _, day := range s.splitByTime(s.sortedOrder(), sample.Day) {
		groups := s.splitByTime(day, sample.Hour)
		if len(day) < minRowsPerHour*len(groups) {
			groups = [][]int32{day}
		}
		for _, order := range groups {
			periods = append(periods, Period{Layout: s.layout(order), Rows: s.rows(order)})
		}
	}
	return periods
}

// sortedOrder sorts the entries by key, and those with equal keys in the order of writing. It groups them
// by series with a counting sort. The rows of a series mostly arrive in order, so little is left to do.
func (s *Sorter) sortedOrder() []int32 {
	counts := make([]int32, len(s.series))
	for i := range s.entries {
		counts[s.entries[i].series]++
	}
	// next has the place in the order where the next entry of each series goes.
	next := make([]int32, len(s.series))
	var start int32
	for _, series := range s.sortedSeries() {
		next[series] = start
		start += counts[series]
	}

	order := make([]int32, len(s.entries))
	for i := range s.entries {
		series := s.entries[i].series
		order[next[series]] = int32(i)
		next[series]++
	}
	for series, end := range next {
		slices.SortFunc(order[end-counts[series]:end], func(i, j int32) int {
			a, b := &s.entries[i], &s.entries[j]
			if a.time != b.time {
				return cmp.Compare(a.time, b.time)
			}
			return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(i, j))
		})
	}
	return order
}

// sortedSeries returns the ids of the series in the order that compareSeries gives.
func (s *Sorter) sortedSeries() []int32 {
	ids := make([]int32, len(s.series))
	for i := range ids {
		ids[i] = int32(i)
	}
	slices.SortFunc(ids, func(i, j int32) int { return slices.CompareFunc(s.series[i], s.series[j], compareTagValues) })
	return ids
}

func compareTagValues(a, b tagValue) int {
	if a.column != b.column {
		// The series that is at the later column lacks the earlier one, and a missing tag sorts first.
		return cmp.Compare(b.column, a.column)
	}
	return cmp.Compare(a.text, b.text)
}

// splitByTime returns a group for each hour or day, earliest first. Each keeps the order of its entries.
func (s *Sorter) splitByTime(order []int32, unit int64) [][]int32 {
	var groups [][]int32
	var starts []int64
	current := 0
	for i, index := range order {
		time := s.entries[index].time
		// An entry is usually in the same group as the one before it, which saves the search.
		if i == 0 || time < starts[current] || time >= starts[current]+unit {
			start := sample.Floor(time, unit)
			var found bool
			current, found = slices.BinarySearch(starts, start)
			if !found {
				starts = slices.Insert(starts, current, start)
				groups = slices.Insert(groups, current, nil)
			}
		}
		groups[current] = append(groups[current], index)
	}
	return groups
}

func (e *entry) hasSameKey(other *entry) bool {
	return e.series == other.series && e.time == other.time && e.line == other.line
}

func (s *Sorter) layout(order []int32) *Layout {
	layout := emptyLayout()
	layout.draft = true
	for i, index := range order {
		e := &s.entries[index]
		if i == 0 || !e.hasSameKey(&s.entries[order[i-1]]) {
			layout.addRow(e.time)
		}
	}
	for i := range s.surveys {
		layout.columns = append(layout.columns, s.surveys[i].layout(s.shape.Columns[i], int64(len(s.entries))))
	}
	return layout
}

// rows unpacks entries into a block, and visits a run each time that a series ends or the block is full.
func (s *Sorter) rows(order []int32) Rows {
	return func(visit func(Run) error) error {
		var row sample.RawRow
		capacity := min(len(order), blockRows)
		run := Run{block: s.shape.newBlock()}
		for i, index := range order {
			e := s.entries[index] // Unpacking moves e.at, so this must be a copy.
			if err := e.at.NextRaw(&row); err != nil {
				return err
			}
			s.fillNextRow(run.block, capacity, &e, &row)

			var next *entry
			if i+1 < len(order) {
				next = &s.entries[order[i+1]]
			}
			if next != nil && next.hasSameKey(&e) {
				continue // The next entry adds its values to the same row.
			}
			run.times = append(run.times, e.time)
			run.to++
			isFull := run.to == capacity
			if next != nil && next.series == e.series && !isFull {
				continue
			}

			if err := visit(run); err != nil {
				return err
			}
			if isFull {
				run.reset()
				run.to = 0
			}
			run.from = run.to
		}
		return nil
	}
}

// fillNextRow sets the values that an entry has in the row after the block's last. It keeps the other
// values of that row, which come from earlier entries with the same key.
func (s *Sorter) fillNextRow(out *block, capacity int, e *entry, row *sample.RawRow) {
	index := len(out.times)
	for _, tag := range s.series[e.series] {
		v := out.ensureVector(tag.column, capacity)
		v.present[index] = true
		v.texts[index] = tag.text
	}
	for field, column := range s.mappings[e.mapping].fields {
		if column < 0 {
			continue
		}
		v := &out.vectors[column]
		if v.present == nil { // Checking here saves a call for each value.
			out.ensureVector(column, capacity)
		}
		v.present[index] = true
		if v.texts != nil {
			v.texts[index] = row.Texts[field]
		} else {
			v.bits[index] = s.fieldBits(row, field, column)
		}
	}
	if s.shape.lineColumn != noColumn {
		out.ensureVector(s.shape.lineColumn, capacity).setInt(index, e.line)
		out.ensureVector(s.shape.orderColumn(), capacity).setInt(index, e.order)
	}
}

func (v *vector) setInt(row int, value int64) {
	v.present[row] = true
	v.bits[row] = uint64(value)
}
