package ledger

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// MaxLines bounds the memory that one statement can take.
const MaxLines = 2_000_000

// ErrTooManyLines refuses a grouping that is finer than MaxLines.
var ErrTooManyLines = fmt.Errorf("the statement would have more than %s; shorten the window or group by fewer keys",
	words.Count(MaxLines, "line"))

// grouping sorts GPU time into cells, by the keys of a dictionary.
type grouping struct {
	*dictionary
	calendar  *calendar
	byJob     bool
	byOutcome bool
	// periodGroups maps the calendar's periods to those that this grouping tells apart. The calendar
	// is finer if, for example, the lines are by month and the filter is by day.
	periodGroups []int32
	cells        map[cellKey]*cell
}

// cellKey is a few small numbers, because looking one up is the ledger's inner loop.
type cellKey struct {
	owner, class, place int32 // the groups of the three tuples
	period              int32
	job                 int32 // the job's number or its outcome, if the grouping is by either
}

func newGrouping(d *dictionary, c *calendar) *grouping {
	g := &grouping{
		dictionary:   d,
		calendar:     c,
		byJob:        slices.Contains(d.keys, Job),
		byOutcome:    slices.Contains(d.keys, Outcome),
		periodGroups: make([]int32, c.periodCount()),
		cells:        map[cellKey]*cell{},
	}
	for i := range g.periodGroups {
		if slices.Contains(d.keys, Day) {
			g.periodGroups[i] = int32(i)
		} else if slices.Contains(d.keys, Month) && c.starts[0].Known() {
			g.periodGroups[i] = c.firstOfMonth(int32(i))
		}
	}
	return g
}

func (g *grouping) tooLarge() bool { return len(g.cells) > MaxLines }

// cellOf returns the cell of some held time or, if job is nil, of some capacity.
func (g *grouping) cellOf(t tuples, period int32, job *StreamedJob) *cell {
	key := cellKey{
		owner:  t.owner.group,
		class:  t.class.group,
		place:  t.place.group,
		period: g.periodGroups[period],
	}
	if g.byJob {
		key.job = job.number
	} else if g.byOutcome {
		key.job = int32(job.outcome())
	}
	c := g.cells[key]
	if c == nil {
		c = g.newCell(t, period, job)
		g.cells[key] = c
	}
	return c
}

func (g *grouping) newCell(t tuples, period int32, job *StreamedJob) *cell {
	c := &cell{values: make([]string, len(g.keys))}
	for i, key := range g.keys {
		switch key {
		case Day, Month:
			c.values[i] = g.calendar.valueOf(key, period)
		case Job:
			c.attempts = job.Attempts
			c.values[i] = fleet.CurrentAttempt(job.Attempts).JobDisplayID()
		case Outcome:
			c.values[i] = job.outcome().String()
		default:
			c.values[i] = cmp.Or(t.owner.values[i], t.class.values[i], t.place.values[i])
		}
	}
	return c
}

// sorted returns the cells in the order of their keys. It first changes each value to the spelling
// that most records use.
func (g *grouping) sorted() []*cell {
	cells := make([]*cell, 0, len(g.cells))
	for _, c := range g.cells {
		cells = append(cells, c)
	}
	for i := range g.keys {
		spellings := g.commonSpellings(i)
		if len(spellings) == 0 {
			continue // no tuple has a value for this key, as for jobs and dates
		}
		for _, c := range cells {
			c.values[i] = spellings[fleet.Fold(c.values[i])]
		}
	}
	slices.SortFunc(cells, func(a, b *cell) int {
		order := slices.Compare(a.values, b.values)
		if order == 0 && g.byJob {
			return compareNamesakes(a.attempts[0], b.attempts[0])
		}
		return order
	})
	return cells
}

// compareNamesakes orders the first attempts of two jobs that go by the same id.
func compareNamesakes(a, b *fleet.Attempt) int {
	return cmp.Or(
		cmp.Compare(a.Cluster, b.Cluster),
		cmp.Compare(a.Start, b.Start),
		cmp.Compare(a.Submit, b.Submit),
		cmp.Compare(a.ID, b.ID),
	)
}
