package clickhouse

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// snapshot is a table at one moment. While it is held, nothing that it reads is deleted.
type snapshot struct {
	entry
	// unsettled are the times of its rows in the journal, by hour.
	unsettled []span
	arrived   span
	// Those rows are in the generations from oldest on, up to a sequence number.
	oldest, lastSeq int64
	// source names a table of all shards, or of the one that runs the statement.
	source func(table string) string
	// only, unless it is empty, is AND and a condition on the series.
	only string
}

// hold takes a snapshot, which must be released. The caller holds the mutex.
func (s *Store) hold(t *table) *snapshot {
	taken := newSnapshot(t.entry, t.pending, s.committed, s.everywhere)
	s.snapshots[taken] = true
	return taken
}

func (s *Store) release(taken ...*snapshot) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, one := range taken {
		delete(s.snapshots, one)
	}
}

// holdNamed returns nil if writers know no such table.
func (s *Store) holdNamed(name string) *snapshot {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if t := s.tables[name]; t != nil {
		return s.hold(t)
	}
	return nil
}

func newSnapshot(e entry, pending []*pending, lastSeq int64, source func(string) string) *snapshot {
	taken, hours := &snapshot{entry: e, oldest: oldestGeneration(pending), lastSeq: lastSeq, source: source}, map[int64]span{}
	for _, p := range pending {
		taken.arrived = taken.arrived.hull(p.arrived)
		for hour, times := range p.hours {
			hours[hour] = hours[hour].hull(times)
		}
	}
	taken.unsettled = slices.Collect(maps.Values(hours))
	return taken
}

func onThisShard(table string) string { return table }

// fromSegments is the FROM and WHERE for some times of raw or of expired segments, or "" if they have none.
func (s *snapshot) fromSegments(table string, expired bool, times spans) string {
	var ids []string
	for _, seg := range s.Segments {
		if seg.Expired == expired && times.overlaps(seg.span) {
			ids = append(ids, fmt.Sprint(seg.ID))
		}
	}
	if len(ids) == 0 {
		return ""
	}
	return fmt.Sprintf(" FROM %s WHERE segment IN (%s) AND %s", s.source(table), strings.Join(ids, ", "), times.condition()) + s.only
}

// fromPending is the FROM and WHERE for some times of its rows in the journal.
func (s *snapshot) fromPending(times spans) string {
	return fmt.Sprintf(" FROM %s WHERE table_id = %d AND generation >= %d AND seq <= %d AND %s", s.source("journal"), s.ID, s.oldest, s.lastSeq, times.condition()) + s.only
}

func (s *snapshot) fromJournal(place int) string { return fromJournal(s.Table, place) }

// seriesIn selects the series that may have rows at some times, with their tags named as merged does.
func (s *snapshot) seriesIn(tags []int, times spans) string {
	sql := "SELECT DISTINCT series" + listOf(tags, "v", s.fromJournal) + s.fromPending(times.intersect(cover(s.unsettled)))
	var hours []span
	for _, one := range times {
		hours = append(hours, one.widened(sample.Hour))
	}
	// Roll-ups have the tags too, in far fewer rows.
	if from := s.fromSegments(hourlyTable(s.ID), false, cover(hours)); from != "" {
		sql += " UNION ALL SELECT DISTINCT series" + listOf(tags, "v", s.fromSlots) + from
	}
	return sql
}

// fromSlots is the expression for a column of merged rows.
func (s *snapshot) fromSlots(place int) string {
	c, expression := s.Columns[place], ""
	for _, one := range s.Slots {
		if one.Column != place {
			continue
		}
		stored := one.name()
		if one.Kind != c.Kind {
			stored = "toFloat64(" + stored + ")"
		}
		if expression != "" {
			stored = "ifNull(" + stored + ", " + expression + ")"
		}
		expression = stored
	}
	switch {
	case expression != "":
		return expression
	case c.Tag:
		return "materialize('')"
	}
	return "materialize(CAST(NULL AS " + typeOf(c) + "))"
}

// listOf spells an expression for each column, and names it by a prefix and its place.
func listOf(columns []int, prefix string, expression func(place int) string) string {
	var list strings.Builder
	for _, place := range columns {
		fmt.Fprintf(&list, ", %s AS %s%d", expression(place), prefix, place)
	}
	return list.String()
}

// merged selects each key once: series, time, line, the sequence number as written,
// and the columns as v0, v1 and so on. These must include all tags. Each level has
// names of its own, since ClickHouse puts an alias in place wherever its name occurs.
func (s *snapshot) merged(columns []int, times spans) string {
	contested := times.intersect(cover(s.unsettled))
	var selects []string
	if from := s.fromSegments(rawTable(s.ID), false, times.without(contested)); from != "" {
		selects = append(selects, "SELECT series, time, line, seq AS written"+listOf(columns, "v", s.fromSlots)+from)
		if len(contested) == 0 {
			return selects[0]
		}
	}
	versions := "SELECT series, time, line, seq" + listOf(columns, "a", s.fromJournal) + s.fromPending(contested)
	if from := s.fromSegments(rawTable(s.ID), false, contested); from != "" {
		versions += " UNION ALL SELECT series, time, line, seq" + listOf(columns, "a", s.fromSlots) + from
	}
	key := "series, time, line"
	newest := listOf(columns, "v", func(place int) string {
		if name := fmt.Sprint("a", place); s.Columns[place].Tag {
			key += ", " + name
			return name
		}
		return fmt.Sprintf("argMax(a%d, seq)", place) // it skips nulls
	})
	return strings.Join(append(selects, "SELECT series, time, line, max(seq) AS written"+newest+" FROM ("+versions+") GROUP BY "+key), " UNION ALL ")
}

// value is a column of merged as users see it.
func (s *snapshot) value(place int) string {
	if s.Columns[place].Tag {
		return fmt.Sprintf("nullIf(v%d, '')", place)
	}
	return fmt.Sprint("v", place)
}

// valueOf is the value of a standard table's column.
func (s *snapshot) valueOf(name string) string {
	return s.value(slices.IndexFunc(s.Columns, func(c sample.Column) bool { return c.SQL == name }))
}
