// Command verdicts measures how soon stragglers are named in simulated runs, and how often healthy
// runs accuse anyone, beside a z-score rule. Every run is judged after every step.
package main

import (
	"flag"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"sync"
	"text/tabwriter"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/training/diagnose"
)

func main() {
	healthy := flag.Int("healthy", 3000, "healthy runs")
	steps := flag.Int("steps", 200, "steps of each of those")
	slowed := flag.Int("slowed", 500, "runs for each excess")
	seed := flag.Uint64("seed", 1_000_000, "of the first run")
	flag.Parse()
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "runs\tcount\tgputally: named\tmedian steps\taccused another\tother verdict\tz-score: named\taccused another")
	show := func(name string, t trial, count int) {
		all := t.repeat(*seed, count)
		fmt.Fprintf(out, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\n", name, count, len(all.delays), append(all.delays, 0)[len(all.delays)/2], all.wrong, all.other, all.peerNamed, all.peerWrong)
	}
	show("healthy", trial{steps: *steps}, *healthy)
	for _, onset := range []int{0, 60} {
		for _, excess := range []float64{0.08, 0.07, 0.06, 0.05, 0.045} {
			show(fmt.Sprintf("%.1f%% from step %d", 100*excess, onset), trial{excess, onset, onset + 50}, *slowed)
		}
	}
	_ = out.Flush() // there is nowhere else to say it
}

// trial has a rank that, from a step on, works longer than the mean of its peers by excess, whatever its bias was.
type trial struct {
	excess       float64
	onset, steps int
}

type outcome struct {
	delays                             []int
	wrong, other, peerNamed, peerWrong int
}

func (t trial) repeat(seed uint64, count int) (all outcome) {
	var mutex sync.Mutex
	var working sync.WaitGroup
	for worker, workers := 0, runtime.NumCPU(); worker < workers; worker++ {
		working.Go(func() {
			for i := worker; i < count; i += workers {
				o := t.run(seed+uint64(i), 8<<(i/2%10))
				mutex.Lock()
				all = outcome{append(all.delays, o.delays...), all.wrong + o.wrong, all.other + o.other, all.peerNamed + o.peerNamed, all.peerWrong + o.peerWrong}
				mutex.Unlock()
			}
		})
	}
	working.Wait()
	slices.Sort(all.delays)
	return all
}

func (t trial) run(seed uint64, ranks int) (o outcome) {
	simulated, run, culprit := sim.NewRun(seed, ranks), &diagnose.Run{}, -1
	if t.excess > 0 {
		culprit = int(seed * 7919 % uint64(ranks))
		simulated.Slow = func(rank int, number int64) float64 {
			if rank != culprit || number < int64(t.onset) {
				return 1
			}
			return (1 + t.excess) / simulated.Bias[rank]
		}
	}
	peer := newZScore(ranks)
	for number := range t.steps {
		for line := range simulated.Step {
			_ = run.Add(line) // there is one attempt
			peer.add(line)
		}
		run.Settle()
		report := run.Judge(diagnose.Options{})
		for _, f := range append(report.Others, report.RunFinding) {
			for _, rank := range f.Culprits {
				if rank != culprit || number < t.onset {
					o.wrong = 1
				} else if o.delays == nil {
					o.delays = []int{number - t.onset + 1}
				}
			}
			if len(f.Culprits) == 0 && f.Verdict != diagnose.None && f.Verdict != diagnose.Unknown {
				o.other = 1
			}
		}
		for rank := range peer.accused {
			if rank != culprit || number < t.onset {
				o.peerWrong = 1
			} else {
				o.peerNamed = 1
			}
		}
	}
	return o
}

// zScore accuses a rank whose own work lies 2.5 standard deviations over the ranks' mean in five steps running.
type zScore struct {
	own    []float64 // 0 is missing
	streak []int
}

func newZScore(ranks int) *zScore { return &zScore{make([]float64, ranks), make([]int, ranks)} }

func (z *zScore) add(l *step.Line) {
	z.own[l.Rank] = l.Get(step.StepMS) - l.Get(step.WaitMS) - l.Get(step.CheckpointMS)
}

func (z *zScore) accused(yield func(int) bool) {
	var n, sum, squares float64
	for _, own := range z.own {
		n, sum, squares = n+math.Ceil(min(own, 1)), sum+own, squares+own*own
	}
	bar := sum/n + 2.5*math.Sqrt(squares/n-sum*sum/n/n)
	defer clear(z.own)
	for rank, own := range z.own {
		if own > bar {
			z.streak[rank]++
		} else if own > 0 {
			z.streak[rank] = 0
		}
		if z.streak[rank] >= 5 && !yield(rank) {
			return
		}
	}
}
