// Package sqlguard holds a user's SQL for ClickHouse to one SELECT of given tables.
//
// ClickHouse is sent only what is spelt again from the tokens, so it cannot read a
// comment or a quote otherwise than the guard did. The guard is no parser: what could
// reach another table, a file or a host is refused wherever it stands.
package sqlguard

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Engine is what the guard must know of a ClickHouse.
type Engine struct {
	// Databases and TableFunctions are all that it has, in lower case.
	Databases, TableFunctions []string
	// HasDateTime64 is false of 18.16.
	HasDateTime64 bool
}

// Query is SQL that has passed.
type Query struct {
	// Tables are those that it reads, as it spells them. Those of information_schema are in lower case.
	Tables []string

	engine     Engine
	tokens     []token
	references map[int]reference // by first token
	words      map[string]bool
	allColumns bool
}

type reference struct {
	table  string
	tokens int
}

// The tables that list the others.
const (
	TablesTable  = "information_schema.tables"
	ColumnsTable = "information_schema.columns"
)

var (
	forbiddenWords = []string{"SETTINGS", "FORMAT", "INTO", "EXPLAIN", "PARALLEL"}
	// These read tables, files, settings or other hosts, or hold a query's thread.
	forbiddenFunctions = regexp.MustCompile(`^(file.*|dict.*|joinget.*|hascolumnintable|(global)?(not)?(null)?in(ignoreset)?|get(setting|server|macro|client|mergetree|max).*|` +
		`showcertificate|catboost.*|modelevaluate|ai[a-z]*|llm.*|addressto.*|sleep.*|generateserialid|eval.*|view.*|__.*)$`)
	clauses = []string{"SELECT", "PREWHERE", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "UNION", "EXCEPT", "INTERSECT", "USING"}
	// A word after a table is its alias, unless it is one of these.
	afterTable = slices.Concat(clauses, strings.Fields("ON JOIN INNER LEFT RIGHT FULL CROSS ANY ALL ASOF SEMI ANTI GLOBAL ARRAY PASTE NATURAL FINAL SAMPLE OFFSET"))
)

// Check returns a store.QueryError for what it refuses.
func Check(sql string, engine Engine) (*Query, error) {
	if err := store.CheckText(sql); err != nil {
		return nil, err
	}
	tokens, err := split(sql)
	if err != nil {
		return nil, err
	}
	for len(tokens) > 0 && tokens[len(tokens)-1].is(";") {
		tokens = tokens[:len(tokens)-1]
	}
	q := &Query{engine: engine, tokens: tokens, references: map[int]reference{}, words: map[string]bool{}}
	switch {
	case len(tokens) == 2 && tokens[0].is("SHOW") && tokens[1].is("TABLES"):
		return Check("SELECT table_name AS name FROM "+TablesTable+" ORDER BY name", engine)
	case len(tokens) == 2 && tokens[0].is("DESCRIBE", "DESC") && tokens[1].isName():
		q, err := Check("SELECT column_name, data_type AS column_type FROM "+ColumnsTable+
			" WHERE lower(table_name) = "+Literal(sample.FoldSQL(tokens[1].value))+" ORDER BY ordinal_position", engine)
		if err == nil {
			q.Tables = append(q.Tables, tokens[1].value) // it must exist
		}
		return q, err
	case !q.startsSelect(0) || slices.ContainsFunc(tokens, func(t token) bool { return t.is(";") }):
		return nil, store.ErrOnlySelect
	}
	if err := q.findTables(); err != nil {
		return nil, err
	}
	for i := 0; i < len(tokens); i++ {
		if r, ok := q.references[i]; ok {
			i += r.tokens - 1
		} else if err := q.inspect(i); err != nil {
			return nil, err
		}
	}
	return q, nil
}

// Reads reports whether the query may read a column.
func (q *Query) Reads(column string) bool { return q.allColumns || q.words[column] }

// at returns an empty symbol beyond the ends.
func (q *Query) at(i int) token {
	if i < 0 || i >= len(q.tokens) {
		return token{}
	}
	return q.tokens[i]
}

func (q *Query) afterBrackets(i int) int {
	for q.at(i).is("(") {
		i++
	}
	return i
}

func (q *Query) startsSelect(i int) bool { return q.at(q.afterBrackets(i)).is("SELECT", "WITH") }

func refuse(format string, args ...any) error { return store.QueryError(fmt.Sprintf(format, args...)) }

func (q *Query) inspect(i int) error {
	t, name, next := q.at(i), sample.FoldSQL(q.at(i).value), q.at(i+1)
	if t.isName() {
		q.words[t.value] = true
	}
	isStar := t.is("*") && q.at(i-1).is("SELECT", "DISTINCT", "ALL", ",", ".", "(") && !q.at(i-2).is("COUNT")
	q.allColumns = q.allColumns || isStar || t.is("COLUMNS", "NATURAL")
	switch database, _, dotted := strings.Cut(name, "."); {
	case t.is(forbiddenWords...):
		return refuse("%s is not allowed; a column of that name needs double quotes", t.value)
	case t.is("IN"):
		return q.inspectIn(i)
	case !t.isName():
		return nil
	case next.is("(") && name != "numbers" && !t.is("NULL") && (forbiddenFunctions.MatchString(name) || slices.Contains(q.engine.TableFunctions, name)):
		return refuse("the function %.80s is not allowed", t.value)
	case (next.is(".") || dotted) && slices.Contains(q.engine.Databases, database):
		return noSchema(database)
	}
	return nil
}

func noSchema(name string) error {
	return refuse(`there is no schema %.80q; a table with a dot in its name needs double quotes, as in "a.b"`, name)
}

// inspectIn refuses the forms in which ClickHouse takes a name for a table, and in(a, b).
func (q *Query) inspectIn(i int) error {
	before, first := q.at(i-1), q.afterBrackets(i+1)
	if before.is("NOT") {
		before = q.at(i - 2)
	}
	isCall := before.kind == symbol && !before.is(")", "]") || before.is("SELECT", "WHERE", "AND", "OR", "HAVING", "ON", "BY", "WHEN", "THEN", "ELSE")
	switch {
	case isCall:
		return refuse("the function in is not allowed")
	case q.at(first).is("[") || first > i+1 && (!q.at(first).isName() || q.startsSelect(first) || q.at(first+1).is(",", "(")):
		return nil
	}
	return refuse("IN takes a list of values, or a SELECT, in brackets")
}

// frame is the state of one pair of brackets.
type frame struct {
	// inFunction is set in extract(... FROM ...) and its like.
	inFunction bool
	// inFrom is set where a comma comes before a table.
	inFrom bool
}

func (q *Query) findTables() error {
	var declared []string
	frames := []frame{{}}
	for i, t := range q.tokens {
		f, before := &frames[len(frames)-1], q.at(i-1)
		switch {
		case before.is("."):
			if !t.is("(", "[", ")", "]", "FROM", "JOIN") {
				continue
			}
			return syntaxError("unexpected " + t.value)
		case t.is("(", "["):
			frames = append(frames, frame{inFunction: before.is("EXTRACT", "SUBSTRING", "SUBSTR", "TRIM", "OVERLAY")})
		case t.is(")", "]"):
			if frames = frames[:len(frames)-1]; len(frames) == 0 {
				return syntaxError("unexpected " + t.value)
			}
		case t.is(clauses...), t.is("JOIN") && before.is("ARRAY"):
			*f = frame{}
		case t.is("AS") && before.isName() && q.at(i+1).is("(") && q.startsSelect(i+1) && !strings.Contains(before.value, "."):
			declared = append(declared, before.value)
		case t.is("FROM") && (f.inFunction || before.is("DISTINCT") && q.at(i-2).is("IS", "NOT")):
		case t.is("FROM", "JOIN"), t.is(",") && f.inFrom:
			f.inFrom = true
			if err := q.addTable(i+1, declared); err != nil {
				return err
			}
		}
	}
	if len(frames) > 1 {
		return syntaxError("a bracket is not closed")
	}
	return nil
}

func (q *Query) addTable(i int, declared []string) error {
	t, next := q.at(i), q.at(i+1)
	r := reference{t.value, 1}
	switch {
	case t.is("(") && q.startsSelect(i), t.is("NUMBERS") && next.is("("):
		return nil
	case !t.isName():
		return syntaxError("FROM and JOIN take the name of a table, or a SELECT in brackets")
	case next.is("("):
		return refuse("the table function %.80s is not allowed; only numbers is", t.value)
	case next.is("."):
		if r = (reference{sample.FoldSQL(t.value + "." + q.at(i+2).value), 3}); r.table != TablesTable && r.table != ColumnsTable {
			return noSchema(t.value)
		}
	case slices.Contains(declared, t.value):
		return nil
	}
	if q.references[i] = r; !slices.Contains(q.Tables, r.table) {
		q.Tables = append(q.Tables, r.table)
	}
	return nil
}
