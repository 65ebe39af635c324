// Package table reads rows of cells from delimited or fixed-width text, as
// programs print it and as people save it, on all cores.
package table

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

// Layout is how a table is written.
type Layout struct {
	Names []string // of the columns
	Keys  []string // the names, reduced by literal.Key
	// Line is that of the header, or 0 if there is none.
	Line int
	// Shapes, if set, lets a row whose cells hold unescaped separators or line
	// breaks be put together again.
	Shapes []Shape

	text      *stream.Text
	separator []byte
	widths    []int // of a fixed-width table
	aligned   bool  // cells are separated by runs of spaces
	quoting   bool
	trailing  int // nameless columns at the end
	offset    int // of the first row
	firstLine int
}

const (
	maxTitleLines = 100
	maxColumns    = 2000
)

// Find looks for the header of a table near the top of text: the line with the
// most names that known accepts, given their keys. It returns that number too.
// If no line has two, the header is the first line that is cut like the next.
func Find(text *stream.Text, known func(key string) bool) (*Layout, int) {
	var best, likely *Layout
	bestScore := 1
	lines := topLines(text.Head)
	for i, line := range lines {
		if commandLine.Match(line.text) {
			continue
		}
		for _, l := range readings(text, lines, i) {
			score := 0
			for _, key := range l.Keys {
				if key != "" && known(key) {
					score++
				}
			}
			if score > bestScore {
				best, bestScore = l, score
			}
			if (likely == nil || likely.Line == i+1 && len(l.Names) > len(likely.Names)) && !l.aligned && l.cutsAlike(line, lines[i+1:]) {
				likely = l
			}
		}
		if bestScore >= 5 {
			break
		}
	}
	if best == nil {
		return likely, 0
	}
	return best, bestScore
}

// commandLine is the command that made a table, whose options may name all its columns.
var commandLine = regexp.MustCompile(`(^|\s)(-[A-Za-z]*o ?|--format[= ]|format=|--query-gpu=)["']?\w+(%-?\d+)?,|(?i)\bselect \w+,`)

// line is one line of the head, without its end.
type line struct {
	text []byte
	next int // offset of the following line
}

func topLines(head []byte) []line {
	var lines []line
	offset := 0
	for text := range bytes.Lines(head) {
		if len(lines) == maxTitleLines || len(text) > 64<<10 {
			break
		}
		offset += len(text)
		lines = append(lines, line{bytes.TrimRight(text, "\r\n"), offset})
	}
	return lines
}

var (
	rule          = regexp.MustCompile(`^-+( -+)+ *$`)
	betweenNames  = regexp.MustCompile(`^["' ]*[A-Za-z][A-Za-z0-9_]*([^A-Za-z0-9_]+)[A-Za-z]`)
	usualDividers = []string{",", ";", "\t", "|"}
)

// readings returns the ways in which lines[at] could be a header.
func readings(text *stream.Text, lines []line, at int) []*Layout {
	header := lines[at].text
	base := Layout{text: text, Line: at + 1, offset: lines[at].next, firstLine: at + 2}
	var layouts []*Layout
	add := func(l Layout) {
		if l.nameColumns(header) {
			layouts = append(layouts, &l)
		}
	}
	if at+1 < len(lines) && rule.Match(lines[at+1].text) {
		l := base
		for dashes := range bytes.FieldsSeq(lines[at+1].text) {
			l.widths = append(l.widths, len(dashes))
		}
		add(l)
	}
	for _, separator := range separators(header) {
		l := base
		// sacct never quotes, so in its usual form a quote is just text.
		l.separator, l.quoting = []byte(separator), !strings.Contains(separator, "|") || bytes.ContainsRune(header, '"')
		add(l)
	}
	base.aligned = true
	add(base)
	return layouts
}

// separators lists the candidates, first whatever stands between the first two
// names: sacct --delimiter takes any string.
func separators(header []byte) []string {
	match := betweenNames.FindSubmatch(header)
	if match == nil {
		return usualDividers
	}
	between := strings.Trim(string(match[1]), `"' `)
	if between == "" || slices.Contains(usualDividers, between) || len(between) > 8 {
		return usualDividers
	}
	if slices.ContainsFunc(usualDividers, func(d string) bool {
		return strings.Contains(between, d) && bytes.Count(header, []byte(d)) != bytes.Count(header, []byte(between))*strings.Count(between, d)
	}) {
		return usualDividers
	}
	return append([]string{between}, usualDividers...)
}

func (l *Layout) nameColumns(header []byte) bool {
	var row Row
	if err := l.cut(&row, header); err != nil || row.cells() > maxColumns {
		return false
	}
	names := make([]string, row.cells())
	for i := range names {
		names[i] = strings.TrimSpace(strings.TrimLeft(literal.Text(row.Cell(i)), "#"))
	}
	for len(names) > 0 && names[len(names)-1] == "" && l.widths == nil {
		names = names[:len(names)-1]
		l.trailing++
	}
	l.setNames(names)
	return len(names) >= 2
}

func (l *Layout) setNames(names []string) {
	l.Names, l.Keys = names, make([]string, len(names))
	for i, name := range names {
		l.Keys[i] = literal.Key(name)
	}
}

func (l *Layout) cutsAlike(header line, below []line) bool {
	var row Row
	for _, next := range below {
		if len(bytes.TrimSpace(next.text)) > 0 {
			return header.text[0] != '#' && !slices.Contains(l.Names[1:], "") && l.cut(&row, next.text) == nil && row.cells() == len(l.Names)+l.trailing
		}
	}
	return false
}

// Headerless returns the layout of a table with the given columns and no
// header, or nil if its rows do not have that many. A column may carry its
// fixed width as sacct takes it, such as JobID%20; widthOf gives the others.
func Headerless(text *stream.Text, columns []string, widthOf func(key string) int) *Layout {
	if len(columns) < 2 || len(columns) > maxColumns {
		return nil
	}
	names, widths := make([]string, len(columns)), make([]int, len(columns))
	for i, column := range columns {
		name, width, _ := strings.Cut(column, "%")
		names[i] = name
		if widths[i], _ = strconv.Atoi(strings.TrimPrefix(width, "-")); widths[i] <= 0 || widths[i] > stream.MaxRecord {
			widths[i] = widthOf(literal.Key(name))
		}
	}
	lines := topLines(text.Head)
	var candidates []Layout
	for _, separator := range slices.Concat(longSeparators(lines, len(names)), usualDividers, strings.Split("^~!@#$%&*\x1f\x01", "")) {
		for trailing := range 2 {
			candidates = append(candidates, Layout{separator: []byte(separator), trailing: trailing, quoting: !strings.Contains(separator, "|")})
		}
	}
	candidates = append(candidates, Layout{widths: widths}, Layout{aligned: true})

	var best *Layout
	mostFitting := 0
	for _, l := range candidates {
		fitting := 0
		var row Row
		for _, line := range lines {
			fits := len(line.text) > 0 && l.cut(&row, line.text) == nil && row.cells() == len(names)+l.trailing
			if fits && (l.trailing == 0 || len(row.Cell(len(names))) == 0) && (l.widths == nil || len(row.Cell(1)) > 0) {
				fitting++
			}
		}
		if fitting > mostFitting {
			best, mostFitting = &l, fitting
		}
	}
	if best != nil {
		best.text, best.firstLine = text, 1
		best.setNames(names)
	}
	return best
}

var punctuation = regexp.MustCompile(`[^\pL\pN\s"]{2,}`)

// longSeparators finds separators of two or three characters, such as "|#".
func longSeparators(lines []line, columns int) []string {
	var found []string
	for _, line := range lines[:min(len(lines), 3)] {
		for _, run := range punctuation.FindAll(line.text, 20) {
			for size := min(len(run), 3); size >= 2; size-- {
				candidate := string(run[:size])
				if n := bytes.Count(line.text, run[:size]); (n == columns-1 || n == columns) && !slices.Contains(found, candidate) {
					found = append(found, candidate)
				}
			}
		}
	}
	return found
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

// FixedWidth reports whether long values were cut to fit their columns.
func (l *Layout) FixedWidth() bool { return l.widths != nil }

// Separator is "" for a table that is laid out with spaces.
func (l *Layout) Separator() string { return string(l.separator) }

func (l *Layout) String() string {
	switch {
	case l.widths != nil:
		return "fixed width"
	case l.aligned:
		return "separated by spaces"
	}
	return fmt.Sprintf("separated by %q", l.separator)
}
