package part

import (
	"errors"
	"fmt"
	"os"

	"github.com/parquet-go/parquet-go"
)

// reader walks through one file, a block at a time. It converts values to the kinds that the shape has,
// which may be wider than those in the file.
type reader struct {
	// Run is the unread rows of the current series within the current block.
	Run
	file *os.File
	// groupRows has the number of rows in each row group that is read.
	groupRows []int64
	// rowsLeft counts the rows after the current block.
	rowsLeft int64

	// time reads the time column into storedTimes, in multiples of timeUnit.
	time        columnReader
	storedTimes vector
	timeUnit    int64
	columns     []columnReader
}

// groupFilter chooses the row groups to read by their index. A nil filter chooses all.
type groupFilter func(group int) bool

// openReader returns a reader whose run is empty. Call skip(0) to get to the first row.
func openReader(path string, shape *Shape, wanted groupFilter) (*reader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &reader{Run: Run{block: shape.newBlock()}, file: file}
	if err := r.readFooter(wanted); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return r, nil
}

func (r *reader) readFooter(wanted groupFilter) error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	content, err := parquet.OpenFile(r.file, info.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return err
	}
	timeColumn := content.Root().Column(r.TimeColumn)
	r.timeUnit, err = timeUnitOf(timeColumn)
	if err != nil {
		return err
	}

	var groups []parquet.RowGroup
	for i, group := range content.RowGroups() {
		if wanted == nil || wanted(i) {
			groups = append(groups, group)
			r.groupRows = append(r.groupRows, group.NumRows())
			r.rowsLeft += group.NumRows()
		}
	}

	rows := int(min(r.rowsLeft, blockRows))
	r.times = make([]int64, 0, rows)
	r.storedTimes = vector{present: make([]bool, rows), bits: make([]uint64, rows)}
	r.time = columnReader{
		chunks: chunksOf(timeColumn, groups),
		into:   &r.storedTimes,
		digits: notDecimal,
	}
	for i, column := range r.Columns {
		inFile := content.Root().Column(column.SQL)
		if inFile == nil {
			continue
		}
		storedKind, digits := storedAs(inFile.Type())
		r.columns = append(r.columns, columnReader{
			chunks:     chunksOf(inFile, groups),
			into:       r.ensureVector(i, rows),
			storedKind: storedKind,
			wantedKind: column.Kind,
			digits:     digits,
		})
	}
	return nil
}

func timeUnitOf(column *parquet.Column) (int64, error) {
	for unit := range timeUnits {
		if column != nil && parquet.EqualTypes(column.Type(), timeNode(unit).Type()) {
			return unit, nil
		}
	}
	return 0, errors.New("it has no time column")
}

// chunksOf lets the row groups be opened one by one. Column.Pages would open all at once, each with a buffer.
func chunksOf(column *parquet.Column, groups []parquet.RowGroup) []parquet.ColumnChunk {
	var chunks []parquet.ColumnChunk
	for _, group := range groups {
		chunks = append(chunks, group.ColumnChunks()[column.Index()])
	}
	return chunks
}

// skip moves past some rows of the current run, and starts the next run if that leaves none. It reports
// whether the file has more rows.
func (r *reader) skip(rows int) (more bool, _ error) {
	r.from += rows
	if r.from < r.to {
		return true, nil
	}
	if r.from == len(r.times) {
		if r.rowsLeft == 0 {
			return false, nil
		}
		if err := r.readBlock(); err != nil {
			return false, fmt.Errorf("%s: %w", r.file.Name(), err)
		}
	}
	r.to = r.endOfSeries()
	return true, nil
}

// endOfSeries returns the index of the first row of the block whose tags differ from the current row's.
func (r *reader) endOfSeries() int {
	limit := len(r.times)
	for _, column := range r.tagColumns {
		texts := r.vectors[column].texts
		if texts == nil {
			continue
		}
		end := r.from + 1
		for end < limit && texts[end] == texts[r.from] {
			end++
		}
		limit = end
	}
	return limit
}

func (r *reader) readBlock() error {
	rows := int(min(r.rowsLeft, blockRows))
	r.rowsLeft -= int64(rows)
	r.from = 0

	if err := r.time.read(rows); err != nil {
		return err
	}
	r.times = r.times[:rows]
	for i := range r.times {
		r.times[i] = int64(r.storedTimes.bits[i]) * r.timeUnit
	}
	for i := range r.columns {
		if err := r.columns[i].read(rows); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) close() error {
	errs := []error{r.time.close(), r.file.Close()}
	for i := range r.columns {
		errs = append(errs, r.columns[i].close())
	}
	return errors.Join(errs...)
}
