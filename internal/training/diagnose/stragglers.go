package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/text/words"
)

// findStragglers adds a finding for each set of ranks that were slow together. It returns the time that they explain.
func (j *judgement) findStragglers() (explained float64) {
	const maxStragglerFindings = 100

	episodes := j.tally.blamedEpisodes(j.final)
	slices.SortStableFunc(episodes, func(a, b episode) int {
		return cmp.Or(cmp.Compare(b.Lost, a.Lost), j.Ranks[a.Index].Number-j.Ranks[b.Index].Number)
	})
	for _, e := range episodes {
		// tally.Uneven is measured from the ranks' mean work, which a straggler itself raises. A healthy rank in
		// its place would not, so that much more was lost.
		j.stragglerLost += e.Stretch.excess() / float64(len(j.Ranks))
	}

	var blamed []episode
	for len(episodes) > 0 && len(blamed) < maxStragglerFindings {
		worst := episodes[0]
		isCulprit := map[int]bool{}
		rest := episodes[:0]
		for _, e := range episodes {
			if shareFinding(&worst, &e) {
				isCulprit[j.Ranks[e.Index].Number] = true
			} else {
				rest = append(rest, e)
			}
		}
		episodes = rest

		lost := worst.lostBeyond(blamed)
		j.addStragglerFinding(&worst, j.ranksWhere(func(r *rank) bool { return isCulprit[r.Number] }), lost)
		blamed = append(blamed, worst)
		explained += lost
	}
	j.stragglerLost = max(j.stragglerLost, min(explained, j.tally.Measured))
	return explained
}

// shareFinding reports whether two episodes belong in one finding. They must have the same period, and either both
// go on, or start and end at about the same steps.
func shareFinding(a, b *episode) bool {
	if a.Period != b.Period {
		return false
	}
	if a.Ongoing && b.Ongoing {
		return true
	}
	longer := max(a.Stretch.Last-a.Stretch.First, b.Stretch.Last-b.Stretch.First)
	tolerance := longer/4 + 3
	isNear := func(x, y int64) bool { return max(x-y, y-x) <= tolerance }
	return isNear(a.Stretch.First, b.Stretch.First) && isNear(a.Stretch.Last, b.Stretch.Last)
}

func (e *episode) lostPerStep() float64 { return e.Lost / float64(e.Stretch.Steps) }

// lostBeyond returns the part of the episode's loss that was not blamed on other episodes already.
// While two ranks are slow at once, the run waits only for the slower.
func (e *episode) lostBeyond(blamed []episode) float64 {
	lost := e.Lost
	for i := range blamed {
		other := &blamed[i]
		sharedSteps := min(other.Stretch.Last, e.Stretch.Last) - max(other.Stretch.First, e.Stretch.First) + 1
		lost -= float64(max(sharedSteps, 0)) * min(other.lostPerStep(), e.lostPerStep())
	}
	return max(lost, 0)
}

// addStragglerFinding blames some ranks, with the figures of the worst episode among them.
func (j *judgement) addStragglerFinding(e *episode, culprits []*rank, lost float64) {
	s := e.Stretch
	f := j.addFinding(Rank, culprits, lost)
	f.setStretch(s, e.Ongoing)
	f.ExcessMS = new(rounded(s.excess() / float64(s.Late)))
	// Without waits, the ranks may not be in step at all, and a small steady gap may be how they were set up.
	f.isMinor = j.tally.mostlyBlind() && e.relativeExcess() < steepExcess

	phase := e.slowPhase()
	if phase != noPhase {
		f.Phase = new(phaseNames[phase])
	}
	if e.Period > 0 {
		describePeriodicWork(f, e, phase)
	} else {
		j.describeStraggler(f, e, phase)
	}

	// The sums of a periodic or intermittent episode cover only its late steps.
	steps := s.Late
	if s.Late > s.Steps/2 && e.Period == 0 {
		steps = s.Steps
	}
	format := "Rank %d works for %s a step, and its peers for %s, over %s."
	if e.Alone {
		format = "Rank %d works for %s a step, where at its earlier pace it would take %s, over %s."
	}
	own := duration(s.Value / float64(steps))
	usual := duration(s.Usual / float64(steps))
	f.addEvidence(format, j.Ranks[e.Index].Number, own, usual, words.Count(steps, "step"))
	f.addEvidence("From step to step, a rank's work varies by %.1f%%.", 100*j.tally.Peers.Noise)
}

// slowPhase returns the phase that has most of the episode's excess, or noPhase.
func (e *episode) slowPhase() int {
	const minShareOfExcess = 0.6
	phase := slices.Index(e.Over[:], slices.Max(e.Over[:]))
	linesNamePhases := e.Of[otherPhase] < 0.99*e.Stretch.Usual
	if !linesNamePhases || e.Over[phase] < minShareOfExcess*e.Stretch.excess() {
		return noPhase
	}
	return phase
}

// inPhase returns the words that name a phase within a sentence, such as " in backward".
func inPhase(phase int) string {
	switch phase {
	case noPhase:
		return ""
	case otherPhase:
		return " outside the named phases"
	}
	return " in " + phaseNames[phase]
}

func describePeriodicWork(f *RunFinding, e *episode, phase int) {
	verb := "spends"
	if len(f.Culprits) > 1 {
		verb = "spend"
	}
	extra := duration(e.Stretch.excess() / float64(e.Stretch.Late))
	f.Summary = fmt.Sprintf("%s %s %s on periodic work%s every %d steps, while the others wait",
		f.subject(), verb, extra, inPhase(phase), e.Period)
	f.NextStep = fmt.Sprintf(
		"Look at what the code does there every %d steps, such as logging. Do it less often, or in the background.",
		e.Period)
}

func (j *judgement) describeStraggler(f *RunFinding, e *episode, phase int) {
	subject := f.subject()
	isPlural := len(f.Culprits) > 1
	f.NextStep = "Move it to another GPU. If the slowness stays behind, drain that GPU; " +
		"if it follows, look at what this rank alone does."
	if j.culpritsFillTheirNodes(f) {
		f.Verdict = Node
		f.NextStep = "Drain the node, and check its cooling, power limits and CPU load."
		subject = fmt.Sprintf("Node %s (%s)", nodeList(f.Nodes), rankList(f.Culprits))
		isPlural = false
	}
	if phase == dataPhase {
		f.NextStep = "Look at its shard of the data, and at its node's disk, network mount and CPU load."
	}

	amount := e.describeExcess(phase)
	baseline := "its peers"
	if isPlural {
		amount = "up to " + amount
		baseline = "their peers"
	}
	if e.Alone {
		baseline = "at first"
	}
	f.Summary = fmt.Sprintf("%s %s %s slower%s than %s, %s",
		subject, formOfBe(isPlural, e.Ongoing), amount, inPhase(phase), baseline, j.describeWhen(e))
}

func formOfBe(isPlural, isPresent bool) string {
	switch {
	case isPlural && isPresent:
		return "are"
	case isPlural:
		return "were"
	case isPresent:
		return "is"
	}
	return "was"
}

// describeExcess says how much slower the rank is. From 300% on, a length of time says more than a percentage.
func (e *episode) describeExcess(phase int) string {
	switch {
	case phase == noPhase:
		return percent(e.relativeExcess())
	case e.Over[phase] < 3*e.Of[phase]:
		return percent(e.Over[phase] / e.Of[phase])
	}
	return duration(e.Over[phase] / float64(e.Stretch.Late))
}

// describeWhen returns words such as "from step 10 to 50", or "in 80% of steps since step 10".
func (j *judgement) describeWhen(e *episode) string {
	s := &e.Stretch
	if !e.Ongoing {
		return fmt.Sprintf("from step %d to %d", s.First, s.Last)
	}
	when := "in " + percent(float64(s.Late)/float64(s.Steps)) + " of steps"
	coversNearlyAll := 10*s.Steps >= 9*j.tally.Compared
	if coversNearlyAll {
		return when
	}
	return fmt.Sprintf("%s since step %d", when, s.First)
}

// culpritsFillTheirNodes reports whether the nodes are to blame rather than the ranks. The culprits must be at
// least two to a node and three quarters of the ranks there, and there must be other nodes.
func (j *judgement) culpritsFillTheirNodes(f *RunFinding) bool {
	if len(f.Nodes) == 0 || len(f.Culprits) < 2*len(f.Nodes) {
		return false
	}
	ranksThere := 0
	for i := range j.Ranks {
		if _, found := slices.BinarySearch(f.Nodes, j.Ranks[i].Host); found {
			ranksThere++
		}
	}
	return 4*len(f.Culprits) >= 3*ranksThere && ranksThere < len(j.Ranks)
}
