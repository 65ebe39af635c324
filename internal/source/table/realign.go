package table

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// Shape is what the cells of a column look like. sacct escapes nothing, so
// shapes are all there is to tell which separators in a row are real.
type Shape struct {
	// Fits accepts a cell; nil accepts any.
	Fits func(cell []byte) bool
	// Filled columns have a value in the record of any job that ran. The reading
	// that fills the most of them wins, so a true one is never outdone.
	Filled bool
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

// alignment searches for the ways to share a row's surplus cells among columns.
type alignment struct {
	shapes  []Shape
	row     *Row
	surplus int
	// best[column*(surplus+1)+used] is the most Filled cells that the columns from
	// there on can have while taking all the surplus left to them, or noReading.
	best []int16
}

const noReading = -1

// score is best for a column that takes extra cells after earlier ones took used.
func (a *alignment) score(column, used, extra int) int16 {
	shape, r, rest := &a.shapes[column], a.row, a.best[(column+1)*(a.surplus+1)+used+extra]
	if extra > 0 && !shape.Elastic || rest == noReading {
		return noReading
	}
	cell := r.data[r.starts[column+used] : r.starts[column+used+extra+1]-r.gap]
	if !shape.Prose && bytes.IndexByte(cell, '\n') >= 0 {
		return noReading
	}
	if cell = bytes.TrimSpace(cell); shape.Fits != nil && !shape.Fits(cell) {
		return noReading
	}
	if shape.Filled && len(cell) > 0 {
		return rest + 1
	}
	return rest
}

// align scores the readings of r; the result's best[0] is that of the best.
func (l *Layout) align(r *Row) alignment {
	a := alignment{shapes: l.Shapes, row: r, surplus: r.cells() - len(l.Shapes), best: []int16{noReading}}
	if a.surplus < 0 || a.surplus > maxSurplus {
		return a
	}
	width := a.surplus + 1
	a.best = slices.Repeat(a.best, (len(a.shapes)+1)*width)
	a.best[len(a.best)-1] = 0
	for column := len(a.shapes) - 1; column >= 0; column-- {
		for used := range width {
			for extra := 0; used+extra < width && (extra == 0 || a.shapes[column].Elastic); extra++ {
				a.best[column*width+used] = max(a.best[column*width+used], a.score(column, used, extra))
			}
		}
	}
	return a
}

// reading returns the starts of the cells of a best reading: the one in which
// early columns take all they can, or the least.
func (a *alignment) reading(greedy bool) []int32 {
	starts := make([]int32, 0, len(a.shapes)+1)
	used := 0
	for column := range a.shapes {
		starts = append(starts, a.row.starts[column+used])
		chosen := -1
		for extra := 0; used+extra <= a.surplus && (greedy || chosen < 0); extra++ {
			if a.score(column, used, extra) == a.best[column*(a.surplus+1)+used] {
				chosen = extra
			}
		}
		used += chosen
	}
	return append(starts, a.row.starts[len(a.row.starts)-1])
}

// realign joins cells until the row has one for each column.
func (l *Layout) realign(r *Row) error {
	a := l.align(r)
	if a.best[0] == noReading {
		return l.miscounted(r)
	}
	// Every best reading lies between these two, so if their billed cells agree, all do.
	other := Row{data: r.data, starts: a.reading(false), gap: r.gap}
	r.starts = a.reading(true)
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
