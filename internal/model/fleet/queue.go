package fleet

import (
	"cmp"
	"fmt"
	"slices"
)

// QueueEvent says what a queue may use. Amounts are decimals: cores, bytes and devices.
type QueueEvent struct {
	Kind       string            `json:"kind,omitempty" enum:"kueue,volcano,partition,qos" doc:"Jobs name one of kind qos as their QoS, and any other as their queue."`
	State      string            `json:"state,omitempty"`
	Guaranteed string            `json:"guaranteed_gpus,omitempty"`
	Quota      string            `json:"quota_gpus,omitempty" doc:"The most that its jobs may hold together."`
	Min        map[string]string `json:"min,omitempty" doc:"What it is guaranteed, by resource."`
	Max        map[string]string `json:"max,omitempty"`
	Limits     map[string]string `json:"limits,omitempty" doc:"Any others, such as gpus_per_user, gpus_per_job and time."`
	Removed    bool              `json:"removed,omitempty"`
}

// QueueQoS is the kind of queue that jobs name as their QoS.
const QueueQoS = "qos"

// Queue is one version of a queue.
type Queue struct {
	QueueEvent
	Cluster, Name string
	Observed      Time
}

// Event returns q in its wire form.
func (q *Queue) Event() Event {
	return Event{Kind: KindQueue, Cluster: q.Cluster, ID: q.Name, Observed: wireTime(q.Observed), Queue: &q.QueueEvent}
}

func (f *fields) queue(e Event) Queue {
	q := Queue{*e.Queue, e.Cluster, e.ID, f.time("observed", e.Observed)}
	f.check(q.Observed.Known(), "a queue needs observed, since its latest version counts")
	f.number("guaranteed_gpus", q.Guaranteed, 6, 0, int64(MaxShare))
	f.number("quota_gpus", q.Quota, 6, 0, int64(MaxShare))
	for _, amounts := range [...]map[string]string{q.Min, q.Max} {
		for name, amount := range amounts {
			f.check(amount != "", name+": the amount is missing")
			f.number(name, amount, 0, 0, 1<<63-1)
		}
	}
	return q
}

// settleQueues keeps the latest version of each, in order of name.
func settleQueues(versions []Queue) []Queue {
	byIdentity := func(a, b Queue) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	}
	queues := slices.Clone(versions)
	slices.SortFunc(queues, func(a, b Queue) int {
		if order := cmp.Or(byIdentity(a, b), cmp.Compare(b.Observed, a.Observed)); order != 0 {
			return order
		}
		return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b))
	})
	queues = slices.CompactFunc(queues, func(a, b Queue) bool { return byIdentity(a, b) == 0 })
	return slices.DeleteFunc(queues, func(q Queue) bool { return q.Removed })
}

// PoolEvent is something that a scheduler or an autoscaler did, and that no
// record of a job or a node shows.
type PoolEvent struct {
	Pool   string `json:"pool"`
	Change string `json:"change" enum:"allocation_failure,allocation_success,scale_up,scale_down"`
	Time   string `json:"time" doc:"RFC 3339."`
}

// PoolChanges are the values of PoolEvent.Change.
var PoolChanges = []string{"allocation_failure", "allocation_success", "scale_up", "scale_down"}

// PoolChange is a PoolEvent that was checked.
type PoolChange struct {
	PoolEvent
	Cluster, ID string
	At          Time
}

// Event returns c in its wire form.
func (c *PoolChange) Event() Event {
	return Event{Kind: KindPool, Cluster: c.Cluster, ID: c.ID, Pool: &c.PoolEvent}
}

func (f *fields) poolChange(e Event) PoolChange {
	c := PoolChange{*e.Pool, e.Cluster, e.ID, f.time("time", e.Pool.Time)}
	f.check(c.At.Known() && slices.Contains(PoolChanges, c.Change), "a pool's event needs a time, and a change such as scale_up")
	c.Time = wireTime(c.At)
	return c
}

// settlePoolChanges keeps the earliest of each id.
func settlePoolChanges(versions []PoolChange) []PoolChange {
	changes := slices.Clone(versions)
	slices.SortFunc(changes, func(a, b PoolChange) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.ID, b.ID), cmp.Compare(a.At, b.At), cmp.Compare(a.Pool, b.Pool), cmp.Compare(a.Change, b.Change))
	})
	return slices.CompactFunc(changes, func(a, b PoolChange) bool { return a.Cluster == b.Cluster && a.ID == b.ID })
}
