package alert

import (
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// checkIdleHolders matches each ongoing finding of GPUs that are held and wholly or partly idle.
func checkIdleHolders(_ *Rule, w *World) ([]match, error) {
	kinds := []string{findings.KindIdle, findings.KindPartial}
	list, err := w.ongoingFindings(w.queryUntil(w.Now, Lookback), kinds)
	if err != nil {
		return nil, err
	}
	return matchFindings(list, kinds...), nil
}

// checkRuns returns a check that matches each ongoing finding of one kind about training runs.
func checkRuns(kind string) checkFunc {
	return func(_ *Rule, w *World) ([]match, error) {
		if !w.anyRunLostTimeLately() {
			return nil, nil
		}
		list, err := w.runFindings()
		if err != nil {
			return nil, err
		}
		return matchFindings(list, kind), nil
	}
}

// anyRunLostTimeLately is a cheap test that spares most checks the search for findings.
func (w *World) anyRunLostTimeLately() bool {
	isRecent := func(loss fleet.Loss) bool { return loss.To > w.Now.Add(-fleet.Hour) }
	return slices.ContainsFunc(w.Fleet.Losses, func(run fleet.Losses) bool {
		return slices.ContainsFunc(run.List, isRecent)
	})
}

// runFindings returns the ongoing hangs and stragglers. Their two rules share one search.
func (w *World) runFindings() (*findings.FindingList, error) {
	if w.cachedRunFindings != nil {
		return w.cachedRunFindings, nil
	}
	query := w.queryUntil(w.Now, Lookback)
	// A run that still reports shows that its job goes on, however old the job's last record is.
	query.OpenUntil = w.Now
	query.Usage = nil
	list, err := w.ongoingFindings(query, []string{fleet.CauseHang, fleet.CauseStraggler})
	if err != nil {
		return nil, err
	}
	w.cachedRunFindings = list
	return list, nil
}

// ongoingFindings includes muted findings, whose alerts are then silenced in place of resolving.
func (w *World) ongoingFindings(query ledger.Query, kinds []string) (*findings.FindingList, error) {
	return findings.List(w.Fleet, query, w.FindingRules, findings.Choice{
		Kinds:    kinds,
		Statuses: []string{findings.Open, findings.Acknowledged, findings.Muted},
		Reviews:  w.Reviews,
		Ongoing:  true,
	})
}

func matchFindings(list *findings.FindingList, kinds ...string) []match {
	var matches []match
	for i := range list.Findings {
		finding := &list.Findings[i]
		if slices.Contains(kinds, finding.Kind) {
			matches = append(matches, matchOfFinding(finding, list.Currency))
		}
	}
	return matches
}

func matchOfFinding(f *findings.Finding, currency *string) match {
	since, _ := time.Parse(time.RFC3339, *f.Ongoing) // The findings package wrote it.
	m := match{
		key:         f.ID,
		finding:     f.ID,
		since:       fleet.At(since),
		summary:     f.Summary,
		description: f.NextStep,
		labels: map[string]string{
			"account": orEmpty(f.Account),
			"user":    orEmpty(f.User),
			"run":     orEmpty(f.Run),
			"node":    strings.Join(f.Nodes, ","),
		},
	}
	if f.Status == findings.Muted {
		m.mute = &Silence{Reason: f.Review.Reason, By: f.Review.By}
	}
	if f.Job != nil {
		lost := formatGPUHours(f.GPUSeconds)
		if f.Cost != nil {
			lost = words.Group(*f.Cost) + " " + *currency + " (" + lost + ")"
		}
		m.labels["job"] = f.Job.ID
		m.labels["cluster"] = orEmpty(f.Job.Cluster)
		m.summary += " That has lost " + lost + " in the last day."
	}
	return m
}
