package diagnose_test

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// onGPUs has every host past the collectives that it has launched, as NCCL's calls return at once.
func onGPUs(entered ...float64) func(*step.Line, int) bool {
	return func(l *step.Line, _ int) bool {
		l.Phase = "other"
		l.Set(step.CollectivesEntered, entered[l.Rank])
		return true
	}
}

func endedBy(lines []step.Line, second int, codes ...float64) []step.Line {
	for rank, code := range codes {
		l := line(step.Exit, rank, -1, 1000*float64(1002+second))
		l.Set(step.ExitCode, code)
		lines = append(lines, l)
	}
	return lines
}

func TestARankThatTheWatchdogAbortsIsNotToBlame(t *testing.T) {
	for _, seconds := range []int{10, 600} {
		want(t, judge(t, endedBy(stall(4, seconds, onGPUs(9, 9, 8, 9)), seconds, -6, -15, -15, -15)), "hang [2]", "watchdog")
		want(t, judge(t, endedBy(stall(4, seconds, onGPUs(9, 9, 8, 9)), seconds, -6, -6, -9, -6)), "hang [2]")
		want(t, judge(t, endedBy(stall(4, seconds, onGPUs(9, 9, 9, 9)), seconds, -6, -15, -15, -15)), "hang []", "points to the network")
		want(t, judge(t, endedBy(stall(4, seconds, onGPUs(9, 9, 9, 9)), seconds, -6, -6, -6, -6)), "hang []", "points to the network")
	}
	// An abort that comes with no stall before it is the rank's own.
	want(t, judge(t, endedBy(stall(4, 1, onGPUs(9, 9, 9, 9)), 1, -6, -15, -15, -15)), "hang [0]", "died")
}

func TestWhoWaitsForWhom(t *testing.T) {
	for name, c := range map[string]struct {
		channels []string
		verdict  string
		summary  string
	}{
		"a pipeline":  {[]string{"0>1=8 1>0=7", "0>1=8 1>0=6 1>2=7 2>1=6", "1>2=8 2>1=6 2>3=7", "2>3=8"}, "hang [1]", "never arrived"},
		"a mesh":      {[]string{"t0=9 d0=4", "t0=9 d1=5", "t1=9 d0=4", "t1=8 d1=4"}, "hang [3]", "never arrived"},
		"a long wait": {[]string{"t0=9 d0=5", "t0=9 d1=5", "t1=9 d0=4", "t1=8 d1=4"}, "hang [3]", "never arrived"},
		"a deadlock":  {[]string{"a=2 b=1", "a=1 b=2"}, "hang []", "wait for each other"},
	} {
		t.Run(name, func(t *testing.T) {
			want(t, judge(t, stall(len(c.channels), 40, func(l *step.Line, _ int) bool {
				l.Phase = "backward"
				l.Channels = c.channels[l.Rank]
				return true
			})), c.verdict, c.summary)
		})
	}
}

func TestPausesBetweenSteps(t *testing.T) {
	// A phase that starts with + is between steps.
	pause := func(phases ...string) *diagnose.Report {
		return add(t, &diagnose.Run{}, stall(len(phases), 100, func(l *step.Line, _ int) bool {
			phase, between := strings.CutPrefix(phases[l.Rank], "+")
			l.Phase = phase
			l.Set(step.Progress, 7)
			if between {
				l.Set(step.BetweenSteps, 1)
			}
			return true
		})...).Judge(diagnose.Options{})
	}
	want(t, pause("other", "+wait", "+wait"), "none []")
	want(t, pause("+other", "+other"), "none []")
	want(t, pause("+wait", "other", "+wait"), "hang [1]")
	want(t, pause("wait", "+other"), "hang [1]")
	want(t, pause("+wait", "+wait"), "hang []")
}

func TestAnEvaluationIsHeldAgainstThoseBeforeIt(t *testing.T) {
	evaluate := func(seconds int, earlierMS float64, phases ...string) *diagnose.Report {
		lines := stall(2, seconds, func(l *step.Line, second int) bool {
			l.Set(step.Progress, 7)
			return in(phases...)(l, second)
		})
		for i := range lines {
			if lines[i].Kind == step.StepDone && lines[i].Step == 100 && earlierMS > 0 {
				lines[i].Set(step.EvalMS, earlierMS)
			}
		}
		return judge(t, lines)
	}
	want(t, evaluate(45, 1000, "eval", "eval wait"), "hang [0]", "at most 1 s before")
	want(t, evaluate(200, 60_000, "eval", "eval wait"), "hang [0]")
	want(t, evaluate(45, 0, "eval wait", "eval"), "hang [1]")
	want(t, evaluate(20, 0, "eval", "eval wait"), "none []")
	want(t, evaluate(45, 0, "eval", "eval wait"), "unknown []", "end in a pause of 45 s")
}

func TestPeriodicWork(t *testing.T) {
	for _, ranks := range []int{2, 3, 64} {
		for _, steps := range []int{35, 200} {
			simulated := sim.NewRun(7, ranks)
			simulated.Slow = slow(3, func(rank int, number int64) bool { return rank == 0 && number%10 == 9 })
			want(t, judge(t, linesOf(simulated, steps)), "rank [0]", "periodic work", "every 10 steps", `"other_findings":[]`)
		}
	}
}

func TestStagesAreLearntFromWhoReceivesFromWhom(t *testing.T) {
	pipeline := func(work func(stage int, number int64) float64) *diagnose.Report {
		return judge(t, steady(3, 0, 199, 1000, func(l *step.Line) {
			l.Set(step.WaitMS, 1000-work(l.Rank, l.Step))
			if l.Rank > 0 {
				l.Set(step.Upstream, float64(l.Rank-1))
			}
		}))
	}
	want(t, pipeline(func(int, int64) float64 { return 500 }), "none []")
	want(t, pipeline(func(stage int, _ int64) float64 { return []float64{500, 500, 800}[stage] }), "stage [2]", `"stage":2`)
	want(t, pipeline(func(stage int, number int64) float64 {
		if stage == 1 && number >= 150 {
			return 800
		}
		return 500
	}), "rank [1]", "60% slower than at first", "since step 150", `"other_findings":[]`)
}

func TestHiddenWaitsAreNoAllClear(t *testing.T) {
	want(t, judge(t, steady(2, 0, 99, 1000, func(l *step.Line) { l.Set(step.HiddenWaits, 1) })), "unknown []", "compiled graph")
}
