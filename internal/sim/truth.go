package sim

import (
	"math/big"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Truth is what happened in a window. It is worked out from the plan, and shares no code with the
// ledger. Amounts are GPU-seconds and dollars.
type Truth struct {
	Capacity, Unavailable, Starting *big.Rat
	Allocated, Cost                 map[string]*big.Rat // by account
}

func gpuSeconds(share fleet.Share, span fleet.Span) *big.Rat {
	if span.Empty() {
		return new(big.Rat)
	}
	return big.NewRat(int64(share)*int64(span.Length()), int64(fleet.OneGPU)*1000)
}

func addTo(sum, more *big.Rat) *big.Rat {
	if sum == nil {
		return more
	}
	return sum.Add(sum, more)
}

// Truth returns that of a window that starts no earlier than the fleet does.
func (f *Fleet) Truth(window fleet.Span) Truth {
	f.plan(window.To)
	t := Truth{gpuSeconds(f.gpus(), window), new(big.Rat), new(big.Rat), map[string]*big.Rat{}, map[string]*big.Rat{}}
	for _, o := range f.outages {
		addTo(t.Unavailable, gpuSeconds(fleet.Share(len(o.node.gpus))*fleet.OneGPU, o.Clip(window)))
	}
	for _, a := range f.attempts {
		held := a.held().Clip(window)
		if held.Empty() {
			continue
		}
		seconds := gpuSeconds(a.asks, held)
		t.Cost[a.team.name] = addTo(t.Cost[a.team.name], new(big.Rat).Mul(seconds, big.NewRat(a.pool.cents, 100*3600)))
		t.Allocated[a.team.name] = addTo(t.Allocated[a.team.name], seconds)
		addTo(t.Starting, gpuSeconds(a.asks, held.Clip(fleet.Span{From: a.start, To: a.running})))
		for _, o := range f.outages {
			for _, g := range a.gpus {
				if g.node == o.node { // a job on a drained node runs on
					t.Unavailable.Sub(t.Unavailable, gpuSeconds(a.each(), o.Clip(held)))
				}
			}
		}
	}
	return t
}

// Blame is a job and a kind of finding.
type Blame struct{ Job, Kind string }

// Injected is time that was lost on purpose.
type Injected struct {
	GPUSeconds float64
	// Node is the one at fault, if one is.
	Node string
}

// Losses returns those of all attempts that have started, to their ends.
func (f *Fleet) Losses() map[Blame]Injected {
	losses := map[Blame]Injected{}
	for _, a := range slices.DeleteFunc(slices.Clone(f.attempts), func(a *attempt) bool { return a.start == fleet.Forever || a.trouble == healthy }) {
		kind, lost, part := a.loss()
		seconds, _ := gpuSeconds(a.asks, lost).Float64()
		blame := Blame{strconv.Itoa(a.job), kind}
		sum := Injected{GPUSeconds: losses[blame].GPUSeconds + part*seconds}
		if a.trouble == hardwareFault || a.trouble == straggler {
			sum.Node = a.culpritGPU().node.name
		}
		losses[blame] = sum
	}
	return losses
}

// loss returns a span, and the part of it that was lost.
func (a *attempt) loss() (kind string, _ fleet.Span, part float64) {
	lost, c := fleet.Span{From: a.onset, To: a.end}, &a.course
	switch a.trouble {
	case idle:
		return "idle", lost, 1
	case partialUse:
		return "partial_use", lost, 1 - a.severity/float64(len(a.gpus))
	case oversized: // it fits a seventh
		return "oversized", lost, 6.0 / 7
	case slowStart:
		return "slow_start", fleet.Span{From: a.start, To: a.running}, 1
	case crashLoop:
		return "crash_loop", lost, 1
	case straggler:
		return "straggler", lost, float64(c.extra) / float64(c.usual+c.extra)
	case inputStall:
		return "input_stall", lost, a.severity
	case hang:
		return "hang", lost, 1
	}
	return "fault", fleet.Span{From: max(a.saved(), a.running), To: a.end}, 1
}
