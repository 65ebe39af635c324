// Package workbook turns the sheets of an Excel workbook into CSV, for the readers of tables.
package workbook

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/xuri/excelize/v2"
)

// A workbook is read in memory, where it takes many times its size.
const (
	maxPackedBytes   = 64 << 20
	maxUnpackedBytes = 256 << 20
	maxColumns       = 2000
)

// Sheet is one that is visible and not empty. Each of its rows is on the line of that number.
type Sheet struct {
	Name string
	CSV  []byte
}

// ErrNoWorkbook is for a zip archive of something else.
var ErrNoWorkbook = errors.New("this is a zip archive, and no Excel workbook; unpack it, or save the sheet as .xlsx or CSV")

// Read returns the sheets of a workbook.
func Read(in io.Reader) ([]Sheet, error) {
	packed, err := io.ReadAll(io.LimitReader(in, maxPackedBytes+1))
	if err != nil {
		return nil, err
	}
	if len(packed) > maxPackedBytes {
		return nil, errors.New("this zip archive or Excel workbook is larger than 64 MiB; save the sheet as CSV")
	}
	if !bytes.Contains(packed, []byte("xl/")) {
		return nil, ErrNoWorkbook
	}
	file, err := excelize.OpenReader(bytes.NewReader(packed), excelize.Options{UnzipSizeLimit: maxUnpackedBytes, UnzipXMLSizeLimit: maxUnpackedBytes})
	if err != nil {
		return nil, fmt.Errorf("this Excel workbook is damaged or too large; save the sheet as CSV: %w", err)
	}
	defer func() { _ = file.Close() }() // it was only read

	properties, err := file.GetWorkbookProps()
	if err != nil {
		return nil, fmt.Errorf("this Excel workbook is damaged: %w", err)
	}
	b := &book{file: file, from1904: properties.Date1904 != nil && *properties.Date1904, formats: map[int]format{}}
	var sheets []Sheet
	for _, name := range file.GetSheetList() {
		if visible, _ := file.GetSheetVisible(name); !visible {
			continue
		}
		text, err := b.sheet(name)
		if err != nil {
			return nil, fmt.Errorf("the sheet %.40q cannot be read: %w", name, err)
		}
		if len(bytes.TrimSpace(text)) > 0 {
			sheets = append(sheets, Sheet{name, text})
		}
	}
	return sheets, nil
}

// format is what a cell's number stands for.
type format int

const (
	plain format = iota
	date
	duration
)

type book struct {
	file     *excelize.File
	from1904 bool
	formats  map[int]format // by style
}

// sheet takes the values that are stored, since those that are shown are rounded.
func (b *book) sheet(name string) ([]byte, error) {
	rows, err := b.file.GetRows(name, excelize.Options{RawCellValue: true})
	if err != nil {
		return nil, err
	}
	width := 0
	for _, row := range rows {
		width = max(width, len(row))
	}
	if width > maxColumns || width*len(rows) > maxUnpackedBytes {
		return nil, errors.New("it has more than 2,000 columns, or too many cells")
	}
	var text bytes.Buffer
	out := csv.NewWriter(&text)
	for y, row := range rows {
		cells := make([]string, width)
		for x, value := range row {
			if cells[x], err = b.spell(name, x, y, value); err != nil {
				return nil, err
			}
		}
		if err := out.Write(cells); err != nil {
			return nil, err
		}
	}
	out.Flush()
	return text.Bytes(), out.Error()
}

const secondsPerDay = 24 * 60 * 60

func (b *book) spell(sheet string, x, y int, value string) (string, error) {
	number, errNumber := strconv.ParseFloat(value, 64)
	if isNumber := errNumber == nil && number >= 0 && number < 1e6; !isNumber {
		return value, nil
	}
	cell, err := excelize.CoordinatesToCellName(x+1, y+1)
	if err != nil {
		return "", err
	}
	style, err := b.file.GetCellStyle(sheet, cell)
	if err != nil {
		return "", err
	}
	switch b.formatOf(style) {
	case date:
		at, err := excelize.ExcelDateToTime(number, b.from1904)
		return at.Round(time.Second).Format("2006-01-02T15:04:05"), err
	case duration:
		seconds := int64(math.Round(number * secondsPerDay))
		return fmt.Sprintf("%02d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60), nil
	}
	return value, nil
}

var (
	// These parts of a number format are literal text, a colour or a locale.
	decoration = regexp.MustCompile(`"[^"]*"|\\.|\[[^hHmMsS\]][^\]]*\]`)
	dayCode    = regexp.MustCompile(`(?i)[dy]`)
	clockCode  = regexp.MustCompile(`(?i)[hs]`)
)

func (b *book) formatOf(id int) format {
	if known, isKnown := b.formats[id]; isKnown {
		return known
	}
	b.formats[id] = plain
	style, err := b.file.GetStyle(id)
	if err != nil {
		return plain
	}
	var code string
	if style.CustomNumFmt != nil {
		code = decoration.ReplaceAllString(*style.CustomNumFmt, "")
	}
	// The numbers are those of the formats that are built in.
	switch n := style.NumFmt; {
	case n >= 14 && n <= 17 || n == 22 || dayCode.MatchString(code):
		b.formats[id] = date
	case n >= 18 && n <= 21 || n >= 45 && n <= 47 || clockCode.MatchString(code):
		b.formats[id] = duration
	}
	return b.formats[id]
}
