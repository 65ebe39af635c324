package nccltests

import (
	"cmp"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// link works the bandwidths out again from the sizes and times, since the printed ones have only two decimals.
func (t *table) link() *step.Link {
	printedFactor := t.printedBusFactor()
	link := &step.Link{Ranks: t.ranks, Collective: cmp.Or(t.collective, t.guessCollective(printedFactor))}
	factor := busFactor(link.Collective, t.ranks, printedFactor)

	for _, r := range t.rows {
		// Kilobytes a microsecond are gigabytes a second.
		outOfPlace := step.Ratio(r.bytes/1000, r.outOfPlace.microseconds)
		inPlace := step.Ratio(r.bytes/1000, r.inPlace.microseconds)
		link.Rows = append(link.Rows, step.LinkRow{
			Bytes:     int64(r.bytes),
			Time:      r.outOfPlace.microseconds,
			Algorithm: outOfPlace,
			Bus:       outOfPlace * factor,
		})
		link.Peak = max(link.Peak, outOfPlace*factor)
		link.Average += factor * (outOfPlace + inPlace) / float64(2*len(t.rows))
	}
	return link
}

// printedBusFactor returns busbw over algbw in the row of the largest size, where rounding matters least.
func (t *table) printedBusFactor() float64 {
	largest := t.rows[0]
	for _, r := range t.rows {
		if r.bytes >= largest.bytes {
			largest = r
		}
	}
	return step.Ratio(largest.outOfPlace.busGBps, largest.outOfPlace.algorithmGBps)
}

// guessCollective names the collective by the table's columns and by its bus factor. That is 1 or more for
// all-reduce, broadcast and send-receive, and less for the others.
func (t *table) guessCollective(printedFactor float64) string {
	isAtLeastOne := printedFactor > 0.995
	hasOperationColumn := slices.Contains(t.columns, "redop")
	switch {
	case t.hasRoot && t.hasOperation:
		return "reduce"
	case t.hasRoot && isAtLeastOne:
		return "broadcast"
	case t.hasOperation && isAtLeastOne:
		return "allreduce"
	case t.hasOperation:
		return "reducescatter"
	case isAtLeastOne:
		return "sendrecv"
	case hasOperationColumn && !slices.Contains(t.columns, "root"):
		return "alltoall"
	case hasOperationColumn || t.hasRoot:
		return "allgather or alltoall"
	}
	return "allgather"
}

// busFactor returns the exact factor for a collective, if the number of ranks is known and the printed factor
// agrees with it. Otherwise the printed factor is all that there is to go by.
func busFactor(collective string, ranks int, printed float64) float64 {
	const tolerance = 0.02
	kind := step.AllGather
	switch collective {
	case "allreduce":
		kind = step.AllReduce
	case "broadcast", "reduce", "sendrecv":
		kind = step.Broadcast
	}
	exact := kind.BusFactor(ranks)
	if ranks > 0 && (printed == 0 || math.Abs(exact-printed) < tolerance) {
		return exact
	}
	return printed
}
