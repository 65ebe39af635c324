package part

import (
	"cmp"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// blockRows bounds a block, of which a merge holds one for each file.
const blockRows = 256

// block is some rows by column. Work on one goes down a column in a tight loop.
type block struct {
	*Shape
	times   []int64
	vectors []vector
}

// vector has bits or texts. It has nothing if its column is null throughout.
type vector struct {
	present []bool
	bits    []uint64
	texts   []string
}

func (s *Shape) newBlock() *block { return &block{Shape: s, vectors: make([]vector, len(s.Columns))} }

// use gives a column room for some rows, if it has none.
func (b *block) use(column, rows int) *vector {
	v := &b.vectors[column]
	if v.present != nil {
		return v
	} else if v.present = make([]bool, rows); b.Columns[column].Kind == sample.Text {
		v.texts = make([]string, rows)
	} else {
		v.bits = make([]uint64, rows)
	}
	return v
}

// tag is empty if the row lacks it.
func (b *block) tag(column, row int) string {
	if v := &b.vectors[column]; v.present != nil && v.present[row] {
		return v.texts[row]
	}
	return ""
}

func (b *block) value(column, row int) sample.Value {
	switch v := &b.vectors[column]; {
	case v.present == nil || !v.present[row]:
		return sample.Value{}
	case v.texts != nil:
		return sample.TextValue(v.texts[row])
	default:
		return sample.Value{Kind: b.Columns[column].Kind, Bits: v.bits[row]}
	}
}

// single makes the block one row, and returns that as a run.
func (b *block) single(time int64, values []sample.Value) Run {
	b.times = append(b.times[:0], time)
	for column, value := range values {
		v := b.use(column, 1)
		if v.present[0] = value.Kind != sample.Null; v.texts != nil {
			v.texts[0] = value.Text
		} else {
			v.bits[0] = value.Bits
		}
	}
	return Run{b, 0, 1}
}

// Run is rows of one series, in order of time.
type Run struct {
	*block
	from, to int
}

// Times are those of its rows.
func (r Run) Times() []int64 { return r.times[r.from:r.to] }

// Value returns a column of one of its rows.
func (r Run) Value(column, row int) sample.Value { return r.value(column, r.from+row) }

// values fills in all columns of one of its rows.
func (r Run) values(row int, into []sample.Value) []sample.Value {
	for column := range into {
		into[column] = r.Value(column, row)
	}
	return into
}

// compareSeries orders runs by their tags. A missing tag sorts first, so a file
// stays sorted when its table gains a tag.
func compareSeries(a, b Run) int {
	for _, column := range a.tags {
		if order := strings.Compare(a.tag(column, a.from), b.tag(column, b.from)); order != 0 {
			return order
		}
	}
	return 0
}

// compareWithin orders the first rows of two runs of one series.
func compareWithin(a, b Run) int {
	order := cmp.Compare(a.times[a.from], b.times[b.from])
	if order == 0 && a.line >= 0 {
		return cmp.Compare(int64(a.Value(a.line, 0).Bits), int64(b.Value(b.line, 0).Bits))
	}
	return order
}

func compareKeys(a, b Run) int {
	if order := compareSeries(a, b); order != 0 {
		return order
	}
	return compareWithin(a, b)
}
