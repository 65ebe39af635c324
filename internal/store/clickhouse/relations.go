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

// attach sends a table from outside with the query, since the books are not in
// ClickHouse, and returns the SELECT that reads it.
func (r *reading) attach(relation *store.Relation) (string, error) {
	var places []int
	var columns []func(*ext.Table) error
	for i, c := range relation.Columns {
		if r.checked.Reads(c.Name) || i == 0 {
			places, columns = append(places, i), append(columns, ext.Column(c.Name, column.Type("Nullable("+r.engineType(c.Type)+")")))
		}
	}
	table, err := ext.NewTable(fmt.Sprint("_relation", len(r.external)), columns...)
	if err != nil {
		return "", err
	}
	values, sql := make([]any, len(places)), "SELECT * FROM "+table.Name()
	add := func(cells []string) (err error) {
		for i, place := range places {
			if values[i], err = parseCell(cells[place], relation.Columns[place].Type); err != nil {
				return err
			}
		}
		return table.Append(values...)
	}
	for cells := range relation.Rows {
		if err := add(cells); err != nil {
			return "", err
		}
	}
	if table.Block().Rows() == 0 { // ClickHouse takes an empty block for the end of all tables
		err, sql = add(make([]string, len(relation.Columns))), sql+" WHERE 0"
	}
	r.external = append(r.external, table)
	return sql, err
}

func (c *cluster) engineType(sqlType string) string {
	switch {
	case sqlType == timestampType && c.current:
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

// listing is information_schema's table of the tables, or of their columns.
func (r *reading) listing(ofColumns bool) (*store.Relation, error) {
	var rows [][]string
	add := func(table string, columns []shown) {
		if !ofColumns {
			columns = columns[:1]
		}
		for i, c := range columns {
			rows = append(rows, []string{table, c.name, strconv.Itoa(i + 1), c.sqlType})
		}
	}
	for _, t := range r.definitions() {
		of := &snapshot{entry: entry{Table: t}}
		add(t.SQL, r.rawColumns(of))
		add(t.SQL+sample.HourlySuffix, r.hourlyColumns(of))
	}
	for _, name := range sample.RecordTables {
		if r.query.Records == nil {
			break
		}
		records, err := r.query.Records(name)
		if err != nil {
			return nil, err
		}
		var columns []shown
		for _, c := range records.Columns {
			columns = append(columns, shown{name: c.Name, sqlType: c.Type})
		}
		add(name, columns)
	}
	relation := &store.Relation{Rows: slices.Values(rows), Columns: []store.RelationColumn{
		{Name: "table_name", Type: "VARCHAR"}, {Name: "column_name", Type: "VARCHAR"}, {Name: "ordinal_position", Type: "INTEGER"}, {Name: "data_type", Type: "VARCHAR"},
	}}
	if !ofColumns {
		relation.Columns = relation.Columns[:1]
	}
	return relation, nil
}
