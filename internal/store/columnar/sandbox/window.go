package sandbox

import (
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// A query is given only the files that its conditions on time leave. This file finds those
// conditions in the parsed query. Whatever it does not understand bounds nothing.

// Bound says that a query needs no row in which a column is before, or after, an instant.
type Bound struct {
	Column string
	Upper  bool
	Micros int64

	// value is the expression that Micros is worked out from.
	value any
}

// Use is one place where a query reads a table.
type Use struct {
	Table  string
	Bounds []Bound
}

// Window returns the first and the last microsecond of a table that the query may need.
func (p Plan) Window(table string, definition sample.Table) (first, last int64) {
	const earliest, latest = sample.MinTime / 1000, sample.MaxTime / 1000
	hidesClock := func(c sample.Column) bool { return slices.Contains(clockNames, sample.FoldSQL(c.SQL)) }
	if slices.Contains(p.Declared, table) || slices.ContainsFunc(definition.Columns, hidesClock) {
		return earliest, latest
	}

	first, last = latest, earliest
	for _, use := range p.Uses {
		if use.Table != table {
			continue
		}
		from, to := earliest, latest
		for _, bound := range use.Bounds {
			switch {
			case bound.Column != definition.TimeColumn:
			case bound.Upper:
				to = min(to, bound.Micros)
			default:
				from = max(from, bound.Micros)
			}
		}
		first, last = min(first, from), max(last, to)
	}
	return first, last
}

// boundsKey is where noteBounds leaves a table's bounds, in the table's own node.
const boundsKey = "gputally_bounds"

// bounds is not a kind of value that Plan.visit looks into.
type bounds []Bound

// noteBounds gives the tables in a SELECT's FROM the bounds that its WHERE sets.
func noteBounds(selectNode map[string]any) {
	if selectNode["sample"] != nil { // which is drawn before the WHERE
		return
	}
	from, _ := selectNode["from_table"].(map[string]any)
	for _, table := range joinedTables(from) {
		name := text(table, "alias")
		if name == "" {
			name = text(table, "table_name")
		}
		var found bounds
		for _, condition := range conjuncts(selectNode["where_clause"]) {
			for _, c := range comparisonsIn(condition) {
				if column, ok := columnOf(c.column, name, text(from, "type") != "join"); ok && isFixed(c.value) {
					found = append(found, Bound{Column: column, Upper: c.upper, value: c.value})
				}
			}
		}
		table[boundsKey] = found
	}
}

// joinedTables returns the tables of a FROM whose rows reach the WHERE as they are. A comparison
// is never true of the nulls that an outer join adds, so those joins are as good as inner ones.
func joinedTables(from map[string]any) []map[string]any {
	renamed, _ := from["column_name_alias"].([]any)
	switch {
	case from["sample"] != nil || len(renamed) > 0:
	case text(from, "type") == "base_table":
		return []map[string]any{from}
	case text(from, "type") == "join" && text(from, "alias") == "":
		isPlain := slices.Contains([]string{"regular", "cross"}, text(from, "ref_type"))
		if isPlain && slices.Contains([]string{"inner", "left"}, text(from, "join_type")) {
			left, _ := from["left"].(map[string]any)
			right, _ := from["right"].(map[string]any)
			return append(joinedTables(left), joinedTables(right)...)
		}
	}
	return nil
}

func conjuncts(condition any) (all []map[string]any) {
	node, ok := condition.(map[string]any)
	if !ok {
		return nil
	}
	if text(node, "type") != "conjunction_and" {
		return []map[string]any{node}
	}
	children, _ := node["children"].([]any)
	for _, child := range children {
		all = append(all, conjuncts(child)...)
	}
	return all
}

// comparison says that column is at most value, or at least.
type comparison struct {
	column, value any
	upper         bool
}

func comparisonsIn(node map[string]any) []comparison {
	atMost := func(lesser, greater any) []comparison {
		return []comparison{{lesser, greater, true}, {greater, lesser, false}}
	}
	left, right := node["left"], node["right"]
	switch text(node, "type") {
	case "compare_lessthan", "compare_lessthanorequalto":
		return atMost(left, right)
	case "compare_greaterthan", "compare_greaterthanorequalto":
		return atMost(right, left)
	case "compare_equal":
		return append(atMost(left, right), atMost(right, left)...)
	case "compare_between":
		return append(atMost(node["lower"], node["input"]), atMost(node["input"], node["upper"])...)
	}
	return nil
}

// columnOf returns the column of a table that an expression names. A bare name is sure to be the
// table's only if that is alone in its FROM.
func columnOf(expression any, table string, isAlone bool) (column string, ok bool) {
	node, _ := expression.(map[string]any)
	parts, _ := node["column_names"].([]any)
	var names []string
	for _, part := range parts {
		name, _ := part.(string)
		names = append(names, sample.FoldSQL(name))
	}
	if len(names) == 1 && isAlone || len(names) == 2 && names[0] == table {
		return names[len(names)-1], true
	}
	return "", false
}

var (
	// clockNames look like columns to the parser.
	clockNames = []string{"current_timestamp", "current_date"}
	// fixedFunction matches those that give the same value all through a transaction.
	fixedFunction = regexp.MustCompile(`^([-+*/]|now|today|get_current_timestamp|trunc|date_trunc|make_timestamp|make_date|epoch_ms|to_(timestamp|\w+seconds|seconds|minutes|hours|days|weeks|months|years))$`)
)

// isFixed reports whether an expression has one value for the whole query.
func isFixed(expression any) bool {
	node, _ := expression.(map[string]any)
	switch text(node, "class") {
	case "constant":
		return true
	case "cast":
		return isFixed(node["child"])
	case "column_ref":
		name, ok := columnOf(node, "", true)
		return ok && slices.Contains(clockNames, name)
	case "function":
		children, _ := node["children"].([]any)
		varies := func(child any) bool { return !isFixed(child) }
		return fixedFunction.MatchString(strings.TrimSpace(text(node, "function_name"))) && !slices.ContainsFunc(children, varies)
	}
	return false
}
