package ledger

import (
	"math/big"

	"github.com/gputally/gputally/internal/model/fleet"
)

// cell holds the sums of one line of a statement, of its total, or of one group of its filter.
type cell struct {
	values   []string         // of the grouping's keys
	attempts []*fleet.Attempt // of its job, when grouped by job

	jobCount, attemptCount int
	// Jobs and their attempts arrive one after another, so remembering the last of each is enough to
	// count each once.
	lastJob               int32
	lastAttempt, lastWait *fleet.Attempt
	// waits run from a job's eligibility to its start, and blocked from its submission to its eligibility.
	waits, blocked []fleet.Millis

	held, estimated fleet.GPUTime
	spending        Spending
	charged         Bill           // what the holders pay
	heldCost        Bill           // what the held hardware cost its owner
	terms           *capacityTerms // nil if the cell has no capacity

	// keyOrder is its position among the lines when they are sorted by key.
	keyOrder int
	// verdict is set on the groups of a filter.
	verdict verdict

	// These are set by rounding. amount is exact, and is over rounding.chargeDenominator. The others
	// are in the currency's smallest unit.
	amount                   *big.Int
	rounded, roundedHardware *big.Int
}

// ensureTerms returns the capacity terms of c, after giving it some that are all 0 if it had none.
func (c *cell) ensureTerms() *capacityTerms {
	if c.terms == nil {
		c.terms = &capacityTerms{}
	}
	return c.terms
}

// hardwareBill is what the hardware of c cost its owner: all of its capacity if it has any, and
// otherwise what was held.
func (c *cell) hardwareBill() *Bill {
	if c.terms != nil {
		return &c.terms.cost
	}
	return &c.heldCost
}

// count notes that an attempt of a job is on c.
func (c *cell) count(jobNumber int32, a *fleet.Attempt) {
	if c.lastJob != jobNumber {
		c.lastJob = jobNumber
		c.jobCount++
	}
	if c.lastAttempt != a {
		c.lastAttempt = a
		c.attemptCount++
	}
}

// countWait notes how long an attempt that started on c had waited, if its record says.
func (c *cell) countWait(a *fleet.Attempt) {
	if c.lastWait == a || !a.Submit.Known() || a.Submit > a.Start {
		return
	}
	c.lastWait = a
	queued := a.QueuedFrom()
	c.waits = append(c.waits, a.Start.Sub(queued))
	if queued > a.Submit {
		c.blocked = append(c.blocked, queued.Sub(a.Submit))
	}
}
