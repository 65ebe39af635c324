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
	// openTail is set when the last column often has line breaks.
	openTail bool
	row      Row
}

func (l *Layout) newFramer() *framer {
	f := &framer{Layout: l, line: l.firstLine, firstProse: -1}
	if l.Shapes != nil && l.separator != nil {
		f.firstProse = slices.IndexFunc(l.Shapes, func(s Shape) bool { return s.Prose })
		f.openTail = l.Shapes[len(l.Shapes)-1].Multiline && l.trailing == 0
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
		if ok && quotes && bytes.IndexByte(b.text[start:end], '"') >= 0 {
			end, ok = f.endOfQuoted(b, start, end)
		}
		if ok && end == firstEnd && f.firstProse >= 0 {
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

// maxTries bounds the joins that are weighed for one record; each is costly.
const maxTries = 16

// fit says how well text reads as one record: higher is better, and noReading
// is not at all.
func (f *framer) fit(text []byte) int16 {
	if f.cut(&f.row, text) != nil {
		return noReading
	}
	f.row.dropEmptyEnd(len(f.Names), f.trailing)
	return f.align(&f.row).best[0]
}

// endOfUnquoted returns the end of a record that may go on over several lines
// with nothing to mark it. Lines are joined only if that reads better than any
// of them alone, so a torn line does not swallow the good one after it.
func (f *framer) endOfUnquoted(b block, start, firstEnd int) (int, bool) {
	wanted := len(f.Names) - 1
	count := bytes.Count(b.text[start:firstEnd], f.separator)
	if count < max(f.firstProse, 1) {
		return firstEnd, true
	}
	chosen, chosenFit, tries := firstEnd, int16(noReading), 0
	for end, lines := firstEnd, 1; lines < maxJoinedLines && end < len(b.text) && count <= wanted+maxSurplus; lines++ {
		next, ok := b.lineEnd(end + 1)
		if !ok {
			return 0, false
		}
		line := b.text[end+1 : next]
		more := bytes.Count(line, f.separator)
		if count >= wanted && more >= wanted {
			break
		}
		if lines == 1 && count >= wanted {
			chosenFit = f.fit(b.text[start:firstEnd])
		}
		fit := int16(noReading)
		if count+more >= wanted && more > 0 {
			if tries++; tries > maxTries {
				break
			}
			fit = f.fit(b.text[start:next])
		}
		switch {
		case more >= wanted && fit <= f.fit(line):
			return chosen, true
		case fit > chosenFit:
			chosen, chosenFit = next, fit
		case chosenFit == noReading:
		case !f.openTail || more > 0 || next == len(b.text) || bytes.HasSuffix(bytes.TrimRight(b.text[start:end], "\r"), f.separator):
			return chosen, true
		case len(bytes.TrimSpace(line)) > 0:
			chosen = next
		}
		end, count = next, count+more
	}
	return chosen, true
}
