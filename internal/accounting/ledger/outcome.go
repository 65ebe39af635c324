package ledger

import "github.com/gputally/gputally/internal/model/fleet"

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

func (o outcome) String() string {
	return [...]string{"pending", "running", "completed", "failed", "cancelled", "ended"}[o]
}

// outcomeOf goes by the latest attempt, so a job that was requeued is pending whatever ended the one before.
func outcomeOf(attempts []*fleet.Attempt) outcome {
	for _, a := range attempts {
		if a.Grouped() && a.Status == fleet.Open && a.Start.Known() {
			return outcomeRunning
		}
	}
	a := fleet.Current(attempts)
	switch {
	case a.Status == fleet.Open && a.Start.Known():
		return outcomeRunning
	case a.Status == fleet.Open, stateIs(a, "requeue"):
		return outcomePending
	case failed(a), stateIs(a, "timeout", "deadline", "evict"):
		return outcomeFailed
	case stateIs(a, "cancel", "killed"):
		return outcomeCancelled
	case stateIs(a, "complete", "succe", "pass", "done", "finish"):
		return outcomeCompleted
	}
	return outcomeEnded
}
