package sandbox

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// A query is given only the files that its conditions on time leave in question. This file finds those
// conditions in the syntax tree. Whatever it does not understand sets no bound, which is always safe.

// Bound says that a query needs no row in which a column is before an instant, or, if Upper is set, after it.
type Bound struct {
	Column string
	Upper  bool
	Micros int64

	// expression is what evaluateBounds works Micros out from.
	expression node
}

// Use is one place where a query reads a table.
type Use struct {
	Table  string
	Bounds []Bound
}

// These are the limits of time, in microseconds.
const (
	earliestMicro = sample.MinTime / 1000
	latestMicro   = sample.MaxTime / 1000
)

// Window returns the first and the last microsecond of a table that the query may need.
func (p Plan) Window(table string, definition sample.Table) (first, last int64) {
	// The bounds could be wrong if a WITH clause hides the table, or if a column hides the clock.
	hidesClock := func(column sample.Column) bool { return slices.Contains(clockNames, sample.FoldSQL(column.SQL)) }
	if slices.Contains(p.WithNames, table) || slices.ContainsFunc(definition.Columns, hidesClock) {
		return earliestMicro, latestMicro
	}

	// The window starts out empty, and grows to cover each use of the table.
	first, last = latestMicro, earliestMicro
	for _, use := range p.Uses {
		if use.Table == table {
			from, to := use.window(definition.TimeColumn)
			first = min(first, from)
			last = max(last, to)
		}
	}
	return first, last
}

func (u Use) window(timeColumn string) (first, last int64) {
	first, last = earliestMicro, latestMicro
	for _, bound := range u.Bounds {
		if bound.Column != timeColumn {
			continue
		}
		if bound.Upper {
			last = min(last, bound.Micros)
		} else {
			first = max(first, bound.Micros)
		}
	}
	return first, last
}

// boundsKey is the member of a table's node in which attachBounds leaves a []Bound. The planner picks it
// up when its walk reaches that node.
const boundsKey = "gputally_bounds"

// attachBounds gives each table in a SELECT's FROM clause the bounds that its WHERE clause sets.
func attachBounds(selectNode node) {
	if selectNode["sample"] != nil {
		return // A sample is drawn before the WHERE clause applies, so it needs all rows.
	}
	var comparisons []comparison
	for _, condition := range conjuncts(selectNode.child("where_clause")) {
		comparisons = append(comparisons, comparisonsIn(condition)...)
	}

	from := selectNode.child("from_table")
	isOnlyTable := from.kind() != "join"
	for _, table := range filteredTables(from) {
		name := cmp.Or(table.text("alias"), table.text("table_name"))
		var bounds []Bound
		for _, c := range comparisons {
			if column, ok := columnOf(c.subject, name, isOnlyTable); ok && isConstant(c.limit) {
				bounds = append(bounds, Bound{Column: column, Upper: c.upper, expression: c.limit})
			}
		}
		table[boundsKey] = bounds
	}
}

// filteredTables returns the tables of a FROM clause whose rows reach the WHERE clause unchanged. A
// comparison is never true of the nulls that a left join adds, so such a join is as good as an inner one.
func filteredTables(from node) []node {
	if from["sample"] != nil || from.renamesColumns() {
		return nil
	}
	if from.kind() == "base_table" {
		return []node{from}
	}
	isPlainJoin := from.kind() == "join" &&
		from.text("alias") == "" &&
		slices.Contains([]string{"regular", "cross"}, from.text("ref_type")) &&
		slices.Contains([]string{"inner", "left"}, from.text("join_type"))
	if !isPlainJoin {
		return nil
	}
	return append(filteredTables(from.child("left")), filteredTables(from.child("right"))...)
}

// conjuncts splits a condition at each AND.
func conjuncts(condition node) []node {
	if condition.kind() != "conjunction_and" {
		return []node{condition}
	}
	var all []node
	for _, child := range condition.children("children") {
		all = append(all, conjuncts(child)...)
	}
	return all
}

// comparison says that subject is at least limit, or, if upper is set, at most.
type comparison struct {
	subject, limit node
	upper          bool
}

// atMost returns both readings of lesser <= greater, since either side may be the column.
func atMost(lesser, greater node) []comparison {
	return []comparison{
		{subject: lesser, limit: greater, upper: true},
		{subject: greater, limit: lesser, upper: false},
	}
}

func comparisonsIn(condition node) []comparison {
	left, right := condition.child("left"), condition.child("right")
	switch condition.kind() {
	case "compare_lessthan", "compare_lessthanorequalto":
		return atMost(left, right)
	case "compare_greaterthan", "compare_greaterthanorequalto":
		return atMost(right, left)
	case "compare_equal":
		return append(atMost(left, right), atMost(right, left)...)
	case "compare_between":
		input := condition.child("input")
		return append(atMost(condition.child("lower"), input), atMost(input, condition.child("upper"))...)
	}
	return nil
}

// columnOf returns the column of a table that an expression names. A name without a table is sure to be
// this table's only if it is the only one in its FROM clause.
func columnOf(expression node, table string, isOnlyTable bool) (column string, ok bool) {
	path := expression.columnPath()
	switch {
	case len(path) == 1 && isOnlyTable:
		return path[0], true
	case len(path) == 2 && path[0] == table:
		return path[1], true
	}
	return "", false
}

// clockNames are functions that look like columns to the parser.
var clockNames = []string{"current_timestamp", "current_date"}

// stableFunction matches functions and operators that give the same result for the same arguments all
// through a transaction. INTERVAL literals are parsed as calls of the to_ functions.
var stableFunction = regexp.MustCompile(`^([-+*/]|now|today|get_current_timestamp|trunc|date_trunc|` +
	`make_timestamp|make_date|epoch_ms|to_(timestamp|\w+seconds|seconds|minutes|hours|days|weeks|months|years))$`)

// isConstant reports whether an expression has one value for the whole query.
func isConstant(expression node) bool {
	switch expression.text("class") {
	case "constant":
		return true
	case "cast":
		return isConstant(expression.child("child"))
	case "column_ref":
		name, ok := columnOf(expression, "", true)
		return ok && slices.Contains(clockNames, name)
	case "function":
		name := strings.TrimSpace(expression.text("function_name"))
		varies := func(argument node) bool { return !isConstant(argument) }
		return stableFunction.MatchString(name) && !slices.ContainsFunc(expression.children("children"), varies)
	}
	return false
}
