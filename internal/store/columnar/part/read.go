package part

import (
	"errors"
	"fmt"
	"os"

	"github.com/parquet-go/parquet-go"

	"github.com/gputally/gputally/internal/model/sample"
)

// reader walks one file. It gives values the kinds that the shape has now.
type reader struct {
	// Run is what is left of the series that it is at, within its block.
	Run
	file      *os.File
	left      int64
	time      columnReader
	unit      int64
	columns   []columnReader
	instants  vector
	groupRows []int64
}

// open takes which row groups to read, or nil for all.
func open(path string, shape *Shape, wanted func(group int) bool) (_ *reader, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &reader{Run: Run{block: shape.newBlock()}, file: file}
	if err := r.start(shape, wanted); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return r, nil
}

func (r *reader) start(shape *Shape, wanted func(int) bool) error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	content, err := parquet.OpenFile(r.file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	time := content.Root().Column(shape.TimeColumn)
	for unit, named := range timeUnits {
		if time != nil && parquet.EqualTypes(time.Type(), parquet.TimestampAdjusted(named, false).Type()) {
			r.unit = unit
		}
	}
	if r.unit == 0 {
		return errors.New("it has no time column")
	}
	var groups []parquet.RowGroup
	for i, group := range content.RowGroups() {
		if wanted == nil || wanted(i) {
			groups, r.groupRows, r.left = append(groups, group), append(r.groupRows, group.NumRows()), r.left+group.NumRows()
		}
	}
	// Column.Pages would open all row groups at once, each with a buffer.
	chunksOf := func(column *parquet.Column) (chunks []parquet.ColumnChunk) {
		for _, group := range groups {
			chunks = append(chunks, group.ColumnChunks()[column.Index()])
		}
		return chunks
	}
	r.time = columnReader{chunks: chunksOf(time), digits: notDecimal}
	rows := int(min(r.left, blockRows))
	r.times, r.instants = make([]int64, 0, rows), vector{present: make([]bool, rows), bits: make([]uint64, rows)}
	for i, c := range shape.Columns {
		if column := content.Root().Column(c.SQL); column != nil {
			stored, digits := storedAs(column.Type())
			r.columns = append(r.columns, columnReader{chunks: chunksOf(column), into: r.use(i, rows), stored: stored, wanted: c.Kind, digits: digits})
		}
	}
	return nil
}

// storedAs is the reverse of columnLayout.node.
func storedAs(t parquet.Type) (_ sample.Kind, digits int) {
	for digits := range maxDigits + 1 {
		if parquet.EqualTypes(t, parquet.Decimal(digits, 18, parquet.Int64Type).Type()) {
			return sample.Float, digits
		}
	}
	if parquet.EqualTypes(t, parquet.Uint(64).Type()) {
		return sample.Uint, notDecimal
	}
	return map[parquet.Kind]sample.Kind{
		parquet.Double: sample.Float, parquet.Int64: sample.Int, parquet.Boolean: sample.Bool, parquet.ByteArray: sample.Text,
	}[t.Kind()], notDecimal
}

// skip moves on by some rows of its run, and reports whether the file has more.
func (r *reader) skip(rows int) (more bool, _ error) {
	if r.from += rows; r.from < r.to {
		return true, nil
	} else if r.from == len(r.times) && r.left == 0 {
		return false, nil
	} else if r.from == len(r.times) {
		if err := r.readBlock(); err != nil {
			return false, fmt.Errorf("%s: %w", r.file.Name(), err)
		}
	}
	r.to = len(r.times)
	for _, column := range r.tags {
		if v := &r.vectors[column]; v.present != nil {
			end := r.from + 1
			for end < r.to && v.texts[end] == v.texts[r.from] {
				end++
			}
			r.to = end
		}
	}
	return true, nil
}

func (r *reader) readBlock() error {
	rows := int(min(r.left, blockRows))
	r.from, r.left, r.times, r.time.into = 0, r.left-int64(rows), r.times[:rows], &r.instants
	err := r.time.read(rows)
	for i := range r.times {
		r.times[i] = int64(r.instants.bits[i]) * r.unit
	}
	for i := 0; i < len(r.columns) && err == nil; i++ {
		err = r.columns[i].read(rows)
	}
	return err
}

func (r *reader) close() error {
	errs := []error{r.time.close(), r.file.Close()}
	for i := range r.columns {
		errs = append(errs, r.columns[i].close())
	}
	return errors.Join(errs...)
}
