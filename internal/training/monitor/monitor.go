// Package monitor keeps the latest step of each rank of a training run, for Prometheus.
//
// A [Monitor] takes the run's lines. Beside each rank's latest step it keeps histograms of some times, the sums of
// the collectives, and a short history in which [Monitor.Anomalies] finds outliers. [Families] turns monitors into
// Prometheus series. Both the server and the public package train use them.
package monitor

import (
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/gputally/gputally/internal/model/step"
)

// DefaultBuckets are the upper bounds of the histograms, in milliseconds.
var DefaultBuckets = []float64{0.1, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000}

var histogramFields = [...]step.Field{step.ForwardMS, step.BackwardMS, step.AllReduce.MS(), step.Broadcast.MS()}

// maxOpenSteps is how many steps the ranks may be apart, with their waits still being matched up.
const maxOpenSteps = 256

// Monitor holds the latest attempt of one run. It is safe for concurrent use.
type Monitor struct {
	bounds []float64

	mutex   sync.Mutex
	ranks   map[int]*rank
	attempt int64
	// world is the number of ranks: as they state it, or else as many as were heard.
	world      int
	histograms [len(histogramFields)]histogram
	flow       step.Flow
	// waits is a ring, indexed by the step's number.
	waits [maxOpenSteps]stepWaits
}

type rank struct {
	latest    step.Line
	histories [len(historyFields)]history
}

type histogram struct {
	// counts has an entry for each bound, and one for the values beyond the last. They are not cumulative.
	counts []uint64
	sum    float64
}

// stepWaits sums the waits of the ranks that have reported a step.
type stepWaits struct {
	step                 int64
	ranks                int
	sum, least, busBytes float64
}

// New returns a monitor whose histograms have the given rising bounds. With no bounds it publishes no histograms.
func New(bounds []float64) *Monitor {
	m := &Monitor{bounds: bounds, ranks: map[int]*rank{}}
	for i := range m.histograms {
		m.histograms[i].counts = make([]uint64, len(bounds)+1)
	}
	return m
}

// Record takes a finished step, unless its rank has had that step or a later one. It is called for every step of
// every rank, so it allocates only for a rank's first.
func (m *Monitor) Record(line *step.Line) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if line.Kind != step.StepDone || line.Attempt < m.attempt {
		return
	}
	if line.Attempt > m.attempt {
		m.startAttempt(line.Attempt)
	}

	r := m.ranks[line.Rank]
	if r == nil {
		r = new(rank)
		m.ranks[line.Rank] = r
	} else if line.Step >= 0 && line.Step <= r.latest.Step {
		return
	}
	r.addLatestToHistory()
	r.setLatest(line)

	m.world = max(m.world, line.World, len(m.ranks))
	m.addToHistograms(line)
	m.flow.Add(&line.Values)
	if line.Has(step.WaitMS) && line.Step >= 0 {
		m.addWait(r, line)
	}
}

// startAttempt forgets the ranks of the last attempt. The histograms go on, since they are counters.
func (m *Monitor) startAttempt(attempt int64) {
	m.attempt = attempt
	m.world = 0
	clear(m.ranks)
	clear(m.waits[:])
}

// setLatest keeps the earlier readings of utilisation, memory, disks and tokens that the line lacks,
// since those are taken only now and then.
func (r *rank) setLatest(line *step.Line) {
	earlier := r.latest.Values
	line.CopyTo(&r.latest)
	for field := step.GPUPercent; field <= step.Tokens; field++ {
		if earlier.Has(field) && !line.Has(field) {
			r.latest.Set(field, earlier.Get(field))
		}
	}
}

func (m *Monitor) addToHistograms(line *step.Line) {
	for i, field := range histogramFields {
		if !line.Has(field) {
			continue
		}
		value := line.Get(field)
		bucket, _ := slices.BinarySearch(m.bounds, value)
		m.histograms[i].counts[bucket]++
		m.histograms[i].sum += value
	}
}

// addWait adds a rank's wait to its step, and adds the step to the flow once all ranks have reported it.
func (m *Monitor) addWait(r *rank, line *step.Line) {
	w := &m.waits[line.Step%maxOpenSteps]
	if w.step != line.Step || w.ranks == 0 {
		*w = stepWaits{step: line.Step, least: math.Inf(1)}
	}
	wait := line.Get(step.WaitMS)
	_, _, busBytes := line.Traffic(m.world)
	w.ranks++
	w.sum += wait
	w.least = min(w.least, wait)
	w.busBytes += busBytes

	// If the lines do not state the number of ranks, more ranks may yet turn up during the first step.
	worldIsKnown := line.World > 0 || r.hasEarlierSteps()
	if worldIsKnown && m.world > 1 && w.ranks == m.world {
		m.flow.AddStep(w.sum/float64(w.ranks), w.least, w.busBytes/float64(w.ranks))
	}
}

// TakeFlow returns the collectives since the last call.
func (m *Monitor) TakeFlow() step.Flow {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	flow := m.flow
	m.flow = step.Flow{}
	return flow
}

// Latest copies a rank's latest step into a line, if the rank has had a step.
func (m *Monitor) Latest(number int, into *step.Line) (known bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	r := m.ranks[number]
	if r == nil {
		return false
	}
	r.latest.CopyTo(into)
	return true
}

// Ranks returns the numbers of the ranks that have had a step, in order.
func (m *Monitor) Ranks() []int {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return slices.Sorted(maps.Keys(m.ranks))
}

// cumulativeHistogram returns that of histogramFields[i] in the form that Prometheus takes.
func (m *Monitor) cumulativeHistogram(i int) (count uint64, sum float64, buckets map[float64]uint64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	h := &m.histograms[i]
	buckets = map[float64]uint64{}
	for bucket, bound := range m.bounds {
		count += h.counts[bucket]
		buckets[bound] = count
	}
	count += h.counts[len(m.bounds)]
	return count, h.sum, buckets
}
