// Package sim makes simulated training runs and fleets that know their own truth, for tests,
// benchmarks and the demo.
package sim

import (
	"math/rand/v2"
	"strconv"

	"github.com/gputally/gputally/internal/model/step"
)

// Run is a synchronous job whose ranks work for about 100 ms a step. Its work has 1.5% of noise
// and 1% of fixed bias between ranks, both as deviations of a normal distribution. It has warm-up,
// checkpoints, rare long pauses, missing lines and skewed clocks.
type Run struct {
	Ranks int
	// Slow, if it is set, multiplies a rank's work in a step.
	Slow func(rank int, step int64) float64
	// Transfer, if it is set, is the milliseconds that a step's collectives take. Default: 5.
	Transfer func(step int64) float64
	// Input is the part of the work that is waiting for data. Default: 3%.
	Input float64
	// Bias is each rank's factor.
	Bias []float64

	random *rand.Rand
	skews  []int64
	hosts  []string
	work   []float64
	number int64
	warmUp int64
	clock  float64
}

// New draws a run from a seed. It has eight ranks on each host.
func New(seed uint64, ranks int) *Run {
	r := &Run{Ranks: ranks, Input: 0.03, random: rand.New(rand.NewPCG(seed, 6)), work: make([]float64, ranks), clock: 1_790_000_000_000}
	r.warmUp = 1 + r.random.Int64N(5)
	for rank := range ranks {
		r.Bias = append(r.Bias, 1+0.01*r.random.NormFloat64())
		if rank%8 == 0 {
			r.skews, r.hosts = append(r.skews, r.random.Int64N(120_000)-60_000), append(r.hosts, "sim"+strconv.Itoa(rank/8))
		}
	}
	return r
}

// Step yields the lines of the next step. Each is valid only during the call.
func (r *Run) Step(yield func(*step.Line) bool) {
	slowest, checkpoint, transfer := 0.0, 0.0, 5*(1+0.05*r.random.NormFloat64())
	for rank := range r.work {
		if r.work[rank] = 100 * r.Bias[rank] * (1 + 0.015*r.random.NormFloat64()); r.number < r.warmUp {
			r.work[rank] *= 2 + 8*r.random.Float64()
		} else if r.Slow != nil {
			r.work[rank] *= r.Slow(rank, r.number)
		}
	}
	if r.random.IntN(50) == 0 {
		r.work[r.random.IntN(r.Ranks)] += 200 + 2000*r.random.Float64()
	}
	if r.number%40 == 39 {
		checkpoint = 3000
	}
	if r.Transfer != nil {
		transfer *= r.Transfer(r.number) / 5
	}
	for _, work := range r.work {
		slowest = max(slowest, work)
	}
	length := max(slowest, r.work[0]+checkpoint) + transfer
	r.clock, r.number = r.clock+length, r.number+1
	l := step.Line{Identity: step.Identity{Run: "simulated", World: r.Ranks}, Step: r.number - 1}
	for rank, work := range r.work {
		l.Rank, l.Host, l.Time, l.Values = rank, r.hosts[rank/8], int64(r.clock)+r.skews[rank/8], step.Values{}
		l.Set(step.StepMS, length)
		l.Set(step.DataMS, r.Input*work)
		l.Set(step.ForwardMS, (1-r.Input)*0.35*work)
		l.Set(step.BackwardMS, (1-r.Input)*0.65*work)
		// Only every other checkpoint says that it is one.
		if l.Set(step.WaitMS, length-work); rank == 0 && checkpoint > 0 {
			if l.Set(step.WaitMS, length-work-checkpoint); l.Step%80 == 39 {
				l.Set(step.CheckpointMS, checkpoint)
			}
		}
		if r.random.IntN(200) > 0 && !yield(&l) {
			return
		}
	}
}
