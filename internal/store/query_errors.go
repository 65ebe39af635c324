package store

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/text/words"
)

// QueryError says that a query is wrong, is not allowed, or has exceeded a limit.
type QueryError string

func (e QueryError) Error() string { return string(e) }

// Every engine uses these refusals.
const (
	ErrOnlySelect = QueryError("only one SELECT can be run: this is read-only SQL")
	ErrTooLarge   = QueryError("the result is larger than the limit of 32 MiB; select fewer rows or columns")
)

// EngineError turns an engine's own message into a QueryError of a reasonable length.
func EngineError(message string) QueryError {
	const maxBytes = 2000
	message = message[:min(len(message), maxBytes)]
	message = strings.ToValidUTF8(message, "") // The cut may have split a character.
	return QueryError(cmp.Or(message, "the query failed"))
}

// UnknownSchema returns the error of a query that names a table as schema.table.
func UnknownSchema(name string) error {
	return QueryError(fmt.Sprintf(
		`there is no schema %.80q; a table with a dot in its name needs double quotes, as in "a.b"`, name))
}

// NoTablePrefix starts the error of a query that names a table which does not exist.
const NoTablePrefix = "there is no table "

// NoTable returns the start of that error for one table name.
func NoTable(name string) string { return fmt.Sprintf("%s%.80q; ", NoTablePrefix, name) }

// UnknownTable returns the error of a query that names none of the tables. It suggests a table with
// a similar name, if there is one.
func UnknownTable(name string, tables []string) error {
	var candidates []string
	for _, table := range tables {
		if isWorthSuggesting(sample.FoldSQL(table), sample.FoldSQL(name)) {
			candidates = append(candidates, table)
		}
	}
	// If no name is near, Suggest lists them all instead of asking a question. That list is too long.
	suggestion := words.Suggest(name, candidates)
	if !strings.HasSuffix(suggestion, "?") {
		suggestion = "SHOW TABLES lists them"
	}
	return QueryError(NoTable(name) + suggestion)
}

const tensorFusionPrefix = "tf_"

// isWorthSuggesting leaves out TensorFusion's tables and the roll-ups, unless what the user typed
// looks like one. Every installation has those tables, so they would otherwise be offered for any
// word that their names contain: tf_node_resources for "node", or m_hourly for "hour".
func isWorthSuggesting(table, typed string) bool {
	if strings.HasSuffix(table, sample.HourlySuffix) && !looksLikeRollUp(typed) {
		return false
	}
	rest, isTensorFusion := strings.CutPrefix(table, tensorFusionPrefix)
	if !isTensorFusion {
		return true
	}
	return strings.HasPrefix(typed, "tf") || isTypoOf(typed, table) || isTypoOf(typed, rest)
}

// looksLikeRollUp is true of names such as m_hour, mhourly and m_hourli.
func looksLikeRollUp(typed string) bool {
	ending := typed[max(0, len(typed)-len(sample.HourlySuffix)):]
	return strings.Index(typed, "hour") > 0 || isTypoOf(ending, sample.HourlySuffix)
}

func isTypoOf(typed, name string) bool {
	const maxEdits = 2
	if len(typed) > len(name)+maxEdits {
		return false // This spares comparing a very long name with every table.
	}
	return levenshtein.ComputeDistance(typed, name) <= maxEdits
}
