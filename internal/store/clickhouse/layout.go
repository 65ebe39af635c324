package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// Tables and columns in ClickHouse are named by number, so that no text from a writer is ever in any DDL.

const (
	journalTable = "journal"
	catalogTable = "catalog"
	// distributedSuffix makes the name of the Distributed table that reads a table from all shards.
	distributedSuffix = "_all"
)

func rawTable(id int64) string    { return fmt.Sprint("raw_", id) }
func hourlyTable(id int64) string { return fmt.Sprint("hourly_", id) }

// onAllShards returns the name by which a table is read from all shards.
func (c *cluster) onAllShards(table string) string {
	if c.clusterName == "" {
		return table
	}
	return table + distributedSuffix
}

// onThisShard returns the name by which a table is read from only the shard that runs the statement.
func onThisShard(table string) string { return table }

// tableDefinition has the parts of a CREATE TABLE statement.
type tableDefinition struct {
	name    string
	columns string
	indexes []string
	// engine is one of the MergeTree family, without the prefix Replicated.
	engine          string
	engineArguments []string
	keys            string
}

func (c *cluster) createTableSQL(h *host, t tableDefinition) string {
	engine := t.engine
	arguments := t.engineArguments
	if c.replicated {
		keeperPath := fmt.Sprintf("/gputally/%s/%s/%d/%s", c.clusterName, c.database, h.shard+1, t.name)
		engine = "Replicated" + engine
		arguments = append([]string{literal(keeperPath), "'{replica}'"}, arguments...)
	}
	elements := append([]string{t.columns}, t.indexes...)
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = %s(%s) %s%s",
		t.name, commaList(elements), engine, commaList(arguments), t.keys, h.settingsClause())
}

// createShardedSQL creates a table, and on a cluster also the Distributed table that reads it.
func (c *cluster) createShardedSQL(h *host, t tableDefinition) []string {
	statements := []string{c.createTableSQL(h, t)}
	if c.clusterName == "" {
		return statements
	}
	return append(statements, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = Distributed(%s, %s, %s)",
		c.onAllShards(t.name), t.columns, literal(c.clusterName), literal(c.database), literal(t.name)))
}

// slot is a column of a raw table. It holds one column of the sample table in one kind. A column that widens
// from integers to floats gets a second slot, so that no row has to be rewritten. Its JSON is stored.
type slot struct {
	// Column is an index into the sample table's columns.
	Column int         `json:"column"`
	Kind   sample.Kind `json:"kind"`
}

var engineTypes = [...]string{
	sample.Float: "Float64",
	sample.Int:   "Int64",
	sample.Uint:  "UInt64",
	sample.Bool:  "UInt8",
	sample.Text:  "String",
}

// name returns a name such as c3_float64.
func (s slot) name() string {
	return fmt.Sprintf("c%d_%s", s.Column, strings.ToLower(engineTypes[s.Kind]))
}

// slotType returns the type of a column's slot. A missing field is null, but a missing tag is empty.
func slotType(column sample.Column) string {
	if column.Tag {
		return "String"
	}
	return "Nullable(" + engineTypes[column.Kind] + ")"
}

// timestampOf returns the expression for the time that users see, given one for nanoseconds.
func (c *cluster) timestampOf(nanoseconds string) string {
	if c.isModern {
		return "fromUnixTimestamp64Micro(intDiv(" + nanoseconds + ", 1000), 'UTC')"
	}
	return "toDateTime(intDiv(" + nanoseconds + ", 1000000000), 'UTC')"
}

// storedColumn is a column of a table in ClickHouse.
type storedColumn struct{ name, engineType string }

func (c storedColumn) definition() string { return c.name + " " + c.engineType }

func namesOf(columns []storedColumn) []string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = column.name
	}
	return names
}

// rawTableColumns lists the columns that new rows of a raw table fill.
func rawTableColumns(t sample.Table) []storedColumn {
	columns := []storedColumn{
		{"segment", "Int64"},
		{"series", "UInt64"},
		{"time", "Int64"},
		// These are the digest of a log line, and its place in the order of writing.
		{"line", "Int64"},
		{"seq", "Int64"},
	}
	for i, column := range t.Columns {
		columns = append(columns, storedColumn{slot{i, column.Kind}.name(), slotType(column)})
	}
	return columns
}

func hourlyTableColumns(t sample.Table) []storedColumn {
	columns := []storedColumn{{"segment", "Int64"}}
	for _, column := range pieceColumns(t, allColumns(t)) {
		columns = append(columns, column.storedColumn)
	}
	return columns
}

// ensureSlots creates or extends a table's raw and hourly tables so that they have all its columns. It
// returns all the slots that they then have.
func (c *cluster) ensureSlots(ctx context.Context, e entry) ([]slot, error) {
	slots := slices.Clone(e.Slots)
	for i, column := range e.Columns {
		needed := slot{i, column.Kind}
		if !slices.Contains(slots, needed) {
			slots = append(slots, needed)
		}
	}
	if len(slots) == len(e.Slots) {
		return slots, nil
	}

	rawOrder := fmt.Sprintf("(intDiv(time, %d), series, time)", sample.Hour)
	err := onEach(c.writers(), func(writer *host) error {
		// The replicas of a shard take turns, since one replica's ALTER reaches the others.
		for _, h := range c.shards[writer.shard] {
			if err := c.ensureTable(ctx, h, rawTable(e.ID), rawTableColumns(e.Table), rawOrder); err != nil {
				return err
			}
			err := c.ensureTable(ctx, h, hourlyTable(e.ID), hourlyTableColumns(e.Table), "(series, time)")
			if err != nil {
				return err
			}
		}
		return nil
	})
	return slots, err
}

// ensureTable creates a raw or hourly table on a host, or adds the columns that it lacks.
func (c *cluster) ensureTable(ctx context.Context, h *host, name string, columns []storedColumn, order string) error {
	var definitions []string
	for _, column := range columns {
		definitions = append(definitions, column.definition())
	}
	table := tableDefinition{
		name:    name,
		columns: commaList(definitions),
		engine:  "MergeTree",
		keys:    "PARTITION BY segment ORDER BY " + order,
	}
	if c.isModern {
		// Users' conditions on time are on this expression, and not on the column itself.
		table.indexes = []string{"INDEX by_instant " + c.timestampOf("time") + " TYPE minmax GRANULARITY 1"}
	}
	for _, sql := range c.createShardedSQL(h, table) {
		if err := c.exec(ctx, h, sql); err != nil {
			return err
		}
	}

	if err := c.addMissingColumns(ctx, h, name, columns); err != nil {
		return err
	}
	if c.clusterName == "" {
		return nil
	}
	return c.addMissingColumns(ctx, h, c.onAllShards(name), columns)
}

// addMissingColumns asks which columns there are, since ClickHouse 18.16 has no ADD COLUMN IF NOT EXISTS.
func (c *cluster) addMissingColumns(ctx context.Context, h *host, table string, columns []storedColumn) error {
	present, err := c.queryStrings(ctx, h,
		"SELECT name FROM system.columns WHERE database = "+literal(c.database)+" AND table = "+literal(table))
	if err != nil {
		return err
	}
	var additions []string
	for _, column := range columns {
		if !slices.Contains(present, column.name) {
			additions = append(additions, "ADD COLUMN "+column.definition())
		}
	}
	if len(additions) == 0 {
		return nil
	}
	return c.execWithin(ctx, h, longTimeLimit, "ALTER TABLE "+table+" "+commaList(additions))
}

// tagsAndFields returns the indexes of all of a table's tags, and of the fields that are wanted.
func tagsAndFields(t sample.Table, wanted func(sample.Column) bool) []int {
	var indexes []int
	for i, column := range t.Columns {
		if column.Tag || wanted(column) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func allColumns(t sample.Table) []int {
	return tagsAndFields(t, func(sample.Column) bool { return true })
}

func tagColumns(t sample.Table) []int {
	return tagsAndFields(t, func(sample.Column) bool { return false })
}
