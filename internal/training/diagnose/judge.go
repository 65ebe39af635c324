package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/text/words"
)

// judgement is an attempt with its findings.
type judgement struct {
	*attempt
	options *Options
	// tally includes pending steps, which attempt.Tally does not.
	tally *tally
	// final is set if no more lines are expected.
	final     bool
	usualStep float64
	// highestStep is the highest that any rank has finished, or -1.
	highestStep int64
	// overrun is how much longer than usual that step took, including any pause before it.
	overrun float64
	// findings end up in the order of their importance.
	findings []*RunFinding

	// The time that was lost to each cause.
	stragglerLost, networkLost, inputLost, hangLost float64
}

const (
	// minSteps are needed to call a run healthy, or to blame anything but a rank.
	minSteps = 10
	// minFinalSteps are enough to blame a rank, a stage or the input if no more steps will come.
	minFinalSteps = 3
)

func judgeAttempt(a *attempt, options *Options, final bool) *judgement {
	j := newJudgement(a, options, final)
	compared := j.tally.Compared

	explained := j.findStragglers()
	if compared >= minSteps || (j.final && compared >= minFinalSteps) {
		explained += j.findHeavyStage()
		j.findSlowInput()
	}
	if compared >= minSteps {
		j.findUnevenBatches(explained)
		j.findSlowNetwork()
	}
	for _, f := range j.findings {
		f.Share = new(rounded(min(1, step.Ratio(f.lost, j.lostInSteps()))))
	}

	// A hang has no share, since its time is not part of any step.
	j.findHang()

	slices.SortStableFunc(j.findings, func(a, b *RunFinding) int {
		return cmp.Or(cmp.Compare(b.priority(), a.priority()), cmp.Compare(b.lost, a.lost))
	})
	return j
}

func newJudgement(a *attempt, options *Options, final bool) *judgement {
	j := &judgement{
		attempt:     a,
		options:     options,
		final:       final || a.ended(),
		highestStep: -1,
	}
	j.tally = a.tallyWithPending(options.Rules, j.final)
	j.usualStep = j.tally.usualStep()
	j.stragglerLost = j.tally.Uneven

	for i := range a.Ranks {
		j.highestStep = max(j.highestStep, a.Ranks[i].Step)
	}
	for i := range a.Ranks {
		r := &a.Ranks[i]
		if r.Step == j.highestStep && r.EarlierTime > 0 {
			j.overrun = max(j.overrun, float64(r.StepTime-r.EarlierTime)-j.usualStep)
		}
	}
	return j
}

// lostInSteps returns the time that was lost within the steps, which leaves out a hang.
func (j *judgement) lostInSteps() float64 { return j.stragglerLost + j.networkLost + j.inputLost }

// addFinding adds a finding for the caller to fill in. The culprits must be in the order of their numbers.
func (j *judgement) addFinding(verdict string, culprits []*rank, lost float64) *RunFinding {
	f := newFinding(verdict)
	f.Attempt = j.Number
	f.lost = lost
	f.ranks = j.size()
	for _, r := range culprits {
		f.Culprits = append(f.Culprits, r.Number)
		f.Nodes = append(f.Nodes, r.Host)
		f.GPUs = append(f.GPUs, r.GPU)
	}
	f.Nodes = distinct(f.Nodes)
	f.GPUs = distinct(f.GPUs)
	j.findings = append(j.findings, f)
	return f
}

// distinct sorts names, and drops repeats and the empty name.
func distinct(names []string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

// lacksManySteps reports whether over a twentieth of the ranks' steps came too late to be compared.
func (j *judgement) lacksManySteps() bool {
	return 20*j.TooLate > int64(j.tally.Count)*int64(j.size())
}

// nothingFound returns the verdict on an attempt without findings. That is None only if the data could have shown
// a problem, and otherwise Unknown, with the reason.
func (j *judgement) nothingFound() *RunFinding {
	t := j.tally
	f := newFinding(Unknown)
	f.Attempt = j.Number
	steps := words.Count(t.Compared, "step")

	switch {
	case t.mostlyBlind() && j.size() > 1:
		f.Summary = "The data cannot tell whether a rank is slow: " +
			"it has step times, which waiting makes equal, but no wait_ms or phases"
		f.NextStep = "Record the time in collectives, as `gputally run` does."
	case len(j.Ranks) < j.size():
		f.Summary = fmt.Sprintf(
			"Only %d of the %d ranks are known, over %s, so the data cannot tell whether one is slow",
			len(j.Ranks), j.size(), steps)
		f.NextStep = "Give the files of all ranks, or have all of them report."
	case j.lacksManySteps():
		f.Summary = "Many steps came too late to be compared with those of the other ranks, " +
			"so the data cannot tell whether one is slow"
		f.NextStep = "Give the step files to `gputally diagnose`."
	case j.wasCutOffInPause():
		f.Summary = fmt.Sprintf(
			"The steps end in a pause of %s at step %d, so the data cannot tell whether the run was stuck or at work",
			duration(j.stalledFor()), j.highestStep+1)
		f.NextStep = "Look in its log for what it did last, such as an evaluation or an upload."
	case j.HiddenWaits && j.size() > 1:
		f.Summary = "The data cannot tell whether a rank is slow: " +
			"collectives are inside a compiled graph, where waiting looks like work"
		f.NextStep = "Run some steps without torch.compile, or give profiler traces to `gputally diagnose`."
	case t.Compared < minSteps:
		f.Summary = fmt.Sprintf("There is too little data: %s after warm-up, and a verdict needs %d", steps, minSteps)
		f.NextStep = "Record more steps."
	default:
		f.Verdict = None
		f.Summary = fmt.Sprintf("No rank holds the run up, in %s of %s on %s",
			steps, duration(t.perStep(t.Measured)), words.Count(j.size(), "rank"))
	}
	return f
}
