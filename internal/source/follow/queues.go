package follow

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/fleet"
)

type queueKey struct{ kind, name string }

// PutQueues reports all the queues of one kind, by name. Any known queue of that kind that is missing is removed.
func (l *Log) PutQueues(kind string, queues map[string]fleet.QueueEvent) {
	for key := range l.queues {
		_, exists := queues[key.name]
		if key.kind == kind && !exists {
			l.putQueue(key, fleet.QueueEvent{Removed: true})
		}
	}
	for name, facts := range queues {
		l.putQueue(queueKey{kind: kind, name: name}, facts)
	}
}

// putQueue reports a queue, unless it has not changed.
func (l *Log) putQueue(key queueKey, facts fleet.QueueEvent) {
	facts.Kind = key.kind
	previous, isKnown := l.queues[key]
	// The two are compared as text, in which a nil map equals an empty one.
	if isKnown && fmt.Sprint(previous.QueueEvent) == fmt.Sprint(facts) {
		return
	}
	queue := fleet.Queue{
		QueueEvent: facts,
		Cluster:    l.Cluster,
		Name:       key.name,
		Observed:   max(l.Time(), previous.Observed+1),
	}
	l.queues[key] = queue
	l.unsent.Queues = append(l.unsent.Queues, queue)
}
