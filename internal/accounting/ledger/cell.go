package ledger

import (
	"math/big"
	"math/rand/v2"

	"github.com/gputally/gputally/internal/model/fleet"
)

// cell accumulates one line of a statement, or its total.
type cell struct {
	values   []string
	attempts []*fleet.Attempt // of its job, when grouped by job

	jobCount, attemptCount int
	lastJob                int32
	lastAttempt, lastWait  *fleet.Attempt
	waits, blocked         []fleet.Millis

	held, estimated fleet.GPUTime
	spent           *spending
	charged         bill
	heldCost        bill // what the held hardware cost
	terms           *terms

	order int // among the cells, by key
	// Set by the filter.
	judged, kept bool
	// Set when rounding.
	amount                   *big.Int // over the tally's chargeDenominator
	rounded, roundedHardware *big.Int
}

// terms are the capacity terms of a cell.
type terms struct {
	capacity, oversold, unavailable, unallocated fleet.GPUTime
	cost                                         bill // of the capacity
}

func (c *cell) capacityTerms() *terms {
	if c.terms == nil {
		c.terms = &terms{}
	}
	return c.terms
}

// balanced reports whether the capacity sum holds for c alone.
func (c *cell) balanced() bool {
	t := c.capacityTerms()
	return t.capacity.Plus(t.oversold) == t.unavailable.Plus(t.unallocated).Plus(c.held)
}

// count notes that attempt a of a job is on c. Jobs and their attempts arrive
// one after another, so remembering the last of each is enough.
func (c *cell) count(job int32, a *fleet.Attempt, startsHere bool) {
	if c.lastJob != job {
		c.lastJob = job
		c.jobCount++
	}
	if c.lastAttempt != a {
		c.lastAttempt = a
		c.attemptCount++
	}
	if startsHere && c.lastWait != a && a.Submit.Known() && a.Submit <= a.Start {
		c.lastWait = a
		queued := a.QueuedFrom()
		c.waits = append(c.waits, a.Start.Sub(queued))
		if queued > a.Submit {
			c.blocked = append(c.blocked, queued.Sub(a.Submit))
		}
	}
}

// waitOver sums up some waits, and reorders them.
func waitOver(waits []fleet.Millis) Wait {
	wait := Wait{Attempts: len(waits)}
	if n := len(waits); n > 0 {
		median := (n+1)/2 - 1
		wait.Median = new(nth(waits, median).Seconds())
		wait.P95 = new(nth(waits[median:], (n*95+99)/100-1-median).Seconds())
	}
	return wait
}

// nth returns what would be values[n] if they were sorted, in linear time. It
// leaves no larger value before it, and no smaller one after.
func nth(values []fleet.Millis, n int) fleet.Millis {
	for low, high := 0, len(values)-1; low < high; {
		pivot := values[low+rand.IntN(high-low+1)] // only speed depends on it
		i, j := low, high
		for i <= j {
			for values[i] < pivot {
				i++
			}
			for values[j] > pivot {
				j--
			}
			if i <= j {
				values[i], values[j] = values[j], values[i]
				i, j = i+1, j-1
			}
		}
		switch {
		case n <= j:
			high = j
		case n >= i:
			low = i
		default:
			return values[n]
		}
	}
	return values[n]
}
