package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// noteUpstream takes the rank that a step received its input from, in a pipeline that does not name its stages.
func (a *attempt) noteUpstream(r *rank, l *step.Line) {
	if !l.Has(step.Upstream) || l.Stage > 0 {
		return
	}
	upstream := int(l.Get(step.Upstream))
	if r.HasUpstream && r.Upstream == upstream {
		return
	}
	r.Upstream = upstream
	r.HasUpstream = true
	a.StagesAreStale = true
}

// learnStages gives each rank the number of ranks before it. Ranks that form a ring are no pipeline.
func (a *attempt) learnStages() {
	if !a.StagesAreStale {
		return
	}
	a.StagesAreStale = false
	a.LearnsStages = true
	const mostStages = 1024
	for i := range a.Ranks {
		stage := 0
		for r := &a.Ranks[i]; r.HasUpstream && stage < mostStages; {
			stage++
			before, heard := a.Index[r.Upstream]
			if !heard {
				break
			}
			r = &a.Ranks[before]
		}
		a.Ranks[i].Stage = stage % mostStages
	}
}

// cellsOf returns a pending step's, in the order of stages and ranks.
func (a *attempt) cellsOf(number int64) []cell {
	cells := a.Pending[number]
	if a.LearnsStages {
		for i := range cells {
			cells[i].Stage = int32(a.Ranks[cells[i].Index].Stage)
		}
	}
	return tidy(cells)
}

// stageHistorySteps are those from which the usual ratio between the stages is learnt.
const stageHistorySteps = 20

// expectedWork is what a stage would do in this step if it had kept its ratio to the others, or 0 if that is not known.
// A rank that is alone in its stage has no peers, and is held against this instead.
func (t *tally) expectedWork(stage int32, othersNow float64) float64 {
	othersThen := 0.0
	for _, other := range slices.Sorted(maps.Keys(t.FirstStages)) {
		if other != stage {
			othersThen += t.FirstStages[other]
		}
	}
	return step.Ratio(t.FirstStages[stage]*othersNow, othersThen)
}

// stageBar allows for the last stage, which does a little more in a healthy pipeline too.
const stageBar = 0.12

func (j *judged) findStage() (explained float64) {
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
	own := t.Stages[heaviest]
	mean := total / float64(len(stages))
	others := (total - own) / float64(len(stages)-1)
	if own < (1+stageBar)*others || own-mean < 0.03*t.Measured || others <= 0 {
		return 0
	}

	f := j.newFinding(Stage, j.ranksWhere(func(r *rank) bool { return r.Stage == int(heaviest) }), own-mean)
	f.lasted(j.whole(), true)
	f.Stage = new(int(heaviest))
	f.NextStep = fmt.Sprintf("Move layers off stage %d.", heaviest)
	f.Summary = fmt.Sprintf("Stage %d (%s) has %s more work than the other stages", heaviest, rankList(f.Culprits), percent(own/others-1))
	f.note("It works for %s a step, and they for %s.", lengthOf(own/float64(t.Compared)), lengthOf(others/float64(t.Compared)))
	if len(f.Culprits) == 1 {
		f.note("It has one rank, so a GPU that was slow from the start would look the same.")
		f.NextStep += " If the stages have equal work, move that rank to another GPU."
	}
	return f.lost
}
