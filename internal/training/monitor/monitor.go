// Package monitor keeps the latest step of each rank of a run, for Prometheus.
package monitor

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/model/step"
)

// DefaultBuckets are in milliseconds.
var DefaultBuckets = []float64{0.1, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000}

var observed = [...]step.Field{step.ForwardMS, step.BackwardMS, step.AllReduce.MS(), step.Broadcast.MS()}

// watched are the fields that are held against their history. Counters would always be news.
var watched = [...]step.Field{step.StepMS, step.DataMS, step.ForwardMS, step.BackwardMS, step.OptimizerMS, step.WaitMS, step.GPUPercent, step.GPUMemoryMB}

// Monitor is safe for concurrent use.
type Monitor struct {
	bounds []float64

	mutex      sync.Mutex
	ranks      map[int]*rank
	attempt    int64
	world      int
	histograms [len(observed)]histogram
	flow       step.Flow
	recent     [256]waits // by step
}

type rank struct {
	latest    step.Line
	histories [len(watched)]history
}

type histogram struct {
	counts []uint64 // for each bound, and beyond
	sum    float64
}

// history is of the values before the latest, with the last hundred or so counting most.
type history struct{ count, mean, variance float64 }

func (h *history) add(value float64) {
	h.count++
	weight, gap := 1/min(h.count, 100), value-h.mean
	h.mean, h.variance = h.mean+weight*gap, (1-weight)*(h.variance+weight*gap*gap)
}

type waits struct {
	step                 int64
	ranks                int
	sum, least, busBytes float64
}

// New takes rising bounds, or none for no histograms.
func New(bounds []float64) *Monitor {
	m := &Monitor{bounds: bounds, ranks: map[int]*rank{}}
	for i := range m.histograms {
		m.histograms[i].counts = make([]uint64, len(bounds)+1)
	}
	return m
}

// Record takes a step, unless its rank has had that one or a later one. It allocates only
// for a rank's first.
func (m *Monitor) Record(l *step.Line) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if l.Kind != step.Done || l.Attempt < m.attempt {
		return
	} else if l.Attempt > m.attempt {
		clear(m.ranks)
		m.attempt, m.world, m.recent = l.Attempt, 0, [len(m.recent)]waits{}
	}
	r := m.ranks[l.Rank]
	if r == nil {
		r = new(rank)
		m.ranks[l.Rank] = r
	} else if l.Step >= 0 && l.Step <= r.latest.Step {
		return
	}
	for i, f := range watched {
		if r.latest.Has(f) {
			r.histories[i].add(r.latest.Get(f))
		}
	}
	// Some readings are taken only now and then.
	before := r.latest.Values
	l.CopyTo(&r.latest)
	for f := step.GPUPercent; f <= step.Tokens; f++ {
		if before.Has(f) && !l.Has(f) {
			r.latest.Set(f, before.Get(f))
		}
	}
	for i, f := range observed {
		if h := &m.histograms[i]; l.Has(f) {
			bucket, _ := slices.BinarySearch(m.bounds, l.Get(f))
			h.counts[bucket]++
			h.sum += l.Get(f)
		}
	}
	m.world = max(m.world, l.World, len(m.ranks))
	m.addFlow(l)
}

func (m *Monitor) addFlow(l *step.Line) {
	if m.flow.Add(&l.Values); !l.Has(step.WaitMS) || l.Step < 0 {
		return
	}
	w := &m.recent[l.Step%int64(len(m.recent))]
	if w.step != l.Step || w.ranks == 0 {
		*w = waits{step: l.Step, least: math.Inf(1)}
	}
	_, _, busBytes := l.Traffic(m.world)
	w.ranks, w.sum, w.least, w.busBytes = w.ranks+1, w.sum+l.Get(step.WaitMS), min(w.least, l.Get(step.WaitMS)), w.busBytes+busBytes
	if w.ranks == m.world && m.world > 1 && (l.World > 0 || m.ranks[l.Rank].histories[0].count > 0) {
		m.flow.AddStep(w.sum/float64(w.ranks), w.least, w.busBytes/float64(w.ranks))
	}
}

// TakeFlow returns the collectives since the last call.
func (m *Monitor) TakeFlow() (flow step.Flow) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	flow, m.flow = m.flow, step.Flow{}
	return flow
}

// Latest copies a rank's step.
func (m *Monitor) Latest(number int, into *step.Line) (known bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if r := m.ranks[number]; r != nil {
		r.latest.CopyTo(into)
		return true
	}
	return false
}

// Ranks returns those that have had a step, in order.
func (m *Monitor) Ranks() []int {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Sorted(maps.Keys(m.ranks))
}

// Anomaly is a rank's latest value, where that is far from its history.
type Anomaly struct {
	Rank int
	// Metric is its key in a step file, such as forward_ms.
	Metric      string
	Value, Mean float64
	// Deviations is how many standard ones it lies above the mean, or below.
	Deviations float64
}

// Anomalies returns the values that are over 2.5 standard deviations from a history of
// ten steps or more. A deviation counts as at least 1% of the mean.
func (m *Monitor) Anomalies() (all []Anomaly) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for number, r := range m.ranks {
		for i, f := range watched {
			h, value := r.histories[i], r.latest.Get(f)
			if z := (value - h.mean) / max(math.Sqrt(h.variance), h.mean/100, 1e-3); h.count >= 10 && r.latest.Has(f) && math.Abs(z) > 2.5 {
				all = append(all, Anomaly{number, f.Names().Key, value, h.mean, z})
			}
		}
	}
	slices.SortFunc(all, func(a, b Anomaly) int { return cmp.Or(a.Rank-b.Rank, cmp.Compare(a.Metric, b.Metric)) })
	return all
}
