package monitor

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/model/step"
)

// derived are gauges that are worked out from a line's fields.
var derived = [...]struct {
	name, help string
	of         func(*step.Line) (part, whole float64)
}{
	{"communication_operations", "Collectives in the step.", func(l *step.Line) (float64, float64) {
		count, _, _ := l.Traffic(0)
		return count, min(count, 1)
	}},
	{"communication_message_size_bytes", "Their mean size.", func(l *step.Line) (float64, float64) {
		count, bytes, _ := l.Traffic(0)
		return bytes, count
	}},
	{"communication_bandwidth_mbps", "Megabytes of their buffers, for each second of waiting.", func(l *step.Line) (float64, float64) {
		count, bytes, _ := l.Traffic(0)
		return bytes / 1000, l.Get(step.WaitMS) * min(count, 1)
	}},
	{"communication_compute_ratio", "Time in collectives, over that in forward, backward and the optimizer.", func(l *step.Line) (float64, float64) {
		if !l.Has(step.WaitMS) {
			return 0, 0
		}
		return l.Get(step.WaitMS), l.Get(step.ForwardMS) + l.Get(step.BackwardMS) + l.Get(step.OptimizerMS)
	}},
}

// Families describe the series of monitors that have the same names of labels.
type Families struct {
	gauges       [step.FieldCount]*prometheus.Desc
	derived      [len(derived)]*prometheus.Desc
	histograms   [len(observed)]*prometheus.Desc
	step, custom *prometheus.Desc
}

// NewFamilies takes the labels that all series have, and the names of those that tell monitors apart.
func NewFamilies(namespace string, static map[string]string, labels ...string) (*Families, error) {
	var err error
	describe := func(name, help string, own ...string) *prometheus.Desc {
		all := slices.Concat(labels, own)
		family := prometheus.NewDesc(namespace+"_"+name, help, all, static)
		if _, bad := prometheus.NewConstMetric(family, prometheus.GaugeValue, 0, all...); err == nil {
			err = bad
		}
		return family
	}
	f := &Families{step: describe("step", "The latest step.", "rank"), custom: describe("custom", "A value that the run reports.", "rank", "name")}
	for field := range step.FieldCount {
		if names := field.Names(); names.Gauge != "" {
			f.gauges[field] = describe(names.Gauge, names.Help, "rank")
		}
	}
	for i, d := range derived {
		f.derived[i] = describe(d.name, d.help, "rank")
	}
	for i, field := range observed {
		f.histograms[i] = describe(strings.TrimSuffix(field.Names().Gauge, "_ms")+"_histogram_ms", "Each step of each rank. "+field.Names().Help)
	}
	if _, taken := static["le"]; taken {
		err = errors.New("histograms need the label le")
	}
	return f, err
}

// Collect adds the series of a monitor, given the values of its labels.
func (f *Families) Collect(m *Monitor, metrics chan<- prometheus.Metric, labels ...string) {
	gauge := func(family *prometheus.Desc, value float64, own ...string) {
		metrics <- prometheus.MustNewConstMetric(family, prometheus.GaugeValue, value, slices.Concat(labels, own)...)
	}
	// The lock is held for one rank at a time, so a scrape does not hold up training.
	var l step.Line
	for _, number := range m.Ranks() {
		if !m.Latest(number, &l) {
			continue
		}
		rank := strconv.Itoa(number)
		if l.Step >= 0 {
			gauge(f.step, float64(l.Step), rank)
		}
		for field, value := range l.All {
			if f.gauges[field] != nil {
				gauge(f.gauges[field], value, rank)
			}
		}
		for i, d := range derived {
			if part, whole := d.of(&l); whole > 0 {
				gauge(f.derived[i], part/whole, rank)
			}
		}
		for _, custom := range l.Custom {
			gauge(f.custom, custom.Value, rank, strings.ToValidUTF8(custom.Name, "\uFFFD"))
		}
	}
	for i := 0; i < len(observed) && len(m.bounds) > 0; i++ {
		count, sum, buckets := m.histogram(i)
		metrics <- prometheus.MustNewConstHistogram(f.histograms[i], count, sum, buckets, labels...)
	}
}

func (m *Monitor) histogram(i int) (count uint64, sum float64, buckets map[float64]uint64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	h, buckets := &m.histograms[i], map[float64]uint64{}
	for j, bound := range m.bounds {
		count += h.counts[j]
		buckets[bound] = count
	}
	return count + h.counts[len(m.bounds)], h.sum, buckets
}
