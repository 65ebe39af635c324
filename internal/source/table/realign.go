package table

import (
	"bytes"
	"fmt"
	"slices"
)

// Shape describes what the cells of a column look like. sacct escapes nothing, so shapes are the only way to tell the
// separators between cells from those inside a cell.
type Shape struct {
	// Fits reports whether a cell could belong to the column. If it is nil, any cell could.
	Fits func(cell []byte) bool
	// AlwaysFilled is set for a column that has a value for every job that ran. The alignment that fills the most such
	// columns wins, so a wrong alignment never beats the true one.
	AlwaysFilled bool
	// MayHoldSeparator and MayHoldLineBreak say what a cell may have inside it.
	MayHoldSeparator bool
	MayHoldLineBreak bool
	// OftenMultiline is set if line breaks are common. When such a column is the last, a stray line after a row is
	// taken as part of it.
	OftenMultiline bool
	// Billed is set for a column that affects the bill. A row is refused if such a cell has two readings.
	Billed bool
}

// maxSurplus limits the extra cells of a row that is realigned, since the work grows with their square.
const maxSurplus = 250

// noFit is the score of cells that do not fit their columns.
const noFit = -1

// alignment finds the best ways to share a row's surplus cells among its columns, by dynamic programming. For example,
// "7|a|b|DONE" has one surplus cell for the columns JobID, JobName and State, and only JobName can take it.
//
// The score of an alignment is the number of AlwaysFilled columns that it fills.
type alignment struct {
	shapes  []Shape
	row     *Row
	surplus int
	// scores holds, at index(column, used), the best score of the columns from that one on. The earlier columns have
	// taken `used` of the surplus cells, and these must take all the rest.
	scores []int16
}

func (a *alignment) index(column, used int) int { return column*(a.surplus+1) + used }

// bestScore returns the score of the best alignment of the whole row, or noFit.
func (a *alignment) bestScore() int16 { return a.scores[0] }

// score returns the best score of the columns from this one on, if this one takes `extra` surplus cells after the
// earlier ones took `used`.
func (a *alignment) score(column, used, extra int) int16 {
	shape := &a.shapes[column]
	laterScore := a.scores[a.index(column+1, used+extra)]
	if laterScore == noFit || (extra > 0 && !shape.MayHoldSeparator) {
		return noFit
	}
	first := column + used
	cell := a.row.span(first, first+extra)
	if !shape.MayHoldLineBreak && bytes.IndexByte(cell, '\n') >= 0 {
		return noFit
	}
	cell = bytes.TrimSpace(cell)
	if shape.Fits != nil && !shape.Fits(cell) {
		return noFit
	}
	if shape.AlwaysFilled && len(cell) > 0 {
		return laterScore + 1
	}
	return laterScore
}

// align scores the alignments of r, from the last column to the first.
func (l *Layout) align(r *Row) alignment {
	a := alignment{shapes: l.Shapes, row: r, surplus: r.cellCount() - len(l.Shapes)}
	if a.surplus < 0 || a.surplus > maxSurplus {
		a.scores = []int16{noFit}
		return a
	}
	// After the last column, the only valid state is that all the surplus has been used.
	finished := a.index(len(a.shapes), a.surplus)
	a.scores = slices.Repeat([]int16{noFit}, finished+1)
	a.scores[finished] = 0

	for column := len(a.shapes) - 1; column >= 0; column-- {
		for used := 0; used <= a.surplus; used++ {
			maxExtra := 0
			if a.shapes[column].MayHoldSeparator {
				maxExtra = a.surplus - used
			}
			best := &a.scores[a.index(column, used)]
			for extra := 0; extra <= maxExtra; extra++ {
				*best = max(*best, a.score(column, used, extra))
			}
		}
	}
	return a
}

// cellStarts returns where the cells start in one of the best alignments. In it, early columns take as many surplus
// cells as they can if greedy is set, and otherwise as few.
func (a *alignment) cellStarts(greedy bool) []int32 {
	starts := make([]int32, 0, len(a.shapes)+1)
	used := 0
	for column := range a.shapes {
		starts = append(starts, a.row.starts[column+used])
		taken := 0
		for extra := 0; used+extra <= a.surplus; extra++ {
			if a.score(column, used, extra) != a.scores[a.index(column, used)] {
				continue
			}
			taken = extra
			if !greedy {
				break
			}
		}
		used += taken
	}
	return append(starts, a.row.starts[len(a.row.starts)-1])
}

// realign joins cells until the row has one for each column. It needs the shapes of the columns.
func (l *Layout) realign(r *Row) error {
	if l.Shapes == nil {
		return l.wrongCellCount(r)
	}
	a := l.align(r)
	if a.bestScore() == noFit {
		return l.wrongCellCount(r)
	}
	// Every best alignment lies between these two, so if they agree on the billed cells, all do.
	other := Row{data: r.data, starts: a.cellStarts(false), gap: r.gap}
	r.starts = a.cellStarts(true)
	for column, shape := range l.Shapes {
		if shape.Billed && !bytes.Equal(r.Cell(column), other.Cell(column)) {
			return fmt.Errorf(
				"a cell holds the separator %q, and %s could be %.40q or %.40q; dump again with another --delimiter",
				l.separator, l.Names[column], r.Cell(column), other.Cell(column))
		}
	}
	return nil
}
