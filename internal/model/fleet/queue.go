package fleet

import (
	"cmp"
	"math"
	"slices"
)

// QueueEvent says what the jobs of a queue may use. Amounts are decimal numbers of cores, bytes or devices. The
// event's id is the name of the queue.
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

// Queue is one version of a queue's limits. The version that was observed last counts.
type Queue struct {
	QueueEvent
	Cluster, Name string
	Observed      Time
}

// Event returns q in its wire form.
func (q *Queue) Event() Event {
	return Event{
		Kind:     KindQueue,
		Cluster:  q.Cluster,
		ID:       q.Name,
		Observed: wireTime(q.Observed),
		Queue:    &q.QueueEvent,
	}
}

func (p *eventParser) queue(e Event) Queue {
	q := Queue{
		QueueEvent: *e.Queue,
		Cluster:    e.Cluster,
		Name:       e.ID,
		Observed:   p.time("observed", e.Observed),
	}
	p.require(q.Observed.Known(), "a queue needs observed, since its latest version counts")

	// The amounts stay as text, and are parsed here only to check them.
	p.share("guaranteed_gpus", q.Guaranteed)
	p.share("quota_gpus", q.Quota)
	for _, amounts := range [...]map[string]string{q.Min, q.Max} {
		for resource, amount := range amounts {
			p.require(amount != "", resource+": the amount is missing")
			p.decimal(resource, amount, 0, math.MaxInt64)
		}
	}
	return q
}

// settleQueues returns the latest version of each queue that still exists, in order of cluster and name.
func settleQueues(versions []Queue) []Queue {
	compareIdentities := func(a, b Queue) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	}
	queues := slices.Clone(versions)
	slices.SortFunc(queues, func(a, b Queue) int {
		order := cmp.Or(compareIdentities(a, b), cmp.Compare(b.Observed, a.Observed))
		if order != 0 {
			return order
		}
		return compareAsText(a, b)
	})
	queues = slices.CompactFunc(queues, func(a, b Queue) bool { return compareIdentities(a, b) == 0 })
	return slices.DeleteFunc(queues, func(q Queue) bool { return q.Removed })
}
