package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/step"
	"github.com/gputally/gputally/internal/words"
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
			if !together(&worst, &e) && (!worst.Ongoing || !e.Ongoing) {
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
	f.NextStep = "Move it to another GPU. If the slowness stays behind, drain that GPU; if it follows, look at what this rank alone does."
	subject, many := f.subject(), len(culprits) > 1
	if j.isWholeNodes(f) {
		f.Verdict, subject, many = Node, fmt.Sprintf("Node %s (%s)", words.List(f.Nodes, 3), rankList(f.Culprits)), false
		f.NextStep = "Drain the node, and check its cooling, power limits and CPU load."
	}
	how := percent(e.part()) + " slower"
	if phase := slices.Index(e.Over[:], slices.Max(e.Over[:])); e.Over[phase] >= 0.6*s.excess() && e.Of[phaseCount] < 0.99*s.Usual {
		f.Phase, how = new(phaseNames[phase]), lengthOf(e.Over[phase]/float64(s.Late))+" slower"
		if e.Over[phase] < 3*e.Of[phase] {
			how = percent(e.Over[phase]/e.Of[phase]) + " slower"
		}
		if how += map[bool]string{true: " outside the named phases", false: " in " + phaseNames[phase]}[phase == phaseCount]; phase == dataPhase {
			f.NextStep = "Look at its shard of the data, and at its node's disk, network mount and CPU load."
		}
	}
	verb, peers := map[[2]bool]string{{true, false}: "is", {true, true}: "are", {false, false}: "was", {false, true}: "were"}[[2]bool{e.Ongoing, many}], "its peers"
	if many {
		how, peers = "up to "+how, "their peers"
	}
	when := fmt.Sprintf("from step %d to %d", s.First, s.Last)
	if e.Ongoing {
		when = "in " + percent(float64(s.Late)/float64(s.Steps)) + " of steps"
		if 10*s.Steps < 9*t.Compared {
			when += fmt.Sprint(" since step ", s.First)
		}
	}
	f.Summary = fmt.Sprintf("%s %s %s than %s, %s", subject, verb, how, peers, when)
	steps := float64(s.Late)
	if s.Late > s.Steps/2 {
		steps = float64(s.Steps)
	}
	f.note("Rank %d works for %s a step, and its peers for %s, over %s.", j.Ranks[e.Index].Number, lengthOf(s.Value/steps), lengthOf(s.Usual/steps), words.Count(int(steps), "step"))
	f.note("From step to step, a rank's work varies by %.1f%%.", 100*t.Peers.Noise)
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

// stageBar allows for the last stage, which does a little more in a healthy pipeline too.
const stageBar = 0.12

func (j *judged) findStage() (explained float64) {
	t := j.tally
	if len(t.Stages) < 2 || t.mostlyBlind() {
		return 0
	}
	stages, total := slices.Sorted(maps.Keys(t.Stages)), 0.0
	for _, stage := range stages {
		total += t.Stages[stage]
	}
	heaviest := slices.MaxFunc(stages, func(a, b int32) int { return cmp.Compare(t.Stages[a], t.Stages[b]) })
	own, mean := t.Stages[heaviest], total/float64(len(stages))
	others := (total - own) / float64(len(stages)-1)
	if own < (1+stageBar)*others || own-mean < 0.03*t.Measured || others <= 0 {
		return 0
	}
	f := j.newFinding(Stage, j.ranksWhere(func(r *rank) bool { return r.Stage == int(heaviest) }), own-mean)
	f.lasted(j.whole(), true)
	f.Stage, f.NextStep = new(int(heaviest)), fmt.Sprintf("Move layers off stage %d.", heaviest)
	f.Summary = fmt.Sprintf("Stage %d (%s) has %s more work than the other stages", heaviest, rankList(f.Culprits), percent(own/others-1))
	f.note("It works for %s a step, and they for %s.", lengthOf(own/float64(t.Compared)), lengthOf(others/float64(t.Compared)))
	if len(f.Culprits) == 1 {
		f.note("It has one rank, so a slow GPU would look the same.")
	}
	return f.lost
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
	if !wanders || lost < 0.06*t.Measured || t.Compared < 2*leastSteps {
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
