package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/gputally/gputally/internal/model/sample"
)

// Tables and columns in ClickHouse are named by number, so no writer's text is in any DDL.
func rawTable(id int64) string    { return fmt.Sprint("raw_", id) }
func hourlyTable(id int64) string { return fmt.Sprint("hourly_", id) }

// everywhere names the table that reads one from all shards.
func (c *cluster) everywhere(table string) string {
	if c.cluster == "" {
		return table
	}
	return table + "_all"
}

func (c *cluster) createTable(h *host, name, columns, engine, keys string, arguments ...string) string {
	if c.replicated {
		path := fmt.Sprintf("/gputally/%s/%s/%d/%s", c.cluster, c.database, h.shard+1, name)
		engine, arguments = "Replicated"+engine, append([]string{literal(path), "'{replica}'"}, arguments...)
	}
	keys += h.settingsClause()
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = %s(%s) %s", name, columns, engine, strings.Join(arguments, ", "), keys)
}

func (c *cluster) createSharded(h *host, name, columns, keys string, indexes ...string) []string {
	statements := []string{c.createTable(h, name, strings.Join(append([]string{columns}, indexes...), ", "), "MergeTree", keys)}
	if c.cluster != "" {
		statements = append(statements, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = Distributed(%s, %s, %s)",
			c.everywhere(name), columns, literal(c.cluster), literal(c.database), literal(name)))
	}
	return statements
}

// slot is where merged rows keep a column. One that widens gets a second slot, so
// that no row has to be rewritten. Its JSON is stored.
type slot struct {
	Column int         `json:"column"`
	Kind   sample.Kind `json:"kind"`
}

var engineTypes = [...]string{sample.Float: "Float64", sample.Int: "Int64", sample.Uint: "UInt64", sample.Bool: "UInt8", sample.Text: "String"}

func (s slot) name() string {
	return fmt.Sprintf("c%d_%s", s.Column, strings.ToLower(engineTypes[s.Kind]))
}

// typeOf is that of a column in merged rows. A missing tag is empty.
func typeOf(c sample.Column) string {
	if c.Tag {
		return "String"
	}
	return "Nullable(" + engineTypes[c.Kind] + ")"
}

// instant makes the time that users see of a column of nanoseconds.
func (c *cluster) instant(nanoseconds string) string {
	if c.current {
		return "fromUnixTimestamp64Micro(intDiv(" + nanoseconds + ", 1000), 'UTC')"
	}
	return "toDateTime(intDiv(" + nanoseconds + ", 1000000000), 'UTC')"
}

type storedColumn struct{ name, engineType string }

// makeRoom creates or extends the tables of merged rows and roll-ups, and returns
// all the slots that they then have.
func (c *cluster) makeRoom(ctx context.Context, e entry) ([]slot, error) {
	slots := slices.Clone(e.Slots)
	raw := []storedColumn{{"segment", "Int64"}, {"series", "UInt64"}, {"time", "Int64"}, {"line", "Int64"}, {"seq", "Int64"}}
	for i, column := range e.Columns {
		s := slot{i, column.Kind}
		if raw = append(raw, storedColumn{s.name(), typeOf(column)}); !slices.Contains(slots, s) {
			slots = append(slots, s)
		}
	}
	if len(slots) == len(e.Slots) {
		return slots, nil
	}
	hourly := []storedColumn{{"segment", "Int64"}}
	for _, p := range pieceColumns(e.Table, allColumns(e.Table)) {
		hourly = append(hourly, p.storedColumn)
	}
	return slots, onEach(c.writers(), func(writer *host) error {
		for _, h := range c.shards[writer.shard] { // in turn, since one replica's ALTER reaches the others
			if err := c.extend(ctx, h, rawTable(e.ID), raw, fmt.Sprintf("(intDiv(time, %d), series, time)", sample.Hour)); err != nil {
				return err
			}
			if err := c.extend(ctx, h, hourlyTable(e.ID), hourly, "(series, time)"); err != nil {
				return err
			}
		}
		return nil
	})
}

// extend asks which columns there are, since 18.16 has no ADD COLUMN IF NOT EXISTS.
func (c *cluster) extend(ctx context.Context, h *host, table string, columns []storedColumn, order string) error {
	var list, indexes []string
	for _, column := range columns {
		list = append(list, column.name+" "+column.engineType)
	}
	if c.current { // users' conditions are on this expression
		indexes = []string{"INDEX by_instant " + c.instant("time") + " TYPE minmax GRANULARITY 1"}
	}
	for _, sql := range c.createSharded(h, table, strings.Join(list, ", "), "PARTITION BY segment ORDER BY "+order, indexes...) {
		if err := c.exec(ctx, h, sql); err != nil {
			return err
		}
	}
	for _, name := range slices.Compact([]string{table, c.everywhere(table)}) {
		present := map[string]bool{}
		err := c.each(ctx, h, statement{sql: "SELECT name FROM system.columns WHERE database = " + literal(c.database) + " AND table = " + literal(name)}, func(rows driver.Rows) error {
			var column string
			err := rows.Scan(&column)
			present[column] = true
			return err
		})
		var additions []string
		for i, column := range columns {
			if !present[column.name] {
				additions = append(additions, "ADD COLUMN "+list[i])
			}
		}
		if err == nil && len(additions) > 0 {
			err = c.execWithin(ctx, h, longTime, "ALTER TABLE "+name+" "+strings.Join(additions, ", "))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rawColumnNames lists those that new merged rows fill.
func rawColumnNames(t sample.Table) string {
	names := "segment, series, time, line, seq"
	for place, c := range t.Columns {
		names += ", " + slot{place, c.Kind}.name()
	}
	return names
}

func pieceColumnNames(t sample.Table) string {
	names := "segment"
	for _, p := range pieceColumns(t, allColumns(t)) {
		names += ", " + p.name
	}
	return names
}

func allColumns(t sample.Table) []int {
	return columnsWhere(t, func(sample.Column) bool { return true })
}

// columnsWhere returns the places of all tags, and of the fields that are wanted.
func columnsWhere(t sample.Table, wanted func(sample.Column) bool) (places []int) {
	for i, c := range t.Columns {
		if c.Tag || wanted(c) {
			places = append(places, i)
		}
	}
	return places
}
