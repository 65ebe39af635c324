package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
	"unicode/utf8"
)

// split divides a record into as many cells as it has, whatever the number of columns.
func (l *Layout) split(r *Row, record []byte) error {
	switch {
	case l.widths != nil:
		return r.splitFixed(record, l.widths)
	case l.spaceSeparated:
		r.splitAtSpaces(record)
	case l.quoting && bytes.IndexByte(record, '"') >= 0:
		r.splitQuoted(record, l.separator)
	case len(l.separator) == 1:
		r.splitAtByte(record, l.separator[0])
	default:
		r.splitAtString(record, l.separator)
	}
	return nil
}

// splitAtByte is the inner loop of reading sacct's output. Most of a row's hundred cells are empty or short, so it
// tests eight bytes at a time instead of starting a search for each separator.
func (r *Row) splitAtByte(record []byte, separator byte) {
	// There is room for a record that is all separators, so the loops need no append.
	starts := slices.Grow(r.starts[:0], len(record)+2)[:len(record)+2]
	starts[0] = 0
	cells := 1

	eightSeparators := 0x0101010101010101 * uint64(separator)
	at := 0
	for ; at+8 <= len(record); at += 8 {
		// The XOR turns each separator into a zero byte.
		found := zeroBytes(binary.LittleEndian.Uint64(record[at:]) ^ eightSeparators)
		for found != 0 {
			separatorAt := at + bits.TrailingZeros64(found)>>3
			starts[cells] = int32(separatorAt + 1)
			cells++
			found &= found - 1 // this clears the lowest bit
		}
	}
	for ; at < len(record); at++ {
		if record[at] == separator {
			starts[cells] = int32(at + 1)
			cells++
		}
	}
	starts[cells] = int32(len(record) + 1)

	r.data = record
	r.starts = starts[:cells+1]
	r.gap = 1
}

// zeroBytes returns a word that has only the high bit of each byte that is zero in word.
func zeroBytes(word uint64) uint64 {
	const lowSevenBits = 0x7f7f7f7f7f7f7f7f
	// The sum carries into the high bit of each byte that has any of its other bits set.
	return ^((word&lowSevenBits + lowSevenBits) | word | lowSevenBits)
}

func (r *Row) splitAtString(record, separator []byte) {
	r.data = record
	r.gap = int32(len(separator))
	r.starts = append(r.starts[:0], 0)
	var next int32
	for cell := range bytes.SplitSeq(record, separator) {
		next += int32(len(cell)) + r.gap
		r.starts = append(r.starts, next)
	}
}

func (r *Row) splitAtSpaces(record []byte) {
	r.clear()
	for cell := range bytes.FieldsSeq(record) {
		r.add(cell, ' ')
	}
}

func (r *Row) splitQuoted(record, separator []byte) {
	r.clear()
	for more := true; more; {
		cell, rest, state := quotedCell(record, separator)
		if state == closed {
			if bytes.IndexByte(cell, '"') >= 0 {
				cell = bytes.ReplaceAll(cell, []byte(`""`), []byte(`"`))
			}
			record, more = bytes.CutPrefix(rest, separator)
		} else {
			cell, record, more = bytes.Cut(record, separator)
		}
		r.add(cell, separator[0])
	}
}

type quoteState uint8

const (
	unquoted quoteState = iota
	closed
	unclosed
)

// quotedCell reads the cell at the start of text, if quotes enclose all of it. A quote anywhere else is just text, as
// in `5" disk`. Quotes inside the cell are still doubled.
func quotedCell(text, separator []byte) (inside, rest []byte, state quoteState) {
	text = bytes.TrimLeft(text, " ")
	if len(text) == 0 || text[0] != '"' {
		return nil, nil, unquoted
	}
	at := 1
	for {
		next := bytes.IndexByte(text[at:], '"')
		if next < 0 {
			return nil, nil, unclosed
		}
		at += next
		isDoubled := at+1 < len(text) && text[at+1] == '"'
		if !isDoubled {
			break
		}
		at += 2
	}
	rest = bytes.TrimLeft(text[at+1:], " \r")
	if len(rest) == 0 || rest[0] == '\n' || bytes.HasPrefix(rest, separator) {
		return text[1:at], rest, closed
	}
	return nil, nil, unquoted
}

var errMisaligned = errors.New("the row does not line up with the fixed-width columns")

// splitFixed first counts the widths in bytes, as sacct does. If the row does not line up then, it counts them in
// characters, which is right for a file that an editor has re-encoded.
func (r *Row) splitFixed(record []byte, widths []int) error {
	if r.splitByWidths(record, widths, sizeOfBytes) || r.splitByWidths(record, widths, sizeOfCharacters) {
		return nil
	}
	return errMisaligned
}

// splitByWidths reports whether the row lines up: there is a space after each cell, and no text after the last.
func (r *Row) splitByWidths(rest []byte, widths []int, sizeOf func(text []byte, width int) int) bool {
	r.clear()
	linesUp := true
	for _, width := range widths {
		size := sizeOf(rest, width)
		r.add(rest[:size], ' ')
		rest = rest[size:]
		if len(rest) > 0 {
			linesUp = linesUp && rest[0] == ' '
			rest = rest[1:]
		}
	}
	return linesUp && len(bytes.TrimSpace(rest)) == 0
}

func sizeOfBytes(text []byte, count int) int { return min(count, len(text)) }

func sizeOfCharacters(text []byte, count int) int {
	size := 0
	for ; count > 0 && size < len(text); count-- {
		_, runeSize := utf8.DecodeRune(text[size:])
		size += runeSize
	}
	return size
}
