package diagnose_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/training/diagnose"
)

func linesOf(simulated *sim.Run, steps int) (lines []step.Line) {
	for range steps {
		for l := range simulated.Step {
			lines = append(lines, *l)
		}
	}
	return lines
}

func add(t testing.TB, run *diagnose.Run, lines ...step.Line) *diagnose.Run {
	t.Helper()
	for i := range lines {
		if err := lines[i].Check(); err != nil {
			t.Fatal(err)
		} else if err := run.Add(&lines[i]); err != nil {
			t.Fatal(err)
		}
	}
	return run
}

func judge(t *testing.T, lines []step.Line) *diagnose.Report {
	t.Helper()
	return add(t, &diagnose.Run{}, lines...).Judge(diagnose.Options{Final: true})
}

func asJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// want takes the verdict with its culprits, and parts of the report's JSON.
func want(t *testing.T, r *diagnose.Report, verdict string, parts ...string) {
	t.Helper()
	text := asJSON(r)
	isMissing := func(part string) bool { return !strings.Contains(text, part) }
	if fmt.Sprint(r.Verdict, " ", r.Culprits) != verdict || slices.ContainsFunc(parts, isMissing) {
		t.Errorf("want %s with %q:\n%s", verdict, parts, text)
	}
}

// slow makes the steps to which it applies take longer by a factor.
func slow(factor float64, applies func(rank int, step int64) bool) func(int, int64) float64 {
	return func(rank int, step int64) float64 {
		if applies(rank, step) {
			return factor
		}
		return 1
	}
}

func TestEachCause(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	slowFromStep100 := func(number int64) float64 {
		if number >= 100 {
			return 150
		}
		return 5
	}
	for name, c := range map[string]struct {
		run     sim.Run
		verdict string
		parts   []string
	}{
		"healthy": {
			run:     sim.Run{},
			verdict: "none []",
		},
		"rank": {
			run:     sim.Run{Slow: slow(1.3, func(r int, _ int64) bool { return r == 5 })},
			verdict: "rank [5]",
			parts:   []string{`"nodes":["sim0"]`, `"ongoing":true`},
		},
		"two ranks": {
			run:     sim.Run{Slow: slow(1.3, func(r int, _ int64) bool { return r == 5 || r == 20 })},
			verdict: "rank [5 20]",
		},
		"late onset": {
			run:     sim.Run{Slow: slow(1.2, func(r int, s int64) bool { return r == 5 && s >= 130 })},
			verdict: "rank [5]",
			parts:   []string{"since step 130"},
		},
		"burst": {
			run:     sim.Run{Slow: slow(1.8, func(r int, s int64) bool { return r == 6 && s >= 90 && s < 98 })},
			verdict: "rank [6]",
			parts:   []string{`"first_step":90,"last_step":97`, `"ongoing":false`},
		},
		"now and then": {
			run:     sim.Run{Slow: slow(1.5, func(r int, s int64) bool { return r == 3 && s%4 == 0 })},
			verdict: "rank [3]",
		},
		"node": {
			run:     sim.Run{Slow: slow(1.2, func(r int, _ int64) bool { return r/8 == 2 })},
			verdict: "node [16 17 18 19 20 21 22 23]",
			parts:   []string{"Node sim2"},
		},
		"uneven": {
			run:     sim.Run{Slow: func(int, int64) float64 { return 0.7 + 0.6*random.Float64() }},
			verdict: "data []",
			parts:   []string{`"other_findings":[]`},
		},
		"in turn": {
			run:     sim.Run{Slow: slow(1.5, func(r int, s int64) bool { return int64(r) == s*7%32 })},
			verdict: "data []",
			parts:   []string{`"other_findings":[]`},
		},
		"input": {
			run:     sim.Run{Input: 0.4},
			verdict: "data []",
			parts:   []string{`"phase":"data"`, "input-bound"},
		},
		"network": {
			run:     sim.Run{Transfer: slowFromStep100},
			verdict: "network []",
			parts:   []string{`"first_step":100`, "communication-bound", "slower-than-history"},
		},
		"all slower": {
			run:     sim.Run{Slow: slow(1.4, func(_ int, s int64) bool { return s >= 100 })},
			verdict: "none []",
			parts:   []string{"From step 100 to 199"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulated := sim.NewRun(7, 32)
			simulated.Slow = c.run.Slow
			simulated.Transfer = c.run.Transfer
			simulated.Input = max(c.run.Input, simulated.Input)
			want(t, judge(t, linesOf(simulated, 200)), c.verdict, c.parts...)
		})
	}
}

// A short form of bench/verdicts.
func TestStragglersAreNamedAndNobodyElse(t *testing.T) {
	for seed := range uint64(140) {
		ranks, culprit := 8<<(seed%7), -1
		simulated, run := sim.NewRun(seed, ranks), &diagnose.Run{}
		if seed%2 == 0 {
			culprit = int(seed) % ranks
			simulated.Bias[culprit] = 1.08
		}
		var report *diagnose.Report
		for range 50 {
			add(t, run, linesOf(simulated, 1)...).Settle()
			report = run.Judge(diagnose.Options{})
			if slices.ContainsFunc(report.Culprits, func(rank int) bool { return rank != culprit }) {
				t.Fatalf("seed %d: %s", seed, report.Summary)
			}
		}
		if (report.Verdict == diagnose.None) != (culprit < 0) {
			t.Errorf("seed %d: %s", seed, report.Summary)
		}
	}
}

func TestWanderingSpikesAccuseNobodyAmongFewRanks(t *testing.T) {
	for ranks := 2; ranks <= 8; ranks++ {
		random := rand.New(rand.NewPCG(uint64(ranks), 2))
		simulated := sim.NewRun(1, ranks)
		turn := 0
		simulated.Slow = slow(1.6, func(rank int, _ int64) bool {
			if rank == 0 {
				turn = random.IntN(ranks)
			}
			return rank == turn
		})
		want(t, judge(t, linesOf(simulated, 3000)), "data []", `"other_findings":[]`)
	}
}

func TestOrderRepeatsAndRestartsOfTheServerChangeNothing(t *testing.T) {
	for seed := range uint64(10) {
		simulated := sim.NewRun(seed, 16)
		simulated.Slow = slow(1.2, func(r int, s int64) bool { return r == 9 && s > 30 })
		lines, live := linesOf(simulated, 120), &diagnose.Run{}
		for some := range slices.Chunk(lines, 37) {
			add(t, add(t, live, some...), some[:5]...).Settle()
			saved, err := live.Save()
			if err == nil {
				live, err = diagnose.Load(saved, diagnose.Rules{})
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if live.Size() > 40_000 {
			t.Error("steps pile up:", live.Size())
		}
		whole := asJSON(judge(t, lines))
		lines = append(lines, lines[:500]...)
		rand.New(rand.NewPCG(seed, 3)).Shuffle(len(lines), func(i, j int) { lines[i], lines[j] = lines[j], lines[i] })
		for name, got := range map[string]string{
			"shuffled": asJSON(judge(t, lines)),
			"live":     asJSON(live.Judge(diagnose.Options{Final: true})),
		} {
			if got != whole {
				t.Fatalf("seed %d, %s:\n got %s\nwant %s", seed, name, got, whole)
			}
		}
	}
}

// steady is some steps of a run with no noise. change may be nil.
func steady(ranks int, first, last int64, length float64, change func(*step.Line)) (lines []step.Line) {
	for number := first; number <= last; number++ {
		for rank := range ranks {
			l := line(step.StepDone, rank, number, float64(number+1)*length)
			l.World = ranks
			l.Set(step.StepMS, length)
			l.Set(step.WaitMS, 5)
			if change != nil {
				change(&l)
			}
			lines = append(lines, l)
		}
	}
	return lines
}

// line is at some milliseconds into the run, by a clock that is ahead by a minute for each rank.
func line(kind step.Kind, rank int, number int64, ms float64) step.Line {
	return step.Line{
		Kind:     kind,
		Identity: step.Identity{Run: "r", Host: fmt.Sprint("n", rank), GPU: fmt.Sprint("GPU-", rank)},
		Rank:     rank,
		Step:     number,
		Time:     1_790_000_000_000 + int64(ms) + 60_000*int64(rank),
	}
}

// Scenario T2.
func TestOwnWorkNamesTheStraggler(t *testing.T) {
	for _, steps := range []int64{3, 100} {
		run := add(t, &diagnose.Run{}, steady(4, 1, steps, 360, func(l *step.Line) {
			if l.Rank != 1 {
				l.Set(step.WaitMS, 205)
			}
		})...)
		usd, _ := pricing.ParseCurrency("USD")
		rate := func(fleet.Time) *big.Rat { return big.NewRat(450, 1) }
		report := run.Judge(diagnose.Options{Final: true, Currency: usd, Rate: rate})
		want(t, report, "rank [1]", `"excess_ms":200`, `"slowdown":2.25`, `"share":1,`,
			fmt.Sprintf(`"gpu_seconds":"%g","cost":"%.2f"`, float64(8*steps)/10, float64(steps)/10))
	}
	want(t, judge(t, steady(4, 1, 100, 360, func(l *step.Line) {
		l.Values = step.Values{}
		l.Set(step.StepMS, 360)
	})), "unknown []", "cannot tell", `"slowdown":null`)
}

func TestTooLittleData(t *testing.T) {
	want(t, judge(t, steady(4, 0, 3, 100, nil)), "unknown []", "4 steps")
	want(t, judge(t, steady(4, 0, 50, 100, func(l *step.Line) { l.World = 8 })), "unknown []", "4 of the 8 ranks")
}

func TestStages(t *testing.T) {
	pipeline := func(work func(rank int) float64) *diagnose.Report {
		return judge(t, steady(8, 0, 30, 300, func(l *step.Line) {
			l.Stage = l.Rank / 2
			l.Set(step.WaitMS, 300-work(l.Rank))
		}))
	}
	want(t, pipeline(func(rank int) float64 { return 100 + 60*float64(rank/6) }),
		"stage [6 7]", `"stage":3`, "60% more", `"slowdown":1.1765`)
	want(t, pipeline(func(rank int) float64 { return 100 + 5*float64(rank/6) }), "none []")
	want(t, pipeline(func(rank int) float64 { return map[int]float64{2: 50, 6: 5, 7: 5}[rank] + 100 }),
		"rank [2]", `"other_findings":[]`)
}

func TestALinkThatIsSlowFromTheStart(t *testing.T) {
	run := add(t, &diagnose.Run{}, steady(8, 0, 30, 200, func(l *step.Line) {
		l.Set(step.WaitMS, 70)
		l.Set(step.AllReduce.Count(), 1)
		l.Set(step.AllReduce.Bytes(), 1e9)
	})...)
	link := func(gbps float64) diagnose.Options {
		rows := []step.LinkRow{{Bytes: 1 << 20, Bus: gbps}, {Bytes: 1 << 40, Bus: 1e4}}
		return diagnose.Options{Final: true, Link: &step.Link{Rows: rows}}
	}
	want(t, run.Judge(link(250)), "network []", "reach 25 GB/s on a link that gives 250", `"efficiency_score":0.1,`)
	want(t, run.Judge(link(25)), "none []", `"efficiency_score":1,`, `"allreduce_ops_per_sec":5,`)
}

func TestAdviceOnMemoryAndUse(t *testing.T) {
	with := func(memory func(*step.Line) float64) *diagnose.Report {
		return judge(t, steady(2, 0, 99, 1000, func(l *step.Line) {
			l.Set(step.GPUMemoryMB, memory(l))
			l.Set(step.TotalMemoryMB, 80_000)
			l.Set(step.GPUPercent, 95-60*float64(l.Step%2))
		}))
	}
	want(t, with(func(l *step.Line) float64 { return 40_100 + float64(100*l.Rank)*float64(l.Step) }),
		"none []", "Rank 1's memory grows by 100 MB a step, and runs out in about 300 steps")
	want(t, with(func(l *step.Line) float64 { return 40_000 + 9000*math.Floor(float64(l.Step)/50) }),
		"none []", `"advice":[]`)
	want(t, with(func(*step.Line) float64 { return 76_000 }), "none []", "memory-pressure")
	want(t, judge(t, steady(2, 0, 20, 100, func(l *step.Line) { l.Set(step.GPUPercent, 30) })),
		"none []", "low-gpu-use")
}

func TestTheSummaryEndsWithTheCost(t *testing.T) {
	// Two ranks lose half of each of 60 steps of a minute, which is one GPU-hour.
	report := judge(t, steady(2, 1, 60, 60_000, func(l *step.Line) {
		l.Set(step.WaitMS, 30_000*float64(l.Rank))
	}))
	want(t, report, "rank [0]", "takes 2.00x as long as it should: 1 GPU-hour.")

	// Stored reports may have the plural.
	report.Summary = "It is slow: 1 GPU-hours, 2.00 USD."
	usd, _ := pricing.ParseCurrency("USD")
	options := &diagnose.Options{Currency: usd, Rate: func(fleet.Time) *big.Rat { return big.NewRat(3, 1) }}
	report.Reprice(options, func(int) fleet.Time { return 0 })
	want(t, report, "rank [0]", `"It is slow: 1 GPU-hour, 3.00 USD."`)
}
