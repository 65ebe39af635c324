package part

import (
	"errors"
	"io"
	"math"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/gputally/gputally/internal/model/sample"
)

// columnReader reads one column of a file into a vector, straight from its pages. Going through the
// library's parquet.Value would cost several times as much.
type columnReader struct {
	// chunks are the column's data in the row groups that are still to be read.
	chunks []parquet.ColumnChunk
	pages  parquet.Pages
	page   parquet.Page

	// rowsLeft counts the unread rows of the page.
	rowsLeft int
	// defined is zero for each of those rows that is null. It is empty if the column has no nulls.
	defined []byte
	// data has the values of the page, leaving out nulls. If the page uses a dictionary, data is that
	// dictionary, and indexes has the page's values as indexes into it.
	data    encoding.Values
	indexes []int32
	// nextValue counts the values of the page that have been read.
	nextValue int

	into *vector
	// The kinds differ if the column has been widened from integers to floats since it was written.
	storedKind, wantedKind sample.Kind
	digits                 int
	// lastText is reused while the values repeat, as tags do, which saves allocating a string for each.
	lastText string
}

// read puts the next rows at the start of the vector.
func (c *columnReader) read(rows int) error {
	for done := 0; done < rows; {
		for c.rowsLeft == 0 {
			if err := c.turnPage(); err != nil {
				return err
			}
		}
		count := min(rows-done, c.rowsLeft)
		c.readFromPage(done, count)
		done += count
	}
	return nil
}

// readFromPage reads some rows of the current page into the vector, from an index on.
func (c *columnReader) readFromPage(start, rows int) {
	present := c.into.present[start : start+rows]
	values := 0
	for i := range present {
		present[i] = len(c.defined) == 0 || c.defined[i] != 0
		if present[i] {
			values++
		}
	}
	if c.into.texts != nil {
		texts := c.into.texts[start:]
		c.decodeTexts(texts[:values])
		spread(texts, present, values)
	} else {
		bits := c.into.bits[start:]
		c.decodeBits(bits[:values])
		spread(bits, present, values)
	}

	c.rowsLeft -= rows
	c.nextValue += values
	if len(c.defined) > 0 {
		c.defined = c.defined[rows:]
	}
}

// spread moves the values at the start of cells to the rows that are present, and zeroes the others.
// For example, [a b _] becomes [a 0 b] if the middle row is null.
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

// dataIndex returns where data has the i-th unread value of the page.
func (c *columnReader) dataIndex(i int) int {
	if c.indexes != nil {
		return int(c.indexes[c.nextValue+i])
	}
	return c.nextValue + i
}

func (c *columnReader) decodeTexts(into []string) {
	data, offsets := c.data.ByteArray()
	lastIndex := -1
	for i := range into {
		index := c.dataIndex(i)
		if index != lastIndex {
			lastIndex = index
			text := data[offsets[index]:offsets[index+1]]
			if string(text) != c.lastText {
				c.lastText = string(text)
			}
		}
		into[i] = c.lastText
	}
}

func (c *columnReader) decodeBits(into []uint64) {
	switch c.data.Kind() {
	case encoding.Boolean:
		packed := c.data.Boolean() // Each byte holds eight values.
		for i := range into {
			index := c.dataIndex(i)
			into[i] = uint64(packed[index/8] >> (index % 8) & 1)
		}
	case encoding.Double:
		floats := c.data.Double()
		for i := range into {
			into[i] = math.Float64bits(floats[c.dataIndex(i)])
		}
	default:
		integers := c.data.Uint64()
		for i := range into {
			into[i] = integers[c.dataIndex(i)]
		}
	}

	switch {
	case c.digits != notDecimal:
		for i, n := range into {
			into[i] = math.Float64bits(unscaled(int64(n), c.digits))
		}
	case c.storedKind != c.wantedKind:
		for i, n := range into {
			into[i] = widenToFloat(c.storedKind, n)
		}
	}
}

// widenToFloat converts the bits of an integer to the bits of a float.
func widenToFloat(kind sample.Kind, bits uint64) uint64 {
	return math.Float64bits(sample.Value{Kind: kind, Bits: bits}.Float())
}

func (c *columnReader) turnPage() error {
	if c.page != nil {
		parquet.Release(c.page)
		c.page = nil
	}
	page, err := c.nextPage()
	if err != nil {
		return err
	}
	c.page = page
	c.rowsLeft = int(page.NumRows())
	c.defined = page.DefinitionLevels()
	c.data = page.Data()
	c.indexes = nil
	c.nextValue = 0

	dictionary := page.Dictionary()
	if dictionary != nil {
		c.indexes = c.data.Int32()
		c.data = dictionary.Page().Data()
	}
	return nil
}

// nextPage moves on to the next row group at the end of each.
func (c *columnReader) nextPage() (parquet.Page, error) {
	for {
		if c.pages == nil {
			if len(c.chunks) == 0 {
				return nil, io.ErrUnexpectedEOF
			}
			c.pages = c.chunks[0].Pages()
			c.chunks = c.chunks[1:]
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

func (c *columnReader) close() error {
	if c.pages == nil {
		return nil
	}
	err := c.pages.Close()
	c.pages = nil
	return err
}
