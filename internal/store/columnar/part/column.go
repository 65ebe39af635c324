package part

import (
	"errors"
	"io"
	"math"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/gputally/gputally/internal/model/sample"
)

// columnReader fills a vector straight from pages. The library's own values would cost several times as much.
type columnReader struct {
	chunks []parquet.ColumnChunk // of the row groups to come
	pages  parquet.Pages
	page   parquet.Page

	// What is left of the page. Its data, or its dictionary's, has no place for nulls.
	rows    int
	defined []byte // empty if all are
	data    encoding.Values
	indexes []int32
	next    int

	into           *vector
	stored, wanted sample.Kind
	digits         int
	text           string // the last, which the next row usually shares
}

// read puts the next rows at the start of its vector.
func (c *columnReader) read(rows int) error {
	for done := 0; done < rows; {
		for c.rows == 0 {
			if err := c.turnPage(); err != nil {
				return err
			}
		}
		n := min(rows-done, c.rows)
		present, values := c.into.present[done:done+n], 0
		for i := range present {
			if present[i] = len(c.defined) == 0 || c.defined[i] != 0; present[i] {
				values++
			}
		}
		if c.into.texts != nil {
			c.takeTexts(c.into.texts[done:][:values])
			spread(c.into.texts[done:], present, values)
		} else {
			c.takeBits(c.into.bits[done:][:values])
			spread(c.into.bits[done:], present, values)
		}
		done, c.rows, c.next, c.defined = done+n, c.rows-n, c.next+values, c.defined[min(n, len(c.defined)):]
	}
	return nil
}

// spread moves the first values to the rows that have one, and clears the others.
func spread[T any](cells []T, present []bool, values int) {
	for row := len(present) - 1; row >= values; row-- {
		var cell T
		if present[row] {
			values--
			cell = cells[values]
		}
		cells[row] = cell
	}
}

func (c *columnReader) place(i int) int {
	if c.indexes != nil {
		return int(c.indexes[c.next+i])
	}
	return c.next + i
}

func (c *columnReader) takeTexts(into []string) {
	data, offsets := c.data.ByteArray()
	for i, last := 0, -1; i < len(into); i++ {
		if place := c.place(i); place != last {
			if text := data[offsets[place]:offsets[place+1]]; string(text) != c.text {
				c.text = string(text)
			}
			last = place
		}
		into[i] = c.text
	}
}

func (c *columnReader) takeBits(into []uint64) {
	switch c.data.Kind() {
	case encoding.Boolean:
		for i, flags := 0, c.data.Boolean(); i < len(into); i++ {
			into[i] = uint64(flags[c.place(i)/8] >> (c.place(i) % 8) & 1)
		}
	case encoding.Double:
		for i, floats := 0, c.data.Double(); i < len(into); i++ {
			into[i] = math.Float64bits(floats[c.place(i)])
		}
	default:
		for i, wholes := 0, c.data.Uint64(); i < len(into); i++ {
			into[i] = wholes[c.place(i)]
		}
	}
	if c.digits != notDecimal {
		for i, n := range into {
			into[i] = math.Float64bits(unscaled(int64(n), c.digits))
		}
	} else if c.stored != c.wanted { // the column has widened since
		for i, n := range into {
			into[i] = math.Float64bits(sample.Value{Kind: c.stored, Bits: n}.Float())
		}
	}
}

func (c *columnReader) turnPage() (err error) {
	if c.page != nil {
		parquet.Release(c.page)
	}
	if c.page, err = c.nextPage(); err != nil {
		return err
	}
	c.rows, c.defined, c.data, c.indexes, c.next = int(c.page.NumRows()), c.page.DefinitionLevels(), c.page.Data(), nil, 0
	if dictionary := c.page.Dictionary(); dictionary != nil {
		c.indexes, c.data = c.data.Int32(), dictionary.Page().Data()
	}
	return nil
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
