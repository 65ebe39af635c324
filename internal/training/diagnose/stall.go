package diagnose

import "slices"

// isLive reports whether its latest heartbeat says what it is doing, or was doing when it was told to end.
func (r *rank) isLive() bool { return r.inStep() && (!r.Exited || r.stopped()) }

// excuse is what some rank is doing that may take long, or -1. Evaluation comes last, as it is given the least time.
func (j *judged) excuse() int {
	found := -1
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if !r.isLive() {
			continue
		}
		if excuse := excuseOf(r.Beat.Phase); excuse == evaluating {
			found = excuse
		} else if excuse >= 0 {
			return excuse
		}
	}
	return found
}

// isBetweenSteps reports whether the loop has paused on purpose: every rank is past its last batch or
// at an occasional barrier. Rank 0 may be anywhere, since it is the one that uploads and logs for all.
func (j *judged) isBetweenSteps() bool {
	var paused, working int
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if r.Exited && !r.stopped() {
			continue
		}
		isWorking := r.inStep() && !r.waits()
		if isWorking {
			working++
		}
		if r.inStep() && r.Beat.BetweenSteps {
			paused++
		} else if r.Number > 0 || !isWorking {
			return false
		}
	}
	return paused > 0 && working > 0
}

// firstRankWaitsInEvaluation shows that the evaluation is shared, and not rank 0's work alone.
func (j *judged) firstRankWaitsInEvaluation() bool {
	i, heard := j.Index[0]
	return heard && j.Ranks[i].waits() && excuseOf(j.Ranks[i].Beat.Phase) == evaluating
}

// stallLimit is how long the run may make no progress in what it is doing now.
func (j *judged) stallLimit() float64 {
	rules := j.options.Rules
	patience := rules.patienceMS(j.usual)
	excuse := j.excuse()
	switch {
	case j.tally.Count < 3, excuse == checkpointing, excuse == compiling, j.isBetweenSteps():
		return patience
	case excuse != evaluating:
		return rules.hangMS(j.usual)
	case j.tally.LongestEvaluation > 0 || j.firstRankWaitsInEvaluation():
		return rules.hangMS(max(j.usual, j.tally.LongestEvaluation))
	}
	return patience
}

// lastMoved is when any rank last made progress, on the scale of since.
func (j *judged) lastMoved() (moved float64) {
	for i := range j.Ranks {
		if r := &j.Ranks[i]; (r.Beats || r.Exited) && r.Moved > 0 {
			moved = max(moved, j.since(r, r.Moved))
		}
	}
	return moved
}

// stalledFor is how long heartbeats have shown no progress.
func (j *judged) stalledFor() float64 { return j.sinceLastStep() - j.lastMoved() }

// stuck reports whether the run has stopped. Only what ranks say can show that: silence cannot.
func (j *judged) stuck() bool {
	var died, blocked, left, waiting int
	for i := range j.Ranks {
		r := &j.Ranks[i]
		switch {
		case !r.Beats && !r.Exited:
		case r.died():
			died++
		case r.blocked():
			blocked++
		case r.Exited && !r.stopped() && (!r.waits() || float64(r.Beat.Time-r.Moved) < j.options.Rules.hangMS(j.usual)):
			left++
		case r.waits():
			waiting++
		}
	}
	switch {
	case blocked > 0:
		return true
	case died > 0:
		// If all fail at once, the fault is in the code, unless watchdogs ended them.
		return died < j.size() || j.watchdogFired()
	case left > 0 && waiting == 0:
		// Once some have finished, the others may have last things to do.
		return false
	}
	return j.stalledFor() >= j.stallLimit()
}

// wasCutOffInPause reports whether the lines end in a pause that was still being given time, and might have been a hang.
func (j *judged) wasCutOffInPause() bool {
	excuse := j.excuse()
	isDoubtful := excuse == evaluating || excuse < 0 && j.isBetweenSteps()
	// Without a counter of progress, a rank that works looks the same as one that is stuck.
	showsProgress := slices.ContainsFunc(j.Ranks, func(r rank) bool { return r.isLive() && r.Beat.Progress >= 0 })
	return j.final && isDoubtful && showsProgress && j.stalledFor() >= j.options.Rules.hangMS(j.usual)
}
