package sample

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Sink receives the rows that a reader finds.
type Sink interface {
	// Add takes a row. It may reorder the row's slices, but must not keep them. An error ends the reading, so a
	// row that is merely bad is not an error.
	Add(*Row) error
	// Reject records something that could not be read.
	Reject(Rejection)
}

// Cause classifies the reason why a row was rejected. The values are labels of a public metric.
type Cause string

// The causes.
const (
	BadSyntax      Cause = "syntax"
	BadTime        Cause = "time"
	BadName        Cause = "name"
	BadType        Cause = "type"
	Unsupported    Cause = "unsupported"
	TooLong        Cause = "row_limit"
	TooManyTables  Cause = "table_limit"
	TooManyColumns Cause = "column_limit"
	TooManySeries  Cause = "series_limit"
	TooManyDays    Cause = "day_limit"
)

// Causes lists all the causes.
var Causes = []Cause{
	BadSyntax, BadTime, BadName, BadType, Unsupported,
	TooLong, TooManyTables, TooManyColumns, TooManySeries, TooManyDays,
}

// Rejection says why one row was not accepted. The other rows of the same write are not affected.
type Rejection struct {
	Line    int // as in Row
	Cause   Cause
	Message string
}

// Rejectf returns a rejection whose message is formatted as by fmt.Sprintf.
func Rejectf(line int, cause Cause, format string, args ...any) Rejection {
	return Rejection{Line: line, Cause: cause, Message: fmt.Sprintf(format, args...)}
}

func (r Rejection) String() string {
	if r.Line == 0 {
		return r.Message
	}
	return fmt.Sprintf("line %d: %s", r.Line, r.Message)
}

// reject returns a rejection of r, whose message starts with the name of its table.
func (r *Row) reject(cause Cause, format string, args ...any) *Rejection {
	return new(Rejectf(r.Line, cause, "%.80q: %s", r.Table, fmt.Sprintf(format, args...)))
}

// countOf returns a phrase such as "1 table" or "10,000 tables".
func countOf(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, noun+"s")
}
