package part

import (
	"math"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"

	"github.com/gputally/gputally/internal/model/sample"
)

// Layout says how a file stores its rows, and what they span.
type Layout struct {
	Rows     int64
	From, To int64 // the first and the last time
	timeUnit int64
	// draft is set if the file is soon merged into another, and so should be quick rather than small.
	draft   bool
	columns []columnLayout
}

type columnLayout struct {
	present bool
	full    bool // no row lacks it
	// digits, unless it is notDecimal, stores floats as integers of that many decimal
	// places. Most readings are such, and as integers they take a third of the room.
	digits   int
	encoding encoding.Encoding
}

const (
	notDecimal = -1
	maxDigits  = 12
	// maxScaled keeps a scaled float exact, and its division by ten's power right.
	maxScaled = 1e15
)

// PlainLayout stores any rows of a shape, though not compactly.
func PlainLayout(shape *Shape) *Layout {
	return &Layout{timeUnit: 1, draft: true, columns: slices.Repeat([]columnLayout{{true, false, notDecimal, &parquet.Plain}}, len(shape.Columns))}
}

func emptyLayout() *Layout {
	return &Layout{From: math.MaxInt64, To: math.MinInt64, timeUnit: sample.Millisecond}
}

func (l *Layout) addRow(time int64) {
	l.Rows, l.From, l.To = l.Rows+1, min(l.From, time), max(l.To, time)
	for (l.timeUnit != sample.Millisecond || time%sample.Millisecond != 0) && time%l.timeUnit != 0 { // dividing by a constant is quicker
		l.timeUnit /= 1000
	}
}

// Survey reads rows, and returns the most compact layout that loses nothing.
func Survey(shape *Shape, rows Rows) (*Layout, error) {
	layout := emptyLayout()
	surveys := make([]columnSurvey, len(shape.Columns))
	err := rows(func(r Run) error {
		for _, time := range r.Times() {
			layout.addRow(time)
		}
		for i := range r.vectors {
			surveys[i].addRun(&r.vectors[i], r.from, r.to, shape.Columns[i].Kind)
		}
		return nil
	})
	for i := range surveys {
		layout.columns = append(layout.columns, surveys[i].layout(shape.Columns[i], layout.Rows))
	}
	return layout, err
}

type columnSurvey struct {
	count   int
	digits  int
	largest float64
	last    uint64
	// excerpt has one window of values in every 1<<thinned.
	excerpt []uint64
	thinned uint
}

const (
	window     = 512
	maxWindows = 16
)

var powersOfTen = [maxDigits + 1]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12}

func scaled(v float64, digits int) int64 { return int64(math.RoundToEven(v * powersOfTen[digits])) }

func unscaled(n int64, digits int) float64 { return float64(n) / powersOfTen[digits] }

func (c *columnSurvey) addFloat(bits uint64) {
	if bits == c.last { // readings mostly repeat, and zero needs no digits
		return
	}
	f := math.Float64frombits(bits)
	for c.digits <= maxDigits && math.Float64bits(unscaled(scaled(f, c.digits), c.digits)) != bits {
		c.digits++
	}
	if size := math.Abs(f); size > c.largest {
		c.largest = size
	}
	c.last = bits
}

// addRun takes values in the order of the file.
func (c *columnSurvey) addRun(v *vector, from, to int, kind sample.Kind) {
	for row := from; row < to && v.present != nil; row++ {
		if !v.present[row] {
			continue
		} else if kind == sample.Float {
			c.addFloat(v.bits[row])
		}
		if kind != sample.Text && c.count/window&(1<<c.thinned-1) == 0 {
			c.addToExcerpt(v.bits[row])
		}
		c.count++
	}
}

func (c *columnSurvey) addToExcerpt(bits uint64) {
	if len(c.excerpt) == window*maxWindows {
		for i := range maxWindows / 2 {
			copy(c.excerpt[i*window:], c.excerpt[2*i*window:][:window])
		}
		c.excerpt, c.thinned = c.excerpt[:window*maxWindows/2], c.thinned+1
	}
	c.excerpt = append(c.excerpt, bits)
}

func (c *columnSurvey) layout(column sample.Column, rows int64) columnLayout {
	layout := columnLayout{present: c.count > 0, full: int64(c.count) == rows, digits: notDecimal, encoding: &parquet.Plain}
	if column.Tag {
		layout.encoding = &parquet.RLEDictionary
	}
	if column.Kind == sample.Text || column.Kind == sample.Bool || c.count == 0 {
		return layout
	}
	if column.Kind == sample.Float && c.digits <= maxDigits && c.largest*powersOfTen[c.digits] < maxScaled {
		layout.digits = c.digits
	}
	values := make([]int64, len(c.excerpt))
	for i, bits := range c.excerpt {
		if values[i] = int64(bits); layout.digits != notDecimal {
			values[i] = scaled(math.Float64frombits(bits), c.digits)
		}
	}
	if layout.encoding = &parquet.DeltaBinaryPacked; column.Kind == sample.Float && layout.digits == notDecimal {
		layout.encoding = &parquet.ByteStreamSplit
	}
	if len(values) >= window {
		layout.encoding = smallestEncoding(values, layout.encoding)
	}
	return layout
}

// smallestEncoding tries each on the excerpt, since none wins on every column:
// deltas suit counters and drifting values, and a dictionary suits a few levels.
func smallestEncoding(values []int64, best encoding.Encoding) encoding.Encoding {
	size := func(encoded []byte, _ error) int { // these encoders do not fail on these types
		compressed, _ := codec.Encode(nil, encoded)
		return len(compressed)
	}
	indexOf, indexes := map[int64]int32{}, make([]int32, len(values))
	var distinct []int64
	for i, v := range values {
		index, ok := indexOf[v]
		if !ok {
			index, distinct = int32(len(distinct)), append(distinct, v)
			indexOf[v] = index
		}
		indexes[i] = index
	}
	least := size(best.EncodeInt64(nil, values))
	if plain := size(parquet.Plain.EncodeInt64(nil, values)); plain < least {
		best, least = &parquet.Plain, plain
	}
	// A whole file has more distinct values than the excerpt, so it must win clearly.
	if dictionary := size(parquet.RLEDictionary.EncodeInt32(nil, indexes)) + size(parquet.Plain.EncodeInt64(nil, distinct)); dictionary < least*9/10 {
		best = &parquet.RLEDictionary
	}
	return best
}
