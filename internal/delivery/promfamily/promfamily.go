// Package promfamily makes Prometheus metrics at the time of a scrape, for collectors that keep none themselves.
package promfamily

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Page is the channel that a collector's Collect method is given.
type Page chan<- prometheus.Metric

// Family describes a metric, and returns a function that adds one series of it to the page. The metric is a counter
// if its name ends in _total, and otherwise a gauge. The label values need not be valid UTF-8.
//
//	up := page.Family("source_up", "Whether the source works.", "source")
//	up(1, "nvml")
func (p Page) Family(name, help string, labels ...string) func(value float64, labelValues ...string) {
	description := prometheus.NewDesc(name, help, labels, nil)
	valueType := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		valueType = prometheus.CounterValue
	}
	return func(value float64, labelValues ...string) {
		for i, text := range labelValues {
			labelValues[i] = strings.ToValidUTF8(text, "\uFFFD")
		}
		p <- prometheus.MustNewConstMetric(description, valueType, value, labelValues...)
	}
}
