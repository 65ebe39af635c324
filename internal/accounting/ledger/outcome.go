package ledger

import (
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// outcome is how a job stands as a whole, in the same words for every scheduler.
type outcome int32

const (
	outcomePending outcome = iota
	outcomeRunning
	outcomeCompleted
	outcomeFailed
	outcomeCancelled
	outcomeEnded // in a way that the records do not give, or that is none of the others
)

var outcomeNames = [...]string{"pending", "running", "completed", "failed", "cancelled", "ended"}

func (o outcome) String() string { return outcomeNames[o] }

// outcomeOf goes by the latest attempt, so a job that was requeued is pending whatever ended the
// attempt before. A job of several pods is running as long as any of them is.
func outcomeOf(attempts []*fleet.Attempt) outcome {
	for _, a := range attempts {
		if a.InJobGroup() && isRunning(a) {
			return outcomeRunning
		}
	}
	a := fleet.CurrentAttempt(attempts)
	switch {
	case isRunning(a):
		return outcomeRunning
	case a.Status == fleet.Open, StateHasPrefix(a, "requeue"):
		return outcomePending
	case Failed(a), StateHasPrefix(a, "timeout", "deadline", "evict"):
		return outcomeFailed
	case StateHasPrefix(a, "cancel", "killed"):
		return outcomeCancelled
	case Completed(a):
		return outcomeCompleted
	}
	return outcomeEnded
}

func isRunning(a *fleet.Attempt) bool {
	return a.Status == fleet.Open && a.Start.Known()
}

// Failed reports whether an attempt ended through an error of its own or of its node. An attempt
// that was cancelled or ran out of time did not fail in this sense.
func Failed(a *fleet.Attempt) bool {
	return a.Status != fleet.Open &&
		StateHasPrefix(a, "fail", "node_fail", "boot_fail", "out_of_memory", "oom", "error", "requeued")
}

// Completed reports whether the state of an attempt says that it finished its work.
func Completed(a *fleet.Attempt) bool {
	return StateHasPrefix(a, "complete", "succe", "pass", "done", "finish")
}

// StateHasPrefix reports whether the state of an attempt starts with one of some prefixes, in any
// letter case. Each scheduler has its own words: "fail" matches both "FAILED" and "Failure".
func StateHasPrefix(a *fleet.Attempt, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool {
		return len(a.State) >= len(prefix) && strings.EqualFold(a.State[:len(prefix)], prefix)
	})
}
