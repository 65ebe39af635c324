// Package nccltests reads the tables that nccl-tests prints, to learn what bandwidth a network can give.
//
// A table has a row for each size of message, with the time and two bandwidths of an out-of-place and an in-place
// run. The algorithm bandwidth (algbw) is the size over the time. The bus bandwidth (busbw) is that times a factor
// which depends on the collective and on the number of ranks.
package nccltests

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/stream"
)

// Kind is the kind of file that this package reads.
const Kind = "nccl-tests"

var (
	headerLine  = regexp.MustCompile(`(?im)^.{0,40}#\s*size\s+count\s+type\s.*algbw\s+busbw`)
	deviceLine  = regexp.MustCompile(`(?i)#\s*Rank\s+(\d{1,6})\s`)
	rowLine     = regexp.MustCompile(`^\s*\d+\s+\d+\s+[A-Za-z]`)
	programName = regexp.MustCompile(
		`(?i)(all_?reduce|all_?gather|reduce_?scatter|broadcast|all_?to_?all|sendrecv|reduce|scatter|gather)_perf`)
	// launcherPrefix is what srun -l and mpirun --tag-output put before each line.
	launcherPrefix = regexp.MustCompile(`^\s*(\d+: |\[\d+,\d+\]<stdout>:)`)
)

// Tables that were copied from web pages have these in place of spaces.
const noBreakSpace = "\u00a0"

// Is reports whether the head of a file has the header of a table.
func Is(head []byte) bool {
	return headerLine.Match(bytes.ReplaceAll(head, []byte(noBreakSpace), []byte(" ")))
}

// Read reads the first table of a file into out.Link.
func Read(in io.Reader, out *source.Result) error {
	out.Kind = Kind
	out.Training = &source.Training{}

	var first table
	headers := 0
	err := stream.Lines(in, out, func(number int, raw []byte) error {
		line := strings.ReplaceAll(string(raw), noBreakSpace, " ")
		line = launcherPrefix.ReplaceAllString(line, "")
		switch {
		case headerLine.MatchString(line):
			headers++
			if headers == 1 {
				first.readHeader(line)
			}
		case headers == 0:
			first.readPreamble(line)
		case headers == 1 && rowLine.MatchString(line):
			return out.CountRecord(number, first.readRow(strings.Fields(line)))
		}
		return nil
	})
	if headers > 1 {
		out.Warn("it has %d tables, and only the first was read.", headers)
	}
	if err != nil {
		return err
	}
	if len(first.rows) > 0 {
		out.Link = first.link()
	}
	return nil
}

// table is what one run of nccl-tests printed.
type table struct {
	// ranks and collective come from the lines above the header, which are often left out.
	ranks      int
	collective string

	columns []string
	// These are the indexes of the two columns named "time", each of which algbw and busbw follow.
	outOfPlaceColumn, inPlaceColumn int

	rows []row
	// hasOperation is set if a row names a reduction such as "sum", and hasRoot if one names a root rank.
	hasOperation, hasRoot bool
}

type row struct {
	bytes               float64
	outOfPlace, inPlace measurement
}

type measurement struct{ microseconds, algorithmGBps, busGBps float64 }

func (t *table) readPreamble(line string) {
	if match := deviceLine.FindStringSubmatch(line); match != nil {
		rank, _ := strconv.Atoi(match[1]) // The pattern matches only a few digits.
		t.ranks = max(t.ranks, rank+1)
		return
	}
	if match := programName.FindStringSubmatch(line); match != nil {
		t.collective = strings.ToLower(strings.ReplaceAll(match[1], "_", ""))
	}
}

func (t *table) readHeader(line string) {
	_, names, _ := strings.Cut(line, "#")
	t.columns = strings.Fields(strings.ToLower(names))
	t.outOfPlaceColumn = slices.Index(t.columns, "algbw") - 1
	for i, name := range t.columns {
		if name == "algbw" {
			t.inPlaceColumn = i - 1
		}
	}
}

// readRow aligns the cells with the header from the right, since some collectives leave a column on the left empty.
func (t *table) readRow(cells []string) error {
	const leadingCells = 3 // size, count and type
	missing := len(t.columns) - len(cells)
	outOfPlaceAt := t.outOfPlaceColumn - missing
	inPlaceAt := t.inPlaceColumn - missing
	if missing < 0 || outOfPlaceAt < leadingCells || inPlaceAt+2 >= len(cells) {
		return errors.New("this row does not have the header's columns")
	}

	size, errSize := parseNumber(cells[0])
	outOfPlace, errOutOfPlace := parseMeasurement(cells[outOfPlaceAt:])
	inPlace, errInPlace := parseMeasurement(cells[inPlaceAt:])
	if err := cmp.Or(errSize, errOutOfPlace, errInPlace); err != nil {
		return err
	}
	t.rows = append(t.rows, row{bytes: size, outOfPlace: outOfPlace, inPlace: inPlace})

	// The cells in between are the reduction and the root. They are "none" and -1 where they do not apply.
	for _, cell := range cells[leadingCells:outOfPlaceAt] {
		if _, err := strconv.ParseUint(cell, 10, 32); err == nil {
			t.hasRoot = true
		} else if cell != "none" && cell != "-1" {
			t.hasOperation = true
		}
	}
	return nil
}

// parseMeasurement reads the first three cells.
func parseMeasurement(cells []string) (measurement, error) {
	var m measurement
	for i, field := range []*float64{&m.microseconds, &m.algorithmGBps, &m.busGBps} {
		number, err := parseNumber(cells[i])
		if err != nil {
			return measurement{}, err
		}
		*field = number
	}
	return m, nil
}

// parseNumber also takes a decimal comma.
func parseNumber(cell string) (float64, error) {
	number, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64)
	inRange := number >= 0 && number < 1<<53 // This is false for NaN too.
	if err != nil || !inRange {
		return 0, fmt.Errorf("%q is not a number", cell)
	}
	return number, nil
}
