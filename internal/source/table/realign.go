package table

import (
	"bytes"
	"errors"
	"fmt"
)

// Shape is what the cells of a column look like. sacct escapes nothing, so
// shapes are all there is to tell which separators in a row are real.
type Shape struct {
	// Fits accepts a cell; nil accepts any.
	Fits func(cell []byte) bool
	// Elastic columns may hold the separator.
	Elastic bool
	// Prose columns may hold line breaks.
	Prose bool
	// Multiline columns often do, so a stray line after one that ends the row
	// is taken to belong to it.
	Multiline bool
	// Billed columns must have one reading only.
	Billed bool
}

// maxSurplus bounds the work of realign, which is quadratic in it.
const maxSurplus = 250

// realign joins cells until the row has one for each column.
func (l *Layout) realign(r *Row) error {
	columns := len(l.Shapes)
	surplus := r.cells() - columns
	if surplus > maxSurplus {
		return l.miscounted(r)
	}
	// fits reports whether column, after earlier ones took used surplus cells,
	// can take extra more.
	fits := func(column, used, extra int) bool {
		shape := &l.Shapes[column]
		cell := r.data[r.starts[column+used] : r.starts[column+used+extra+1]-r.gap]
		if extra > 0 && !shape.Elastic || !shape.Prose && bytes.IndexByte(cell, '\n') >= 0 {
			return false
		}
		return shape.Fits == nil || shape.Fits(bytes.TrimSpace(cell))
	}
	// viable[column][used] says whether the columns from there on can take all
	// the surplus that is left.
	width := surplus + 1
	viable := make([]bool, (columns+1)*width)
	viable[columns*width+surplus] = true
	for column := columns - 1; column >= 0; column-- {
		for used := range width {
			for extra := 0; used+extra < width && !viable[column*width+used] && (extra == 0 || l.Shapes[column].Elastic); extra++ {
				viable[column*width+used] = viable[(column+1)*width+used+extra] && fits(column, used, extra)
			}
		}
	}
	if !viable[0] {
		return l.miscounted(r)
	}

	// Take the reading in which early columns take all they can, and the one in
	// which they take the least. If the billed cells agree, so do all readings.
	walk := func(greedy bool) []int32 {
		starts := make([]int32, 0, columns+1)
		used := 0
		for column := range columns {
			starts = append(starts, r.starts[column+used])
			chosen := -1
			for extra := 0; used+extra < width && (greedy || chosen < 0); extra++ {
				if viable[(column+1)*width+used+extra] && fits(column, used, extra) {
					chosen = extra
				}
			}
			used += chosen
		}
		return append(starts, r.starts[len(r.starts)-1])
	}
	other := Row{data: r.data, starts: walk(false), gap: r.gap}
	r.starts = append(r.starts[:0], walk(true)...)
	for column, shape := range l.Shapes {
		if shape.Billed && !bytes.Equal(r.Cell(column), other.Cell(column)) {
			return fmt.Errorf("a cell holds the separator %q, and %s could be %.40q or %.40q; dump again with another --delimiter",
				l.separator, l.Names[column], r.Cell(column), other.Cell(column))
		}
	}
	return nil
}

func (l *Layout) miscounted(r *Row) error {
	if r.unterminated && r.cells() < len(l.Names) {
		return ErrCutOff
	}
	if r.cells() == len(l.Names) {
		return errors.New("the record is torn: its lines do not fit the columns")
	}
	return fmt.Errorf("the row has %d cells, but there are %d columns: %.50q", r.cells(), len(l.Names), r.data)
}
