package clickhouse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// This file builds the SQL for a table's raw rows. A list of columns is a list of indexes into the table's
// columns, and must include all its tags.
//
// Each level of a nested SELECT has column names of its own, because ClickHouse substitutes an alias wherever
// its name occurs, even in the expression that defines it.

// mergedName is what mergedRows calls a column.
func mergedName(index int) string { return fmt.Sprint("v", index) }

// unmergedName is what a column is called before the rows with the same key are merged.
func unmergedName(index int) string { return fmt.Sprint("a", index) }

// selectList returns ", expression AS name" for each column.
func selectList(columns []int, name, expression func(index int) string) string {
	var list strings.Builder
	for _, index := range columns {
		list.WriteString(", " + expression(index) + " AS " + name(index))
	}
	return list.String()
}

func (s *snapshot) journalValue(index int) string { return journalValue(s.Table, index) }

// slotValue returns the expression that reads a column from a raw table, from whichever of its slots has it.
func (s *snapshot) slotValue(index int) string {
	column := s.Columns[index]
	var expression string
	for _, one := range s.Slots {
		if one.Column != index {
			continue
		}
		value := one.name()
		if one.Kind != column.Kind {
			value = "toFloat64(" + value + ")"
		}
		if expression == "" {
			expression = value
		} else {
			expression = "ifNull(" + value + ", " + expression + ")"
		}
	}
	if expression != "" {
		return expression
	}
	// The column is newer than all segments.
	if column.Tag {
		return "materialize('')"
	}
	return "materialize(CAST(NULL AS " + slotType(column) + "))"
}

// mergedRows returns a SELECT that has each key once. Its columns are series, time, line, written (the row's
// sequence number), and then each of the given columns by its mergedName.
//
// Segments have each key once already, so only the times that the journal has too need grouping.
func (s *snapshot) mergedRows(columns []int, times spans) string {
	unsettled := times.intersect(cover(s.unsettled))
	from, hasSettled := s.fromSegments(rawTable(s.ID), rawSegments, times.without(unsettled))
	if !hasSettled {
		return s.groupedRows(columns, unsettled)
	}
	settled := "SELECT series, time, line, seq AS written" + selectList(columns, mergedName, s.slotValue) + from
	if len(unsettled) == 0 {
		return settled
	}
	return unionAll([]string{settled, s.groupedRows(columns, unsettled)})
}

// groupedRows is like mergedRows, but groups all rows of the journal and the segments by key.
func (s *snapshot) groupedRows(columns []int, times spans) string {
	const selectKey = "SELECT series, time, line, seq"
	versions := []string{selectKey + selectList(columns, unmergedName, s.journalValue) + s.fromJournal(times)}
	if from, ok := s.fromSegments(rawTable(s.ID), rawSegments, times); ok {
		versions = append(versions, selectKey+selectList(columns, unmergedName, s.slotValue)+from)
	}

	key := []string{"series", "time", "line"}
	for _, index := range columns {
		if s.Columns[index].Tag {
			key = append(key, unmergedName(index))
		}
	}
	newest := func(index int) string {
		if s.Columns[index].Tag {
			return unmergedName(index)
		}
		return "argMax(" + unmergedName(index) + ", seq)" // It skips nulls.
	}
	return "SELECT series, time, line, max(seq) AS written" + selectList(columns, mergedName, newest) +
		" FROM (" + unionAll(versions) + ") GROUP BY " + commaList(key)
}

// seriesIn returns a SELECT of the series that may have rows at some times, with their tags by mergedName. A
// series may come twice.
func (s *snapshot) seriesIn(times spans) string {
	const selectSeries = "SELECT DISTINCT series"
	tags := tagColumns(s.Table)
	unsettled := times.intersect(cover(s.unsettled))
	selects := []string{selectSeries + selectList(tags, mergedName, s.journalValue) + s.fromJournal(unsettled)}
	// The roll-up has the same tags as the raw table, in far fewer rows.
	if from, ok := s.fromSegments(hourlyTable(s.ID), rawSegments, coverHours(times)); ok {
		selects = append(selects, selectSeries+selectList(tags, mergedName, s.slotValue)+from)
	}
	return unionAll(selects)
}

// visibleValue returns a column of mergedRows as users see it, which is with a missing tag as null.
func (s *snapshot) visibleValue(index int) string {
	if s.Columns[index].Tag {
		return "nullIf(" + mergedName(index) + ", '')"
	}
	return mergedName(index)
}

// visibleValueOf is like visibleValue, for a column that a standard table is sure to have.
func (s *snapshot) visibleValueOf(name string) string {
	return s.visibleValue(slices.IndexFunc(s.Columns, func(column sample.Column) bool { return column.SQL == name }))
}
