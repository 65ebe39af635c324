package columnar

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store/columnar/part"
)

// hourlySQL defines a table's roll-up. Settled hours come from their files, and
// the others are worked out from raw rows, so it is as fresh as the table.
func (s projection) hourlySQL() string {
	shape, time := part.HourlyShape(s.TimeColumn, s.hourly), identifier(s.TimeColumn)
	raw := those(s.parts, (*stored).hasRaw)
	var open spans
	for _, p := range raw {
		if !p.isSettled() {
			open = append(open, p.span(sample.Hour))
		}
	}
	open = open.joined()
	// Of two pieces of an hour that are equally full, the later was meant to replace
	// the earlier. Those that still have raw rows are the latest.
	const age, latest = `"_age"`, "1e18::BIGINT"
	pieces := []string{fmt.Sprintf("SELECT *, %s AS %s FROM %s WHERE NOT %s",
		latest, age, scan(s.paths(those(raw, (*stored).isSettled), (*stored).hourlyFile), shape, micros), open.condition(time))}
	if len(open) > 0 {
		pieces = append(pieces, fmt.Sprintf("SELECT %s, date_trunc('hour', %s::TIMESTAMP), %s FROM %s WHERE %s GROUP BY ALL",
			s.fromRaw(), time, latest, s.merged(those(raw, open.overlaps), nanos), open.condition(time)))
	}
	expired := those(s.parts, func(p *stored) bool { return !p.hasRaw() })
	if len(expired) > 0 {
		pieces = append(pieces, "SELECT *, file_index::BIGINT FROM "+scan(s.paths(expired, (*stored).hourlyFile), shape, micros))
	}
	hours := "(" + strings.Join(pieces, " UNION ALL ") + ")"

	// Rows can come again for an hour whose raw rows have expired.
	var again spans
	for _, group := range cluster(s.parts, sample.Hour) {
		if slices.ContainsFunc(group, func(p *stored) bool { return !p.hasRaw() }) {
			again = append(again, overlapOf(group, sample.Hour).times...)
		}
	}
	if again = again.joined(); len(again) > 0 {
		hours = fmt.Sprintf("(WITH hours AS NOT MATERIALIZED %s, again AS MATERIALIZED (FROM hours WHERE %s) FROM hours WHERE NOT %[2]s UNION ALL %s)",
			hours, again.condition(time), s.fromPieces("again", age))
	}
	return "SELECT " + s.shown() + " FROM " + hours
}

// eachStored joins an expression for each column of the roll-up's files.
func (s projection) eachStored(first string, expression func(c sample.HourlyColumn) string) string {
	list := []string{first}
	for _, c := range s.hourly {
		if c.Stat != "avg" {
			list = append(list, expression(c))
		}
	}
	return strings.Join(list, ", ")
}

func (s projection) fromRaw() string {
	time := identifier(s.TimeColumn)
	return s.eachStored(fmt.Sprintf("count(*), epoch_ns(min(%s)), epoch_ns(max(%[1]s))", time), func(c sample.HourlyColumn) string {
		source := identifier(s.Columns[c.Source].SQL)
		switch c.Stat {
		case "":
			return source
		case "last":
			return "arg_max(" + source + "::DOUBLE, " + time + ")"
		}
		return c.Stat + "(" + source + "::DOUBLE)"
	})
}

// fromPieces adds up the pieces of each series and hour. Pieces whose times
// overlap may count the same rows, so of those only the fullest is kept.
func (s projection) fromPieces(pieces, age string) string {
	const rows, first, last = sample.RowsColumn, sample.FirstColumn, sample.LastColumn
	time := identifier(s.TimeColumn)
	same := "fuller." + time + " = piece." + time
	list := s.eachStored(fmt.Sprintf("sum(%s)::BIGINT, min(%s), max(%s)", rows, first, last), func(c sample.HourlyColumn) string {
		name := identifier(c.SQL)
		switch c.Stat {
		case "":
			same += " AND fuller." + name + " IS NOT DISTINCT FROM piece." + name
			return name
		case "last":
			return "arg_max(" + name + ", " + last + ")"
		case "count":
			return "sum(" + name + ")::BIGINT"
		}
		return c.Stat + "(" + name + ")"
	})
	return fmt.Sprintf(`SELECT %s, %s, 0 FROM %s AS piece ANTI JOIN %[3]s AS fuller ON %s AND fuller.%s <= piece.%s AND piece.%[5]s <= fuller.%[6]s
		AND (fuller.%s, fuller.%s) > (piece.%[7]s, piece.%[8]s) GROUP BY ALL`, list, time, pieces, same, first, last, rows, age)
}

// shown lists the columns that queries see.
func (s projection) shown() string {
	var tags, stats []string
	columns := s.hourly
	for i, c := range columns {
		switch name := identifier(c.SQL); c.Stat {
		case "":
			tags = append(tags, name)
		case "avg":
			of := func(stat string) string { return identifier(columns[i+slices.Index(sample.Stats, stat)].SQL) }
			stats = append(stats, of("sum")+" / "+of("count")+" AS "+name)
		case "count":
			stats = append(stats, "coalesce("+name+", 0) AS "+name)
		default:
			stats = append(stats, name)
		}
	}
	times := fmt.Sprintf("make_timestamp_ns(%s)::TIMESTAMP AS %[1]s, make_timestamp_ns(%s)::TIMESTAMP AS %[2]s", sample.FirstColumn, sample.LastColumn)
	return strings.Join(slices.Concat(tags, []string{identifier(s.TimeColumn), sample.RowsColumn}, stats, []string{times}), ", ")
}
