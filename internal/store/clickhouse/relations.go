package clickhouse

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/ext"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// attach arranges for a table from outside ClickHouse, such as the jobs in the books, to be sent along with
// the query. It returns the SELECT that reads it.
func (r *queryRun) attach(relation *store.Relation) (string, error) {
	// Only the columns that the query reads are sent, but a table needs at least one.
	var sent []int
	var definitions []func(*ext.Table) error
	for i, c := range relation.Columns {
		if i == 0 || r.checked.Reads(c.Name) {
			sent = append(sent, i)
			definitions = append(definitions, ext.Column(c.Name, column.Type("Nullable("+r.engineTypeOf(c.Type)+")")))
		}
	}
	table, err := ext.NewTable(fmt.Sprint("_relation", len(r.external)), definitions...)
	if err != nil {
		return "", err
	}
	r.external = append(r.external, table)

	values := make([]any, len(sent))
	for cells := range relation.Rows {
		for i, index := range sent {
			values[i], err = parseCell(cells[index], relation.Columns[index].Type)
			if err != nil {
				return "", err
			}
		}
		if err := table.Append(values...); err != nil {
			return "", err
		}
	}

	sql := "SELECT * FROM " + table.Name()
	if table.Block().Rows() > 0 {
		return sql, nil
	}
	// ClickHouse takes an empty block for the end of all tables, so a row of nulls is sent and then left out.
	nulls := make([]any, len(sent))
	return sql + " WHERE 0", table.Append(nulls...)
}

// engineTypeOf returns ClickHouse's type for one of a relation's.
func (c *cluster) engineTypeOf(sqlType string) string {
	switch {
	case sqlType == timestampType && c.isModern:
		return "DateTime64(6, 'UTC')"
	case sqlType == timestampType:
		return "DateTime('UTC')"
	case sqlType == "INTEGER":
		return "Int32"
	case strings.HasPrefix(sqlType, "DECIMAL"):
		return strings.Replace(sqlType, "DECIMAL", "Decimal", 1)
	}
	return "String"
}

// parseCell converts a relation's text to a value for the driver, which parses decimals itself.
func parseCell(cell, sqlType string) (any, error) {
	switch {
	case cell == "":
		return nil, nil
	case sqlType == timestampType:
		return time.Parse(time.RFC3339Nano, cell)
	case sqlType == "INTEGER":
		number, err := strconv.ParseInt(cell, 10, 32)
		return int32(number), err
	}
	return strings.ToValidUTF8(cell, "\uFFFD"), nil
}

// listTables returns information_schema.tables.
func (r *queryRun) listTables() (*store.Relation, error) {
	tables, err := r.visibleTables()
	if err != nil {
		return nil, err
	}
	var rows [][]string
	for _, t := range tables {
		rows = append(rows, []string{t.name})
	}
	columns := []store.RelationColumn{{Name: "table_name", Type: "VARCHAR"}}
	return &store.Relation{Columns: columns, Rows: slices.Values(rows)}, nil
}

// listColumns returns information_schema.columns.
func (r *queryRun) listColumns() (*store.Relation, error) {
	tables, err := r.visibleTables()
	if err != nil {
		return nil, err
	}
	var rows [][]string
	for _, t := range tables {
		for i, c := range t.columns {
			rows = append(rows, []string{t.name, c.name, strconv.Itoa(i + 1), c.sqlType})
		}
	}
	columns := []store.RelationColumn{
		{Name: "table_name", Type: "VARCHAR"},
		{Name: "column_name", Type: "VARCHAR"},
		{Name: "ordinal_position", Type: "INTEGER"},
		{Name: "data_type", Type: "VARCHAR"},
	}
	return &store.Relation{Columns: columns, Rows: slices.Values(rows)}, nil
}

type visibleTable struct {
	name    string
	columns []viewColumn
}

// visibleTables returns all tables that the query may read.
func (r *queryRun) visibleTables() ([]visibleTable, error) {
	var tables []visibleTable
	for _, definition := range r.definitions() {
		empty := &snapshot{entry: entry{Table: definition}}
		tables = append(tables,
			visibleTable{definition.SQL, r.rawViewColumns(empty)},
			visibleTable{definition.SQL + sample.HourlySuffix, r.hourlyViewColumns(empty)},
		)
	}
	if r.query.Records == nil {
		return tables, nil
	}
	for _, name := range sample.RecordTables {
		records, err := r.query.Records(name)
		if err != nil {
			return nil, err
		}
		var columns []viewColumn
		for _, c := range records.Columns {
			columns = append(columns, viewColumn{name: c.Name, sqlType: c.Type})
		}
		tables = append(tables, visibleTable{name, columns})
	}
	return tables, nil
}
