// Package sandbox runs SQL in DuckDB, in child processes that can be killed.
// DuckDB's own limits are not hard: one call of repeat() ignores both its memory
// limit and its interrupt.
//
// A child is this same program. It holds no data, and can open only the files of
// the tables and a scratch folder of its own.
package sandbox

import (
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Plan is what a query reads. Names are in lower case.
type Plan struct {
	Tables []string
	// Declared are those of Tables that may be the query's own WITH clauses.
	Declared []string
	// ListsTables is set if the query reads the names or columns of all tables.
	ListsTables bool
	// Words has every name in the query. It reads no other column, unless AllColumns
	// is set. Binding takes longer than a short query runs, so views leave those out.
	Words      map[string]bool
	AllColumns bool
	// Uses has each place where it names a table.
	Uses []Use

	tableNames, columnNames []string
}

// Reads reports whether the query may read a column.
func (p Plan) Reads(column string) bool {
	return p.AllColumns || p.ListsTables || p.Words[sample.FoldSQL(column)]
}

// View is a table that a query may read.
type View struct{ Name, SQL string }

// Identifier quotes a name.
func Identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// Literal quotes text.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// The messages between the server and a worker, in gob. The worker is sent its
// settings once. For each query it is sent a request with the SQL alone, which it
// answers with a plan, and then one with the views, which it answers with a result.
type (
	settings struct {
		TablesDir, Scratch string
		Limits             store.QueryLimits
	}
	request struct {
		SQL     string
		Run     bool
		Views   []View
		Parquet bool
	}
	reply struct {
		Plan    Plan
		Result  store.Result
		Refusal string
	}
)

// workerVariable, in the environment, makes the program a worker.
const workerVariable = "GPUTALLY_QUERY_WORKER"
