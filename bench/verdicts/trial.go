package main

import (
	"runtime"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// trial is a kind of simulated run. From the step onset on, one rank works longer than the mean of its peers by the
// fraction excess, whatever its own bias was. A trial with no excess is a healthy run.
type trial struct {
	excess float64
	onset  int
	steps  int
}

// outcome is what gputally and the peer, which is the z-score rule, said at any time during one run.
type outcome struct {
	// delay is the number of slow steps after which gputally named the straggler, or 0 if it never did.
	delay          int
	accusedAnother bool
	// otherVerdict is set if gputally found a problem that it blamed on no rank.
	otherVerdict       bool
	peerNamed          bool
	peerAccusedAnother bool
}

// tally counts the runs that had each outcome.
type tally struct {
	runs int
	// delays has an entry for each run whose straggler gputally named.
	delays             []int
	accusedAnother     int
	otherVerdict       int
	peerNamed          int
	peerAccusedAnother int
}

func (t *tally) add(o outcome) {
	t.runs++
	if o.delay > 0 {
		t.delays = append(t.delays, o.delay)
	}
	if o.accusedAnother {
		t.accusedAnother++
	}
	if o.otherVerdict {
		t.otherVerdict++
	}
	if o.peerNamed {
		t.peerNamed++
	}
	if o.peerAccusedAnother {
		t.peerAccusedAnother++
	}
}

// medianDelay is 0 if no straggler was named.
func (t *tally) medianDelay() int {
	if len(t.delays) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(t.delays))[len(t.delays)/2]
}

// repeat simulates count runs on all cores. The runs have 8, 16, and so on up to 4,096 ranks, two of each size in turn.
func (t trial) repeat(firstSeed uint64, count int) tally {
	outcomes := make([]outcome, count)
	workers := runtime.NumCPU()
	var working sync.WaitGroup
	for worker := range workers {
		working.Go(func() {
			for i := worker; i < count; i += workers {
				ranks := 8 << (i / 2 % 10)
				outcomes[i] = t.run(firstSeed+uint64(i), ranks)
			}
		})
	}
	working.Wait()

	var total tally
	for _, o := range outcomes {
		total.add(o)
	}
	return total
}

// run simulates one run, and has gputally and the peer judge it after every step.
func (t trial) run(seed uint64, ranks int) outcome {
	simulated := sim.NewRun(seed, ranks)
	const scatter = 7919 // This prime spreads the stragglers of consecutive seeds over the ranks.
	straggler := int(seed * scatter % uint64(ranks))
	hasStraggler := t.excess > 0
	isSlow := func(rank, step int) bool { return hasStraggler && rank == straggler && step >= t.onset }
	if hasStraggler {
		simulated.Slow = func(rank int, step int64) float64 {
			if !isSlow(rank, int(step)) {
				return 1
			}
			return (1 + t.excess) / simulated.Bias[rank]
		}
	}

	var result outcome
	run := &diagnose.Run{}
	peer := newZScore(ranks)
	for step := range t.steps {
		for line := range simulated.Step {
			_ = run.Add(line) // Add cannot fail, because the run has only one attempt.
			peer.add(line)
		}
		run.Settle()
		report := run.Judge(diagnose.Options{})
		for _, finding := range append(report.Others, report.RunFinding) {
			for _, rank := range finding.Culprits {
				if !isSlow(rank, step) {
					result.accusedAnother = true
				} else if result.delay == 0 {
					result.delay = step - t.onset + 1
				}
			}
			isProblem := finding.Verdict != diagnose.None && finding.Verdict != diagnose.Unknown
			if isProblem && len(finding.Culprits) == 0 {
				result.otherVerdict = true
			}
		}
		for _, rank := range peer.finishStep() {
			if isSlow(rank, step) {
				result.peerNamed = true
			} else {
				result.peerAccusedAnother = true
			}
		}
	}
	return result
}
