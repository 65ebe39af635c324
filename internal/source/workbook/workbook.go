// Package workbook turns the sheets of an Excel workbook into CSV, for the readers of tables.
package workbook

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"

	"github.com/xuri/excelize/v2"
)

// A workbook is read in memory, where it takes many times its size.
const (
	maxPackedBytes   = 64 << 20
	maxUnpackedBytes = 256 << 20
	maxColumns       = 2000
)

// Sheet is a sheet that is visible and not empty. Its empty rows are kept, so that lines are numbered as its rows are.
type Sheet struct {
	Name string
	CSV  []byte
}

// ErrNoWorkbook is returned for a zip archive of something else.
var ErrNoWorkbook = errors.New(
	"this is a zip archive, but not an Excel workbook; unpack it, or save the sheet as .xlsx or CSV")

// Read returns the sheets of a workbook.
func Read(in io.Reader) ([]Sheet, error) {
	file, err := open(in)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the file was only read

	properties, err := file.GetWorkbookProps()
	if err != nil {
		return nil, fmt.Errorf("this Excel workbook is damaged: %w", err)
	}
	b := &book{
		file:           file,
		countsFrom1904: properties.Date1904 != nil && *properties.Date1904,
		kindByStyle:    map[int]numberKind{},
	}
	var sheets []Sheet
	for _, name := range file.GetSheetList() {
		visible, _ := file.GetSheetVisible(name)
		if !visible {
			continue
		}
		text, err := b.sheetAsCSV(name)
		if err != nil {
			return nil, fmt.Errorf("the sheet %.40q cannot be read: %w", name, err)
		}
		if len(bytes.TrimSpace(text)) > 0 {
			sheets = append(sheets, Sheet{Name: name, CSV: text})
		}
	}
	return sheets, nil
}

func open(in io.Reader) (*excelize.File, error) {
	packed, err := io.ReadAll(io.LimitReader(in, maxPackedBytes+1))
	if err != nil {
		return nil, err
	}
	if len(packed) > maxPackedBytes {
		return nil, errors.New("this zip archive or Excel workbook is larger than 64 MiB; save the sheet as CSV")
	}
	// A workbook keeps its parts in this folder. The names in a zip archive are not compressed, so this also tells a
	// damaged workbook from another archive.
	if !bytes.Contains(packed, []byte("xl/")) {
		return nil, ErrNoWorkbook
	}
	limits := excelize.Options{UnzipSizeLimit: maxUnpackedBytes, UnzipXMLSizeLimit: maxUnpackedBytes}
	file, err := excelize.OpenReader(bytes.NewReader(packed), limits)
	if err != nil {
		return nil, fmt.Errorf("this Excel workbook is damaged or too large; save the sheet as CSV: %w", err)
	}
	return file, nil
}

type book struct {
	file *excelize.File
	// countsFrom1904 is set for a workbook from an old Mac, whose day numbers start in that year.
	countsFrom1904 bool
	kindByStyle    map[int]numberKind
}

// sheetAsCSV writes the values that are stored, since those that are shown are rounded.
func (b *book) sheetAsCSV(name string) ([]byte, error) {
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
	for rowIndex, row := range rows {
		cells := make([]string, width)
		for column, value := range row {
			cells[column], err = b.formatCell(name, column, rowIndex, value)
			if err != nil {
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
