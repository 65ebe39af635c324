package findings

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// draft is a finding that is still being added up. Its Summary has no full stop yet.
type draft struct {
	Finding
	// job is the attempts of the job that it is about. It is nil if it is about none.
	job []*fleet.Attempt

	// otherIDs are the ids that it had, or would have had, when less was known of it. A review
	// under one of those counts if it was made after began.
	otherIDs []string
	began    fleet.Time

	span         fleet.Span // from its first moment in the window to its last
	ongoingSince fleet.Time // NoTime if it is over
	held         fleet.GPUTime
	bill         ledger.Bill

	// idleSpells are put into words only if the finding is listed, since there can be very many.
	idleSpells []idleSpell
	// loss is set once all the findings are known.
	loss pricedLoss
}

// drafts holds the findings of a search by id.
type drafts map[string]*draft

// ofJob returns the finding of a kind for a job, and starts it if it is new. If a job can have
// several of one kind, about tells them apart. The job is nil for a finding that is about none.
func (all drafts) ofJob(kind string, job []*fleet.Attempt, about ...any) *draft {
	return all.withIDs(kind, job, idsOf(kind, job, about))
}

// withIDs returns the finding whose id is the first of ids, and starts it if it is new.
func (all drafts) withIDs(kind string, job []*fleet.Attempt, ids []string) *draft {
	if d := all[ids[0]]; d != nil {
		return d
	}
	d := &draft{
		Finding: Finding{
			ID:       ids[0],
			Kind:     kind,
			Cause:    causeJob,
			Nodes:    []string{},
			GPUs:     []string{},
			Evidence: []string{},
		},
		job:          job,
		otherIDs:     ids[1:],
		began:        fleet.NoTime,
		span:         fleet.Span{From: fleet.Forever, To: fleet.NoTime},
		ongoingSince: fleet.NoTime,
	}
	if len(job) > 0 {
		d.began = job[0].Start
	}
	all[d.ID] = d
	return d
}

// addTime adds some time that was lost within a span.
func (d *draft) addTime(tariff *ledger.Tariff, lost ledger.Quantity, span fleet.Span) {
	if lost.IsZero() {
		return
	}
	d.held.Add(lost.Held)
	d.bill.Add(tariff, lost.Billed)
	d.span = enclosing(d.span, span)
}

// addEvidence adds a sentence, unless the finding has it already or has enough.
func (d *draft) addEvidence(format string, args ...any) {
	const maxEvidence = 12
	if len(d.Evidence) >= maxEvidence {
		return
	}
	text := fmt.Sprintf(format, args...)
	if !slices.Contains(d.Evidence, text) {
		d.Evidence = append(d.Evidence, text)
	}
}

// finish fills in the rest of the finding, apart from its loss. It is called at most once.
func (d *draft) finish(f *fleet.Fleet, zone *time.Location) Finding {
	for _, spell := range d.idleSpells {
		spell.describe(d, zone)
	}
	finding := d.Finding
	finding.Summary += "."
	finding.From = d.span.From.Format(zone)
	finding.To = d.span.To.Format(zone)
	finding.Ongoing = ledger.TimeOrNull(d.ongoingSince, zone)
	if len(d.job) > 0 {
		finding.Job = new(ledger.NameOf(f, d.job))
		finding.Account = finding.Job.Account
		finding.User = finding.Job.User
		current := fleet.CurrentAttempt(d.job)
		finding.Owner = cmp.Or(current.Account, current.User)
	}
	finding.Owner = cmp.Or(finding.Owner, "unknown")
	return finding
}

// enclosing returns the shortest span that includes both a and b.
func enclosing(a, b fleet.Span) fleet.Span {
	return fleet.Span{From: min(a.From, b.From), To: max(a.To, b.To)}
}

// since returns all the time from an instant on.
func since(from fleet.Time) fleet.Span {
	return fleet.Span{From: from, To: fleet.Forever}
}

// subjectOf names a job as the subject of a sentence, as in "Job 17 (train)".
func subjectOf(job []*fleet.Attempt) string {
	a := fleet.CurrentAttempt(job)
	if a.Source == fleet.SourceProcesses {
		return a.JobDisplayID()
	}
	name := a.JobName()
	nameAddsToID := name != "" && name != a.JobDisplayID() && a.Alias == "" && !a.InJobGroup()
	if nameAddsToID {
		return fmt.Sprintf("Job %s (%.60s)", a.JobDisplayID(), name)
	}
	return "Job " + a.JobDisplayID()
}

// spellTime spells an instant for a sentence, to the minute.
func spellTime(at fleet.Time, zone *time.Location) string {
	return at.In(zone).Format("2006-01-02 15:04")
}

func spellLength(length fleet.Millis) string { return words.Length(int64(length)) }
