package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/words"
)

// together reports whether two episodes start and end at about the same steps.
func together(a, b *episode) bool {
	x, y := &a.Stretch, &b.Stretch
	near := max(x.Last-x.First, y.Last-y.First)/4 + 3
	return max(x.First-y.First, y.First-x.First) <= near && (a.Ongoing && b.Ongoing || max(x.Last-y.Last, y.Last-x.Last) <= near)
}

// findStragglers returns the time that they explain.
func (j *judged) findStragglers() (explained float64) {
	episodes := j.tally.episodes(j.final)
	slices.SortStableFunc(episodes, func(a, b episode) int {
		return cmp.Or(cmp.Compare(b.Lost, a.Lost), j.Ranks[a.Index].Number-j.Ranks[b.Index].Number)
	})
	for _, e := range episodes {
		// In the replay a straggler works as its peers do, and does not raise their mean.
		j.straggling += e.Stretch.excess() / float64(len(j.Ranks))
	}
	var spans []stretch
	for len(episodes) > 0 && len(spans) < 100 {
		worst, members := episodes[0], map[int]bool{}
		episodes = slices.DeleteFunc(episodes, func(e episode) bool {
			// A rank that goes on being slow is one finding with all others that do.
			if e.Period != worst.Period || !together(&worst, &e) && (!worst.Ongoing || !e.Ongoing) {
				return false
			}
			members[j.Ranks[e.Index].Number] = true
			return true
		})
		// While two are slow at once, the run waits only for the slower.
		lost := worst.Lost
		for _, s := range spans {
			overlap := min(s.Last, worst.Stretch.Last) - max(s.First, worst.Stretch.First) + 1
			lost -= float64(max(overlap, 0)) * min(s.Value, worst.Lost/float64(worst.Stretch.Steps))
		}
		spans = append(spans, stretch{First: worst.Stretch.First, Last: worst.Stretch.Last, Value: worst.Lost / float64(worst.Stretch.Steps)})
		j.blame(&worst, j.ranksWhere(func(r *rank) bool { return members[r.Number] }), max(lost, 0))
		explained += max(lost, 0)
	}
	j.straggling = max(j.straggling, min(explained, j.tally.Measured))
	return explained
}

func (j *judged) blame(e *episode, culprits []*rank, lost float64) {
	s, t := e.Stretch, j.tally
	f := j.newFinding(Rank, culprits, lost)
	f.lasted(s, e.Ongoing)
	f.ExcessMS = new(rounded(s.excess() / float64(s.Late)))
	// With no waits, ranks may not be in step at all, and a small steady gap may be how they were set up.
	f.minor = t.mostlyBlind() && e.part() < 0.15

	phase := e.slowPhase()
	if phase >= 0 {
		f.Phase = new(phaseNames[phase])
	}
	if e.Period > 0 {
		describePeriodicWork(f, e, phase)
	} else {
		j.describeStraggler(f, e, phase)
	}

	steps := float64(s.Late)
	if s.Late > s.Steps/2 && e.Period == 0 {
		steps = float64(s.Steps)
	}
	evidence := "Rank %d works for %s a step, and its peers for %s, over %s."
	if e.Alone {
		evidence = "Rank %d works for %s a step, where at its earlier pace it would take %s, over %s."
	}
	f.note(evidence, j.Ranks[e.Index].Number, lengthOf(s.Value/steps), lengthOf(s.Usual/steps), words.Count(int(steps), "step"))
	f.note("From step to step, a rank's work varies by %.1f%%.", 100*t.Peers.Noise)
}

// slowPhase returns the one that has most of the excess, or -1.
func (e *episode) slowPhase() int {
	phase := slices.Index(e.Over[:], slices.Max(e.Over[:]))
	hasPhases := e.Of[phaseCount] < 0.99*e.Stretch.Usual
	if !hasPhases || e.Over[phase] < 0.6*e.Stretch.excess() {
		return -1
	}
	return phase
}

// inPhase returns words to follow a length of time, or nothing for -1.
func inPhase(phase int) string {
	switch phase {
	case -1:
		return ""
	case phaseCount:
		return " outside the named phases"
	}
	return " in " + phaseNames[phase]
}

func describePeriodicWork(f *Finding, e *episode, phase int) {
	verb := "spends"
	if len(f.Culprits) > 1 {
		verb = "spend"
	}
	extra := lengthOf(e.Stretch.excess() / float64(e.Stretch.Late))
	f.Summary = fmt.Sprintf("%s %s %s on periodic work%s every %d steps, while the others wait", f.subject(), verb, extra, inPhase(phase), e.Period)
	f.NextStep = fmt.Sprintf("Look at what the code does there every %d steps, such as logging. Do it less often, or in the background.", e.Period)
}

func (j *judged) describeStraggler(f *Finding, e *episode, phase int) {
	s := e.Stretch
	subject := f.subject()
	many := len(f.Culprits) > 1
	f.NextStep = "Move it to another GPU. If the slowness stays behind, drain that GPU; if it follows, look at what this rank alone does."
	if j.isWholeNodes(f) {
		f.Verdict = Node
		f.NextStep = "Drain the node, and check its cooling, power limits and CPU load."
		subject = fmt.Sprintf("Node %s (%s)", words.List(f.Nodes, 3), rankList(f.Culprits))
		many = false
	}
	if phase == dataPhase {
		f.NextStep = "Look at its shard of the data, and at its node's disk, network mount and CPU load."
	}

	amount := percent(e.part())
	if phase >= 0 && e.Over[phase] < 3*e.Of[phase] {
		amount = percent(e.Over[phase] / e.Of[phase])
	} else if phase >= 0 {
		amount = lengthOf(e.Over[phase] / float64(s.Late))
	}

	present, past, peers := "is", "was", "its peers"
	if many {
		present, past, peers = "are", "were", "their peers"
		amount = "up to " + amount
	}
	if e.Alone {
		peers = "at first"
	}
	verb := past
	when := fmt.Sprintf("from step %d to %d", s.First, s.Last)
	if e.Ongoing {
		verb = present
		when = "in " + percent(float64(s.Late)/float64(s.Steps)) + " of steps"
		if 10*s.Steps < 9*j.tally.Compared {
			when += fmt.Sprint(" since step ", s.First)
		}
	}
	f.Summary = fmt.Sprintf("%s %s %s slower%s than %s, %s", subject, verb, amount, inPhase(phase), peers, when)
}

// isWholeNodes reports whether the culprits are most of the ranks of their hosts, and other hosts are fine.
func (j *judged) isWholeNodes(f *Finding) bool {
	if len(f.Nodes) == 0 || len(f.Culprits) < 2*len(f.Nodes) {
		return false
	}
	there := 0
	for i := range j.Ranks {
		if _, found := slices.BinarySearch(f.Nodes, j.Ranks[i].Host); found {
			there++
		}
	}
	return 4*len(f.Culprits) >= 3*there && there < len(j.Ranks)
}

func (j *judged) findInput() {
	t := j.tally
	if t.Input < inputPart*t.Measured || t.InputSteps < 3 {
		return
	}
	j.inputLost = t.Input
	f := j.newFinding(Data, nil, t.Input)
	f.lasted(j.whole(), true)
	f.Phase, f.NextStep = new(phaseNames[dataPhase]), "Give the data loader more workers or prefetching, or put the data on faster storage."
	f.Summary = fmt.Sprintf("The ranks wait for input for %s of the time", percent(t.Input/t.Measured))
	f.note("The usual rank waits %s of a step of %s.", lengthOf(t.Input/float64(t.Compared)), lengthOf(t.Measured/float64(t.Compared)))
}

// findUneven takes the time that was blamed on ranks and stages already.
func (j *judged) findUneven(explained float64) {
	t := j.tally
	lost := t.Uneven - explained
	wanders := t.Peers.Noise >= 0.04 || explained == 0 && 2*t.UnevenSteps >= t.Compared
	if !wanders || t.oneRankHasAllDelays() || lost < 0.06*t.Measured || t.Compared < 2*leastSteps {
		return
	}
	f := j.newFinding(Data, nil, lost)
	f.lasted(j.whole(), true)
	f.minor, f.NextStep = t.mostlyBlind(), "Balance the batches: bucket or pack sequences by length. If they are even, look for pauses such as garbage collection."
	f.Summary = "The slowest rank changes from step to step, as with uneven batches"
	f.note("The slowest works %s longer than the mean. In %s of steps that is over a tenth of the step.", lengthOf(lost/float64(t.Compared)), percent(float64(t.UnevenSteps)/float64(t.Compared)))
}

func (j *judged) linkGBps() float64 {
	if j.options.Link == nil {
		return 0
	}
	return j.options.Link.BusGBps(j.tally.Flow.MessageBytes())
}

func (j *judged) findNetwork() {
	t := j.tally
	s, link := t.Network.Worst, j.linkGBps()
	var f *Finding
	if allowed := step.Ratio(t.Flow.BusBytes/1e6, link); allowed > 0 && t.Transfer > 2*allowed && t.Transfer-allowed > max(0.05*t.Measured, s.excess()*1.5) {
		f = j.newFinding(Network, nil, t.Transfer-allowed)
		f.lasted(j.whole(), true)
		f.Summary = fmt.Sprintf("No rank is late, yet collectives reach %s GB/s on a link that gives %s", figure(t.Flow.BusGBps()), figure(link))
	} else if s.Steps > 0 {
		f = j.newFinding(Network, nil, s.excess())
		f.lasted(s, t.Last-s.Last < 5)
		f.Summary = fmt.Sprintf("No rank is late, yet from step %d collectives take %s in place of %s", s.First, lengthOf(s.Value/float64(s.Steps)), lengthOf(s.Usual/float64(s.Steps)))
	} else {
		return
	}
	j.networkLost, f.Phase = f.lost, new("wait")
	f.NextStep = "Check the links' error counters and other jobs' traffic, and run nccl-tests on these nodes."
	f.note("That is the wait of the last rank to arrive, which waits only for the data.")
	for i := range j.Ranks {
		f.Nodes = append(f.Nodes, j.Ranks[i].Host)
	}
	f.Nodes = distinct(f.Nodes)
}
