// Package promfamily makes Prometheus metrics at the time of a scrape.
package promfamily

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Page takes metrics. One whose name ends in _total is a counter.
type Page chan<- prometheus.Metric

// Family returns a function that adds a series, given its value and those of the
// labels, which may be any bytes.
func (p Page) Family(name, help string, labels ...string) func(float64, ...string) {
	description, kind := prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	return func(value float64, texts ...string) {
		for i, text := range texts {
			texts[i] = strings.ToValidUTF8(text, "\uFFFD")
		}
		p <- prometheus.MustNewConstMetric(description, kind, value, texts...)
	}
}
