package table

import (
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Layout describes how a table is written.
type Layout struct {
	// Names are those of the columns, and Keys are the same names reduced by literal.Key.
	Names []string
	Keys  []string
	// Line is the line of the header, or 0 if there is none.
	Line int
	// Shapes, if it is set, allows the repair of rows whose cells hold unescaped separators or line breaks.
	Shapes []Shape

	text *stream.Text

	// One of the next three says how a row is split into cells.
	separator      []byte
	widths         []int
	spaceSeparated bool

	// quoting is set if cells may be in double quotes.
	quoting bool
	// trailing counts the nameless columns at the end, such as the one after the last bar of `sacct -p`.
	trailing int
	// firstOffset and firstLine say where the rows start.
	firstOffset int
	firstLine   int
}

const maxColumns = 2000

func (l *Layout) setNames(names []string) {
	l.Names = names
	l.Keys = make([]string, len(names))
	for i, name := range names {
		l.Keys[i] = literal.Key(name)
	}
}

// Column returns the index of the first of keys that the table has, or -1.
func (l *Layout) Column(keys ...string) int {
	for _, key := range keys {
		if at := slices.Index(l.Keys, key); at >= 0 {
			return at
		}
	}
	return -1
}

// Has reports whether the table has any of keys.
func (l *Layout) Has(keys ...string) bool { return l.Column(keys...) >= 0 }

// FixedWidth reports whether the columns have fixed widths, so that long values may have been cut to fit.
func (l *Layout) FixedWidth() bool { return l.widths != nil }

// Separator returns what stands between cells, or "" for a table that is laid out with spaces.
func (l *Layout) Separator() string { return string(l.separator) }

// String describes the layout for a file's report.
func (l *Layout) String() string {
	switch {
	case l.widths != nil:
		return "fixed width"
	case l.spaceSeparated:
		return "separated by spaces"
	}
	return fmt.Sprintf("separated by %q", l.separator)
}
