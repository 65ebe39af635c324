package sandbox

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Other table functions read files, change settings or run more SQL, even in a
// SELECT and with the configuration locked.
var tableFunctions = []string{"generate_series", "json_each", "json_tree", "range", "unnest"}

// These bind SQL that check has not seen, write, or show where the files are.
var forbiddenFunctions = []string{"current_setting", "json_serialize_plan", "pg_get_viewdef", "write_log"}

// check returns the plan of a query, given what json_serialize_sql makes of it.
func check(serialized string) (Plan, error) {
	var parsed struct {
		Error      bool
		Type       string `json:"error_type"`
		Message    string `json:"error_message"`
		Statements []any
	}
	in := json.NewDecoder(strings.NewReader(nonNumbers.Replace(serialized)))
	in.UseNumber() // a bound is written out again, and a float would round it
	switch err := in.Decode(&parsed); {
	case err != nil:
		return Plan{}, store.QueryError("the query is nested too deeply")
	case parsed.Error && parsed.Type == "parser":
		return Plan{}, store.QueryError(parsed.Message)
	case parsed.Error || len(parsed.Statements) != 1:
		return Plan{}, store.ErrOnlySelect
	}
	plan := Plan{Words: map[string]bool{}}
	err := plan.visit(parsed.Statements[0])
	slices.Sort(plan.Tables)
	plan.Tables = slices.Compact(plan.Tables)
	for _, name := range plan.tableNames { // as a column, a table's name is its whole row
		plan.AllColumns = plan.AllColumns || slices.Contains(plan.columnNames, name)
	}
	return plan, err
}

// nonNumbers makes JSON of a constant such as 1e999. Inside a JSON string the
// quotes would be escaped, so no text matches.
var nonNumbers = strings.NewReplacer(`"value":Infinity`, `"value":0`, `"value":-Infinity`, `"value":0`, `"value":NaN`, `"value":0`)

func (p *Plan) visit(node any) error {
	var children []any
	switch node := node.(type) {
	case string:
		p.Words[sample.FoldSQL(node)] = true
	case []any:
		children = node
	case map[string]any:
		if err := p.inspect(node); err != nil {
			return err
		}
		for _, child := range node {
			children = append(children, child)
		}
	}
	for _, child := range children {
		if err := p.visit(child); err != nil {
			return err
		}
	}
	return nil
}

func text(node any, key string) string {
	members, _ := node.(map[string]any)
	value, _ := members[key].(string)
	return sample.FoldSQL(value)
}

func (p *Plan) inspect(node map[string]any) error {
	if name := text(node, "function_name"); slices.Contains(forbiddenFunctions, name) {
		return store.QueryError("the function " + name + " is not allowed")
	}
	if with, ok := node["cte_map"].(map[string]any); ok {
		clauses, _ := with["map"].([]any)
		for _, clause := range clauses {
			if name := text(clause, "key"); isOwnName(name) {
				p.Declared = append(p.Declared, name)
			}
		}
	}
	p.noteColumns(node)
	switch text(node, "type") {
	case "table_function":
		if name := text(node["function"], "function_name"); !slices.Contains(tableFunctions, name) {
			return store.QueryError(fmt.Sprintf("the table function %.80s is not allowed; these are: %s", name, strings.Join(tableFunctions, ", ")))
		}
	case "show_ref":
		if name := strings.Trim(text(node, "table_name"), `"`); node["query"] == nil {
			if p.ListsTables = true; name != "tables" && name != "__show_tables_expanded" {
				return store.QueryError("SHOW lists only TABLES")
			}
		}
	case "select_node":
		noteBounds(node)
	case "base_table":
		found, _ := node[boundsKey].(bounds)
		p.Uses = append(p.Uses, Use{text(node, "table_name"), found})
		return p.addTable(text(node, "catalog_name"), text(node, "schema_name"), text(node, "table_name"))
	}
	return nil
}

// noteColumns looks for the ways to read a column without naming it.
func (p *Plan) noteColumns(node map[string]any) {
	kind := text(node, "type")
	if kind == "base_table" {
		p.tableNames = append(p.tableNames, text(node, "table_name"), text(node, "alias"))
	}
	if names, _ := node["column_names"].([]any); len(names) > 0 {
		p.columnNames = append(p.columnNames, sample.FoldSQL(fmt.Sprint(names[len(names)-1])))
	}
	renamed, _ := node["column_name_alias"].([]any)
	p.AllColumns = p.AllColumns || len(renamed) > 0 || text(node, "ref_type") == "natural" ||
		slices.Contains([]string{"star", "positional_reference", "pivot", "show_ref"}, kind)
}

func (p *Plan) addTable(catalog, schema, name string) error {
	switch {
	case catalog == "" && (schema == "" || schema == "main"):
		p.Tables = append(p.Tables, name)
	case catalog == "" && schema == "information_schema" && (name == "tables" || name == "columns"):
		p.ListsTables = true
	default:
		return store.QueryError(fmt.Sprintf(`there is no schema %.80q; a table with a dot in its name needs double quotes, as in "a.b"`, schema))
	}
	return nil
}

// isOwnName reports whether a name means nothing outside the WITH clause that
// declares it: neither a file nor one of DuckDB's own views.
func isOwnName(name string) bool {
	prefix, _, found := strings.Cut(name, "_")
	return !strings.ContainsAny(name, `./\`) && (!found || !slices.Contains([]string{"duckdb", "pg", "pragma", "sqlite"}, prefix))
}
