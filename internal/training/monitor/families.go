package monitor

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/model/step"
)

// derivedGauges are worked out from several fields of a line.
var derivedGauges = [...]struct {
	name, help string
	valueOf    func(*step.Line) (value float64, known bool)
}{
	{
		name:    "communication_operations",
		help:    "Collectives in the step.",
		valueOf: operations,
	},
	{
		name:    "communication_message_size_bytes",
		help:    "Their mean size.",
		valueOf: messageSize,
	},
	{
		name:    "communication_bandwidth_mbps",
		help:    "Megabytes of their buffers, for each second of waiting.",
		valueOf: bandwidth,
	},
	{
		name:    "communication_compute_ratio",
		help:    "Time in collectives, over that in forward, backward and the optimizer.",
		valueOf: waitOverCompute,
	},
}

func operations(line *step.Line) (float64, bool) {
	count, _, _ := line.Traffic(0)
	return ratio(count, min(count, 1))
}

func messageSize(line *step.Line) (float64, bool) {
	count, bytes, _ := line.Traffic(0)
	return ratio(bytes, count)
}

func bandwidth(line *step.Line) (float64, bool) {
	count, bytes, _ := line.Traffic(0)
	// Kilobytes a millisecond are megabytes a second. With no collectives, the divisor is 0.
	return ratio(bytes/1000, line.Get(step.WaitMS)*min(count, 1))
}

func waitOverCompute(line *step.Line) (float64, bool) {
	if !line.Has(step.WaitMS) {
		return 0, false
	}
	compute := line.Get(step.ForwardMS) + line.Get(step.BackwardMS) + line.Get(step.OptimizerMS)
	return ratio(line.Get(step.WaitMS), compute)
}

func ratio(dividend, divisor float64) (value float64, known bool) {
	if divisor <= 0 {
		return 0, false
	}
	return dividend / divisor, true
}

// Families describes the metric families of any number of monitors whose series have the same label names.
type Families struct {
	// gauges has nil for the fields that are not published.
	gauges       [step.FieldCount]*prometheus.Desc
	derived      [len(derivedGauges)]*prometheus.Desc
	histograms   [len(histogramFields)]*prometheus.Desc
	step, custom *prometheus.Desc
}

// NewFamilies takes the labels that all series have, and the names of the labels that tell monitors apart.
// It fails if Prometheus cannot take them.
func NewFamilies(namespace string, constLabels map[string]string, monitorLabels ...string) (*Families, error) {
	if _, taken := constLabels["le"]; taken {
		return nil, errors.New("histograms need the label le")
	}

	var firstErr error
	describe := func(name, help string, ownLabels ...string) *prometheus.Desc {
		labels := slices.Concat(monitorLabels, ownLabels)
		family := prometheus.NewDesc(namespace+"_"+name, help, labels, constLabels)
		if firstErr == nil {
			// A Desc shows its error when a metric is made of it. The names of the labels serve as their values.
			_, firstErr = prometheus.NewConstMetric(family, prometheus.GaugeValue, 0, labels...)
		}
		return family
	}

	f := &Families{
		step:   describe("step", "The latest step.", "rank"),
		custom: describe("custom", "A value that the run reports.", "rank", "name"),
	}
	for field := range step.FieldCount {
		if names := field.Names(); names.Gauge != "" {
			f.gauges[field] = describe(names.Gauge, names.Help, "rank")
		}
	}
	for i, gauge := range derivedGauges {
		f.derived[i] = describe(gauge.name, gauge.help, "rank")
	}
	for i, field := range histogramFields {
		name := strings.TrimSuffix(field.Names().Gauge, "_ms") + "_histogram_ms"
		f.histograms[i] = describe(name, "Each step of each rank. "+field.Names().Help)
	}
	if firstErr != nil {
		return nil, firstErr
	}
	return f, nil
}

// Collect sends the series of a monitor, given the values of the labels that tell it from the others.
func (f *Families) Collect(m *Monitor, metrics chan<- prometheus.Metric, monitorLabels ...string) {
	// The monitor is locked for one rank at a time, so a scrape does not hold up training.
	var line step.Line
	for _, number := range m.Ranks() {
		if m.Latest(number, &line) {
			f.collectRank(number, &line, metrics, monitorLabels)
		}
	}

	if len(m.bounds) == 0 {
		return
	}
	for i, family := range f.histograms {
		count, sum, buckets := m.cumulativeHistogram(i)
		metrics <- prometheus.MustNewConstHistogram(family, count, sum, buckets, monitorLabels...)
	}
}

func (f *Families) collectRank(number int, line *step.Line, metrics chan<- prometheus.Metric, monitorLabels []string) {
	rankLabels := slices.Concat(monitorLabels, []string{strconv.Itoa(number)})
	send := func(family *prometheus.Desc, value float64, labels []string) {
		metrics <- prometheus.MustNewConstMetric(family, prometheus.GaugeValue, value, labels...)
	}

	if line.Step >= 0 {
		send(f.step, float64(line.Step), rankLabels)
	}
	for field, value := range line.All {
		if f.gauges[field] != nil {
			send(f.gauges[field], value, rankLabels)
		}
	}
	for i, gauge := range derivedGauges {
		if value, known := gauge.valueOf(line); known {
			send(f.derived[i], value, rankLabels)
		}
	}
	for _, custom := range line.Custom {
		name := strings.ToValidUTF8(custom.Name, "\uFFFD")
		send(f.custom, custom.Value, slices.Concat(rankLabels, []string{name}))
	}
}
