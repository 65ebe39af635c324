package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// Row is one record of a table. It is valid until the parser returns.
type Row struct {
	Line int
	// unterminated is set for a last record that has no line end.
	unterminated bool

	data    []byte
	starts  []int32 // of each cell, then of the one that would follow
	gap     int32   // from the end of a cell to the start of the next
	scratch []byte
}

// Cell returns column i without its padding, or nil for a column of -1.
func (r *Row) Cell(i int) []byte {
	if i < 0 {
		return nil
	}
	cell := r.data[r.starts[i] : r.starts[i+1]-r.gap]
	if n := len(cell); n > 0 && (cell[0] <= ' ' || cell[n-1] <= ' ') {
		return bytes.Trim(cell, " \t\r\n\x00")
	}
	return cell
}

// MayBeCut reports whether the file stops in column i with no line end, so
// that the cell may be the first part of a longer one.
func (r *Row) MayBeCut(i int) bool { return r.unterminated && i == r.cells()-1 }

// ErrCutOff is the problem with a last record that is not whole.
var ErrCutOff = errors.New("the file is cut off in the middle of this record")

func (r *Row) cells() int { return len(r.starts) - 1 }

// cut divides a record into as many cells as it has.
func (l *Layout) cut(r *Row, record []byte) error {
	switch {
	case l.widths != nil:
		return r.cutFixed(record, l.widths)
	case l.aligned:
		r.begin()
		for field := range bytes.FieldsSeq(record) {
			r.add(field)
		}
	case l.quoting && bytes.IndexByte(record, '"') >= 0:
		r.cutQuoted(record, l.separator)
	case len(l.separator) == 1:
		r.cutAtByte(record, l.separator[0])
	default:
		r.cutAtString(record, l.separator)
	}
	return nil
}

// cutAtByte is the inner loop of reading sacct output. Most of its hundred
// cells are empty or short, so it tests eight bytes at a time rather than
// searching once for each.
func (r *Row) cutAtByte(record []byte, separator byte) {
	const ones, low7 = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	starts := slices.Grow(r.starts[:0], len(record)+2)[:len(record)+2]
	starts[0] = 0
	pattern := ones * uint64(separator)
	n, at := 1, 0
	for ; at+8 <= len(record); at += 8 {
		word := binary.LittleEndian.Uint64(record[at:]) ^ pattern
		for found := ^((word&low7 + low7) | word | low7); found != 0; found &= found - 1 {
			starts[n] = int32(at + bits.TrailingZeros64(found)>>3 + 1)
			n++
		}
	}
	for ; at < len(record); at++ {
		if record[at] == separator {
			starts[n] = int32(at + 1)
			n++
		}
	}
	starts[n] = int32(len(record) + 1)
	r.data, r.starts, r.gap = record, starts[:n+1], 1
}

func (r *Row) cutAtString(record, separator []byte) {
	r.data, r.starts, r.gap = record, append(r.starts[:0], 0), int32(len(separator))
	for cell := range bytes.SplitSeq(record, separator) {
		r.starts = append(r.starts, r.starts[len(r.starts)-1]+int32(len(cell))+r.gap)
	}
}

// begin and add build a row from cells that are not simply slices of a line.
func (r *Row) begin() {
	r.scratch, r.starts, r.gap = r.scratch[:0], append(r.starts[:0], 0), 1
	r.data = r.scratch
}

func (r *Row) add(cell []byte) {
	r.scratch = append(append(r.scratch, cell...), ' ')
	r.data, r.starts = r.scratch, append(r.starts, int32(len(r.scratch)))
}

func (r *Row) cutQuoted(record, separator []byte) {
	r.begin()
	for more := true; more; {
		var cell []byte
		if inside, rest, state := quotedCell(record, separator); state == closed {
			if cell = inside; bytes.IndexByte(cell, '"') >= 0 {
				cell = bytes.ReplaceAll(cell, []byte(`""`), []byte(`"`))
			}
			record, more = bytes.CutPrefix(rest, separator)
		} else {
			cell, record, more = bytes.Cut(record, separator)
		}
		r.add(cell)
		r.scratch[len(r.scratch)-1] = separator[0] // in case cells are joined again
	}
}

type quoteState uint8

const (
	unquoted quoteState = iota
	closed
	unclosed
)

// quotedCell reads the cell at the start of text if it is properly quoted. A
// quote anywhere else is text.
func quotedCell(text, separator []byte) (inside, rest []byte, state quoteState) {
	if text = bytes.TrimLeft(text, " "); len(text) == 0 || text[0] != '"' {
		return nil, nil, unquoted
	}
	for at := 1; ; at += 2 {
		next := bytes.IndexByte(text[at:], '"')
		if next < 0 {
			return nil, nil, unclosed
		}
		if at += next; at+1 < len(text) && text[at+1] == '"' {
			continue
		}
		rest = bytes.TrimLeft(text[at+1:], " \r")
		if len(rest) == 0 || rest[0] == '\n' || bytes.HasPrefix(rest, separator) {
			return text[1:at], rest, closed
		}
		return nil, nil, unquoted
	}
}

var errMisaligned = errors.New("the row does not line up with the fixed-width columns")

// cutFixed counts widths in bytes, as sacct does, or else in characters, as an
// editor that re-encoded the file would.
func (r *Row) cutFixed(record []byte, widths []int) error {
	for _, inBytes := range [...]bool{true, false} {
		r.begin()
		rest, aligned := record, true
		for _, width := range widths {
			size := min(width, len(rest))
			if !inBytes {
				for size = 0; width > 0 && size < len(rest); width-- {
					_, runeSize := utf8.DecodeRune(rest[size:])
					size += runeSize
				}
			}
			r.add(rest[:size])
			if rest = rest[size:]; len(rest) > 0 {
				aligned, rest = aligned && rest[0] == ' ', rest[1:]
			}
		}
		if aligned && len(bytes.TrimSpace(rest)) == 0 {
			return nil
		}
	}
	return errMisaligned
}
