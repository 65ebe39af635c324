package diagnose

import "slices"

const (
	// silentMS is how long a rank must go unheard, while others are, to be taken for frozen or dead.
	silentMS = 10_000
	// A rank that dies after the run has stood still for lateMS, and for three steps, did not stop it by dying.
	lateMS = 5_000
)

const neverArrived = "never arrived"

// diedLate reports whether its death followed from the stall, as it does when a watchdog ends a rank that waits.
// It takes the result of lastMoved.
func (j *judged) diedLate(r *rank, moved float64) bool {
	return r.died() && r.Beats && j.since(r, r.Heard)-moved >= max(lateMS, 3*j.usual)
}

// watchdogFired reports whether a rank was aborted after the run had stood still for some time.
func (j *judged) watchdogFired() bool {
	moved := j.lastMoved()
	return len(j.ranksWhere(func(r *rank) bool { return r.aborted() && j.diedLate(r, moved) })) > 0
}

// absentees are the ranks that the others wait for, and what became of them.
func (j *judged) absentees(latest float64) (_ []*rank, fate string) {
	// A launcher kills the peers too, if they do not stop when they are told to.
	dead := j.ranksWhere(func(r *rank) bool { return r.died() && !r.waits() })
	if len(dead) == 0 {
		dead = j.ranksWhere((*rank).died)
	}
	moved := j.lastMoved()
	diedFirst := slices.DeleteFunc(slices.Clone(dead), func(r *rank) bool { return j.diedLate(r, moved) })
	if len(diedFirst) > 0 {
		return diedFirst, "died"
	}

	absent, fate := j.laggards(latest)
	switch {
	case len(absent) > 0 && !slices.ContainsFunc(absent, func(r *rank) bool { return !r.died() || r.aborted() }):
		return absent, "died"
	case len(absent) > 0:
		return absent, fate
	case len(dead) > 0 && !j.watchdogFired():
		return dead, "died"
	}
	return j.unheard(), "never reported"
}

// stageCounts are the collectives that the ranks of one stage have entered.
type stageCounts struct {
	ranks        int
	most, fewest float64
}

func (j *judged) countsByStage() map[int]stageCounts {
	stages := map[int]stageCounts{}
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if r.Beat.Entered < 0 {
			continue
		}
		counts := stages[r.Stage]
		if counts.ranks == 0 || r.Beat.Entered < counts.fewest {
			counts.fewest = r.Beat.Entered
		}
		counts.most = max(counts.most, r.Beat.Entered)
		counts.ranks++
		stages[r.Stage] = counts
	}
	return stages
}

// position is the step that it is in, or else the last that it finished.
func (r *rank) position() int64 {
	if r.inStep() {
		return max(r.Beat.Step, r.Step)
	}
	return r.Step
}

// laggards returns the ranks that fit the first test that tells some from the others.
func (j *judged) laggards(latest float64) (_ []*rank, fate string) {
	stages := j.countsByStage()
	furthest := int64(-1)
	anyWaits := false
	for i := range j.Ranks {
		furthest = max(furthest, j.Ranks[i].position())
		anyWaits = anyWaits || j.Ranks[i].waits()
	}
	graph := j.waitGraph()

	// On a GPU, a rank that has launched the collective blocks at some later line.
	arrived := func(r *rank) bool {
		counts := stages[r.Stage]
		isLevel := r.inStep() && counts.ranks > 1 && r.Beat.Entered > 0 && r.Beat.Entered == counts.most
		return r.waits() || isLevel && anyWaits
	}
	behind := func(r *rank) bool { return r.Beat.Entered >= 0 && r.Beat.Entered < stages[r.Stage].most }
	silent := func(r *rank) bool { return !r.Exited && latest-j.since(r, r.Heard) >= max(silentMS, latest/2) }

	type test struct {
		fate string
		fits func(*rank) bool
	}
	tests := []test{
		{"went silent", func(r *rank) bool { return silent(r) && (!arrived(r) || behind(r)) }},
		{"ended, and never arrived", func(r *rank) bool { return r.Exited && r.Code == 0 && r.Error == "" }},
	}
	if graph.hasEdges() {
		tests = append(tests,
			test{neverArrived, func(r *rank) bool { return graph.awaited[r.Number] && !graph.ahead[r.Number] && !r.waits() }},
			// A stage may have asked for its next input before it stopped. Only on a CPU does a host that waits show it.
			test{neverArrived, func(r *rank) bool { return graph.awaited[r.Number] && r.GPU == "" && !r.waits() }},
			test{neverArrived, func(r *rank) bool { return graph.awaited[r.Number] && !graph.ahead[r.Number] }},
		)
	} else {
		tests = append(tests,
			test{neverArrived, func(r *rank) bool { return anyWaits && !arrived(r) }},
			test{neverArrived, func(r *rank) bool { return behind(r) && r.Beat.Entered == stages[r.Stage].fewest }},
			test{neverArrived, func(r *rank) bool { return r.position() < furthest }},
		)
	}
	for _, test := range tests {
		found := j.ranksWhere(test.fits)
		// Of several, some may be waiting for another where that cannot be seen.
		if j.HiddenWaits && test.fate == neverArrived && len(found) > 1 {
			return nil, ""
		}
		if len(found) > 0 && len(found) < len(j.Ranks) {
			return found, test.fate
		}
	}
	return nil, ""
}

// unheard returns the ranks that have sent nothing, if most have.
func (j *judged) unheard() (ranks []*rank) {
	if 2*len(j.Ranks) <= j.World {
		return nil
	}
	for number := range j.World {
		if _, heard := j.Index[number]; !heard {
			ranks = append(ranks, &rank{Number: number})
		}
	}
	return ranks
}
