package follow

import (
	"cmp"
	"iter"
	"maps"
	"reflect"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Key identifies an attempt. A job that is requeued keeps its id, and gets a new submit time.
type Key struct {
	ID     string
	Submit fleet.Time
}

// KeyOf returns the key of a.
func KeyOf(a *fleet.Attempt) Key { return Key{ID: a.ID, Submit: a.Submit} }

// Previous returns the version of an attempt that was last put, or nil.
func (l *Log) Previous(key Key) *fleet.Attempt {
	return cmp.Or(l.open[key], l.closed[key], l.olderClosed[key])
}

// Live yields the attempts that are not over. The caller may put attempts while it iterates.
func (l *Log) Live() iter.Seq[*fleet.Attempt] { return maps.Values(l.open) }

// Put reports a version of an attempt, unless it is the same as the previous one or less final. The log takes
// ownership of a and its Course. a.Cluster must be the log's.
func (l *Log) Put(a *fleet.Attempt) {
	key := KeyOf(a)
	previous := l.Previous(key)
	isOpen := a.Status == fleet.Open
	a.History.Live = isOpen
	if previous != nil {
		a.Observed = previous.Observed // This field must not make the two differ.
		if a.Status < previous.Status || reflect.DeepEqual(a, previous) {
			if previous.Status != fleet.Open {
				l.closed[key] = previous // The scheduler still mentions it, so it is remembered for longer.
			}
			return
		}
	}

	// Of the versions in the books, the one that was observed last counts.
	switch {
	case previous != nil:
		a.Observed = max(l.Time(), previous.Observed+1, a.LatestTime()+1)
	case isOpen:
		a.Observed = max(l.Time(), a.LatestTime())
	default:
		// The attempt was over when this follower first saw it. The books may have a version that knew more,
		// which must win.
		a.Observed = a.LatestTime()
	}
	if isOpen {
		l.open[key] = a
	} else {
		l.closed[key] = a
		delete(l.open, key)
	}
	l.unsent.Attempts = append(l.unsent.Attempts, a)
}

// Forget drops the attempts that ended before a time. The caller must not put them again.
func (l *Log) Forget(before fleet.Time) {
	isOld := func(_ Key, a *fleet.Attempt) bool { return a.LatestTime() < before }
	maps.DeleteFunc(l.closed, isOld)
	maps.DeleteFunc(l.olderClosed, isOld)
}

// CloseVanished closes an attempt that has vanished from its scheduler. It ends at the last time when it was seen.
func (l *Log) CloseVanished(open *fleet.Attempt, seen fleet.Time) {
	lost := *open
	lost.History = new(*open.History)
	lost.Class = new(*open.Class)
	lost.State = fleet.Vanished
	lost.Status = fleet.Estimated
	lost.End = max(seen, open.Observed, open.LatestTime())
	if paused := lost.History.Paused; paused > 0 {
		lost.Elapsed = max(0, lost.End.Sub(lost.Start)-paused)
		lost.History.Paused = 0
	}
	l.Put(&lost)
}

// keepClosed is the least time for which an attempt that is over is remembered. It is longer than the overlap
// between any two polls.
const keepClosed = 30 * fleet.Minute

func (l *Log) expireClosed() {
	if l.Time().Sub(l.rotatedAt) > keepClosed {
		l.olderClosed = l.closed
		l.closed = map[Key]*fleet.Attempt{}
		l.rotatedAt = l.Time()
	}
}
