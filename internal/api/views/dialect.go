package views

import (
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/store"
)

// dialect has what engines spell differently. The rest of our SQL is what ClickHouse 18.16 takes too,
// so it has no WITH and no window. Its own names start with _, since ClickHouse lets an alias hide a column.
type dialect struct {
	escapes *strings.Replacer
	// These are formats, of a text that is a number and of two whole numbers.
	asWhole, quotient string
	// seconds is ts as Unix time.
	seconds string
	noFloat string
	// latest is the format of a column's value at the latest ts, even if that is null.
	latest string
}

var dialects = map[store.Dialect]dialect{
	store.DuckDB: {
		escapes: strings.NewReplacer("'", "''"), asWhole: "%s::BIGINT", quotient: "((%s) // %d)",
		seconds: "epoch_ms(ts) // 1000", noFloat: "NULL::DOUBLE", latest: "arg_max_null(%s, ts)::DOUBLE",
	},
	store.ClickHouse: {
		escapes: strings.NewReplacer("'", "''", `\`, `\\`), asWhole: "toInt64OrZero(assumeNotNull(%s))", quotient: "intDiv(%s, %d)",
		seconds: "toInt64(toDateTime(ts))", noFloat: "CAST(NULL AS Nullable(Float64))", latest: "nullIf(argMax(ifNull(toFloat64(%s), -1), ts), -1)",
	},
}

func (d dialect) quoted(text string) string { return "'" + d.escapes.Replace(text) + "'" }

func (d dialect) whole(column string) string { return fmt.Sprintf(d.asWhole, column) }

func (d dialect) divided(number string, by int64) string { return fmt.Sprintf(d.quotient, number, by) }
