package fleet

import (
	"cmp"
	"slices"
)

// PoolEvent reports something that a scheduler or an autoscaler did to a pool, and that no record of a job or a
// node shows, such as a failure to allocate.
type PoolEvent struct {
	Pool   string `json:"pool"`
	Change string `json:"change" enum:"allocation_failure,allocation_success,scale_up,scale_down"`
	Time   string `json:"time" doc:"RFC 3339."`
}

// PoolChangeKinds lists the values of PoolEvent.Change.
var PoolChangeKinds = []string{"allocation_failure", "allocation_success", "scale_up", "scale_down"}

// PoolChange is a PoolEvent that has been parsed and checked.
type PoolChange struct {
	PoolEvent
	Cluster, ID string
	At          Time
}

// Event returns c in its wire form.
func (c *PoolChange) Event() Event {
	return Event{
		Kind:    KindPool,
		Cluster: c.Cluster,
		ID:      c.ID,
		Pool:    &c.PoolEvent,
	}
}

func (p *eventParser) poolChange(e Event) PoolChange {
	c := PoolChange{
		PoolEvent: *e.Pool,
		Cluster:   e.Cluster,
		ID:        e.ID,
		At:        p.time("time", e.Pool.Time),
	}
	isComplete := c.At.Known() && slices.Contains(PoolChangeKinds, c.Change)
	p.require(isComplete, "a pool's event needs a time, and a change such as scale_up")
	c.Time = wireTime(c.At) // the canonical form, so that equal changes have equal JSON
	return c
}

// settlePoolChanges keeps the earliest version of each change.
func settlePoolChanges(versions []PoolChange) []PoolChange {
	changes := slices.Clone(versions)
	slices.SortFunc(changes, func(a, b PoolChange) int {
		return cmp.Or(
			cmp.Compare(a.Cluster, b.Cluster),
			cmp.Compare(a.ID, b.ID),
			cmp.Compare(a.At, b.At),
			cmp.Compare(a.Pool, b.Pool),
			cmp.Compare(a.Change, b.Change),
		)
	})
	return slices.CompactFunc(changes, func(a, b PoolChange) bool { return a.Cluster == b.Cluster && a.ID == b.ID })
}
