package store

import (
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gputally/gputally/internal/text/words"
)

const (
	// MaxResultBytes bounds the JSON or Parquet of one answer.
	MaxResultBytes = 32 << 20
	maxSQLBytes    = 256 << 10
	// MaxQueueing is how long a query waits for its turn.
	MaxQueueing = 10 * time.Second
)

// Refusals that every engine words alike.
const (
	ErrOnlySelect = QueryError("only one SELECT can be run: this is read-only SQL")
	ErrTooLarge   = QueryError("the result is larger than the limit of 32 MiB; select fewer rows or columns")
)

// CheckText refuses what no engine should have to parse.
func CheckText(sql string) error {
	switch {
	case len(sql) > maxSQLBytes:
		return QueryError("the query is longer than 256 KiB")
	case strings.ContainsRune(sql, 0) || !utf8.ValidString(sql):
		return QueryError("the query must be UTF-8 with no NUL character")
	}
	return nil
}

// UnknownTable is the error of a query that names none of the tables.
func UnknownTable(name string, tables []string) error {
	if suggestion := words.Suggest(name, tables); strings.HasSuffix(suggestion, "?") {
		return QueryError(NoTable(name) + suggestion)
	}
	return QueryError(NoTable(name) + "SHOW TABLES lists them")
}

// OverRows is the error of a query that passed that limit.
func (l QueryLimits) OverRows() error {
	return QueryError("the result is longer than the limit of " + words.Count(l.Rows, "row") + "; add a LIMIT, or group the rows")
}

// OverTime is the error of a query that passed that limit.
func (l QueryLimits) OverTime() error {
	return QueryError(fmt.Sprintf("the query was stopped at the time limit of %v", l.Time))
}

// OverMemory is the error of a query that passed that limit.
func (l QueryLimits) OverMemory() error {
	return QueryError(fmt.Sprintf("the query was stopped at the memory limit of %d MiB", l.Memory>>20))
}

// ForJSON spells times, and the floats that JSON lacks, as a Result has them.
func ForJSON(value any) any {
	switch v := value.(type) {
	case float32:
		if wide := float64(v); math.IsNaN(wide) || math.IsInf(wide, 0) {
			return ForJSON(wide)
		}
	case float64:
		if math.IsNaN(v) {
			return "NaN"
		} else if math.IsInf(v, 0) {
			return map[bool]string{false: "Infinity", true: "-Infinity"}[v < 0]
		}
	case time.Time:
		return v.UTC().Format(time.RFC3339Nano)
	}
	return value
}
