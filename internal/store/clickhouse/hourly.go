package clickhouse

import (
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// This file builds the SQL for a table's roll-up.
//
// A piece is one row of it: the sums of one series and hour. An hour has two pieces if rows arrived for it
// after its earlier rows had expired. One is then in an expired segment, and the other is live, which means
// that it still has its raw rows.
//
// Nothing in a piece is null. A field's stats mean something only if its count is above zero.

// These are prefixes for the names of a piece's columns, so that each level of a SELECT has its own.
const (
	// finalPiece is for the only piece of its series and hour.
	finalPiece = "p_"
	// partialPiece is for one that is yet to be combined with another.
	partialPiece = "q_"
)

// pieceColumn is a column of an hourly table.
type pieceColumn struct {
	storedColumn
	// source is the index of the table's column that it is made from, or noSource.
	source int
	// stat is how it sums up the rows of an hour. It is empty for a part of the key.
	stat string
}

func (c pieceColumn) isKey() bool { return c.stat == "" }

// commonPieceColumns come first in every piece. The stats among them are of the rows' times.
var commonPieceColumns = []pieceColumn{
	{storedColumn: storedColumn{"series", "UInt64"}, source: noSource},
	{storedColumn: storedColumn{"time", "Int64"}, source: noSource},
	{storedColumn: storedColumn{"samples", "Int64"}, source: noSource, stat: "count"},
	{storedColumn: storedColumn{"first_time", "Int64"}, source: noSource, stat: "min"},
	{storedColumn: storedColumn{"last_time", "Int64"}, source: noSource, stat: "max"},
}

// storedStats are kept for each number. An average is worked out when it is read.
var storedStats = []struct{ name, engineType string }{
	{"min", "Float64"},
	{"max", "Float64"},
	{"last", "Float64"},
	{"sum", "Float64"},
	{"count", "Int64"},
}

func statName(index int, stat string) string { return fmt.Sprintf("c%d_%s", index, stat) }

// pieceColumns returns the columns of a piece for some columns of a table. Text fields have none.
func pieceColumns(t sample.Table, columns []int) []pieceColumn {
	list := slices.Clone(commonPieceColumns)
	for _, index := range columns {
		switch {
		case t.Columns[index].Tag:
			stored := storedColumn{slot{index, sample.Text}.name(), "String"}
			list = append(list, pieceColumn{storedColumn: stored, source: index})
		case t.Columns[index].Kind != sample.Text:
			for _, stat := range storedStats {
				stored := storedColumn{statName(index, stat.name), stat.engineType}
				list = append(list, pieceColumn{storedColumn: stored, source: index, stat: stat.name})
			}
		}
	}
	return list
}

// pieceList returns a select list with an expression for each column of a piece, and a GROUP BY list with
// those of the key.
func (s *snapshot) pieceList(columns []int, prefix string, expression func(pieceColumn) string) (list, key string) {
	var selected, keys []string
	for _, column := range pieceColumns(s.Table, columns) {
		selected = append(selected, expression(column)+" AS "+prefix+column.name)
		if column.isKey() {
			keys = append(keys, expression(column))
		}
	}
	return commaList(selected), commaList(keys)
}

// hourlyRows returns a SELECT with one piece for each series and hour, named with the prefix finalPiece.
func (s *snapshot) hourlyRows(columns []int, hours spans) string {
	split := hours.intersect(s.splitHours())
	whole := hours.without(split)
	selects := slices.Concat(
		s.storedPieces(columns, expiredSegments, whole, finalPiece),
		s.livePieces(columns, whole, finalPiece),
	)
	if len(s.segmentIDs(expiredSegments, split)) > 0 {
		selects = append(selects, s.combinedPieces(columns, split, split))
	} else {
		// The split hours are only gaps that cover has filled in, or there are none.
		selects = append(selects, s.livePieces(columns, split, finalPiece)...)
	}
	if len(selects) == 0 {
		return s.rollUp(columns, nil, finalPiece) // This has the right columns, and no rows.
	}
	return unionAll(selects)
}

// splitHours covers the hours that may have both an expired piece and a live one.
func (s *snapshot) splitHours() spans {
	var live, expired []span
	live = append(live, coverHours(s.unsettled)...)
	for _, seg := range s.Segments {
		if seg.Expired {
			expired = append(expired, seg.span)
		} else {
			live = append(live, seg.span)
		}
	}
	return cover(intersections(live, expired))
}

// livePieces returns SELECTs of the pieces that still have their raw rows. Hours with rows in the journal are
// summed afresh, so that the roll-up is as fresh as the table.
func (s *snapshot) livePieces(columns []int, hours spans, prefix string) []string {
	unsettled := hours.intersect(coverHours(s.unsettled))
	selects := s.storedPieces(columns, rawSegments, hours.without(unsettled), prefix)
	if len(unsettled) > 0 {
		selects = append(selects, s.rollUp(columns, unsettled, prefix))
	}
	return selects
}

var zeroValues = map[string]string{
	"String":  "materialize('')",
	"Int64":   "materialize(toInt64(0))",
	"Float64": "materialize(toFloat64(0))",
}

// storedPieces returns a SELECT of the pieces in the segments of a kind, or none if those have no such hours.
func (s *snapshot) storedPieces(columns []int, kind segmentKind, hours spans, prefix string) []string {
	from, ok := s.fromSegments(hourlyTable(s.ID), kind, hours)
	if !ok {
		return nil
	}
	list, _ := s.pieceList(columns, prefix, func(column pieceColumn) string {
		hasSlot := slices.ContainsFunc(s.Slots, func(one slot) bool { return one.Column == column.source })
		if column.source == noSource || hasSlot {
			return column.name
		}
		return zeroValues[column.engineType] // The column is newer than all segments.
	})
	return []string{"SELECT " + list + from}
}

// rollUp returns a SELECT that makes the pieces of whole hours from their raw rows.
func (s *snapshot) rollUp(columns []int, hours spans, prefix string) string {
	list, key := s.pieceList(columns, prefix, aggregateOfRawRows)
	return "SELECT " + list + " FROM (" + s.mergedRows(columns, hours) + ") GROUP BY " + key
}

// aggregateOfRawRows returns the expression on mergedRows for one column of a piece.
func aggregateOfRawRows(column pieceColumn) string {
	switch column.name {
	case "series":
		return "series"
	case "time":
		return fmt.Sprintf("intDiv(time, %d) * %[1]d", sample.Hour)
	case "samples":
		return "toInt64(count(time))"
	case "first_time", "last_time":
		return column.stat + "(time)"
	}
	value := mergedName(column.source)
	switch column.stat {
	case "": // This is a tag.
		return value
	case "count":
		return "toInt64(count(" + value + "))"
	case "last":
		return "ifNull(argMax(toFloat64(" + value + "), time), 0)"
	}
	return "ifNull(" + column.stat + "(toFloat64(" + value + ")), 0)"
}

// combinedPieces returns a SELECT that makes one piece of the expired and the live piece of each series and
// hour. If their times overlap they may count the same rows, so only the better one is kept: that with more
// rows, or else the live one. Otherwise they are added up.
func (s *snapshot) combinedPieces(columns []int, expiredHours, liveHours spans) string {
	var pieces []string
	addRanked := func(selects []string, tieBreak int) {
		merit := fmt.Sprintf("%ssamples * 2 + %d", partialPiece, tieBreak)
		for _, one := range selects {
			pieces = append(pieces, "SELECT *, "+merit+" AS merit FROM ("+one+")")
		}
	}
	addRanked(s.storedPieces(columns, expiredSegments, expiredHours, partialPiece), 0)
	addRanked(s.livePieces(columns, liveHours, partialPiece), 1)

	const overlap = "max(" + partialPiece + "first_time) <= min(" + partialPiece + "last_time)"
	list, key := s.pieceList(columns, finalPiece, func(column pieceColumn) string {
		name := partialPiece + column.name
		if column.isKey() {
			return name
		}
		return "if(" + overlap + ", argMax(" + name + ", merit), " + sumOfPieces(column) + ")"
	})
	return "SELECT " + list + " FROM (" + unionAll(pieces) + ") GROUP BY " + key
}

// sumOfPieces returns the aggregate that adds up one column of pieces whose times do not overlap.
func sumOfPieces(column pieceColumn) string {
	name := partialPiece + column.name
	if column.stat == "count" || column.stat == "sum" {
		return "sum(" + name + ")"
	}
	if column.source == noSource {
		return column.stat + "(" + name + ")"
	}
	hasValues := partialPiece + statName(column.source, "count") + " > 0"
	if column.stat == "last" {
		return "argMaxIf(" + name + ", " + partialPiece + "last_time, " + hasValues + ")"
	}
	return column.stat + "If(" + name + ", " + hasValues + ")"
}
