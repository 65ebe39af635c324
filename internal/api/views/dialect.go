package views

import (
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/store"
)

// dialect has the SQL that DuckDB and ClickHouse spell differently.
//
// All other SQL in this package must work on both, back to ClickHouse 18.16, so it has no WITH and
// no window functions. Its aliases start with _, because ClickHouse lets an alias hide a column.
type dialect struct {
	stringEscaper *strings.Replacer
	// integerFormat converts a text column to an integer.
	integerFormat string
	// quotientFormat divides one integer by another, and drops the remainder.
	quotientFormat string
	// latestFormat aggregates a column to its value at the latest ts, even if that is null.
	latestFormat string
	// unixSeconds is ts as Unix time.
	unixSeconds string
	nullFloat   string
}

var dialects = map[store.Dialect]dialect{
	store.DuckDB: {
		stringEscaper:  strings.NewReplacer("'", "''"),
		integerFormat:  "%s::BIGINT",
		quotientFormat: "((%s) // %d)",
		latestFormat:   "arg_max_null(%s, ts)::DOUBLE",
		unixSeconds:    "epoch_ms(ts) // 1000",
		nullFloat:      "NULL::DOUBLE",
	},
	store.ClickHouse: {
		stringEscaper:  strings.NewReplacer("'", "''", `\`, `\\`),
		integerFormat:  "toInt64OrZero(assumeNotNull(%s))",
		quotientFormat: "intDiv(%s, %d)",
		latestFormat:   "nullIf(argMax(ifNull(toFloat64(%s), -1), ts), -1)",
		unixSeconds:    "toInt64(toDateTime(ts))",
		nullFloat:      "CAST(NULL AS Nullable(Float64))",
	},
}

// quote returns a string literal.
func (d dialect) quote(text string) string { return "'" + d.stringEscaper.Replace(text) + "'" }

func (d dialect) toInteger(column string) string { return fmt.Sprintf(d.integerFormat, column) }

func (d dialect) divide(number string, by int64) string {
	return fmt.Sprintf(d.quotientFormat, number, by)
}

func (d dialect) latest(column string) string { return fmt.Sprintf(d.latestFormat, column) }
