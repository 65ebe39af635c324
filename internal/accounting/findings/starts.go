package findings

import (
	"cmp"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// blameSlowStart takes the time for which an attempt held its GPUs before its containers ran, if that was long.
func (d *detector) blameSlowStart(a *attemptBlame, held fleet.Span) {
	starting := held.Clip(fleet.Span{From: a.Start, To: a.Running})
	if starting.Length() < d.rules.SlowStart {
		return
	}
	finding := d.drafts.ofJob(KindSlowStart, a.job)
	a.take(finding, starting, ledger.Entire)
	if a.Running >= d.asOf && d.stillHolds(a.Attempt) {
		finding.ongoingSince = a.Start
	}

	finding.Summary = subjectOf(a.job) + " held its GPUs long before it ran"
	finding.NextStep = cmp.Or(finding.NextStep,
		"Make the image smaller or pull it ahead of time, and move downloads out of init containers.")
	finding.addEvidence("%s was given its GPUs at %s, and held them for %s before its containers ran.",
		a.DisplayID(), spellTime(a.Start, d.zone), spellLength(starting.Length()))
	if a.History == nil {
		return
	}
	for _, reason := range a.History.WaitReasons {
		// The reasons from before the start say why it had no GPUs, not why it was slow to use them.
		if reason.Since < a.Start {
			continue
		}
		finding.addEvidence("It waited in %s: %.200s", reason.Code, reason.Message)
		finding.NextStep = "Fix what it waited for (" + reason.Code +
			"), and give pods a deadline so that they let go of their GPUs."
	}
}
