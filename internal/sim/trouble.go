package sim

import (
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// trouble is what goes wrong with an attempt.
type trouble int

const (
	healthy trouble = iota
	idle
	partialUse
	oversized
	slowStart
	crashLoop
	straggler
	inputStall
	hang
	hardwareFault
	ownFault
)

// fate is how an attempt goes.
type fate struct {
	trouble trouble
	// onset is when the trouble starts, or else Forever.
	onset fleet.Time
	// culprit is a rank, which is also a place among the attempt's GPUs.
	culprit int
	// severity is the part of a step that is added or waited, or the GPUs that are used.
	severity float64
	repaired fleet.Time

	// A healthy job may look suspect: it pauses for some minutes, or its GPU reports a harmless Xid.
	lull        fleet.Span
	harmlessXid fleet.Time

	shown        bool    // in the showcase
	busy, memory float64 // percent
	course       course  // has no steps unless the job reports them
}

func (a *attempt) culpritGPU() *gpu { return a.gpus[a.culprit] }

const (
	showcaseLead = 10 * fleet.Hour
	// shownFor is how long before the showcase its troubles start.
	shownFor = 45 * fleet.Minute
	// leastRanks are needed to tell a slow rank from its peers.
	leastRanks = 4
)

func (f *Fleet) suits(a *attempt, t trouble) bool {
	if a.pool.hasPods {
		return t == healthy || t == idle && f.Showcase.Sub(f.clock) > showcaseLead
	}
	switch t {
	case healthy:
		return true
	case oversized:
		return a.asks == fleet.OneGPU && a.length > 90*fleet.Minute
	case partialUse, straggler, inputStall, hang:
		return len(a.gpus) >= leastRanks
	case hardwareFault:
		// One at a time on a node, and not where a job that failed for its own reasons could seem to be hit.
		return a.asks >= fleet.OneGPU && !slices.ContainsFunc(f.outages, func(o outage) bool {
			return o.To > f.clock && slices.ContainsFunc(a.gpus, func(g *gpu) bool { return g.node == o.node })
		})
	}
	return a.asks >= fleet.OneGPU
}

// chooseTrouble also returns when it is to start, and may make the job longer for the showcase.
func (f *Fleet) chooseTrouble(a *attempt) (trouble, fleet.Time) {
	onset := f.clock.Add(f.between(a.length/4, a.length*6/10))
	if a.crashes > 0 {
		return crashLoop, onset
	} else if a.round > 0 {
		return healthy, onset
	}
	if lead := f.Showcase.Sub(f.clock); f.Showcase != 0 && lead > 2*shownFor && lead < showcaseLead {
		if at := slices.IndexFunc(f.toShow, func(t trouble) bool {
			return f.suits(a, t) && (t != straggler || len(a.gpus) > a.pool.gpusEach || lead < showcaseLead/2) // a large one, if one comes
		}); at >= 0 {
			t := f.toShow[at]
			f.toShow, a.length = slices.Delete(f.toShow, at, at+1), lead/fleet.Second*fleet.Second+3*fleet.Hour
			if a.shown = true; t == straggler {
				return t, f.clock.Add(lead / 2)
			}
			return t, f.Showcase.Add(-shownFor) / 1000 * 1000
		}
	}
	if slices.Contains(a.gpus, f.lemon) && f.suits(a, straggler) && f.random.Float64() < f.Trouble {
		return straggler, onset
	}
	weighted := []trouble{idle, idle, idle, partialUse, partialUse, oversized, oversized, slowStart, crashLoop, straggler, inputStall, hang, hang, hardwareFault, ownFault}
	t, chance := pick(f.random, weighted), f.Trouble
	// Hardware goes wrong mostly in the same places.
	if t == straggler || t == hardwareFault && a.gpus[0].node != f.flaky {
		chance *= f.Trouble
	}
	if f.random.Float64() < chance && f.suits(a, t) {
		return t, onset
	}
	return healthy, onset
}

// decide draws the fate of an attempt that has just been given its GPUs.
func (f *Fleet) decide(a *attempt) {
	a.fate = fate{culprit: f.random.IntN(len(a.gpus)), harmlessXid: fleet.Forever, busy: 84 + 12*f.random.Float64(), memory: 45 + 50*f.random.Float64()}
	a.trouble, a.onset = f.chooseTrouble(a)
	a.running, a.state = a.start.Add(f.between(2*fleet.Second, 50*fleet.Second)), "COMPLETED"
	a.end = a.running.Add(a.length)
	switch a.trouble {
	case healthy:
		f.addDecoys(a)
	case idle:
		a.state = "TIMEOUT"
	case partialUse:
		a.onset, a.severity = a.running, float64(1+f.random.IntN(len(a.gpus)/2))
	case oversized:
		a.onset, a.busy, a.memory = a.running, 8.5, 7
	case slowStart:
		a.onset, a.running = a.start, a.start.Add(f.between(10*fleet.Minute, 45*fleet.Minute))
		a.end = a.running.Add(a.length)
	case crashLoop:
		if a.crashes == 0 {
			a.crashes = 4 + f.random.IntN(6)
		}
		a.onset, a.end, a.state = a.running, a.running.Add(f.between(2*fleet.Minute, 9*fleet.Minute)), "FAILED"
	case straggler:
		if a.severity = 0.2 + 0.4*f.random.Float64(); slices.Contains(a.gpus, f.lemon) {
			a.culprit = slices.Index(a.gpus, f.lemon)
		}
	case inputStall:
		a.onset, a.severity = a.running, 0.3+0.2*f.random.Float64()
	case hang:
		a.end, a.state = a.onset.Add(f.between(2*shownFor, 4*shownFor)), "TIMEOUT"
	case hardwareFault:
		a.end, a.state = a.onset.Add(f.between(10*fleet.Second, 90*fleet.Second)), "NODE_FAIL"
		a.repaired = a.end.Add(f.between(2*fleet.Hour, 8*fleet.Hour))
		f.outages = append(f.outages, outage{a.culpritGPU(), fleet.Span{From: a.end, To: a.repaired}})
	case ownFault:
		a.end, a.state = a.onset.Add(f.between(fleet.Second, 20*fleet.Second)), "FAILED"
	}
	reports := slices.Contains([]trouble{straggler, inputStall, hang}, a.trouble) ||
		len(a.gpus) >= leastRanks && (a.trouble == hardwareFault || a.trouble == healthy && f.random.Float64() < f.Trouble/3)
	if reports && !a.pool.hasPods {
		a.chartCourse()
	}
}

func (f *Fleet) addDecoys(a *attempt) {
	at := a.onset
	switch a.onset = fleet.Forever; f.random.IntN(40) {
	case 0:
		if f.random.Float64() < f.Trouble*f.Trouble && !a.pool.hasPods {
			a.harmlessXid = at
		}
	case 1:
		a.state = "CANCELLED"
	case 2:
		a.end, a.state = a.running.Add(f.between(fleet.Minute, 5*fleet.Minute)), "FAILED"
	case 3, 4:
		a.memory = 6
	case 5, 6, 7, 8:
		a.lull = fleet.Span{From: at, To: at.Add(f.between(fleet.Minute, 3*fleet.Minute))}
	}
}
