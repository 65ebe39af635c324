package ledger

import (
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// doubts are for the statement of a whole month and all accounts.
func (t *tally) doubts(s *Statement) (doubts []string) {
	if !t.remarks.asked.From.Known() || t.remarks.asked.To == fleet.Forever || t.filter != nil {
		return nil
	}
	doubt, r := warnerOf(&doubts), &t.remarks
	doubt(s.Total.UnpricedGPUSeconds != "0", "%s of its GPU-seconds are unpriced.", words.Group(s.Total.UnpricedGPUSeconds))
	doubt(s.Total.Attempts == 0, "No job held a GPU in it.")
	doubt(len(r.unsized) > 0, "Slices of unknown size (%s) are not billed.", r.unsized)
	doubt(len(r.unseen) > 0, "No record says when %s ended, or that they were still running at the end of the month.", r.unseen.counted("job"))
	doubt(len(r.runaways) > 0, "%s may be runaways, being a day or more past their time limits.", r.runaways.counted("job"))
	doubt(len(r.conflicts) > 0, "Records with the same id and times disagree about %s.", r.conflicts.counted("job"))
	if t.Spread {
		doubt(len(r.undatedOutages) > 0, "%s were out of service with no date, which changes the cost that is spread.", r.undatedOutages.counted("node"))
		doubt(len(r.strayNodes) > 0 && !t.placer.inventory.pooled, "The node list lacks %s, which changes the cost that is spread.", r.strayNodes.counted("node"))
	}
	for _, gap := range t.missingSpans(s.Total.Attempts) {
		doubt(true, "The records cover nothing from %s to %s; a dump may be missing or cut off.", gap.From.Format(t.Zone), gap.To.Format(t.Zone))
	}
	return doubts
}

// missingSpans returns the stretches that no source covers, and in which the cluster is unlikely to have been quiet.
func (t *tally) missingSpans(attempts int) (missing fleet.Spans) {
	const unlikelyJobs = 10
	covered := t.fleet.Covered().Within(t.Window)
	for _, gap := range covered.GapsIn(t.Window) {
		expectedJobs := int64(attempts) * int64(gap.Length()/fleet.Minute) / int64(max(covered.Length(), fleet.QuietSpell)/fleet.Minute)
		if attempts >= unlikelyJobs && expectedJobs >= unlikelyJobs && gap.Length() > fleet.QuietSpell {
			missing = append(missing, gap)
		}
	}
	return missing
}
