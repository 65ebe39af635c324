package ledger

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// remarks collects what a reader must know to trust the statement.
type remarks struct {
	asked        fleet.Span // the window before it was closed
	neverStarted int
	spread       bool
	indivisible  bool
	floating     bool

	runaways, running, openEnded, estimated, conflicts names
	unsized, wholeMIG, strayNodes, undatedOutages      names
	unseen                                             names // open, and last seen before the end of the window
	live, estimatedNodes, jobless                      names
	flawed                                             map[string]names // by what is wrong with their records
}

// names is a set to quote from in a warning.
type names map[string]struct{}

func (n *names) add(name string) {
	if *n == nil {
		*n = names{}
	}
	(*n)[name] = struct{}{}
}

func (n names) String() string { return words.List(slices.Sorted(maps.Keys(n)), 5) }

// counted spells "2 jobs (17 and 21)".
func (n names) counted(noun string) string {
	return fmt.Sprintf("%s (%s)", words.Count(len(n), noun), n)
}

func (r *remarks) noteAttempt(a *fleet.Attempt, disputed bool) {
	r.noteFlaw(a, a.Unpriced)
	if a.Status == fleet.Open && !a.Live() && max(a.Observed, a.Held().To) < r.asked.To {
		r.unseen.add(a.Job())
	}
	switch {
	case a.Status == fleet.Final:
		if disputed {
			r.conflicts.add(a.Job())
		}
	case a.IsEstimated():
		r.estimated.add(a.Job())
	case a.Live():
		r.live.add(a.Job())
	case a.Runaway():
		r.runaways.add(a.Job())
	case a.OpenEnded():
		r.openEnded.add(a.Job())
	case a.Held().To < r.asked.To:
		r.running.add(a.Job())
	}
}

func (r *remarks) noteFlaw(a *fleet.Attempt, reason string) {
	if reason == "" {
		return
	}
	if r.flawed == nil {
		r.flawed = map[string]names{}
	}
	flawed := r.flawed[reason]
	flawed.add(a.Label())
	r.flawed[reason] = flawed
}

func (r *remarks) notePart(a *fleet.Attempt, p *part, capacityKnown bool) {
	r.noteFlaw(a, p.doubt)
	if p.unsized {
		r.unsized.add(p.slice)
	}
	if p.wholeMIG {
		r.wholeMIG.add(p.model)
	}
	if capacityKnown && p.machine == nil {
		if p.node == "" {
			r.floating = true
		} else {
			r.strayNodes.add(p.node)
		}
	}
}

func (t *tally) warnings(s *Statement) []string {
	warnings := []string{}
	warn := warnerOf(&warnings)
	warnings = append(warnings, FeedWarnings(t.fleet, t.remarks.asked, t.Zone, t.Scope)...)
	t.warnOfJobs(warn)
	t.warnOfPrices(warn, s)
	t.warnOfTelemetry(warn)
	if t.Scope.All() {
		t.warnOfWindow(warn)
		t.warnOfCapacity(warn)
	}
	return warnings
}

type warner func(applies bool, format string, args ...any)

func warnerOf(warnings *[]string) warner {
	return func(applies bool, format string, args ...any) {
		if applies {
			*warnings = append(*warnings, fmt.Sprintf(format, args...))
		}
	}
}

func (t *tally) warnOfTelemetry(warn warner) {
	warn(t.joiner.Ambiguous, "Some time is unknown because jobs shared a node, and its samples do not say which job had which GPU. An agent, or dcgm-exporter's pod or hpc_job labels, would.")
	spent := t.total.spending()
	if jobless := t.remarks.jobless; t.Scope.All() && t.filter == nil && !t.total.held.IsZero() && spent.time[spentActive].Plus(spent.time[spentIdle]).IsZero() {
		_, unnamed := jobless[""]
		delete(jobless, "")
		warn(unnamed, "Some samples name no node, so they fit no job. Give it with --node.")
		warn(len(jobless) > 0, "No job's record names a node that the samples are of (%s), so how the time was spent is unknown.", jobless)
	}
}

func (t *tally) warnOfJobs(warn warner) {
	r := &t.remarks
	warn(len(r.runaways) > 0, "Likely runaway: %s still running a day or more past the time limit, and billed as recorded. Check with `sacctmgr show runawayjobs`.", r.runaways.counted("job"))
	warn(len(r.running) > 0, "Still running, and counted up to when the records were taken: %s.", r.running.counted("job"))
	until := "the latest time that their file mentions"
	if t.OpenUntil.Known() {
		until = t.OpenUntil.Format(t.Zone) + " as if they ran on (--until-seen stops at their last sighting)"
	}
	warn(len(r.openEnded) > 0, "Jobs with no recorded end are counted up to %s: %s.", until, r.openEnded.counted("job"))
	if until = "when their scheduler last answered"; t.OpenUntil.Known() {
		until = t.OpenUntil.Format(t.Zone)
	}
	warn(len(r.live) > 0, "Still running, and counted up to %s: %s.", until, r.live.counted("job"))
	const mostFlaws = 20
	flaws := slices.Sorted(maps.Keys(r.flawed))
	for _, flaw := range flaws[:min(len(flaws), mostFlaws)] {
		warn(true, "Unpriced: %s, because %s.", r.flawed[flaw], flaw)
	}
	warn(len(flaws) > mostFlaws, "There are %d more such reasons, which the JSON lists.", len(flaws)-mostFlaws)
	warn(len(r.estimated) > 0, "The start or end is estimated for %s.", r.estimated.counted("job"))
	warn(len(r.conflicts) > 0, "Records with the same id and times disagree about %s; the one with the most GPU time is counted, once. If they are different jobs, --map a column that tells them apart as the id.", r.conflicts.counted("job"))
	warn(len(r.unsized) > 0, `The bill is low: slices of unknown size (%s) count as no GPU time. Give the node list with --nodes, or their size in the price book, such as "slices: {shard: 1/8}".`, r.unsized)
	warn(len(r.wholeMIG) > 0, `Each MIG slice (%s) counts as one GPU, as it does in Slurm, because the price book says "slurm_mig: whole" or prices it as a model.`, r.wholeMIG)
}

func (t *tally) warnOfPrices(warn warner, s *Statement) {
	if t.Prices == nil {
		warn(true, "There are no prices, so all time is unpriced. Give --rate or --prices.")
		return
	}
	var models names
	for _, gap := range s.Unpriced {
		switch {
		case gap.Reason != nil:
			models.add("jobs with a flawed record")
		case gap.Model == nil:
			models.add("an unknown model")
		default:
			models.add(*gap.Model)
		}
	}
	warn(len(models) > 0, "%s GPU-seconds of %s are unpriced, and are not in the cost.", words.Group(s.Total.UnpricedGPUSeconds), models)
	_, untyped := models["an unknown model"]
	warn(untyped, `Untyped GPUs take their model from the node list (--nodes), or from a rule in the price book, such as "models: {PARTITION: a100}".`)
	if t.total.terms != nil {
		idle := t.capacity.keptIdle.unpriced
		warn(!idle.IsZero(), "%s unallocated GPU-seconds are unpriced, and are not in the unallocated cost.", words.Group(idle.Seconds()))
	}
	uncosted := t.total.hardwareBill().unpriced
	warn(t.hasCosts && !uncosted.IsZero(), `%s GPU-seconds have no "cost" in the price book, so the hardware cost is low.`, words.Group(uncosted.Seconds()))
	warn(t.Unallocated && s.Total.UnallocatedCost == nil, "There is no line for unallocated GPUs: that needs a node list and a price, and no filter on holders.")
	warn(t.Spread && !t.remarks.spread, "Nothing was spread: that needs a node list, and some priced time to spread over.")
}

func (t *tally) warnOfWindow(warn warner) {
	if t.extent.From == fleet.Forever {
		warn(true, "No record shows a job that held a GPU.")
		return
	}
	warn(t.capacity != nil && t.Window.To < t.remarks.asked.To && t.remarks.asked.To != fleet.Forever, "The window is not over, and capacity is counted as far as it has come.")
	from, to := t.extent.From.Format(t.Zone), t.extent.To.Format(t.Zone)
	switch {
	case t.extent.To < t.Window.From || t.extent.From >= t.remarks.asked.To:
		warn(true, "No job held a GPU in this window. The records run from %s to %s.", from, to)
	case t.extent.From > t.Window.From.Add(fleet.Day) || t.extent.To.Add(fleet.Day) < t.Window.To:
		warn(true, "The records cover only part of the window: %s to %s.", from, to)
	}
}

func (t *tally) warnOfCapacity(warn warner) {
	r := &t.remarks
	if t.capacity == nil {
		warn(true, "Capacity is not known, so nor is the time that nobody held. Give a node list (--nodes, or import one).")
		return
	}
	for _, gap := range t.capacity.uncovered {
		warn(true, "The records have only some of the jobs from %s to %s, so the GPUs that those did not hold are left out of the capacity. Name a window to count them as unallocated.",
			gap.From.Format(t.Zone), gap.To.Format(t.Zone))
	}
	pooled := t.placer.inventory.pooled
	warn(len(r.strayNodes) > 0 && !pooled, "Jobs ran on %s that the node list lacks; their time counts as oversold.", r.strayNodes.counted("node"))
	warn(r.floating || len(r.strayNodes) > 0 && pooled, "Some jobs cannot be matched to a node; they are set against the free capacity of the whole fleet.")
	warn(len(r.undatedOutages) > 0, "Out of service with no date, and so unavailable for the whole window: %s.", r.undatedOutages.counted("node"))
	warn(len(r.estimatedNodes) > 0, "The time of a change is estimated for %s.", r.estimatedNodes.counted("node"))
	warn(r.indivisible, "Capacity does not divide among these lines, so they leave it out.")
}
