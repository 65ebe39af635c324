package table

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/text/literal"
)

var rareSeparators = strings.Split("^~!@#$%&*\x1f\x01", "")

// Headerless returns the layout of a table that has the given columns and no header. It returns nil if there is no way
// to split the rows into that many cells.
//
// A column may state its fixed width as sacct takes it, such as JobID%20. The others get theirs from defaultWidth.
func Headerless(text *stream.Text, columns []string, defaultWidth func(key string) int) *Layout {
	if len(columns) < 2 || len(columns) > maxColumns {
		return nil
	}
	names, widths := namesAndWidths(columns, defaultWidth)
	lines := topLines(text.Head)

	var candidates []*Layout
	for _, separator := range slices.Concat(longSeparators(lines, len(names)), usualSeparators, rareSeparators) {
		quoting := !strings.Contains(separator, "|")
		candidates = append(candidates,
			&Layout{separator: []byte(separator), quoting: quoting},
			&Layout{separator: []byte(separator), quoting: quoting, trailing: 1})
	}
	candidates = append(candidates, &Layout{widths: widths}, &Layout{spaceSeparated: true})

	var best *Layout
	mostFitting := 0
	for _, candidate := range candidates {
		fitting := candidate.countFitting(lines, len(names))
		if fitting > mostFitting {
			best = candidate
			mostFitting = fitting
		}
	}
	if best == nil {
		return nil
	}
	best.text = text
	best.firstLine = 1
	best.setNames(names)
	return best
}

func namesAndWidths(columns []string, defaultWidth func(key string) int) (names []string, widths []int) {
	for _, column := range columns {
		name, widthText, _ := strings.Cut(column, "%")
		width, err := strconv.Atoi(strings.TrimPrefix(widthText, "-")) // a minus only aligns the column left
		if err != nil || width <= 0 || width > stream.MaxRecord {
			width = defaultWidth(literal.Key(name))
		}
		names = append(names, name)
		widths = append(widths, width)
	}
	return names, widths
}

// countFitting counts the lines that l splits into the given number of columns.
func (l *Layout) countFitting(lines []line, columns int) int {
	fitting := 0
	var row Row
	for _, line := range lines {
		if len(line.text) == 0 || l.split(&row, line.text) != nil || row.cellCount() != columns+l.trailing {
			continue
		}
		hasValueAfterLastColumn := l.trailing > 0 && len(row.Cell(columns)) > 0
		// Any short line fits fixed widths, by leaving all cells but the first empty.
		isTooShort := l.FixedWidth() && len(row.Cell(1)) == 0
		if !hasValueAfterLastColumn && !isTooShort {
			fitting++
		}
	}
	return fitting
}

var punctuationRun = regexp.MustCompile(`[^\pL\pN\s"]{2,}`)

// longSeparators finds separators of two or three bytes, such as "|#", that occur about once for each column.
func longSeparators(lines []line, columns int) []string {
	const maxLines, maxRuns, maxBytes = 3, 20, 3
	var found []string
	for _, line := range lines[:min(len(lines), maxLines)] {
		for _, run := range punctuationRun.FindAll(line.text, maxRuns) {
			for size := min(len(run), maxBytes); size >= 2; size-- {
				candidate := string(run[:size])
				count := bytes.Count(line.text, run[:size])
				if (count == columns-1 || count == columns) && !slices.Contains(found, candidate) {
					found = append(found, candidate)
				}
			}
		}
	}
	return found
}
