package diagnose

import "slices"

// This file decides whether a run has stopped.

// afterLastStep converts a time on a rank's own clock to a scale that all ranks share, whatever their clocks:
// the time since the end of the run's last step. Steps that the rank has not reported count as usual ones.
func (j *judgement) afterLastStep(r *rank, time int64) float64 {
	if r.StepTime == 0 {
		return float64(time-r.Began) - float64(j.highestStep+1)*j.usualStep
	}
	afterOwnStep := float64(time - r.StepTime)
	if r.Step == j.highestStep {
		return afterOwnStep
	}
	return afterOwnStep - float64(j.highestStep-r.Step)*j.usualStep - j.overrun
}

// heardAfterLastStep returns how long after the run's last step any rank was last heard.
func (j *judgement) heardAfterLastStep() float64 {
	latest := 0.0
	for i := range j.Ranks {
		r := &j.Ranks[i]
		isUpToDate := r.Step >= j.highestStep-1 || j.highestStep < 0
		if isUpToDate && r.Heard > r.StepTime {
			latest = max(latest, j.afterLastStep(r, r.Heard))
		}
	}
	return latest
}

// movedAfterLastStep returns how long after the run's last step any rank last made progress.
func (j *judgement) movedAfterLastStep() float64 {
	latest := 0.0
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if (r.Beats || r.Exited) && r.Moved > 0 {
			latest = max(latest, j.afterLastStep(r, r.Moved))
		}
	}
	return latest
}

// stalledFor returns how long the heartbeats have shown no progress.
func (j *judgement) stalledFor() float64 { return j.heardAfterLastStep() - j.movedAfterLastStep() }

// hangMS returns the length from which a stall in an ordinary step is a hang.
func (j *judgement) hangMS() float64 { return j.options.Rules.hangMS(j.usualStep) }

// currentExcuse returns what some rank is doing that may take long, or noExcuse.
// Any other excuse is preferred to evaluation, which is given the least time.
func (j *judgement) currentExcuse() int {
	found := noExcuse
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if !r.hasCurrentBeat() {
			continue
		}
		excuse := excuseOf(r.Beat.Phase)
		if excuse == evaluating {
			found = excuse
		} else if excuse != noExcuse {
			return excuse
		}
	}
	return found
}

// isBetweenSteps reports whether the loop has paused on purpose: some rank is at work, and every rank is past its
// last batch or at an occasional barrier. Rank 0 may work anywhere, since it uploads and logs for all the others.
func (j *judgement) isBetweenSteps() bool {
	var anyPaused, anyWorking bool
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if r.exitedByItself() {
			continue
		}
		isPaused := r.inStep() && r.Beat.BetweenSteps
		isWorking := r.inStep() && !r.waits()
		worksForAll := r.Number == 0 && isWorking
		if !isPaused && !worksForAll {
			return false
		}
		anyPaused = anyPaused || isPaused
		anyWorking = anyWorking || isWorking
	}
	return anyPaused && anyWorking
}

// firstRankWaitsInEvaluation shows that an evaluation is shared between the ranks, and is not rank 0's work alone.
func (j *judgement) firstRankWaitsInEvaluation() bool {
	i, heard := j.Index[0]
	return heard && j.Ranks[i].waits() && excuseOf(j.Ranks[i].Beat.Phase) == evaluating
}

// stallLimit returns how long the run may make no progress in what it is doing now.
func (j *judgement) stallLimit() float64 {
	const startUpSteps = 3
	rules := j.options.Rules
	excuse := j.currentExcuse()
	switch {
	case j.tally.Count < startUpSteps, excuse == checkpointing, excuse == compiling, j.isBetweenSteps():
		return rules.patienceMS(j.usualStep)
	case excuse != evaluating:
		return j.hangMS()
	case j.tally.LongestEvaluation > 0 || j.firstRankWaitsInEvaluation():
		return rules.hangMS(max(j.usualStep, j.tally.LongestEvaluation))
	}
	// Nothing shows how long this first evaluation should take.
	return rules.patienceMS(j.usualStep)
}

// isStuck reports whether the run has stopped. Only heartbeats and exits can show that. Silence cannot, since
// the ranks may merely be unable to reach us.
func (j *judgement) isStuck() bool {
	var died, gaveUp, finished, waiting int
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if !r.Beats && !r.Exited {
			continue
		}
		switch {
		case r.died():
			died++
		case r.gaveUpWaiting():
			gaveUp++
		case r.exitedByItself() && !j.endedInLongWait(r):
			finished++
		case r.waits():
			waiting++
		}
	}

	switch {
	case gaveUp > 0:
		return true
	case died > 0:
		// If all ranks fail at once, the fault is in the code, unless watchdogs ended them.
		return died < j.size() || j.watchdogFired()
	case finished > 0 && waiting == 0:
		// Once some ranks have finished, the others may have last things to do.
		return false
	}
	return j.stalledFor() >= j.stallLimit()
}

// endedInLongWait reports whether a rank's last heartbeat found it waiting for long enough to be a hang.
func (j *judgement) endedInLongWait(r *rank) bool {
	return r.waits() && float64(r.Beat.Time-r.Moved) >= j.hangMS()
}

// wasCutOffInPause reports whether the lines end in a pause that was still within its limit, but might have been
// a hang.
func (j *judgement) wasCutOffInPause() bool {
	excuse := j.currentExcuse()
	isDoubtful := excuse == evaluating || (excuse == noExcuse && j.isBetweenSteps())
	// Without a counter of progress, a rank that works looks the same as one that is stuck.
	countsProgress := slices.ContainsFunc(j.Ranks, func(r rank) bool {
		return r.hasCurrentBeat() && r.Beat.Progress >= 0
	})
	return j.final && isDoubtful && countsProgress && j.stalledFor() >= j.hangMS()
}
