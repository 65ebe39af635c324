package alert

import (
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// ongoingFindings returns those of runs, or else those of idle GPUs, muted or not.
func (w *World) ongoingFindings(ofRuns bool) (*findings.FindingList, error) {
	if list := w.findings[ofRuns]; list != nil {
		return list, nil
	}
	q := w.over(Lookback, 0)
	choice := findings.Choice{
		Kinds:    []string{findings.KindIdle, findings.KindPartial},
		Statuses: []string{findings.Open, findings.Acknowledged, findings.Muted},
		Reviews:  w.Reviews,
		Ongoing:  true,
	}
	if ofRuns {
		if !w.anyRunLosesTime() {
			return new(findings.FindingList), nil
		}
		// A run that is heard shows that its job goes on, however long ago the job was posted.
		q.OpenUntil = w.Now
		q.Usage = nil
		choice.Kinds = []string{fleet.CauseHang, fleet.CauseStraggler}
	}
	list, err := findings.List(w.Fleet, q, w.FindingRules, choice)
	if w.findings == nil {
		w.findings = map[bool]*findings.FindingList{}
	}
	w.findings[ofRuns] = list
	return list, err
}

func (w *World) anyRunLosesTime() bool {
	return slices.ContainsFunc(w.Fleet.Losses, func(run fleet.Losses) bool {
		return slices.ContainsFunc(run.List, func(loss fleet.Loss) bool { return loss.To > w.Now.Add(-fleet.Hour) })
	})
}

func findingsOf(kinds ...string) func(*Rule, *World) ([]match, error) {
	return func(_ *Rule, w *World) (matches []match, _ error) {
		list, err := w.ongoingFindings(!slices.Contains(kinds, findings.KindIdle))
		if err != nil {
			return nil, err
		}
		for i := range list.Findings {
			if f := &list.Findings[i]; slices.Contains(kinds, f.Kind) {
				matches = append(matches, matchOf(f, list.Currency))
			}
		}
		return matches, nil
	}
}

func matchOf(f *findings.Finding, currency *string) match {
	since, _ := time.Parse(time.RFC3339, *f.Ongoing) // it is our own
	m := match{key: f.ID, finding: f.ID, since: fleet.At(since), summary: f.Summary, description: f.NextStep}
	m.labels = map[string]string{"account": textOf(f.Account), "user": textOf(f.User), "run": textOf(f.Run), "node": strings.Join(f.Nodes, ",")}
	if f.Status == findings.Muted {
		m.mute = &Silence{Reason: f.Review.Reason, By: f.Review.By}
	}
	if f.Job != nil {
		lost := gpuHours(f.GPUSeconds)
		if f.Cost != nil {
			lost = words.Group(*f.Cost) + " " + *currency + " (" + lost + ")"
		}
		m.labels["job"] = f.Job.ID
		m.labels["cluster"] = textOf(f.Job.Cluster)
		m.summary += " That has lost " + lost + " in the last day."
	}
	return m
}
