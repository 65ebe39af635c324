package table

import (
	"bytes"
	"iter"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// Sample yields the well-formed rows in the head of the file, without consuming them.
func (l *Layout) Sample(yield func(*Row) bool) {
	// Most callers stop after a few rows, so the blocks start small and double.
	const firstBlockSize = 16 << 10
	framer := l.newFramer()
	text := l.text.Head[l.firstOffset:]
	var row Row
	var records []record
	for size := firstBlockSize; len(text) > 0; size *= 2 {
		isLast := size >= len(text)
		b := block{text: text[:min(size, len(text))], final: isLast && l.text.Whole}
		var used int
		records, used = framer.frame(records[:0], b)
		for _, rec := range records {
			line := b.text[rec.start:rec.end]
			if isDecoration(line) || l.load(&row, rec, line) != nil || row.isTotal() {
				continue
			}
			if !yield(&row) {
				return
			}
		}
		if isLast {
			return
		}
		text = text[used:]
	}
}

// values yields the values that the given columns have in the head of the file.
func (l *Layout) values(columns ...int) iter.Seq[string] {
	return func(yield func(string) bool) {
		for row := range l.Sample {
			for _, column := range columns {
				cell := row.Cell(column)
				if literal.Absent(cell) {
					continue
				}
				if !yield(literal.Keyword(cell)) {
					return
				}
			}
		}
	}
}

// Numeric reports whether the first values of column are all plain numbers.
func (l *Layout) Numeric(column int) bool {
	const enoughValues = 100
	seen := 0
	for value := range l.values(column) {
		if strings.Trim(value, "0123456789.") != "" {
			return false
		}
		seen++
		if seen == enoughValues {
			break
		}
	}
	return seen > 0
}

// UnitOf returns the unit of time that a row of units under the header gives to column, or 0.
func (l *Layout) UnitOf(column int) fleet.Millis {
	var unit fleet.Millis
	for row := range l.Sample {
		if row.Line == l.firstLine && row.isUnits() {
			unit, _ = literal.Unit(literal.Key(string(row.Cell(column))))
		}
		break // only the first row can be one of units
	}
	return unit
}

// Contains reports whether the head of the file has text in it.
func (l *Layout) Contains(text string) bool { return bytes.Contains(l.text.Head, []byte(text)) }
