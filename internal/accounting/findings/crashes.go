package findings

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// minCrashes is how many crashes in a row make a loop.
const minCrashes = 3

// crashLoop is short attempts that failed one after another, under one name and one user. They may
// be of one job that is requeued, or of many that a script submits.
type crashLoop struct {
	fleet.Span
	// firstJob is the job of the first crash, which the finding is about.
	firstJob []*fleet.Attempt
	// rounds counts the crashes. Attempts that ran side by side count as one.
	rounds int
}

// crashDetector finds jobs that keep failing and starting again.
type crashDetector struct {
	*detector
	loops map[*fleet.Attempt]*crashLoop
	// blamed waits to be put into words by describeAll.
	blamed []blamedCrashes
}

// blamedCrashes is a series of crashes for which a finding has taken time from an attempt.
type blamedCrashes struct {
	finding *draft
	attempt *fleet.Attempt
	span    fleet.Span
	count   int
	// endedAttempt is set if the attempt is itself one of the crashes. Otherwise its containers crashed within it.
	endedAttempt bool
}

// crash is a short attempt that failed.
type crash struct {
	*fleet.Attempt
	job []*fleet.Attempt
}

// crashKey is the same for crashes that may be in one loop.
type crashKey struct{ cluster, account, user, name string }

// newCrashDetector looks through all the records, since a loop may begin before the window.
func newCrashDetector(d *detector) *crashDetector {
	f := d.stream.Fleet
	crashes := map[crashKey][]crash{}
	for job := range f.Jobs() {
		for _, a := range job {
			if !isCrash(a) {
				continue
			}
			key := crashKey{
				cluster: f.ClusterOf(a.Cluster),
				account: fleet.Fold(a.Account),
				user:    fleet.Fold(a.User),
				name:    cmp.Or(a.JobName(), a.JobID()),
			}
			crashes[key] = append(crashes[key], crash{Attempt: a, job: job})
		}
	}
	c := &crashDetector{detector: d, loops: map[*fleet.Attempt]*crashLoop{}}
	for _, series := range crashes {
		if len(series) >= minCrashes {
			c.addLoops(series)
		}
	}
	return c
}

// isCrash reports whether an attempt failed soon after it started, and not because its node did.
func isCrash(a *fleet.Attempt) bool {
	isShort := a.Start.Known() && a.Held().Length() <= fleet.MaxCrashLength
	return isShort && ledger.Failed(a) && !ledger.StateHasPrefix(a, "node_fail", "boot_fail")
}

// addLoops cuts the crashes with one key into loops, wherever there is a long pause.
func (c *crashDetector) addLoops(series []crash) {
	slices.SortFunc(series, func(a, b crash) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.ID, b.ID))
	})
	var loop *crashLoop
	for _, crash := range series {
		// A wait in the queue is not a pause, so the pause ends when the attempt was submitted.
		retried := fleet.Earliest(crash.Submit, crash.Start)
		if loop == nil || retried.Sub(loop.To) > fleet.MaxCrashLength {
			loop = &crashLoop{Span: fleet.Span{From: crash.Start, To: crash.Start}, firstJob: crash.job}
		}
		if crash.Start >= loop.To {
			loop.rounds++
		}
		loop.To = max(loop.To, crash.Held().To)
		c.loops[crash.Attempt] = loop
	}
}

// blame takes the running time of an attempt that is in a loop, and the times in which its
// containers kept crashing within it.
func (c *crashDetector) blame(a *attemptBlame, running fleet.Span) {
	if loop := c.loops[a.Attempt]; loop != nil && loop.rounds >= minCrashes {
		finding := c.drafts.ofJob(KindCrashLoop, loop.firstJob)
		a.take(finding, running, ledger.Entire)
		c.blamed = append(c.blamed, blamedCrashes{
			finding:      finding,
			attempt:      a.Attempt,
			span:         loop.Span,
			count:        loop.rounds,
			endedAttempt: true,
		})
	}
	if a.History == nil {
		return
	}
	for _, restarts := range a.History.CrashLoops {
		if restarts.Count >= minCrashes {
			finding := c.drafts.ofJob(KindCrashLoop, a.job)
			a.take(finding, restarts.Clip(running), ledger.Entire)
			c.blamed = append(c.blamed, blamedCrashes{
				finding: finding,
				attempt: a.Attempt,
				span:    restarts.Span,
				count:   restarts.Count,
			})
		}
	}
}

// describeAll puts the findings into words, once the stream has ended. A loop can span several jobs,
// which the stream yields in no particular order, so their evidence is first put in order of time.
func (c *crashDetector) describeAll() {
	slices.SortStableFunc(c.blamed, func(a, b blamedCrashes) int {
		return cmp.Or(cmp.Compare(a.attempt.Start, b.attempt.Start), cmp.Compare(a.attempt.JobID(), b.attempt.JobID()))
	})
	for _, crashes := range c.blamed {
		c.describe(crashes)
	}
}

func (c *crashDetector) describe(crashes blamedCrashes) {
	finding := crashes.finding
	span := crashes.span
	finding.Summary = subjectOf(finding.job) + " kept failing and starting again"
	finding.NextStep = "Read the log of the first failure, and bound the retries."
	finding.addEvidence("It failed %s in %s from %s, each within %s of starting.",
		words.Count(crashes.count, "time"), spellLength(span.Length()), spellTime(span.From, c.zone),
		spellLength(fleet.MaxCrashLength))
	if crashes.endedAttempt {
		finding.addEvidence("%s ended as %s.", crashes.attempt.DisplayID(), crashes.attempt.State)
	}
	if span.From < c.asOf && c.isRecent(span.To) {
		finding.ongoingSince = span.From
	}
}
