package probe

import "github.com/prometheus/client_golang/prometheus"

// metric is one number of a Snapshot. Its name is that of its JSON, and of its column in reports.
type metric struct {
	name, help string
	kind       prometheus.ValueType
	// needsPoll is set if the number means nothing before the first SetVRAM.
	needsPoll bool
	valueOf   func(Snapshot) uint64
}

var allMetrics = []metric{
	{
		name:    "allocations_total",
		help:    "Allocations that succeeded.",
		kind:    prometheus.CounterValue,
		valueOf: func(s Snapshot) uint64 { return s.AllocationsTotal },
	},
	{
		name:    "oom_total",
		help:    "Allocations that ran out of memory.",
		kind:    prometheus.CounterValue,
		valueOf: func(s Snapshot) uint64 { return s.OOMTotal },
	},
	{
		name:    "max_generation_observed",
		help:    "The highest generation of a context.",
		kind:    prometheus.GaugeValue,
		valueOf: func(s Snapshot) uint64 { return s.MaxGenerationObserved },
	},
	{
		name:    "kernels_in_flight",
		help:    "Kernels that were launched and have not ended.",
		kind:    prometheus.GaugeValue,
		valueOf: func(s Snapshot) uint64 { return s.KernelsInFlight },
	},
	{
		name:    "kernels_total",
		help:    "Kernels that were launched.",
		kind:    prometheus.CounterValue,
		valueOf: func(s Snapshot) uint64 { return s.KernelsTotal },
	},
	{
		name:      "vram_free_bytes",
		help:      "Free memory at the last poll.",
		kind:      prometheus.GaugeValue,
		needsPoll: true,
		valueOf:   func(s Snapshot) uint64 { return s.VRAMFreeBytes },
	},
	{
		name:      "vram_total_bytes",
		help:      "All memory at the last poll.",
		kind:      prometheus.GaugeValue,
		needsPoll: true,
		valueOf:   func(s Snapshot) uint64 { return s.VRAMTotalBytes },
	},
}

// knownMetrics yields the snapshot's numbers, without the VRAM if that was never polled.
func (s Snapshot) knownMetrics(yield func(metric, uint64) bool) {
	wasPolled := s.VRAMTotalBytes > 0
	for _, m := range allMetrics {
		if m.needsPoll && !wasPolled {
			continue
		}
		if !yield(m, m.valueOf(s)) {
			return
		}
	}
}

func (t *Telemetry) describe(m metric) *prometheus.Desc {
	return prometheus.NewDesc("gputally_probe_"+m.name, m.help, []string{"device"}, prometheus.Labels{"node": t.Node()})
}

// Describe implements prometheus.Collector.
func (t *Telemetry) Describe(descriptions chan<- *prometheus.Desc) {
	for _, m := range allMetrics {
		descriptions <- t.describe(m)
	}
}

// Collect implements prometheus.Collector. Each metric is named gputally_probe_ and the JSON name of a field of
// Snapshot, as in gputally_probe_oom_total. Its labels are node and device.
func (t *Telemetry) Collect(metrics chan<- prometheus.Metric) {
	for device, snapshot := range t.Snapshots() {
		for m, value := range snapshot.knownMetrics {
			metrics <- prometheus.MustNewConstMetric(t.describe(m), m.kind, float64(value), device)
		}
	}
}
