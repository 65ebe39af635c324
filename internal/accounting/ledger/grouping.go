package ledger

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// grouping sorts GPU time into cells by a list of keys. A cell's key is a few
// small numbers, because looking one up is the ledger's inner loop.
type grouping struct {
	keys      []Key
	calendar  *calendar
	byJob     bool
	byOutcome bool
	cells     map[cellKey]*cell

	tuples  map[string]*tuple // by exact spelling
	groups  map[string]int32  // by folded spelling
	periods []int32           // the calendar's periods to ours
}

type cellKey struct{ owner, class, place, period, job int32 }

// source is what some GPU time gives to the keys of one grouping.
type source struct{ owner, class, place *tuple }

func (s source) countUse() {
	s.owner.uses++
	s.class.uses++
	s.place.uses++
}

// tuple is the values that one owner, class or place gives to the keys. Tuples
// that differ only in letter case share a group.
type tuple struct {
	values []string
	group  int32
	uses   int
}

func newGrouping(keys []Key, c *calendar) *grouping {
	g := &grouping{
		keys: keys, calendar: c, byJob: slices.Contains(keys, Job), byOutcome: slices.Contains(keys, Outcome),
		cells: map[cellKey]*cell{}, tuples: map[string]*tuple{}, groups: map[string]int32{},
		periods: make([]int32, len(c.starts)-1),
	}
	for i := range g.periods {
		if slices.Contains(keys, Day) {
			g.periods[i] = int32(i)
		} else if slices.Contains(keys, Month) && c.starts[0].Known() {
			g.periods[i] = c.firstOfMonth(int32(i))
		}
	}
	return g
}

func (g *grouping) tuple(valueOf func(Key) string) *tuple {
	values := make([]string, len(g.keys))
	var id strings.Builder
	for i, key := range g.keys {
		values[i] = valueOf(key)
		id.WriteString(strconv.Quote(values[i]))
	}
	if t := g.tuples[id.String()]; t != nil {
		return t
	}
	folded := fleet.Fold(id.String())
	if _, ok := g.groups[folded]; !ok {
		g.groups[folded] = int32(len(g.groups))
	}
	t := &tuple{values: values, group: g.groups[folded]}
	g.tuples[id.String()] = t
	return t
}

// cell returns the cell of a hold, or of capacity if job is nil.
func (g *grouping) cell(from source, period int32, job *job) *cell {
	key := cellKey{from.owner.group, from.class.group, from.place.group, g.periods[period], 0}
	if g.byJob {
		key.job = job.number
	} else if g.byOutcome {
		key.job = int32(job.outcome())
	}
	c := g.cells[key]
	if c == nil {
		c = &cell{values: make([]string, len(g.keys))}
		for i, k := range g.keys {
			switch {
			case k.ofCalendar():
				c.values[i] = g.calendar.name(k, period)
			case k == Job:
				c.attempts = job.attempts
				c.values[i] = job.latest().Job()
			case k == Outcome:
				c.values[i] = job.outcome().String()
			default:
				c.values[i] = cmp.Or(from.owner.values[i], from.class.values[i], from.place.values[i])
			}
		}
		g.cells[key] = c
	}
	return c
}

// sorted returns the cells in the order of their keys, each value in the
// spelling that most records use.
func (g *grouping) sorted() []*cell {
	spelling := g.commonSpellings()
	cells := make([]*cell, 0, len(g.cells))
	for _, c := range g.cells {
		for i, value := range c.values {
			if len(spelling[i]) > 0 {
				c.values[i] = spelling[i][fleet.Fold(value)]
			}
		}
		cells = append(cells, c)
	}
	slices.SortFunc(cells, func(a, b *cell) int {
		if order := slices.Compare(a.values, b.values); order != 0 || !g.byJob {
			return order
		}
		x, y := a.attempts[0], b.attempts[0]
		return cmp.Or(cmp.Compare(x.Cluster, y.Cluster), cmp.Compare(x.Start, y.Start),
			cmp.Compare(x.Submit, y.Submit), cmp.Compare(x.ID, y.ID))
	})
	return cells
}

// commonSpellings maps, for each key, a folded value to its commonest spelling.
func (g *grouping) commonSpellings() []map[string]string {
	common := make([]map[string]string, len(g.keys))
	for i := range g.keys {
		uses := map[string]int{}
		for _, t := range g.tuples {
			if t.values[i] != "" {
				uses[t.values[i]] += t.uses
			}
		}
		common[i] = map[string]string{}
		for value, n := range uses {
			best, ok := common[i][fleet.Fold(value)]
			if !ok || n > uses[best] || n == uses[best] && value > best {
				common[i][fleet.Fold(value)] = value
			}
		}
	}
	return common
}
