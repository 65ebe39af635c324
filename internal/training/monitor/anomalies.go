package monitor

import (
	"cmp"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// historyFields are compared with their own history. Counters are left out, since they always exceed theirs.
var historyFields = [...]step.Field{
	step.StepMS, // It comes first for hasEarlierSteps.
	step.DataMS, step.ForwardMS, step.BackwardMS, step.OptimizerMS, step.WaitMS,
	step.GPUPercent, step.GPUMemoryMB,
}

// history is the moving mean and variance of a field, without its latest value.
type history struct{ count, mean, variance float64 }

func (h *history) add(value float64) {
	const window = 100 // About this many of the last values count.
	h.count++
	weight := 1 / min(h.count, window)
	gap := value - h.mean
	h.mean += weight * gap
	h.variance = (1 - weight) * (h.variance + weight*gap*gap)
}

// deviations returns how many standard deviations a value lies above the mean. A standard deviation counts as
// at least 1% of the mean, so that a very steady field does not make every change an outlier.
func (h *history) deviations(value float64) float64 {
	return (value - h.mean) / max(math.Sqrt(h.variance), h.mean/100, 1e-3)
}

func (r *rank) addLatestToHistory() {
	for i, field := range historyFields {
		if r.latest.Has(field) {
			r.histories[i].add(r.latest.Get(field))
		}
	}
}

func (r *rank) hasEarlierSteps() bool { return r.histories[0].count > 0 }

// Anomaly is a rank's latest value, where that is far from its history.
type Anomaly struct {
	Rank int
	// Metric is its key in a step file, such as forward_ms.
	Metric      string
	Value, Mean float64
	// Deviations is how many standard deviations it lies above the mean. It is negative below the mean.
	Deviations float64
}

// Anomalies returns the values that are over 2.5 standard deviations from a history of ten steps or more,
// in the order of ranks and metrics.
func (m *Monitor) Anomalies() []Anomaly {
	const (
		minHistory    = 10
		maxDeviations = 2.5
	)
	m.mutex.Lock()
	defer m.mutex.Unlock()

	var anomalies []Anomaly
	for number, r := range m.ranks {
		for i, field := range historyFields {
			h := &r.histories[i]
			if h.count < minHistory || !r.latest.Has(field) {
				continue
			}
			value := r.latest.Get(field)
			if deviations := h.deviations(value); math.Abs(deviations) > maxDeviations {
				anomalies = append(anomalies, Anomaly{
					Rank:       number,
					Metric:     field.Names().Key,
					Value:      value,
					Mean:       h.mean,
					Deviations: deviations,
				})
			}
		}
	}
	slices.SortFunc(anomalies, func(a, b Anomaly) int { return cmp.Or(a.Rank-b.Rank, cmp.Compare(a.Metric, b.Metric)) })
	return anomalies
}
