package part

import (
	"math"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/gputally/gputally/internal/model/sample"
)

// Survey reads rows, and returns the most compact layout that loses nothing.
func Survey(shape *Shape, rows Rows) (*Layout, error) {
	layout := emptyLayout()
	surveys := make([]columnSurvey, len(shape.Columns))
	err := rows(func(run Run) error {
		for _, time := range run.Times() {
			layout.addRow(time)
		}
		for i := range run.vectors {
			surveys[i].addRun(&run.vectors[i], run.from, run.to, shape.Columns[i].Kind)
		}
		return nil
	})
	for i := range surveys {
		layout.columns = append(layout.columns, surveys[i].layout(shape.Columns[i], layout.Rows))
	}
	return layout, err
}

// columnSurvey gathers what is needed to choose the layout of one column.
type columnSurvey struct {
	// count is the number of values that are not null.
	count int

	// digits is how many decimal places the floats need. It ends above maxDigits if none are enough.
	digits int
	// largest is the greatest magnitude of a float, and lastFloat has the bits of the latest one.
	largest   float64
	lastFloat uint64

	// excerpt has the values on which encodings are tried. It is made of windows of consecutive values,
	// spread evenly over the column: one window out of every 1<<halvings.
	excerpt  []uint64
	halvings uint
}

const (
	windowValues = 512
	maxWindows   = 16
)

// addRun takes values in the order of the file.
func (c *columnSurvey) addRun(v *vector, from, to int, kind sample.Kind) {
	if v.present == nil {
		return
	}
	for row := from; row < to; row++ {
		if !v.present[row] {
			continue
		}
		if kind == sample.Float {
			c.addFloat(v.bits[row])
		}
		if kind != sample.Text && c.isInExcerpt() {
			c.addToExcerpt(v.bits[row])
		}
		c.count++
	}
}

func (c *columnSurvey) addFloat(bits uint64) {
	// Readings mostly repeat. At the start this also skips zero, which needs no digits.
	if bits == c.lastFloat {
		return
	}
	c.lastFloat = bits
	value := math.Float64frombits(bits)
	for c.digits <= maxDigits && !survivesScaling(value, c.digits) {
		c.digits++
	}
	magnitude := math.Abs(value)
	if magnitude > c.largest {
		c.largest = magnitude
	}
}

// survivesScaling compares bits, so that negative zero does not pass for zero.
func survivesScaling(value float64, digits int) bool {
	return math.Float64bits(unscaled(scaled(value, digits), digits)) == math.Float64bits(value)
}

// isInExcerpt reports whether the next value falls in a window that the excerpt keeps.
func (c *columnSurvey) isInExcerpt() bool {
	window := c.count / windowValues
	return window&(1<<c.halvings-1) == 0
}

func (c *columnSurvey) addToExcerpt(bits uint64) {
	if len(c.excerpt) == windowValues*maxWindows {
		c.halveExcerpt()
	}
	c.excerpt = append(c.excerpt, bits)
}

// halveExcerpt drops every second window.
func (c *columnSurvey) halveExcerpt() {
	for i := range maxWindows / 2 {
		kept := c.excerpt[2*i*windowValues:][:windowValues]
		copy(c.excerpt[i*windowValues:], kept)
	}
	c.excerpt = c.excerpt[:windowValues*maxWindows/2]
	c.halvings++
}

// layout chooses how to store the column in a file of some rows.
func (c *columnSurvey) layout(column sample.Column, rows int64) columnLayout {
	layout := columnLayout{
		present:  c.count > 0,
		required: int64(c.count) == rows,
		digits:   notDecimal,
		encoding: &parquet.Plain,
	}
	if column.Tag {
		layout.encoding = &parquet.RLEDictionary
	}
	if column.Kind == sample.Text || column.Kind == sample.Bool || c.count == 0 {
		return layout
	}

	layout.encoding = &parquet.DeltaBinaryPacked
	if column.Kind == sample.Float {
		if c.fitsDecimal() {
			layout.digits = c.digits
		} else {
			layout.encoding = &parquet.ByteStreamSplit
		}
	}
	if len(c.excerpt) >= windowValues {
		layout.encoding = smallestEncoding(c.excerptAsStored(layout.digits), layout.encoding)
	}
	return layout
}

func (c *columnSurvey) fitsDecimal() bool {
	return c.digits <= maxDigits && c.largest*powersOfTen[c.digits] < maxScaled
}

func (c *columnSurvey) excerptAsStored(digits int) []int64 {
	values := make([]int64, len(c.excerpt))
	for i, bits := range c.excerpt {
		if digits == notDecimal {
			values[i] = int64(bits)
		} else {
			values[i] = scaled(math.Float64frombits(bits), digits)
		}
	}
	return values
}

// smallestEncoding tries three encodings on an excerpt, since none wins on every column: deltas suit
// counters and drifting values, and a dictionary suits a few levels.
func smallestEncoding(values []int64, usual encoding.Encoding) encoding.Encoding {
	best := usual
	bestSize := compressedSize(usual.EncodeInt64(nil, values))
	plainSize := compressedSize(parquet.Plain.EncodeInt64(nil, values))
	if plainSize < bestSize {
		best = &parquet.Plain
		bestSize = plainSize
	}
	// A whole file has more distinct values than its excerpt, so the dictionary must win by a tenth.
	if dictionarySize(values) < bestSize*9/10 {
		best = &parquet.RLEDictionary
	}
	return best
}

func dictionarySize(values []int64) int {
	var distinct []int64
	indexOf := map[int64]int32{}
	indexes := make([]int32, len(values))
	for i, value := range values {
		index, ok := indexOf[value]
		if !ok {
			index = int32(len(distinct))
			indexOf[value] = index
			distinct = append(distinct, value)
		}
		indexes[i] = index
	}
	return compressedSize(parquet.RLEDictionary.EncodeInt32(nil, indexes)) +
		compressedSize(parquet.Plain.EncodeInt64(nil, distinct))
}

// compressedSize takes the results of an encoder. The encoders that are used here cannot fail.
func compressedSize(encoded []byte, _ error) int {
	compressed, _ := codec.Encode(nil, encoded)
	return len(compressed)
}
