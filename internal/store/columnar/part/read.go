package part

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/parquet-go/parquet-go"

	"github.com/gputally/gputally/internal/sample"
)

// reader walks one file. It gives values the kinds that the shape has now.
type reader struct {
	file    *os.File
	left    int64
	time    columnReader
	unit    int64
	columns []columnReader
	row     *Row
}

type columnReader struct {
	chunks []parquet.ColumnChunk // of the row groups to come
	pages  parquet.Pages
	page   parquet.Page
	values parquet.ValueReader
	chunk  []parquet.Value
	buffer [chunkRows]parquet.Value

	target         int
	stored, wanted sample.Kind
	digits         int
	text           string // the last, which the next row usually shares
}

func open(path string, shape *Shape) (_ *reader, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &reader{file: file, row: shape.NewRow()}
	if err := r.start(shape); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return r, nil
}

func (r *reader) start(shape *Shape) error {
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
	// Column.Pages would open all row groups at once, each with a buffer.
	chunksOf := func(column *parquet.Column) (chunks []parquet.ColumnChunk) {
		for _, group := range content.RowGroups() {
			chunks = append(chunks, group.ColumnChunks()[column.Index()])
		}
		return chunks
	}
	r.left, r.time.chunks = content.NumRows(), chunksOf(time)
	for i, c := range shape.Columns {
		if column := content.Root().Column(c.SQL); column != nil {
			stored, digits := storedAs(column.Type())
			r.columns = append(r.columns, columnReader{chunks: chunksOf(column), target: i, stored: stored, wanted: c.Kind, digits: digits})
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

// next reads into r.row, unless the file is at its end.
func (r *reader) next() (more bool, err error) {
	if r.left == 0 {
		return false, nil
	}
	r.left--
	if len(r.time.chunk) == 0 {
		err = r.time.refill()
	}
	if err == nil {
		r.row.Time, r.time.chunk = r.time.chunk[0].Int64()*r.unit, r.time.chunk[1:]
	}
	for i := 0; i < len(r.columns) && err == nil; i++ {
		c := &r.columns[i]
		if len(c.chunk) == 0 {
			if err = c.refill(); err != nil {
				break
			}
		}
		c.take(&r.row.Values[c.target])
	}
	if err != nil {
		return false, fmt.Errorf("%s: %w", r.file.Name(), err)
	}
	return true, nil
}

func (c *columnReader) take(into *sample.Value) {
	v := &c.chunk[0]
	c.chunk = c.chunk[1:]
	switch into.Kind = c.stored; {
	case v.IsNull():
		*into = sample.Value{}
	case c.digits != notDecimal:
		into.Bits = math.Float64bits(unscaled(v.Int64(), c.digits))
	case c.stored == sample.Text:
		if text := v.ByteArray(); string(text) != c.text {
			c.text = string(text)
		}
		into.Text = c.text
	case c.stored == sample.Bool:
		*into = sample.BoolValue(v.Boolean())
	default:
		if into.Bits = v.Uint64(); c.stored != c.wanted {
			*into = sample.FloatValue(into.Float()) // the column has widened since
		}
	}
}

func (c *columnReader) refill() error {
	for {
		if c.values != nil {
			n, err := c.values.ReadValues(c.buffer[:])
			if c.chunk = c.buffer[:n]; n > 0 {
				return nil
			} else if !errors.Is(err, io.EOF) {
				return errors.Join(io.ErrNoProgress, err)
			}
			parquet.Release(c.page)
			c.page, c.values = nil, nil
		}
		page, err := c.nextPage()
		if err != nil {
			return err
		}
		c.page, c.values = page, page.Values()
	}
}

func (c *columnReader) nextPage() (parquet.Page, error) {
	for {
		if c.pages == nil && len(c.chunks) == 0 {
			return nil, io.ErrUnexpectedEOF
		} else if c.pages == nil {
			c.pages, c.chunks = c.chunks[0].Pages(), c.chunks[1:]
		}
		page, err := c.pages.ReadPage()
		if !errors.Is(err, io.EOF) {
			return page, err
		}
		if err := c.close(); err != nil {
			return nil, err
		}
	}
}

func (c *columnReader) close() (err error) {
	if c.pages != nil {
		err, c.pages = c.pages.Close(), nil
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
