package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/text/words"
)

// maxExplainedCulprits bounds the culprits of a hang that get a line of evidence each.
const maxExplainedCulprits = 8

// findHang adds a finding if the run is stuck. The hang is dated from the end of the last step.
func (j *judgement) findHang() {
	if !j.isStuck() {
		return
	}
	length := j.heardAfterLastStep()
	j.hangLost = max(length, 1e-3) // It is positive even if the run stopped at once, to show that there is a hang.

	absent, fate := j.absentees(length)
	f := j.addFinding(Hang, absent, length)
	f.Ongoing = !j.ended()
	f.FirstStep = new(j.highestStep + 1)
	f.from = j.tally.ended()
	f.to = f.from + int64(length)

	// If the culprits are known, all the other ranks are waiting for them.
	waiting := j.ranksWhere(func(r *rank) bool {
		_, isCulprit := slices.BinarySearch(f.Culprits, r.Number)
		return !isCulprit && (len(absent) > 0 || r.waits())
	})
	for _, r := range waiting {
		f.Waiting = append(f.Waiting, r.Number)
	}
	f.Stacks = groupStacks(j.ranksByStack(), f)

	const worthMentioningMS = 5000
	where := fmt.Sprint(" at step ", j.highestStep+1)
	if length >= worthMentioningMS {
		where += ", for " + duration(length)
	}
	if len(absent) > 0 {
		describeHangWithCulprits(f, absent, fate, where)
		addEvidenceOfRanks(f, absent, waiting)
	} else {
		j.describeHangWithoutCulprits(f, where)
	}
	j.addEvidenceOfRun(f)
}

// ranksByStack returns the ranks that are at each stack, leaving out stacks from steps that are over.
func (j *judgement) ranksByStack() map[string][]int {
	hasCurrentStack := func(r *rank) bool { return r.Beat.Stack != "" && (r.inStep() || r.Exited) }
	ranks := map[string][]int{}
	for _, r := range j.ranksWhere(hasCurrentStack) {
		ranks[r.Beat.Stack] = append(ranks[r.Beat.Stack], r.Number)
	}
	return ranks
}

func describeHangWithCulprits(f *RunFinding, absent []*rank, fate, where string) {
	outcome := "which stopped the run"
	if f.Ongoing {
		outcome = "and the run is stuck"
	}
	f.Summary = fmt.Sprintf("%s %s, %s%s", f.subject(), fate, outcome, where)
	f.NextStep = "Restart from the last checkpoint. Look first at the log and the stack of " +
		rankList(f.Culprits) + ", and at that GPU's faults."

	first := absent[0]
	if first.inStep() && !first.Exited {
		f.Phase = nilIfEmpty(first.Beat.Phase)
	}
}

func (j *judgement) describeHangWithoutCulprits(f *RunFinding, where string) {
	switch {
	case j.HiddenWaits:
		f.Summary = "No rank makes progress, and the run is stuck" + where
		f.NextStep = "Give the flight recorder's dumps to `gputally diagnose`."
		f.addEvidence("Collectives are inside a compiled graph, so it cannot be seen who waits for whom.")
	case j.waitGraph().hasEdges():
		f.Summary = "The ranks wait for each other in different process groups, so the run is stuck" + where
		f.NextStep = "Check that all ranks call the same collectives in the same order."
	case len(f.Waiting) == len(j.Ranks) || j.watchdogFired():
		f.Summary = "Every rank entered the collective and none has left it, which points to the network: " +
			"the run is stuck" + where
		f.NextStep = "Look at the network between the nodes, and give the flight recorder's dumps to " +
			"`gputally diagnose`: the ranks may be in different collectives."
	default:
		f.Summary = "No rank makes progress, and none is behind the others: the run is stuck" + where
		f.NextStep = "Look at the stacks for what all ranks share, such as a file system. " +
			`If this is work that takes long, mark it with gputally.phase("eval").`
	}
}

// addEvidenceOfRanks says where the waiting ranks are, and what is last known of each culprit.
func addEvidenceOfRanks(f *RunFinding, absent, waiting []*rank) {
	if len(waiting) > 0 {
		inCollective := ""
		if i := slices.IndexFunc(waiting, func(r *rank) bool { return r.Beat.Waiting != "" }); i >= 0 {
			inCollective = " in " + waiting[i].Beat.Waiting
		}
		f.addEvidence("Left waiting%s: %s.", inCollective, rankList(f.Waiting))
	}

	for _, r := range firstFew(absent, maxExplainedCulprits) {
		switch {
		case r.Error != "":
			f.addEvidence("Rank %d failed: %.300s", r.Number, r.Error)
		case r.Code < 0 && (!r.wasToldToEnd() || !r.inStep()):
			f.addEvidence("Rank %d was ended by signal %d.", r.Number, -r.Code)
		case r.exitedByItself():
			f.addEvidence("Rank %d exited with status %d.", r.Number, r.Code)
		case r.inStep():
			phase := cmp.Or(r.Beat.Phase, "an unknown phase")
			f.addEvidence("Rank %d was last in step %d, in %s.", r.Number, r.Beat.Step, phase)
		case r.Step >= 0 && r.Heard > 0:
			f.addEvidence("Rank %d has sent nothing since step %d.", r.Number, r.Step)
		}
	}
}

// addEvidenceOfRun says how the stall affected the other ranks, and what it was measured against.
func (j *judgement) addEvidenceOfRun(f *RunFinding) {
	if gaveUp := j.ranksWhere((*rank).gaveUpWaiting); len(gaveUp) > 0 {
		f.addEvidence("%s gave up waiting, such as with: %.200s", words.Count(len(gaveUp), "rank"), gaveUp[0].Error)
	}
	if j.watchdogFired() {
		aborted := j.ranksWhere((*rank).aborted)
		f.addEvidence(
			"Rank %d was aborted after the run had stopped, as NCCL's watchdog does when a collective times out.",
			aborted[0].Number)
	}
	if j.currentExcuse() == evaluating && j.tally.LongestEvaluation > 0 {
		f.addEvidence("An evaluation has taken at most %s before.", duration(j.tally.LongestEvaluation))
	}
	if j.usualStep > 0 {
		f.addEvidence("A step usually takes %s.", duration(j.usualStep))
	}
}

// The values of Stack.Role.
const (
	roleCulprit = "culprit"
	roleWaiting = "waiting"
)

// groupStacks returns the culprits' stacks first, and then the rarest. A culprit may be at the same line as the
// ranks that wait for it, so ranks share an entry only if they also have the same role in the finding.
func groupStacks(ranksByStack map[string][]int, f *RunFinding) []Stack {
	const maxStacks = 32
	roleOf := map[int]string{}
	for _, number := range f.Waiting {
		roleOf[number] = roleWaiting
	}
	for _, number := range f.Culprits {
		roleOf[number] = roleCulprit
	}

	stacks := []Stack{}
	for text, numbers := range ranksByStack {
		ranksByRole := map[string][]int{}
		for _, number := range numbers {
			role := roleOf[number]
			ranksByRole[role] = append(ranksByRole[role], number)
		}
		for role, ranks := range ranksByRole {
			stacks = append(stacks, Stack{Ranks: ranks, Frames: strings.Split(text, "\n"), Role: role})
		}
	}

	order := func(s Stack) int {
		if s.Role == roleCulprit {
			return 0
		}
		return len(s.Ranks)
	}
	slices.SortFunc(stacks, func(a, b Stack) int { return cmp.Or(order(a)-order(b), a.Ranks[0]-b.Ranks[0]) })
	return firstFew(stacks, maxStacks)
}
