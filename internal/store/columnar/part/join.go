package part

import (
	"cmp"
	"context"
	"slices"

	"github.com/gputally/gputally/internal/model/sample"
)

// The places of the values that every roll-up starts with.
const rowsPlace, firstPlace, lastPlace, ownPlaces = 0, 1, 2, 3

// JoinHours reads a table's files of roll-ups, oldest first, with one row for each series and hour.
// It joins pieces of an hour as queries do.
func JoinHours(ctx context.Context, t sample.Table, paths ...string) Rows {
	shape := HourlyShape(t.TimeColumn, t.Hourly())
	return mergeBy(ctx, shape, paths, func(pieces [][]sample.Value) []sample.Value {
		kept := unbeaten(pieces)
		sum := kept[0]
		for _, later := range kept[1:] {
			sum[rowsPlace].Bits, sum[lastPlace] = sum[rowsPlace].Bits+later[rowsPlace].Bits, later[lastPlace]
			for i := ownPlaces; i < len(sum); i++ {
				if !shape.Columns[i].Tag {
					s := statsIn(sum[i:])
					s.join(statsIn(later[i:]))
					s.appendTo(sum[i:i])
					i += statPlaces - 1
				}
			}
		}
		return sum
	}, nil)
}

// unbeaten returns pieces in order of time, but for those that overlap a fuller one, or a later one as full.
func unbeaten(pieces [][]sample.Value) (kept [][]sample.Value) {
	for i, p := range pieces {
		beaten := false
		for j, other := range pieces {
			overlaps := other[firstPlace].Bits <= p[lastPlace].Bits && p[firstPlace].Bits <= other[lastPlace].Bits
			beaten = beaten || overlaps && cmp.Or(cmp.Compare(other[rowsPlace].Bits, p[rowsPlace].Bits), cmp.Compare(j, i)) > 0
		}
		if !beaten {
			kept = append(kept, p)
		}
	}
	slices.SortFunc(kept, func(a, b []sample.Value) int { return cmp.Compare(a[firstPlace].Bits, b[firstPlace].Bits) })
	return kept
}
