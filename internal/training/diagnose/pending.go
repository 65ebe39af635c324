package diagnose

import (
	"maps"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// addPending keeps one rank's step until the other ranks have reported theirs.
func (a *attempt) addPending(line *step.Line, index int32) {
	if a.Pending == nil {
		a.Pending = map[int64][]cell{}
	}
	// With few steps pending, the other ranks will report soon, so it pays to make room for all of them at once.
	const fewSteps = 64
	cells := a.Pending[line.Step]
	if cells == nil && len(a.Pending) < fewSteps {
		cells = make([]cell, 0, len(a.Ranks))
	}
	a.Pending[line.Step] = append(cells, newCell(line, index, a.size()))
	a.Cells++
}

// cellsOf returns the cells of a pending step, in the order of stages and ranks.
func (a *attempt) cellsOf(number int64) []cell {
	cells := a.Pending[number]
	if a.LearnsStages {
		for i := range cells {
			cells[i].Stage = int32(a.Ranks[cells[i].Index].Stage)
		}
	}
	return sortCells(cells)
}

// lastCompleteStep returns the highest step that every rank has finished, not counting the ranks that have exited
// or were never heard.
func (a *attempt) lastCompleteStep() int64 {
	lowest := int64(math.MaxInt64)
	for i := range a.Ranks {
		if r := &a.Ranks[i]; !r.Exited {
			lowest = min(lowest, r.Step)
		}
	}
	return lowest
}

// maxPendingCells bounds the cells that wait for ranks which lag, or for ranks whose number is not known.
func (a *attempt) maxPendingCells() int {
	const (
		fewest       = 50_000
		most         = 2_000_000
		stepsPerRank = 400
	)
	if a.FromFiles {
		return most
	}
	return min(max(fewest, stepsPerRank*len(a.Ranks)), most)
}

// settle moves pending steps into the tally: those that are complete, and the oldest of the others if too many
// cells are waiting. If the attempt is over, it moves all of them.
func (a *attempt) settle(rules Rules, isOver bool) {
	// The first steps have to go in together, or the warm-up among them cannot be recognised.
	awaitsWarmUp := a.Tally.isEmpty() && !isOver
	if len(a.Pending) == 0 || (awaitsWarmUp && len(a.Pending) < warmUpSteps) {
		return
	}

	lastComplete := int64(-1)
	if isOver {
		lastComplete = math.MaxInt64
	} else if len(a.Ranks) == a.World {
		lastComplete = a.lastCompleteStep()
	}

	maxCells := a.maxPendingCells()
	cellsLeft := a.Cells
	steps := slices.Sorted(maps.Keys(a.Pending))
	for i, number := range steps {
		if number > lastComplete && cellsLeft <= maxCells {
			steps = steps[:i]
			break
		}
		cellsLeft -= len(a.Pending[number])
	}
	if awaitsWarmUp && len(steps) < warmUpSteps && a.Cells <= maxCells {
		return
	}

	a.learnStages()
	a.Tally.addSteps(a, steps, rules)
	for _, number := range steps {
		delete(a.Pending, number)
	}
	a.Cells = cellsLeft
	maps.DeleteFunc(a.Pauses, func(number int64, _ pause) bool { return number < a.Tally.Last })
}

// tallyWithPending returns the tally as it would be with the complete pending steps in it, or with final, all the
// pending steps. It leaves the attempt's own tally as it is, since more ranks may yet report those steps.
func (a *attempt) tallyWithPending(rules Rules, final bool) *tally {
	a.learnStages()
	steps := slices.Sorted(maps.Keys(a.Pending))
	if !final && len(steps) > 0 {
		lastComplete := a.lastCompleteStep()
		steps = slices.DeleteFunc(steps, func(number int64) bool { return number > lastComplete })
	}
	if len(steps) == 0 {
		return &a.Tally
	}
	t := a.Tally.clone()
	t.addSteps(a, steps, rules)
	return t
}
