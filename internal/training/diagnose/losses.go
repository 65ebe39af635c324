package diagnose

import (
	"cmp"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Losses returns those of each attempt, for the ledger. A report that was read back has none.
func (r *Report) Losses() []fleet.Losses { return r.losses }

func (f *Finding) cause() string {
	switch {
	case f.Verdict == Hang:
		return fleet.CauseHang
	case f.minor || f.Verdict == None || f.Verdict == Unknown:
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

// losses takes the attempt that followed, or nil. Its findings have no cost in their summaries yet.
func (j *judged) losses(r *Run, next *judged) fleet.Losses {
	all := fleet.Losses{Cluster: r.Cluster, Run: r.Name, Job: r.Job, Attempt: j.Number, Ranks: j.size(), Saved: j.savedUntil(next), Observed: fleet.NoTime}
	began := int64(math.MaxInt64)
	for i := range j.Ranks {
		all.Host, began = max(all.Host, j.Ranks[i].Host), min(began, cmp.Or(j.Ranks[i].Began, began))
	}
	add := func(cause string, from, to int64, lost float64, facts fleet.LossFacts) {
		span := fleet.Span{From: fleet.Time(from), To: fleet.Time(to)}
		if lost := min(fleet.Millis(math.Round(lost)), span.Length()); cause != "" && from > 0 && span.To.InRange() && lost > 0 && len(all.List) < fleet.MaxLosses {
			all.List = append(all.List, fleet.Loss{Cause: cause, Span: span, Lost: lost, LossFacts: facts})
		}
	}
	const mostNamed = 64
	for _, f := range j.findings {
		from, to := f.from, f.to
		if f.Verdict == Hang && from == 0 && began < math.MaxInt64 { // it never finished a step
			from, to = began, began+to
		}
		var stoppedAt *int64
		if f.Verdict == Hang {
			stoppedAt = f.FirstStep
		}
		add(f.cause(), from, to, f.lost, fleet.LossFacts{
			Ongoing: f.Ongoing && next == nil && !j.ended(), Summary: f.Summary, Phase: *cmp.Or(f.Phase, new("")), Evidence: slices.Clone(f.Evidence), NextStep: f.NextStep,
			Step: stoppedAt, Culprits: f.Culprits[:min(len(f.Culprits), mostNamed)], Nodes: f.Nodes[:min(len(f.Nodes), mostNamed)], GPUs: f.GPUs[:min(len(f.GPUs), mostNamed)],
		})
	}
	return all
}

// savedUntil goes by the step that the next attempt resumed at, or else by the last checkpoint.
func (j *judged) savedUntil(next *judged) fleet.Time {
	t := j.tally
	if next != nil && next.tally.Count > 0 && next.tally.First > t.First && t.Span[0] > 0 {
		return fleet.Time(t.Span[1] - int64(j.partRedone(next)*float64(t.Span[1]-t.Span[0])))
	} else if t.SavedAt > 0 {
		return fleet.Time(t.SavedAt)
	}
	return fleet.NoTime
}
