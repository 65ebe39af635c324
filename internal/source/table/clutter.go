package table

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/gputally/gputally/internal/text/literal"
)

// isDecoration reports whether a line is blank, a rule, a row of bare
// separators or a code fence.
func isDecoration(text []byte) bool {
	if len(text) > 0 && text[0] >= '0' && text[0] <= '9' {
		return false
	}
	return bytes.HasPrefix(text, []byte("```")) || !bytes.ContainsFunc(text, func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r)
	})
}

var totalWord = regexp.MustCompile(`(?i)^(grand |sub ?)?(totals?|sum|summe|gesamt)( ?:)?$`)

// isTotal reports whether r is a spreadsheet's row of sums: it starts with such
// a word, and has nothing but numbers after it. A job may be called "total" too,
// but then it has an account, a state or a date.
func (l *Layout) isTotal(r *Row) bool {
	first := 0
	for first < r.cells()-1 && len(r.Cell(first)) == 0 {
		first++
	}
	cell := r.Cell(first)
	if len(cell) < 3 || len(cell) > 12 || !strings.ContainsRune("tsg", rune(cell[0]|0x20)) || !totalWord.Match(cell) {
		return false
	}
	for i := first + 1; i < r.cells(); i++ {
		if bytes.ContainsFunc(r.Cell(i), unicode.IsLetter) || bytes.Count(r.Cell(i), []byte("-")) > 1 || bytes.Contains(r.Cell(i), []byte("/")) {
			return false
		}
	}
	return true
}

var unitCell = regexp.MustCompile(`(?i)^[(\[]?(|-|%|#|count|n|gpus?|cores?|[kmgt]i?b|bytes?|utc|text|date|time|datetime|ms|s|secs?|seconds|min|minutes|h|hrs?|hours|d|days)[)\]]?$`)

// excuse reports whether a row that did not parse is no record at all: a
// comment, the header again, or a row of units.
func (w *worker) excuse(r *Row, text []byte) bool {
	if r.cells() != len(w.Names) {
		return text[0] == '#' && r.cells() <= 2
	}
	for i, key := range w.Keys {
		if literal.Key(string(r.Cell(i))) != key {
			return r.Line == w.firstLine && isUnits(r)
		}
	}
	return true
}

// isOtherHeader reports whether a row that did not parse is mostly the names of
// columns. Reading on would put its table's cells under the wrong ones.
func (l *Layout) isOtherHeader(r *Row) bool {
	names := 0
	for i := range min(r.cells(), maxColumns) {
		if cell := r.Cell(i); len(cell) > 0 && cell[0] > '9' && slices.Contains(l.Keys, literal.Key(string(cell))) {
			names++
		}
	}
	return names >= 3 && 2*names > r.cells()
}

func isUnits(r *Row) bool {
	for i := range r.cells() {
		if !unitCell.Match(r.Cell(i)) {
			return false
		}
	}
	return true
}

// warnOfGuesses says where a record was read in the likeliest of two ways.
func (w *worker) warnOfGuesses(rec record) {
	if !rec.joined && !rec.unterminated {
		return
	}
	last := len(w.Names) - 1
	cell := w.row.Cell(last)
	if bytes.IndexByte(cell, '\n') >= 0 && rec.joined {
		w.out.Remark(rec.line, "lines with no separator were read as part of the "+w.Names[last]+" before them")
	}
	if !w.row.unterminated || len(cell) == 0 || !unicode.IsLetter(rune(cell[0])) {
		return
	}
	longer := false
	for other := range w.Sample {
		if other.Line != rec.line && bytes.Equal(other.Cell(last), cell) {
			return
		}
		longer = longer || len(other.Cell(last)) > len(cell) && bytes.HasPrefix(other.Cell(last), cell)
	}
	if longer {
		w.out.Remark(rec.line, "the file may be cut off: it stops without a line end, in what looks like the first part of a "+w.Names[last])
	}
}
