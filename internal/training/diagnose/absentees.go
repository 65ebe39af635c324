package diagnose

import "slices"

// This file decides which ranks a stuck run is waiting for.

// A fate says what became of such ranks. It follows them in a sentence: "Rank 3 went silent".
const (
	fateDied          = "died"
	fateSilent        = "went silent"
	fateEnded         = "ended, and never arrived"
	fateNeverArrived  = "never arrived"
	fateNeverReported = "never reported"
)

const (
	// silentMS is how long a rank must go unheard, while others are heard, to be taken for frozen or dead.
	silentMS = 10_000
	// A rank that dies after the run has stood still for lateDeathMS, and for hangSteps, did not stop it by dying.
	lateDeathMS = 5_000
)

// diedAfterStall reports whether a rank's death followed from the stall, as when a watchdog ends a rank that waits.
// It takes the result of movedAfterLastStep.
func (j *judgement) diedAfterStall(r *rank, lastMoved float64) bool {
	if !r.died() || !r.Beats {
		return false
	}
	stoodStill := j.afterLastStep(r, r.Heard) - lastMoved
	return stoodStill >= max(lateDeathMS, hangSteps*j.usualStep)
}

// watchdogFired reports whether a rank was aborted after the run had stood still for some time.
func (j *judgement) watchdogFired() bool {
	lastMoved := j.movedAfterLastStep()
	victims := j.ranksWhere(func(r *rank) bool { return r.aborted() && j.diedAfterStall(r, lastMoved) })
	return len(victims) > 0
}

// absentees returns the ranks that the others wait for, and what became of them.
// It takes the result of heardAfterLastStep.
func (j *judgement) absentees(lastHeard float64) (_ []*rank, fate string) {
	// A launcher also kills the waiting peers if they do not stop when told to, so other deaths come first.
	dead := j.ranksWhere(func(r *rank) bool { return r.died() && !r.waits() })
	if len(dead) == 0 {
		dead = j.ranksWhere((*rank).died)
	}
	lastMoved := j.movedAfterLastStep()
	diedFirst := slices.DeleteFunc(slices.Clone(dead), func(r *rank) bool { return j.diedAfterStall(r, lastMoved) })
	if len(diedFirst) > 0 {
		return diedFirst, fateDied
	}

	laggards, fate := j.laggards(lastHeard)
	isAliveOrAborted := func(r *rank) bool { return !r.died() || r.aborted() }
	switch {
	case slices.ContainsFunc(laggards, isAliveOrAborted):
		return laggards, fate
	case len(laggards) > 0:
		return laggards, fateDied
	case len(dead) > 0 && !j.watchdogFired():
		return dead, fateDied
	}
	return j.unheardRanks(), fateNeverReported
}

// laggardTest is one way to recognise the ranks that the others wait for.
type laggardTest struct {
	fate    string
	matches func(*rank) bool
}

// laggards returns the ranks that pass the first test which some ranks pass and others do not.
func (j *judgement) laggards(lastHeard float64) (_ []*rank, fate string) {
	for _, test := range j.laggardTests(lastHeard) {
		found := j.ranksWhere(test.matches)
		// With hidden waits, one of several such ranks may be waiting for another without it showing.
		if j.HiddenWaits && test.fate == fateNeverArrived && len(found) > 1 {
			return nil, ""
		}
		if len(found) > 0 && len(found) < len(j.Ranks) {
			return found, test.fate
		}
	}
	return nil, ""
}

// laggardTests returns the tests with the most telling first.
func (j *judgement) laggardTests(lastHeard float64) []laggardTest {
	progress := j.progressOfRanks()
	wentSilent := func(r *rank) bool {
		unheardFor := lastHeard - j.afterLastStep(r, r.Heard)
		isSilent := !r.Exited && unheardFor >= max(silentMS, lastHeard/2)
		return isSilent && (!progress.hasArrived(r) || progress.isBehind(r))
	}
	endedWell := func(r *rank) bool { return r.Exited && r.Code == 0 && r.Error == "" }
	tests := []laggardTest{{fateSilent, wentSilent}, {fateEnded, endedWell}}

	graph := j.waitGraph()
	if !graph.hasEdges() {
		return append(tests,
			laggardTest{fateNeverArrived, func(r *rank) bool { return progress.anyWaits && !progress.hasArrived(r) }},
			laggardTest{fateNeverArrived, progress.isFurthestBehind},
			laggardTest{fateNeverArrived, func(r *rank) bool { return r.position() < progress.furthestStep }},
		)
	}

	// A stage may have asked for its next input before it stopped, which puts it ahead in the graph. Only on a CPU
	// does its phase then show whether it really waits.
	isAwaitedOnCPU := func(r *rank) bool { return graph.awaited[r.Number] && r.GPU == "" && !r.waits() }
	return append(tests,
		laggardTest{fateNeverArrived, func(r *rank) bool { return graph.isOnlyAwaited(r) && !r.waits() }},
		laggardTest{fateNeverArrived, isAwaitedOnCPU},
		laggardTest{fateNeverArrived, graph.isOnlyAwaited},
	)
}

// rankProgress is how far the ranks have come, by their latest heartbeats.
type rankProgress struct {
	stages       map[int]enteredCounts
	furthestStep int64
	anyWaits     bool
}

// enteredCounts has the range of the numbers of collectives that the ranks of one stage have entered.
type enteredCounts struct {
	ranks        int
	most, fewest float64
}

func (j *judgement) progressOfRanks() *rankProgress {
	p := &rankProgress{stages: map[int]enteredCounts{}, furthestStep: -1}
	for i := range j.Ranks {
		r := &j.Ranks[i]
		p.furthestStep = max(p.furthestStep, r.position())
		p.anyWaits = p.anyWaits || r.waits()
		if r.Beat.Entered < 0 {
			continue
		}

		counts := p.stages[r.Stage]
		if counts.ranks == 0 || r.Beat.Entered < counts.fewest {
			counts.fewest = r.Beat.Entered
		}
		counts.most = max(counts.most, r.Beat.Entered)
		counts.ranks++
		p.stages[r.Stage] = counts
	}
	return p
}

// hasArrived reports whether a rank has entered the collective in which the run is stuck. On a GPU, a rank that has
// launched the collective blocks at some later line, so it is enough to have entered as many as any of its peers.
func (p *rankProgress) hasArrived(r *rank) bool {
	counts := p.stages[r.Stage]
	isLevel := r.inStep() && counts.ranks > 1 && r.Beat.Entered > 0 && r.Beat.Entered == counts.most
	return r.waits() || (isLevel && p.anyWaits)
}

// isBehind reports whether a rank has entered fewer collectives than another of its stage.
func (p *rankProgress) isBehind(r *rank) bool {
	return r.Beat.Entered >= 0 && r.Beat.Entered < p.stages[r.Stage].most
}

func (p *rankProgress) isFurthestBehind(r *rank) bool {
	return p.isBehind(r) && r.Beat.Entered == p.stages[r.Stage].fewest
}

// unheardRanks returns the ranks that have sent nothing, provided that most ranks have sent something.
func (j *judgement) unheardRanks() []*rank {
	if 2*len(j.Ranks) <= j.World {
		return nil
	}
	var unheard []*rank
	for number := range j.World {
		if _, heard := j.Index[number]; !heard {
			unheard = append(unheard, &rank{Number: number})
		}
	}
	return unheard
}
