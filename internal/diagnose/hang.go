package diagnose

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/step"
	"github.com/gputally/gputally/internal/words"
)

func (a *attempt) addBeat(r *rank, l *step.Line, rules Rules) {
	if l.Kind == step.Exit {
		r.Exited, r.Code = true, cmp.Or(int(l.Get(step.ExitCode)), r.Code)
	}
	// The first error is the cause; others follow from it.
	if r.Error == "" && (l.Step < 0 || l.Step >= r.Step || l.Kind == step.Exit) {
		r.Error = l.Error
	}
	if l.Kind == step.Exit && l.Phase == "" || l.Time < r.Beat.Time {
		return
	}
	now, before := beat{l.Step, l.Time, orUnknown(l, step.Entered), orUnknown(l, step.Progress), l.Phase, l.Waiting, l.Stack}, r.Beat
	if now.Step < 0 {
		now.Step = r.Step + 1
	}
	// A first heartbeat in a step shows no progress: it may come long after the step began.
	moved := now.Step == before.Step && (now.Entered > before.Entered || now.Progress > before.Progress || now.Phase != before.Phase) || now.Step > max(before.Step, r.Step+1)
	if moved && l.Kind == step.Beat && l.Error == "" {
		r.Moved = max(r.Moved, l.Time)
	} else if now.Step == before.Step && now.Stack == "" {
		now.Stack = before.Stack
	}
	r.Beat, r.Beats = now, true
	p, excuse := a.Pauses[now.Step], excuseOf(l.Phase)
	if p.Stalled = p.Stalled || r.Moved > 0 && float64(l.Time-r.Moved) >= rules.hangMS(0); excuse >= 0 {
		p.Excused[excuse] = true
	}
	if a.Pauses == nil {
		a.Pauses = map[int64]pause{}
	}
	if p != (pause{}) && len(a.Pauses) < 100_000 {
		a.Pauses[now.Step] = p
	}
}

// inStep reports whether its latest heartbeat came after its latest step.
func (r *rank) inStep() bool {
	return r.Beats && (r.Beat.Time > r.StepTime || r.Beat.Time == r.StepTime && r.Beat.Step > r.Step)
}

var (
	peerError = regexp.MustCompile(`(?i)time[d ]*out|nccl|gloo|collective|connection (reset|closed)|broken pipe|DistBackendError|DistNetworkError`)
	waitPhase = regexp.MustCompile(`(?i)wait|collective|comm|barrier|reduce|gather|broadcast|to.?all|send|recv`)
)

// blocked reports whether it failed for want of another rank.
func (r *rank) blocked() bool {
	return r.Error != "" && peerError.MatchString(r.Error) && !strings.Contains(r.Error, "DataLoader")
}

// stopped reports whether it was told to end, as a launcher does to the peers of one that died.
func (r *rank) stopped() bool {
	return slices.Contains([]int{-15, 143, -2, 130, -1, 129}, r.Code) || strings.HasPrefix(r.Error, "KeyboardInterrupt")
}

func (r *rank) died() bool {
	return r.Exited && (r.Code != 0 || r.Error != "") && !r.blocked() && !r.stopped()
}

func (r *rank) waits() bool { return r.blocked() || r.inStep() && waitPhase.MatchString(r.Beat.Phase) }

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

// excuse is what some rank is doing that may take long, or -1.
func (j *judged) excuse() int {
	for i := range j.Ranks {
		if r := &j.Ranks[i]; r.inStep() && (!r.Exited || r.stopped()) && excuseOf(r.Beat.Phase) >= 0 {
			return excuseOf(r.Beat.Phase)
		}
	}
	return -1
}

// silentMS is how long a rank must go unheard, while others are, to be taken for frozen or dead.
const silentMS = 10_000

// stuck reports whether the run has stopped. Only what ranks say can show that: silence cannot.
func (j *judged) stuck(latest float64) bool {
	var died, blocked, left, waiting int
	moved := 0.0
	for i := range j.Ranks {
		r := &j.Ranks[i]
		if !r.Beats && !r.Exited {
			continue
		}
		switch {
		case r.died():
			died++
		case r.blocked():
			blocked++
		case r.Exited && !r.stopped() && (!r.waits() || float64(r.Beat.Time-r.Moved) < j.options.Rules.hangMS(j.usual)):
			left++
		case r.waits():
			waiting++
		}
		if r.Moved > 0 {
			moved = max(moved, j.since(r, r.Moved))
		}
	}
	limit := j.options.Rules.hangMS(j.usual)
	if j.tally.Count < 3 || j.excuse() >= 0 {
		limit = j.options.Rules.patienceMS(j.usual)
	}
	// Once some have finished, the others may have last things to do.
	return blocked > 0 || died > 0 && died < j.size() || latest-moved >= limit && died == 0 && (left == 0 || waiting > 0)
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

// absentees are the ranks that the others wait for, and what became of them.
func (j *judged) absentees(latest float64) (_ []*rank, fate string) {
	// A launcher kills the peers too, if they do not stop when they are told to.
	if dead := j.ranksWhere(func(r *rank) bool { return r.died() && !r.waits() }); len(dead) > 0 {
		return dead, "died"
	} else if dead = j.ranksWhere((*rank).died); len(dead) > 0 {
		return dead, "died"
	}
	entered, reached, waiting := map[int]float64{}, int64(-1), false
	fewest := map[int]float64{}
	position := func(r *rank) int64 {
		if r.inStep() {
			return max(r.Beat.Step, r.Step)
		}
		return r.Step
	}
	for i := range j.Ranks {
		r := &j.Ranks[i]
		entered[r.Stage], reached, waiting = max(entered[r.Stage], r.Beat.Entered), max(reached, position(r)), waiting || r.waits()
		if least, known := fewest[r.Stage]; r.Beat.Entered >= 0 && (!known || r.Beat.Entered < least) {
			fewest[r.Stage] = r.Beat.Entered
		}
	}
	// On a GPU, a rank that has launched the collective blocks at some later line.
	arrived := func(r *rank) bool {
		return r.waits() || r.inStep() && r.Beat.Entered > 0 && r.Beat.Entered == entered[r.Stage] && waiting
	}
	behind := func(r *rank) bool { return r.Beat.Entered >= 0 && r.Beat.Entered < entered[r.Stage] }
	for _, test := range [...]struct {
		fate string
		fits func(*rank) bool
	}{
		{"went silent", func(r *rank) bool {
			return !r.Exited && (!arrived(r) || behind(r)) && latest-j.since(r, r.Heard) >= max(silentMS, latest/2)
		}},
		{"ended, and never arrived", func(r *rank) bool { return r.Exited && r.Code == 0 && r.Error == "" }},
		{"never arrived", func(r *rank) bool { return waiting && !arrived(r) }},
		{"never arrived", func(r *rank) bool { return behind(r) && r.Beat.Entered == fewest[r.Stage] }},
		{"never arrived", func(r *rank) bool { return position(r) < reached }},
	} {
		if found := j.ranksWhere(test.fits); len(found) > 0 && len(found) < len(j.Ranks) {
			return found, test.fate
		}
	}
	var unheard []*rank
	for number := 0; number < j.World && 2*len(j.Ranks) > j.World; number++ {
		if _, heard := j.Index[number]; !heard {
			unheard = append(unheard, &rank{Number: number})
		}
	}
	return unheard, "never reported"
}

func (j *judged) findHang() {
	latest := j.sinceLastStep()
	if !j.stuck(latest) {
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
	f.Stacks = groupStacks(stacks, f.Culprits)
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
	case len(f.Waiting) == len(j.Ranks):
		f.Summary = "Every rank entered the collective and none has left it, so the run is stuck" + stalled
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
		case r.Code < 0:
			f.note("Rank %d was ended by signal %d.", r.Number, -r.Code)
		case r.Exited:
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
	if j.usual > 0 {
		f.note("A step usually takes %s.", lengthOf(j.usual))
	}
}

// groupStacks puts the culprits' first, and then the rarest.
func groupStacks(ranks map[string][]int, culprits []int) []Stack {
	stacks := []Stack{}
	for text, there := range ranks {
		stacks = append(stacks, Stack{there, strings.Split(text, "\n")})
	}
	order := func(s Stack) int {
		if _, blamed := slices.BinarySearch(culprits, s.Ranks[0]); blamed {
			return 0
		}
		return len(s.Ranks)
	}
	slices.SortFunc(stacks, func(a, b Stack) int { return cmp.Or(order(a)-order(b), a.Ranks[0]-b.Ranks[0]) })
	return stacks[:min(len(stacks), 32)]
}
