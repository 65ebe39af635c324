package clickhouse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// shown is a column that users see.
type shown struct {
	name, sqlType string
	place         int // of the table's column, or -1
	expression    string
}

const timestampType = "TIMESTAMP"

// rawColumns are in terms of merged: tags, then fields, then the time.
func (c *cluster) rawColumns(t *snapshot) (list []shown) {
	for _, tags := range []bool{true, false} {
		for place, column := range t.Columns {
			one := shown{column.SQL, column.SQLType(), place, t.value(place)}
			if column.Kind == sample.Bool && c.current {
				one.expression = "toBool(" + one.expression + ")"
			}
			if column.Tag == tags {
				list = append(list, one)
			}
		}
	}
	return append(list, shown{t.TimeColumn, timestampType, -1, c.instant("time")})
}

// hourlyColumns are in terms of hourly.
func (c *cluster) hourlyColumns(t *snapshot) []shown {
	var tags, stats []shown
	for _, column := range t.Hourly() {
		of := func(stat string) string { return "p_" + statName(column.Source, stat) }
		ifCounted := func(value string) string { return "if(" + of("count") + " > 0, " + value + ", NULL)" }
		switch column.Stat {
		case "":
			tags = append(tags, shown{column.SQL, "VARCHAR", column.Source, "nullIf(p_" + slot{column.Source, sample.Text}.name() + ", '')"})
		case "count":
			stats = append(stats, shown{column.SQL, "BIGINT", column.Source, of("count")})
		case "avg":
			stats = append(stats, shown{column.SQL, "DOUBLE", column.Source, ifCounted(of("sum") + " / " + of("count"))})
		default:
			stats = append(stats, shown{column.SQL, "DOUBLE", column.Source, ifCounted(of(column.Stat))})
		}
	}
	return slices.Concat(tags, []shown{{t.TimeColumn, timestampType, -1, c.instant("p_time")}, {sample.RowsColumn, "BIGINT", -1, "p_samples"}}, stats,
		[]shown{{sample.FirstColumn, timestampType, -1, c.instant("p_first_time")}, {sample.LastColumn, timestampType, -1, c.instant("p_last_time")}})
}

func (c *cluster) rawView(t *snapshot, times span, reads func(string) bool) string {
	return view(t, c.rawColumns(t), reads, func(columns []int) string { return t.merged(columns, spans{times}) })
}

// hourlyView has the hours that start within times.
func (c *cluster) hourlyView(t *snapshot, times span, reads func(string) bool) string {
	hours := span{roundUp(times.From, sample.Hour), roundUp(times.To, sample.Hour)}
	return view(t, c.hourlyColumns(t), reads, func(columns []int) string { return t.hourly(columns, spans{hours}) })
}

// view leaves out the fields that a query does not read, since a wide table takes long to plan.
func view(t *snapshot, list []shown, reads func(string) bool, source func(columns []int) string) string {
	list = those(list, func(one shown) bool { return one.place < 0 || reads(one.name) })
	columns := columnsWhere(t.Table, func(c sample.Column) bool {
		return slices.ContainsFunc(list, func(one shown) bool { return one.place >= 0 && t.Columns[one.place] == c })
	})
	// A user's name may be one of ours, so both pass through names that are neither's.
	prefix := "_c"
	for slices.ContainsFunc(list, func(one shown) bool { return strings.HasPrefix(one.name, prefix) }) {
		prefix += "_"
	}
	var inner, outer []string
	for i, one := range list {
		inner, outer = append(inner, fmt.Sprint(one.expression, " AS ", prefix, i)), append(outer, fmt.Sprint(prefix, i, " AS ", identifier(one.name)))
	}
	return fmt.Sprintf("SELECT %s FROM (SELECT %s FROM (%s))", strings.Join(outer, ", "), strings.Join(inner, ", "), source(columns))
}
