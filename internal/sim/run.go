package sim

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/model/step"
)

// These describe a Run. Times are in milliseconds.
const (
	runStartTime       = 1_790_000_000_000 // Unix time, in September 2026
	runRanksPerHost    = 8
	runWork            = 100
	runTransfer        = 5
	runMaxClockSkew    = 60_000
	runCheckpointTime  = 3000
	runCheckpointEvery = 40  // steps
	runPauseOneIn      = 50  // steps
	runLostLineOneIn   = 200 // lines
)

// Run is a synchronous training job whose ranks work for about 100 ms a step. The work has 1.5% of
// noise, and a fixed bias of 1% between ranks, both as standard deviations. The run also has what
// makes real ones hard to judge: warm-up, checkpoints, rare long pauses, lost lines and skewed clocks.
type Run struct {
	Ranks int
	// Slow, if it is set, returns a factor for a rank's work in a step.
	Slow func(rank int, step int64) float64
	// Transfer, if it is set, returns the milliseconds that a step's collectives take. The default is 5.
	Transfer func(step int64) float64
	// Input is the part of the work that is waiting for data. The default is 0.03.
	Input float64
	// Bias is each rank's fixed factor.
	Bias []float64

	random      *rand.Rand
	hosts       []runHost
	warmUpSteps int64
	work        []float64 // of each rank, in the current step
	nextStep    int64
	clock       float64
}

type runHost struct {
	name      string
	clockSkew int64
}

// NewRun draws a run from a seed. It has eight ranks on each host.
func NewRun(seed uint64, ranks int) *Run {
	r := &Run{
		Ranks:  ranks,
		Input:  0.03,
		random: rand.New(rand.NewPCG(seed, 6)),
		work:   make([]float64, ranks),
		clock:  runStartTime,
	}
	r.warmUpSteps = 1 + r.random.Int64N(5)
	for rank := range ranks {
		r.Bias = append(r.Bias, 1+0.01*r.random.NormFloat64())
		if rank%runRanksPerHost == 0 {
			r.hosts = append(r.hosts, runHost{
				name:      "sim" + strconv.Itoa(len(r.hosts)),
				clockSkew: r.random.Int64N(2*runMaxClockSkew) - runMaxClockSkew,
			})
		}
	}
	return r
}

// Step yields the lines of the next step. Each is valid only during the call of yield.
func (r *Run) Step(yield func(*step.Line) bool) {
	number := r.nextStep
	r.nextStep++

	transfer := runTransfer * (1 + 0.05*r.random.NormFloat64())
	r.drawWork(number)
	if r.Transfer != nil {
		transfer *= r.Transfer(number) / runTransfer
	}
	// Rank 0 writes the checkpoints, and only every other one is reported as such.
	checkpoint := 0.0
	if number%runCheckpointEvery == runCheckpointEvery-1 {
		checkpoint = runCheckpointTime
	}
	reportsCheckpoint := number%(2*runCheckpointEvery) == runCheckpointEvery-1
	length := max(slices.Max(r.work), r.work[0]+checkpoint) + transfer
	r.clock += length

	line := step.Line{Identity: step.Identity{Run: "simulated", World: r.Ranks}, Step: number}
	for rank, work := range r.work {
		host := r.hosts[rank/runRanksPerHost]
		line.Rank = rank
		line.Host = host.name
		line.Time = int64(r.clock) + host.clockSkew
		line.Values = step.Values{}
		line.Set(step.StepMS, length)
		line.Set(step.DataMS, r.Input*work)
		line.Set(step.ForwardMS, (1-r.Input)*0.35*work)
		line.Set(step.BackwardMS, (1-r.Input)*0.65*work)

		wait := length - work
		if rank == 0 {
			wait -= checkpoint
			if reportsCheckpoint {
				line.Set(step.CheckpointMS, checkpoint)
			}
		}
		line.Set(step.WaitMS, wait)

		isLost := r.random.IntN(runLostLineOneIn) == 0
		if !isLost && !yield(&line) {
			return
		}
	}
}

// drawWork sets how long each rank works in a step.
func (r *Run) drawWork(number int64) {
	for rank := range r.work {
		work := runWork * r.Bias[rank] * (1 + 0.015*r.random.NormFloat64())
		switch {
		case number < r.warmUpSteps:
			work *= 2 + 8*r.random.Float64()
		case r.Slow != nil:
			work *= r.Slow(rank, number)
		}
		r.work[rank] = work
	}
	if r.random.IntN(runPauseOneIn) == 0 {
		pausedRank := r.random.IntN(r.Ranks)
		r.work[pausedRank] += 200 + 2000*r.random.Float64()
	}
}
