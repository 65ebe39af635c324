package part

import (
	"cmp"
	"context"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// MergeRollUps reads a table's roll-up files, given oldest first, with one row for each series and hour.
//
// An hour has several pieces if rows arrived for it after its earlier rows had expired. Pieces that cover
// different times are added up. Pieces whose times overlap may count the same rows, so only the best of
// them is kept. Queries follow the same rule.
func MergeRollUps(ctx context.Context, t sample.Table, paths ...string) Rows {
	shape := HourlyShape(t.TimeColumn, t.Hourly())
	combine := func(pieces [][]sample.Value) []sample.Value {
		kept := bestPieces(pieces)
		total := kept[0]
		for _, later := range kept[1:] {
			addPiece(shape, total, later)
		}
		return total
	}
	return mergeWith(ctx, shape, paths, combine, nil)
}

// bestPieces returns the pieces that are not superseded, in order of time.
func bestPieces(pieces [][]sample.Value) [][]sample.Value {
	var kept [][]sample.Value
	for i, piece := range pieces {
		if !isSuperseded(pieces, i) {
			kept = append(kept, piece)
		}
	}
	slices.SortFunc(kept, func(a, b []sample.Value) int {
		return cmp.Compare(a[firstTimeIndex].Bits, b[firstTimeIndex].Bits)
	})
	return kept
}

// isSuperseded reports whether a piece overlaps one with more rows, or a newer one with as many.
func isSuperseded(pieces [][]sample.Value, index int) bool {
	piece := pieces[index]
	for i, other := range pieces {
		overlaps := other[firstTimeIndex].Bits <= piece[lastTimeIndex].Bits &&
			piece[firstTimeIndex].Bits <= other[lastTimeIndex].Bits
		rows, otherRows := piece[rowsIndex].Bits, other[rowsIndex].Bits
		isBetter := otherRows > rows || (otherRows == rows && i > index)
		if overlaps && isBetter {
			return true
		}
	}
	return false
}

// addPiece adds a later piece of the same series and hour to total.
func addPiece(shape *Shape, total, later []sample.Value) {
	total[rowsIndex].Bits += later[rowsIndex].Bits
	total[lastTimeIndex] = later[lastTimeIndex]
	for column := commonColumns; column < len(total); {
		if shape.Columns[column].Tag {
			column++
			continue
		}
		sum := statsFrom(total[column:])
		sum.merge(statsFrom(later[column:]))
		values := sum.values()
		column += copy(total[column:], values[:])
	}
}
