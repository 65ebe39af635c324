package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/text/words"
)

func (j *judged) failed() bool {
	return slices.ContainsFunc(j.Ranks, func(r rank) bool { return r.Code != 0 || r.Error != "" })
}

// since puts a rank's time on a scale that all share, whatever their clocks: from the end of
// the run's last step.
func (j *judged) since(r *rank, time int64) float64 {
	if r.StepTime == 0 {
		return float64(time-r.Began) - float64(j.highest+1)*j.usual
	}
	if r.Step == j.highest {
		return float64(time - r.StepTime)
	}
	return float64(time-r.StepTime) - float64(j.highest-r.Step)*j.usual - j.overrun
}

// sinceLastStep is how long after it any rank was heard.
func (j *judged) sinceLastStep() (latest float64) {
	for i := range j.Ranks {
		if r := &j.Ranks[i]; r.Heard > r.StepTime && (r.Step >= j.highest-1 || j.highest < 0) {
			latest = max(latest, j.since(r, r.Heard))
		}
	}
	return latest
}

func (j *judged) ranksWhere(fits func(*rank) bool) (found []*rank) {
	for i := range j.Ranks {
		if fits(&j.Ranks[i]) {
			found = append(found, &j.Ranks[i])
		}
	}
	slices.SortFunc(found, func(a, b *rank) int { return a.Number - b.Number })
	return found
}

func (j *judged) findHang() {
	latest := j.sinceLastStep()
	if !j.stuck() {
		return
	}
	j.hung = max(latest, 1e-3)
	absent, fate := j.absentees(latest)
	f := j.newFinding(Hang, absent, latest)
	f.Ongoing, f.FirstStep, f.from, f.to = !j.ended(), new(j.highest+1), j.tally.Span[1], j.tally.Span[1]+int64(latest)
	var collective string
	stacks := map[string][]int{}
	for _, r := range j.ranksWhere(func(*rank) bool { return true }) {
		if _, blamed := slices.BinarySearch(f.Culprits, r.Number); !blamed && (len(absent) > 0 || r.waits()) {
			f.Waiting, collective = append(f.Waiting, r.Number), cmp.Or(collective, r.Beat.Waiting)
		}
		if r.Beat.Stack != "" && (r.inStep() || r.Exited) {
			stacks[r.Beat.Stack] = append(stacks[r.Beat.Stack], r.Number)
		}
	}
	f.Stacks = groupStacks(stacks, f)
	stalled := fmt.Sprint(" at step ", j.highest+1)
	if latest >= 5000 {
		stalled += ", for " + lengthOf(latest)
	}
	switch {
	case len(absent) > 0:
		if f.Summary = fmt.Sprintf("%s %s, and the run is stuck%s", f.subject(), fate, stalled); !f.Ongoing {
			f.Summary = fmt.Sprintf("%s %s, which stopped the run%s", f.subject(), fate, stalled)
		}
		f.NextStep = "Restart from the last checkpoint. Look first at the log and the stack of " + rankList(f.Culprits) + ", and at that GPU's faults."
		if r := absent[0]; r.inStep() && r.Beat.Phase != "" && !r.Exited {
			f.Phase = new(r.Beat.Phase)
		}
	case j.HiddenWaits:
		f.Summary = "No rank makes progress, and the run is stuck" + stalled
		f.NextStep = "Give the flight recorder's dumps to `gputally diagnose`."
		f.note("Collectives are inside a compiled graph, so it cannot be seen who waits for whom.")
	case j.waitGraph().hasEdges():
		f.Summary = "The ranks wait for each other in different process groups, so the run is stuck" + stalled
		f.NextStep = "Check that all ranks call the same collectives in the same order."
	case len(f.Waiting) == len(j.Ranks) || j.watchdogFired():
		f.Summary = "Every rank entered the collective and none has left it, which points to the network: the run is stuck" + stalled
		f.NextStep = "Look at the network between the nodes, and give the flight recorder's dumps to `gputally diagnose`: the ranks may be in different collectives."
	default:
		f.Summary = "No rank makes progress, and none is behind the others: the run is stuck" + stalled
		f.NextStep = "Look at the stacks for what all ranks share, such as a file system. If this is work that takes long, mark it with gputally.phase(\"eval\")."
	}
	j.explainHang(f, absent, collective)
}

func (j *judged) explainHang(f *Finding, absent []*rank, collective string) {
	if len(absent) > 0 && len(f.Waiting) > 0 {
		f.note("Left waiting%s: %s.", strings.TrimSuffix(" in "+collective, " in "), rankList(f.Waiting))
	}
	for _, r := range absent[:min(len(absent), 8)] {
		switch {
		case r.Error != "":
			f.note("Rank %d failed: %.300s", r.Number, r.Error)
		case r.Code < 0 && (!r.stopped() || !r.inStep()):
			f.note("Rank %d was ended by signal %d.", r.Number, -r.Code)
		case r.Exited && !r.stopped():
			f.note("Rank %d exited with status %d.", r.Number, r.Code)
		case r.inStep():
			f.note("Rank %d was last in step %d, in %s.", r.Number, r.Beat.Step, cmp.Or(r.Beat.Phase, "an unknown phase"))
		case r.Step >= 0 && r.Heard > 0:
			f.note("Rank %d has sent nothing since step %d.", r.Number, r.Step)
		}
	}
	if blocked := j.ranksWhere((*rank).blocked); len(blocked) > 0 {
		f.note("%s gave up waiting, such as with: %.200s", words.Count(len(blocked), "rank"), blocked[0].Error)
	}
	if j.watchdogFired() {
		aborted := j.ranksWhere(func(r *rank) bool { return r.aborted() })
		f.note("Rank %d was aborted after the run had stopped, as NCCL's watchdog does when a collective times out.", aborted[0].Number)
	}
	if j.excuse() == evaluating && j.tally.LongestEvaluation > 0 {
		f.note("An evaluation has taken at most %s before.", lengthOf(j.tally.LongestEvaluation))
	}
	if j.usual > 0 {
		f.note("A step usually takes %s.", lengthOf(j.usual))
	}
}

const roleCulprit, roleWaiting = "culprit", "waiting"

// groupStacks puts the culprits' first, and then the rarest. A culprit may be at the same line as those who wait for it.
func groupStacks(ranks map[string][]int, f *Finding) []Stack {
	roles := map[int]string{}
	for _, rank := range f.Waiting {
		roles[rank] = roleWaiting
	}
	for _, rank := range f.Culprits {
		roles[rank] = roleCulprit
	}
	stacks := []Stack{}
	for text, there := range ranks {
		byRole := map[string][]int{}
		for _, rank := range there {
			byRole[roles[rank]] = append(byRole[roles[rank]], rank)
		}
		for role, alike := range byRole {
			stacks = append(stacks, Stack{Ranks: alike, Frames: strings.Split(text, "\n"), Role: role})
		}
	}
	order := func(s Stack) int {
		if s.Role == roleCulprit {
			return 0
		}
		return len(s.Ranks)
	}
	slices.SortFunc(stacks, func(a, b Stack) int { return cmp.Or(order(a)-order(b), a.Ranks[0]-b.Ranks[0]) })
	return stacks[:min(len(stacks), 32)]
}
