package diagnose_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// stall is 500 steps of 2 s, and then heartbeats each second. say returns false for a rank that is silent.
func stall(ranks, seconds int, say func(l *step.Line, second int) bool) []step.Line {
	lines := steady(ranks, 0, 500, 2000, nil)
	for second := 1; second <= seconds; second++ {
		for rank := range ranks {
			if l := line(step.Heartbeat, rank, 501, 1000*float64(1002+second)); say(&l, second) {
				lines = append(lines, l)
			}
		}
	}
	return lines
}

func in(phases ...string) func(*step.Line, int) bool {
	return func(l *step.Line, _ int) bool {
		l.Phase = phases[min(l.Rank, len(phases)-1)]
		l.Stack = "train.py:1 in main\ntrain.py:9 in " + l.Phase
		return l.Phase != "silent"
	}
}

// Scenario T1.
func TestAHangIsDatedFromTheLastStep(t *testing.T) {
	want(t, judge(t, stall(4, 1200, func(l *step.Line, _ int) bool {
		l.Set(step.GPUPercent, 100)
		return true
	})), "hang []", `"gpu_seconds":"4800"`, `"hung":"4800"`, `"productive":"4008"`, `"first_step":501`)
}

func TestAHangIsCalledWithinThirtySecondsOrThreeSteps(t *testing.T) {
	want(t, judge(t, stall(4, 26, in("forward", "wait"))), "none []")
	want(t, judge(t, stall(4, 28, in("forward", "wait"))), "hang [0]", `"waiting":[1,2,3]`, `"phase":"forward"`,
		`"stacks":[{"ranks":[0],"frames":["train.py:1 in main","train.py:9 in forward"],"role":"culprit"},{"ranks":[1,2,3]`)
	for seconds, verdict := range map[float64]string{150: "none []", 180: "hang []"} {
		want(t, judge(t, append(steady(1, 0, 19, 60_000, nil), line(step.Heartbeat, 0, 20, 1000*(1200+seconds)))), verdict)
	}
}

func TestWhoNeverArrived(t *testing.T) {
	entered := func(counts ...float64) func(*step.Line, int) bool {
		return func(l *step.Line, _ int) bool {
			l.Phase = "backward" // as on a GPU, where the host has run ahead
			l.Set(step.CollectivesEntered, counts[l.Rank])
			return true
		}
	}
	want(t, judge(t, stall(4, 40, entered(9, 9, 8, 9))), "hang [2]")
	want(t, judge(t, stall(4, 40, in("wait", "silent", "wait"))), "hang [1]", "went silent")
	want(t, judge(t, stall(4, 40, in("wait"))), "hang []", "Every rank entered")
	// One that has arrived, and then cannot reach the server, is not to blame.
	want(t, judge(t, stall(4, 40, func(l *step.Line, second int) bool {
		return in("data", "wait")(l, 0) && (l.Rank != 3 || second < 5)
	})), "hang [0]")
}

// Scenario T5.
func TestTimeoutsNameTheRankThatIsSilent(t *testing.T) {
	for _, kind := range []step.Kind{step.Heartbeat, step.Exit} {
		for _, at := range []int{1, 600} {
			want(t, judge(t, stall(4, at, func(l *step.Line, second int) bool {
				l.Kind, l.Error = kind, "Watchdog caught collective operation timeout"
				return l.Rank != 2 && second == at
			})), "hang [2]", `"nodes":["n2"],"gpus":["GPU-2"]`, `"waiting":[0,1,3]`)
		}
	}
}

func TestEndings(t *testing.T) {
	ending := func(codes ...float64) *diagnose.Report {
		return judge(t, stall(4, 1, func(l *step.Line, _ int) bool {
			l.Kind = step.Exit
			l.Set(step.ExitCode, codes[l.Rank])
			return true
		}))
	}
	want(t, ending(0, 0, 0, 0), "none []")
	want(t, ending(-15, -15, -15, -15), "none []")
	want(t, ending(-15, -9, -15, -15), "hang [1]", "signal 9")
	want(t, ending(1, 1, 1, 1), "none []", "The run failed")
	leaves := func(others string) func(*step.Line, int) bool {
		return func(l *step.Line, second int) bool {
			l.Phase = others
			if l.Rank == 3 {
				l.Kind, l.Phase = step.Exit, ""
			}
			return l.Rank != 3 || second == 1
		}
	}
	want(t, judge(t, stall(4, 100, leaves("other"))), "none []")
	want(t, judge(t, stall(4, 100, leaves("wait"))), "hang [3]")
}

func TestWhatIsNoHang(t *testing.T) {
	for _, phase := range []string{"checkpoint", "eval", "compile"} {
		want(t, judge(t, stall(4, 1700, in(phase, "wait"))), "none []")
		want(t, judge(t, stall(4, 1900, in(phase, "wait"))), "hang [0]")
	}
	want(t, judge(t, stall(4, 300, func(l *step.Line, second int) bool {
		l.Set(step.Progress, float64(second*min(l.Rank, 1)))
		return true
	})), "none []")
	want(t, judge(t, []step.Line{line(step.Heartbeat, 0, 0, 0), line(step.Heartbeat, 0, 0, 600_000)}), "unknown []", `"starting":"600"`)
	// Nothing was heard for an hour, and the steps of that time are lost.
	want(t, judge(t, append(steady(4, 0, 99, 2000, nil), steady(4, 1900, 1999, 2000, nil)...)), "none []", `"hung":"0"`, `"unknown":"14400"`)
}

// Scenario T3, and the same for a stall that ends.
func TestPausesThatEnd(t *testing.T) {
	for _, c := range []struct {
		phase, verdict, during string
		after                  []string
	}{
		{"checkpoint", "none []", `"checkpoint":"4320"`, []string{`"checkpoint":"4320"`}},
		{"wait", "hang []", `"hung":"4320"`, []string{`"unknown":"4320"`, "paused for 9 minutes at step 501, and then went on"}},
	} {
		for _, withinTheStep := range []bool{false, true} {
			run := &diagnose.Run{Rules: diagnose.Rules{Hang: 5 * time.Minute}}
			add(t, run, stall(8, 540, in(c.phase))...).Settle()
			want(t, run.Judge(diagnose.Options{}), c.verdict, c.during)

			add(t, run, steady(8, 501, 520, 2000, func(l *step.Line) {
				l.Time += 540_000
				if withinTheStep && l.Step == 501 {
					l.Set(step.StepMS, 542_000)
				}
			})...).Settle()
			report := run.Judge(diagnose.Options{})
			want(t, report, "none []", append(c.after, `"hung":"0"`, `"productive":"8336"`)...)
			if losses := report.Losses()[0].List; len(losses) > 0 {
				t.Error("the books get", losses)
			}
		}
	}
}

// Ranks report in turn, so for a moment some are still in the pause that others have ended.
func TestAPauseIsNoHangWhileItsEndIsBeingReported(t *testing.T) {
	for _, withinTheStep := range []bool{false, true} {
		lines := append(stall(4, 540, in("eval", "wait")), steady(2, 501, 501, 2000, func(l *step.Line) {
			l.Time += 540_000
			if withinTheStep {
				l.Set(step.StepMS, 542_000)
			}
		})...)
		want(t, judge(t, lines), "none []", `"hung":"0"`)
		slices.Reverse(lines)
		want(t, judge(t, lines), "none []", `"hung":"0"`)
	}
}

// With scenario T4.
func TestGoodputAcrossRestarts(t *testing.T) {
	attempt := func(number, first, last int64, tokens float64) []step.Line {
		lines := steady(4, first, last, 1000, func(l *step.Line) {
			l.Set(step.Tokens, tokens+50_000*float64(l.Step-first))
			l.Set(step.DataMS, 100)
			if l.Step > 60 {
				l.Time += 10_000
			} else if l.Step == 60 && number == 0 {
				l.Time += 10_000
				l.Set(step.CheckpointMS, 10_000)
				l.Set(step.StepMS, 11_000)
			}
		})
		for rank := range 4 {
			lines = append(lines, line(step.Heartbeat, rank, 0, float64(lines[0].Time-line(step.Heartbeat, 0, 0, 0).Time)-31_000))
		}
		for i := range lines {
			lines[i].Attempt, lines[i].Time = number, lines[i].Time+1_000_000*number
		}
		return lines
	}
	// The second attempt counts its steps on from the checkpoint, or from zero.
	for _, first := range []int64{0, 61} {
		redone := map[int64]string{0: "144", 61: "140.4"}[first]
		want(t, judge(t, slices.Concat(attempt(0, 0, 99, 0), attempt(1, first, first+49, 3e6))), "none []", `"attempts":2`,
			`"total":"880"`, `"starting":"240","input_stall":"60"`, `"checkpoint":"40"`, `"redone":"`+redone+`"`, `"tokens":5450000`)
	}
	want(t, judge(t, attempt(1, 100, 110, 1e9)), "none []", `"tokens":500000,"tokens_per_second":50000`)
}
