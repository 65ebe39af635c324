// Package sqlguard limits a user's SQL for ClickHouse to one SELECT that reads only our tables.
//
// A query goes through four steps:
//
//  1. It is split into tokens, and its comments are dropped (tokens.go).
//  2. The tokens are parsed into a syntax tree by a ClickHouse SQL parser (parse.go).
//  3. The tree is checked against allow-lists of syntax (check.go) and of functions (functions.go).
//     Whatever is not listed is refused.
//  4. The same tokens are written out again, with a SELECT in place of each table (render.go).
//
// ClickHouse is never sent the user's own text, so it cannot read a comment or a quote differently from
// the guard. As a second line of defence, the query runs with readonly set.
package sqlguard

import (
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Engine is what the guard must know about the ClickHouse server.
type Engine struct {
	// Databases, TableFunctions and Functions are the names of all that it has, in lower case.
	Databases, TableFunctions, Functions []string
	// HasDateTime64 is false for ClickHouse 18.16.
	HasDateTime64 bool
}

// These tables list the others.
const (
	TablesTable  = "information_schema.tables"
	ColumnsTable = "information_schema.columns"
)

// Query is SQL that has passed the checks.
type Query struct {
	// Tables are the tables that it reads, as it spells them. Those of information_schema are in lower case.
	Tables []string

	engine Engine
	tokens tokens
	// references has the places where it names a table, by the index of their first token.
	references map[int]reference
	// names has every name in it. Unless allColumns is set, it reads no other column.
	names      map[string]bool
	allColumns bool
}

// reference is a place where a query names one of Query.Tables, or a subquery of a WITH clause.
type reference struct {
	name       string
	isWithName bool
	// length is its number of tokens.
	length int
	// needsAlias is set in a FROM clause that gives no alias, so that name.column still works after the
	// name has been replaced.
	needsAlias bool
}

// Reads reports whether the query may read a column.
func (q *Query) Reads(column string) bool { return q.allColumns || q.names[column] }

// Check parses and checks a SELECT, SHOW TABLES or DESCRIBE. It returns a store.QueryError for what it refuses.
func Check(sql string, engine Engine) (*Query, error) {
	if err := store.CheckText(sql); err != nil {
		return nil, err
	}
	list, err := tokenize(sql)
	if err != nil {
		return nil, err
	}
	for list.at(len(list) - 1).is(";") {
		list = list[:len(list)-1]
	}

	switch {
	case len(list) == 2 && list.startWith("SHOW", "TABLES"):
		return Check("SELECT table_name AS name FROM "+TablesTable+" ORDER BY name", engine)
	case len(list) == 2 && list[0].is("DESCRIBE", "DESC") && list[1].isName():
		return describe(list[1].value, engine)
	case !isOneSelect(list):
		return nil, store.ErrOnlySelect
	}
	return checkSelect(list, engine)
}

// describe returns the query that DESCRIBE stands for.
func describe(table string, engine Engine) (*Query, error) {
	sql := "SELECT column_name, data_type AS column_type FROM " + ColumnsTable +
		" WHERE lower(table_name) = " + Literal(sample.FoldSQL(table)) + " ORDER BY ordinal_position"
	q, err := Check(sql, engine)
	if err != nil {
		return nil, err
	}
	q.Tables = append(q.Tables, table) // This makes an unknown table an error, and not an empty result.
	return q, nil
}

// isOneSelect tells other statements apart before parsing, so that all get the same message.
func isOneSelect(list tokens) bool {
	first := slices.IndexFunc(list, func(t token) bool { return !t.is("(") })
	return list.at(first).is("SELECT", "WITH") && !slices.ContainsFunc(list, func(t token) bool { return t.is(";") })
}

func checkSelect(list tokens, engine Engine) (*Query, error) {
	tree, err := parse(list)
	if err != nil {
		return nil, err
	}
	q := &Query{
		engine:     engine,
		tokens:     list,
		references: map[int]reference{},
		names:      map[string]bool{},
	}
	for _, t := range list {
		if t.isName() {
			q.names[t.value] = true
		}
		if t.is("COLUMNS", "NATURAL") {
			q.allColumns = true
		}
	}
	if err := checkTree(q, tree); err != nil {
		return nil, err
	}
	return q, nil
}

const errTooComplex = store.QueryError("the query is too complex")

func refuse(format string, args ...any) error { return store.QueryError(fmt.Sprintf(format, args...)) }

func syntaxError(what string) error { return store.QueryError("syntax error: " + what) }
