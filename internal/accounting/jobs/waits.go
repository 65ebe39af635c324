package jobs

import (
	"iter"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// OngoingWithin is how old the last news of a job may be for what it was doing to count as ongoing.
const OngoingWithin = 15 * fleet.Minute

// Waiter is a job that has asked for GPUs, and has none.
type Waiter struct {
	*fleet.Attempt
	// Since is when it began to wait for the cluster.
	Since fleet.Time
	// Reason is the scheduler's code for why it waits, or "".
	Reason string
}

// deliberateReasons are the reasons for a wait that the job, its owner or an admin asked for.
var deliberateReasons = []string{
	"Dependency", "DependencyNeverSatisfied", "JobHeldUser", "JobHeldAdmin", "BeginTime", "JobArrayTaskLimit",
	"SchedulingGated",
}

// Waits yields the jobs that waited for the cluster at a moment, each once. A deliberate wait, as for
// a dependency, does not count.
func Waits(f *fleet.Fleet, at fleet.Time) iter.Seq[Waiter] {
	return func(yield func(Waiter) bool) {
		for job := range f.Jobs() {
			if waiter, ok := firstWaiter(f, job, at); ok && !yield(waiter) {
				return
			}
		}
	}
}

func firstWaiter(f *fleet.Fleet, job []*fleet.Attempt, at fleet.Time) (Waiter, bool) {
	for _, a := range job {
		if waiter, ok := waiterAt(f, a, at); ok {
			return waiter, true
		}
	}
	return Waiter{}, false
}

func waiterAt(f *fleet.Fleet, a *fleet.Attempt, at fleet.Time) (Waiter, bool) {
	wait := WaitOf(f, a)
	if a.Status == fleet.Open && !a.Start.Known() {
		wait.To = wait.To.Add(OngoingWithin)
	}
	if !wait.Contains(at) || len(a.Devices) == 0 {
		return Waiter{}, false
	}
	waiter := Waiter{Attempt: a, Since: wait.From}
	if a.History == nil {
		return waiter, true
	}
	for _, reason := range a.History.WaitReasons {
		if reason.Since > at {
			break
		}
		// The wait for the cluster starts anew when a deliberate one ends.
		if slices.Contains(deliberateReasons, waiter.Reason) {
			waiter.Since = reason.Since
		}
		waiter.Reason = reason.Code
	}
	return waiter, !slices.Contains(deliberateReasons, waiter.Reason)
}

// WaitOf returns the time from when an attempt was eligible until it started, was given up, or was
// last seen waiting. It is empty if the record has no submit time.
func WaitOf(f *fleet.Fleet, a *fleet.Attempt) fleet.Span {
	switch {
	case !a.Submit.Known():
		return fleet.Span{}
	case a.Start.Known():
		return fleet.Span{From: a.QueuedFrom(), To: a.Start}
	case a.Status != fleet.Open:
		return fleet.Span{From: a.QueuedFrom(), To: a.End}
	}
	return fleet.Span{From: a.QueuedFrom(), To: lastSeen(f, a)}
}
