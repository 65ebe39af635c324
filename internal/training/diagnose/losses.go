package diagnose

import (
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Losses returns what each attempt lost, for the ledger. A report that was decoded from JSON has none.
func (r *Report) Losses() []fleet.Losses { return r.losses }

// cause returns the ledger's name for the finding's cause, or "" if the finding is not booked as a loss.
func (f *RunFinding) cause() string {
	switch {
	case f.Verdict == Hang:
		return fleet.CauseHang
	case f.isMinor || f.Verdict == None || f.Verdict == Unknown:
		return ""
	case f.Verdict == Rank || f.Verdict == Node:
		return fleet.CauseStraggler
	case f.Verdict == Network:
		return fleet.CauseNetwork
	case f.Verdict == Data && f.Phase != nil:
		return fleet.CauseInput
	}
	return fleet.CauseImbalance
}

// losses turns the findings into the ledger's records. next is the attempt that followed, or nil.
// It must be called before RunFinding.finish, since the ledger works out the cost itself.
func (j *judgement) losses(run *Run, next *judgement) fleet.Losses {
	all := fleet.Losses{
		Cluster:  run.Cluster,
		Run:      run.Name,
		Job:      run.Job,
		Attempt:  j.Number,
		Ranks:    j.size(),
		Saved:    j.savedUntil(next),
		Observed: fleet.NoTime,
	}
	for i := range j.Ranks {
		all.Host = max(all.Host, j.Ranks[i].Host)
	}

	mayGoOn := next == nil && !j.ended()
	for _, f := range j.findings {
		span := j.spanOfLoss(f)
		lost := min(fleet.Millis(math.Round(f.lost)), span.Length())
		hasTimes := span.From > 0 && span.To.InRange()
		if f.cause() == "" || !hasTimes || lost <= 0 {
			continue
		}
		all.List = append(all.List, fleet.Loss{
			Cause:     f.cause(),
			Span:      span,
			Lost:      lost,
			LossFacts: f.lossFacts(mayGoOn),
		})
	}
	all.List = firstFew(all.List, fleet.MaxLosses)
	return all
}

func (j *judgement) spanOfLoss(f *RunFinding) fleet.Span {
	// A run that hung before it finished any step has no last step to count from, so it counts from its start.
	var offset int64
	if f.Verdict == Hang && f.from == 0 {
		offset = j.began()
	}
	return fleet.Span{From: fleet.Time(offset + f.from), To: fleet.Time(offset + f.to)}
}

// began returns when the first rank began, or 0 if the lines have no times.
func (a *attempt) began() int64 {
	var earliest int64
	for i := range a.Ranks {
		began := a.Ranks[i].Began
		if began > 0 && (earliest == 0 || began < earliest) {
			earliest = began
		}
	}
	return earliest
}

func (f *RunFinding) lossFacts(mayGoOn bool) fleet.LossFacts {
	const maxNamed = 64
	facts := fleet.LossFacts{
		Ongoing:  f.Ongoing && mayGoOn,
		Summary:  f.Summary,
		Evidence: slices.Clone(f.Evidence),
		NextStep: f.NextStep,
		Culprits: firstFew(f.Culprits, maxNamed),
		Nodes:    firstFew(f.Nodes, maxNamed),
		GPUs:     firstFew(f.GPUs, maxNamed),
	}
	if f.Phase != nil {
		facts.Phase = *f.Phase
	}
	if f.Verdict == Hang {
		facts.Step = f.FirstStep
	}
	return facts
}

// savedUntil returns the time up to which the attempt's work was saved. It goes by the step at which the next
// attempt resumed, or else by the last checkpoint.
func (j *judgement) savedUntil(next *judgement) fleet.Time {
	t := j.tally
	if j.isResumedBy(next) && t.began() > 0 {
		redone := j.fractionRedone(next) * float64(t.ended()-t.began())
		return fleet.Time(t.ended() - int64(redone))
	}
	if t.SavedAt > 0 {
		return fleet.Time(t.SavedAt)
	}
	return fleet.NoTime
}
