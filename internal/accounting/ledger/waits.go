package ledger

import (
	"iter"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Waiter is a job that has asked for GPUs, and has none.
type Waiter struct {
	*fleet.Attempt
	Since  fleet.Time
	Reason string
}

// ownChoice are the reasons for a wait that its job or its owner asked for.
var ownChoice = []string{"Dependency", "DependencyNeverSatisfied", "JobHeldUser", "JobHeldAdmin", "BeginTime", "JobArrayTaskLimit", "SchedulingGated"}

// Waits yields the jobs that waited at a time, each once. A wait of its own choice does not count.
func Waits(f *fleet.Fleet, at fleet.Time) iter.Seq[Waiter] {
	return func(yield func(Waiter) bool) {
		for attempts := range f.Jobs() {
			for _, a := range attempts {
				if w, waits := waiterAt(f, a, at); waits {
					if !yield(w) {
						return
					}
					break
				}
			}
		}
	}
}

func waiterAt(f *fleet.Fleet, a *fleet.Attempt, at fleet.Time) (_ Waiter, waits bool) {
	wait := waitOf(f, a)
	if a.Status == fleet.Open && !a.Start.Known() {
		wait.To = wait.To.Add(heardWithin)
	}
	if !wait.Contains(at) || len(a.Devices) == 0 {
		return Waiter{}, false
	}
	w := Waiter{Attempt: a, Since: wait.From}
	for i := 0; a.Course != nil && i < len(a.Course.Reasons) && a.Course.Reasons[i].Since <= at; i++ {
		if slices.Contains(ownChoice, w.Reason) {
			w.Since = a.Course.Reasons[i].Since
		}
		w.Reason = a.Course.Reasons[i].Code
	}
	return w, !slices.Contains(ownChoice, w.Reason)
}

// waitOf is the time before an attempt started, was given up, or was last seen waiting.
func waitOf(f *fleet.Fleet, a *fleet.Attempt) fleet.Span {
	switch {
	case !a.Submit.Known():
		return fleet.Span{}
	case a.Start.Known():
		return fleet.Span{From: a.QueuedFrom(), To: a.Start}
	case a.Status != fleet.Open:
		return fleet.Span{From: a.QueuedFrom(), To: a.End}
	}
	return fleet.Span{From: a.QueuedFrom(), To: seenUntil(f, a)}
}
