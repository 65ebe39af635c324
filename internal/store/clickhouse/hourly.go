package clickhouse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// A piece is the roll-up of one series and hour. An hour has two if rows came for it
// after its first had expired. Nothing in a piece is null: a stat counts only if its
// field's count is above zero.
type pieceColumn struct {
	storedColumn
	place int    // of the table's column, or -1
	stat  string // "" for a part of the key
}

func statName(place int, stat string) string { return fmt.Sprintf("c%d_%s", place, stat) }

func pieceColumns(t sample.Table, columns []int) []pieceColumn {
	list := []pieceColumn{
		{storedColumn{"series", "UInt64"}, -1, ""}, {storedColumn{"time", "Int64"}, -1, ""}, {storedColumn{"samples", "Int64"}, -1, "count"},
		{storedColumn{"first_time", "Int64"}, -1, "min"}, {storedColumn{"last_time", "Int64"}, -1, "max"},
	}
	for _, place := range columns {
		if c := t.Columns[place]; c.Tag {
			list = append(list, pieceColumn{storedColumn{slot{place, sample.Text}.name(), "String"}, place, ""})
		} else if c.Kind != sample.Text {
			for _, stat := range []string{"min", "max", "last", "sum"} {
				list = append(list, pieceColumn{storedColumn{statName(place, stat), "Float64"}, place, stat})
			}
			list = append(list, pieceColumn{storedColumn{statName(place, "count"), "Int64"}, place, "count"})
		}
	}
	return list
}

// pieceList spells an expression for each column of a piece, and returns those of the key too.
func (s *snapshot) pieceList(columns []int, prefix string, expression func(pieceColumn) string) (list, key string) {
	var all, keys []string
	for _, p := range pieceColumns(s.Table, columns) {
		if all = append(all, expression(p)+" AS "+prefix+p.name); p.stat == "" {
			keys = append(keys, expression(p))
		}
	}
	return strings.Join(all, ", "), strings.Join(keys, ", ")
}

// rollUp selects the pieces of whole hours from their raw rows.
func (s *snapshot) rollUp(columns []int, hours spans, prefix string) string {
	list, key := s.pieceList(columns, prefix, func(p pieceColumn) string {
		value := fmt.Sprint("v", p.place)
		if p.place < 0 {
			value = "time"
		}
		switch {
		case p.name == "series":
			return "series"
		case p.name == "time":
			return fmt.Sprintf("intDiv(time, %d) * %[1]d", sample.Hour)
		case p.stat == "":
			return value
		case p.stat == "count":
			return "toInt64(count(" + value + "))"
		case p.place < 0:
			return p.stat + "(time)"
		case p.stat == "last":
			return "ifNull(argMax(toFloat64(" + value + "), time), 0)"
		}
		return "ifNull(" + p.stat + "(toFloat64(" + value + ")), 0)"
	})
	return "SELECT " + list + " FROM (" + s.merged(columns, hours) + ") GROUP BY " + key
}

// storedPieces selects those of raw or of expired segments, if there are any.
func (s *snapshot) storedPieces(columns []int, expired bool, hours spans, prefix string) []string {
	from := s.fromSegments(hourlyTable(s.ID), expired, hours)
	if from == "" {
		return nil
	}
	list, _ := s.pieceList(columns, prefix, func(p pieceColumn) string {
		if p.place < 0 || slices.ContainsFunc(s.Slots, func(one slot) bool { return one.Column == p.place }) {
			return p.name
		}
		return map[string]string{"String": "materialize('')", "Int64": "materialize(toInt64(0))", "Float64": "materialize(toFloat64(0))"}[p.engineType]
	})
	return []string{"SELECT " + list + from}
}

func (s *snapshot) unsettledHours() spans {
	var hours []span
	for _, times := range s.unsettled {
		hours = append(hours, times.widened(sample.Hour))
	}
	return cover(hours)
}

// livePieces selects those of the raw rows, as fresh as the table.
func (s *snapshot) livePieces(columns []int, hours spans, prefix string) []string {
	open := hours.intersect(s.unsettledHours())
	selects := s.storedPieces(columns, false, hours.without(open), prefix)
	if len(open) > 0 {
		selects = append(selects, s.rollUp(columns, open, prefix))
	}
	return selects
}

// joinedPieces adds up the two pieces of each series and hour. If their times overlap
// they may count the same rows, so only the fuller is kept, or else the later.
func (s *snapshot) joinedPieces(columns []int, expired, live spans) string {
	var pieces []string
	for age, selects := range [][]string{s.storedPieces(columns, true, expired, "q_"), s.livePieces(columns, live, "q_")} {
		for _, one := range selects {
			pieces = append(pieces, fmt.Sprintf("SELECT *, q_samples * 2 + %d AS merit FROM (%s)", age, one))
		}
	}
	list, key := s.pieceList(columns, "p_", func(p pieceColumn) string {
		name, counted := "q_"+p.name, "q_"+statName(p.place, "count")+" > 0"
		var sum string
		switch {
		case p.stat == "":
			return name
		case p.stat == "count" || p.stat == "sum":
			sum = "sum(" + name + ")"
		case p.place < 0:
			sum = p.stat + "(" + name + ")"
		case p.stat == "last":
			sum = "argMaxIf(" + name + ", q_last_time, " + counted + ")"
		default:
			sum = p.stat + "If(" + name + ", " + counted + ")"
		}
		return "if(max(q_first_time) <= min(q_last_time), argMax(" + name + ", merit), " + sum + ")"
	})
	return "SELECT " + list + " FROM (" + strings.Join(pieces, " UNION ALL ") + ") GROUP BY " + key
}

// hourly selects one piece for each series and hour, with p_ before each name.
func (s *snapshot) hourly(columns []int, hours spans) string {
	live, expired := []span(s.unsettledHours()), []span(nil)
	for _, seg := range s.Segments {
		if seg.Expired {
			expired = append(expired, seg.span)
		} else {
			live = append(live, seg.span)
		}
	}
	var shared []span
	for _, one := range live {
		for _, old := range expired {
			if one.overlaps(old) {
				shared = append(shared, one.clip(old))
			}
		}
	}
	again := hours.intersect(cover(shared))
	once := hours.without(again)
	selects := append(s.storedPieces(columns, true, once, "p_"), s.livePieces(columns, once, "p_")...)
	if s.fromSegments("", true, again) != "" {
		selects = append(selects, s.joinedPieces(columns, again, again))
	} else {
		selects = append(selects, s.livePieces(columns, again, "p_")...)
	}
	if len(selects) == 0 {
		return s.rollUp(columns, nil, "p_")
	}
	return strings.Join(selects, " UNION ALL ")
}
