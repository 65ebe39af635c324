//go:build cgo && linux

package nvml

import (
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

var monitorMetrics = []struct {
	name device.Reading
	id   nvml.GpmMetricId
}{
	{"engine_active_percent", nvml.GPM_METRIC_GRAPHICS_UTIL}, {"sm_active_percent", nvml.GPM_METRIC_SM_UTIL},
	{"tensor_active_percent", nvml.GPM_METRIC_ANY_TENSOR_UTIL}, {"dram_active_percent", nvml.GPM_METRIC_DRAM_BW_UTIL},
}

// monitor has the last two samples of the performance monitor, which gives rates only.
type monitor struct {
	samples [2]nvml.GpmSample
	taken   bool
}

const wholeCard = -1

func (c *card) monitorOf(h nvml.Device, instance int) *monitor {
	if !c.asked && c.has("GpmQueryDeviceSupport") {
		if support := known(h.GpmQueryDeviceSupport()); support != nil && support.IsSupportedDevice != 0 {
			c.monitors = map[int]*monitor{}
		}
	}
	if c.asked = true; c.monitors != nil && c.monitors[instance] == nil {
		if first, second := known(c.api.GpmSampleAlloc()), known(c.api.GpmSampleAlloc()); first != nil && second != nil {
			c.monitors[instance] = &monitor{samples: [2]nvml.GpmSample{*first, *second}}
		}
	}
	return c.monitors[instance]
}

// readMonitor gives the activity since the last read, on Hopper and later.
func (c *card) readMonitor(h nvml.Device, instance int) {
	m := c.monitorOf(h, instance)
	if m == nil {
		return
	}
	hadOne := m.taken
	if m.samples[0], m.samples[1] = m.samples[1], m.samples[0]; instance == wholeCard {
		m.taken = m.samples[1].Get(h) == nvml.SUCCESS
	} else {
		m.taken = c.has("GpmMigSampleGet") && m.samples[1].MigGet(h, instance) == nvml.SUCCESS
	}
	if !m.taken || !hadOne {
		return
	}
	request := &c.request
	request.NumMetrics, request.Sample1, request.Sample2 = uint32(len(monitorMetrics)), m.samples[0], m.samples[1]
	for i, metric := range monitorMetrics {
		request.Metrics[i].MetricId = uint32(metric.id)
	}
	if c.api.GpmMetricsGet(request) == nvml.SUCCESS {
		for i, metric := range monitorMetrics {
			set(c, metric.name, "", math.Round(request.Metrics[i].Value*100)/100, nvml.Return(request.Metrics[i].NvmlReturn))
		}
	}
}
