package forward

import (
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// greptimeMigrations each return the statement that takes one standard table to the next version of the schema.
// Every statement must be safe to run twice, because no transaction spans them. Never edit one: add another.
var greptimeMigrations = []func(sample.Table) string{createTable, addFields}

var greptimeTypes = map[sample.Kind]string{
	sample.Float: "DOUBLE",
	sample.Int:   "BIGINT",
	sample.Uint:  "BIGINT UNSIGNED",
	sample.Text:  "STRING",
}

func createTable(table sample.Table) string {
	var columns, primaryKey []string
	for _, column := range table.Columns {
		columns = append(columns, columnDefinition(column)+indexClause(column))
		if column.Tag {
			primaryKey = append(primaryKey, "`"+column.Name+"`")
		}
	}
	const statement = "CREATE TABLE IF NOT EXISTS %s (%s, `%s` TIMESTAMP(3) TIME INDEX, PRIMARY KEY (%s)) " +
		"ENGINE=mito WITH(ttl='30d', merge_mode='last_non_null')"
	return fmt.Sprintf(statement,
		table.Name, strings.Join(columns, ", "), table.TimeColumn, strings.Join(primaryKey, ", "))
}

// addFields completes a table that existed before we first ran, having been made by a write or by an early version
// of TensorFusion.
func addFields(table sample.Table) string {
	var additions []string
	for _, column := range table.Columns {
		if !column.Tag {
			additions = append(additions, "ADD COLUMN IF NOT EXISTS "+columnDefinition(column))
		}
	}
	return "ALTER TABLE " + table.Name + " " + strings.Join(additions, ", ")
}

func columnDefinition(column sample.Column) string {
	return "`" + column.Name + "` " + greptimeTypes[column.Kind] + " NULL"
}

func indexClause(column sample.Column) string {
	switch {
	case column.Name == "worker" || column.Name == "pod": // These have too many values for an inverted index.
		return " SKIPPING INDEX"
	case column.Tag:
		return " INVERTED INDEX"
	case column.Name == "message":
		return " FULLTEXT INDEX WITH (analyzer = 'English', case_sensitive = 'false')"
	default:
		return ""
	}
}
