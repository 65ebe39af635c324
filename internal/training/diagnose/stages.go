package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// noteUpstream keeps the rank that a step received its input from, in a pipeline that does not name its stages.
func (a *attempt) noteUpstream(r *rank, line *step.Line) {
	if !line.Has(step.Upstream) || line.Stage > 0 {
		return
	}
	upstream := int(line.Get(step.Upstream))
	if r.HasUpstream && r.Upstream == upstream {
		return
	}
	r.Upstream = upstream
	r.HasUpstream = true
	a.StagesAreStale = true
}

// learnStages works out the ranks' stages again, if any rank has named a new upstream rank.
func (a *attempt) learnStages() {
	if !a.StagesAreStale {
		return
	}
	a.StagesAreStale = false
	a.LearnsStages = true
	for i := range a.Ranks {
		a.Ranks[i].Stage = a.countUpstream(&a.Ranks[i])
	}
}

// countUpstream returns the number of ranks before one in its pipeline. Ranks that form a ring are no pipeline,
// and get 0.
func (a *attempt) countUpstream(r *rank) int {
	const maxStages = 1024
	for count := range maxStages {
		if !r.HasUpstream {
			return count
		}
		index, heard := a.Index[r.Upstream]
		if !heard {
			return (count + 1) % maxStages
		}
		r = &a.Ranks[index]
	}
	return 0
}

// stageHistorySteps is the number of first steps from which the usual ratio between the stages is learnt.
const stageHistorySteps = 20

// expectedWork returns what a stage would do in this step if it had kept its ratio to the other stages, or 0 if
// that is not known. A rank that is alone in its stage has no peers, and is compared with this instead.
func (t *tally) expectedWork(stage int32, othersNow float64) float64 {
	othersAtFirst := 0.0
	for _, other := range slices.Sorted(maps.Keys(t.FirstStages)) {
		if other != stage {
			othersAtFirst += t.FirstStages[other]
		}
	}
	return step.Ratio(t.FirstStages[stage]*othersNow, othersAtFirst)
}

// findHeavyStage blames a pipeline stage that has more work than the others. It returns the time that this explains.
func (j *judgement) findHeavyStage() (explained float64) {
	const (
		// The last stage does a little more in a healthy pipeline too.
		allowedExcess   = 0.12
		minLostFraction = 0.03
	)
	t := j.tally
	if len(t.Stages) < 2 || t.mostlyBlind() {
		return 0
	}

	stages := slices.Sorted(maps.Keys(t.Stages))
	total := 0.0
	for _, stage := range stages {
		total += t.Stages[stage]
	}
	heaviest := slices.MaxFunc(stages, func(a, b int32) int { return cmp.Compare(t.Stages[a], t.Stages[b]) })
	work := t.Stages[heaviest]
	othersWork := (total - work) / float64(len(stages)-1)
	lost := work - total/float64(len(stages))
	if othersWork <= 0 || work < (1+allowedExcess)*othersWork || lost < minLostFraction*t.Measured {
		return 0
	}

	culprits := j.ranksWhere(func(r *rank) bool { return r.Stage == int(heaviest) })
	f := j.addFinding(Stage, culprits, lost)
	f.setStretch(t.allSteps(), true)
	f.Stage = new(int(heaviest))
	f.Summary = fmt.Sprintf("Stage %d (%s) has %s more work than the other stages",
		heaviest, rankList(f.Culprits), percent(work/othersWork-1))
	f.NextStep = fmt.Sprintf("Move layers off stage %d.", heaviest)
	f.addEvidence("It works for %s a step, and they for %s.",
		duration(t.perStep(work)), duration(t.perStep(othersWork)))
	if len(f.Culprits) == 1 {
		f.addEvidence("It has one rank, so a GPU that was slow from the start would look the same.")
		f.NextStep += " If the stages have equal work, move that rank to another GPU."
	}
	return lost
}
