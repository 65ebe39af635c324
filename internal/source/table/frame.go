package table

import (
	"bytes"
	"slices"
)

// record is where one row lies in a block of text.
type record struct {
	start, end   int32
	line         int
	joined       bool // made of several lines by their shapes
	unterminated bool
}

// framer finds where records end. A record is usually a line; it is more where
// a quoted cell, or one of sacct's unquoted ones, holds a line break.
type framer struct {
	*Layout
	line       int
	firstProse int // the first column that may hold a line break, or -1
	tailMatter bool
}

func (l *Layout) newFramer() *framer {
	f := &framer{Layout: l, line: l.firstLine, firstProse: -1}
	if l.Shapes != nil && l.separator != nil {
		f.firstProse = slices.IndexFunc(l.Shapes, func(s Shape) bool { return s.Prose })
		f.tailMatter = l.Shapes[len(l.Shapes)-1].Multiline && l.trailing == 0
	}
	return f
}

// maxJoinedLines bounds the lines of one record, and so the cost of a quote
// that is never closed.
const maxJoinedLines = 500

// block is text being framed; more follows it unless it is final.
type block struct {
	text  []byte
	final bool
}

// lineEnd returns the end of the line at start, or false if it is still to come.
func (b block) lineEnd(start int) (int, bool) {
	if at := bytes.IndexByte(b.text[start:], '\n'); at >= 0 {
		return start + at, true
	}
	return len(b.text), b.final
}

// frame appends the records that are whole in b, and returns how much they take.
func (f *framer) frame(records []record, b block) ([]record, int) {
	quotes := f.quoting && bytes.IndexByte(b.text, '"') >= 0
	start := 0
	for start < len(b.text) {
		end, ok := b.lineEnd(start)
		firstEnd, joined := end, false
		switch {
		case !ok:
		case quotes && bytes.IndexByte(b.text[start:end], '"') >= 0:
			if end, ok = f.endOfQuoted(b, start, end); ok && end == firstEnd && f.firstProse >= 0 {
				end, ok = f.endOfUnquoted(b, start, end)
				joined = end != firstEnd
			}
		case f.firstProse >= 0:
			end, ok = f.endOfUnquoted(b, start, end)
			joined = end != firstEnd
		}
		if !ok {
			break
		}
		records = append(records, record{int32(start), int32(end), f.line, joined, end == len(b.text)})
		if f.line++; end != firstEnd {
			f.line += bytes.Count(b.text[start:end], []byte("\n"))
		}
		start = end + 1
	}
	return records, min(start, len(b.text))
}

// endOfQuoted returns the end of a record whose first line has a quote in it.
func (f *framer) endOfQuoted(b block, start, firstEnd int) (int, bool) {
	end := firstEnd
	for at, lines := start, 1; ; {
		_, rest, state := quotedCell(b.text[at:end], f.separator)
		if state == unclosed {
			if end == len(b.text) || lines == maxJoinedLines {
				return firstEnd, true
			}
			next, ok := b.lineEnd(end + 1)
			// Two whole rows in a row are two rows and a stray quote.
			if !ok || f.whole(b.text[start:firstEnd]) && f.whole(b.text[end+1:next]) {
				return firstEnd, ok
			}
			end, lines = next, lines+1
			continue
		}
		if state == closed {
			at = end - len(rest)
		} else if bytes.IndexByte(b.text[at:end], '\n') >= 0 {
			return firstEnd, true
		}
		next := bytes.Index(b.text[at:end], f.separator)
		if next < 0 {
			return end, true
		}
		at += next + len(f.separator)
	}
}

func (f *framer) whole(line []byte) bool {
	return bytes.Count(line, f.separator) >= len(f.Names)-1
}

// standsAlone reports whether a line with enough cells is a record by itself.
func (f *framer) standsAlone(line []byte) bool {
	var row Row
	if f.cut(&row, line) != nil {
		return true
	}
	row.dropEmptyEnd(len(f.Names), f.trailing)
	return row.cells() >= len(f.Names) && f.realign(&row) == nil
}

// endOfUnquoted returns the end of a record that may go on over several lines
// with nothing to mark it. A torn line must not swallow the good one after it.
func (f *framer) endOfUnquoted(b block, start, firstEnd int) (int, bool) {
	wanted := len(f.Names) - 1
	count := bytes.Count(b.text[start:firstEnd], f.separator)
	if count >= wanted && !f.tailMatter || count < f.firstProse || count == 0 {
		return firstEnd, true
	}
	end := firstEnd
	for lines := 1; lines < maxJoinedLines && end < len(b.text); lines++ {
		if count >= wanted && (!f.tailMatter || bytes.HasSuffix(bytes.TrimRight(b.text[start:end], "\r"), f.separator)) {
			break
		}
		next, ok := b.lineEnd(end + 1)
		if !ok {
			return 0, false
		}
		more := bytes.Count(b.text[end+1:next], f.separator)
		if more >= wanted && (count >= wanted || f.standsAlone(b.text[end+1:next])) || count >= wanted && (more > 0 || next == len(b.text)) {
			break
		}
		end, count = next, count+more
	}
	if count < wanted {
		return firstEnd, true
	}
	return end, true
}
