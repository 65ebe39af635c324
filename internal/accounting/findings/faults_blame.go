package findings

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// blame takes what an attempt held while a fault had stopped it. If the fault killed the attempt, it
// also takes the work since the last checkpoint. The other pods of a job go down with the victim.
func (d *faultDetector) blame(a *attemptBlame, job *ledger.StreamedJob, fault jobKillingFault, running fleet.Span) {
	lost := fleet.Span{From: fault.Start, To: fault.until}
	if a.Attempt != fault.victim {
		endedWithVictim := endedBadly(a.Attempt) && running.To <= fault.until.Add(timeoutWithin)
		if !workedWithVictim(a.Attempt, running, fault) || (!endedWithVictim && !fault.hung) {
			return
		}
		// From here on, the fault is described as it was for this pod.
		fault.killed = fault.killed && endedWithVictim
		if fault.killed {
			lost.To = running.To
		}
	}

	finding := d.drafts.ofJob(KindFault, a.job, fault.ID)
	if finding.Summary == "" {
		d.describe(finding, fault)
	}
	// A service has no work to lose.
	if fault.killed && !ledger.IsService(a.Attempt) {
		lost.From = d.startOfLostWork(finding, job, a.Attempt, fault)
	}
	if fault.hung && !fault.killed && d.isRecent(fault.until) && d.stillHolds(a.Attempt) {
		finding.ongoingSince = fault.Start
	}
	a.take(finding, lost.Clip(running), ledger.Entire)
}

// workedWithVictim reports whether a pod was running beside the victim of a fault, as a part of the same work.
func workedWithVictim(a *fleet.Attempt, running fleet.Span, fault jobKillingFault) bool {
	// The fault may have been noticed only after the victim had ended.
	struck := min(fault.Start, fault.until-1)
	return a.InJobGroup() && !ledger.IsService(a) && running.Contains(struck)
}

func (d *faultDetector) describe(finding *draft, fault jobKillingFault) {
	finding.Cause = fault.cause
	finding.Fault = &fault.ID
	finding.Summary = summarizeFault(subjectOf(finding.job), fault)
	finding.NextStep = cmp.Or(fault.Action, "See `gputally faults`.")
	if fault.Node != "" {
		finding.Nodes = []string{fault.Node}
	}
	if gpu := gpuOf(fault.Fault); gpu != "" {
		finding.GPUs = []string{gpu}
	}

	what := fault.Name() + " at " + spellTime(fault.Start, d.zone)
	if fault.Meaning != "" {
		what += ": " + fault.Meaning
	}
	finding.addEvidence("%s.", what)
	if fault.killed {
		finding.addEvidence("%s ended at %s as %s.",
			fault.victim.DisplayID(), spellTime(fault.until, d.zone), fault.victim.State)
	}
}

// gpuOf returns the UUID or else the bus address of the GPU of a fault, or "".
func gpuOf(fault *fleet.Fault) string { return cmp.Or(fault.UUID, fault.PCI) }

func summarizeFault(subject string, fault jobKillingFault) string {
	where := ""
	if fault.Node != "" {
		where = " on " + fault.Node
	}
	if fault.cause == causeJob {
		return fmt.Sprintf("%s died of a fault in its own code (%s%s)", subject, fault.Name(), where)
	}
	verb := "hung"
	if fault.killed {
		verb = "killed"
	}
	// Of the names of faults, only that of a node failure starts with an article.
	name := strings.Replace(fault.Name(), "A node", "a node", 1)
	return fmt.Sprintf("%s was %s by %s%s", subject, verb, name, where)
}

// startOfLostWork returns when an attempt that a fault killed last saved its work, and adds to the
// finding how that is known.
func (d *faultDetector) startOfLostWork(
	finding *draft, job *ledger.StreamedJob, a *fleet.Attempt, fault jobKillingFault,
) fleet.Time {
	saved := fleet.NoTime
	for _, run := range job.Runs {
		if run.Saved >= a.Start && run.Saved <= fault.until {
			saved = max(saved, min(run.Saved, fault.Start))
		}
	}
	if saved.Known() {
		finding.addEvidence("Its work was saved up to %s.", spellTime(saved, d.zone))
		return saved
	}
	if every := d.rules.CheckpointEvery; every > 0 {
		finding.addEvidence("It reported no checkpoint, so one is assumed at most %s before.", spellLength(every))
		return fault.Start.Add(-every)
	}
	finding.addEvidence("It reported no checkpoint, so all of the attempt counts as lost.")
	return a.Start
}
