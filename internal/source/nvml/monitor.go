//go:build cgo && linux

package nvml

import (
	"math"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// monitor reads the GPU performance monitor (GPM) of a card or a MIG instance, which Hopper and later cards have.
// It gives only the activity between two samples, so the last two are kept.
type monitor struct {
	previous, latest nvml.GpmSample
	// isLatestValid is set if the last attempt to take a sample worked.
	isLatestValid bool
}

var monitorMetrics = []struct {
	reading device.Reading
	id      nvml.GpmMetricId
}{
	{"engine_active_percent", nvml.GPM_METRIC_GRAPHICS_UTIL},
	{"sm_active_percent", nvml.GPM_METRIC_SM_UTIL},
	{"tensor_active_percent", nvml.GPM_METRIC_ANY_TENSOR_UTIL},
	{"dram_active_percent", nvml.GPM_METRIC_DRAM_BW_UTIL},
}

// wholeCard stands in for the id of a MIG instance, to mean the GPU itself.
const wholeCard = -1

// monitorOf returns the monitor of a MIG instance or of the whole card, or nil if there is none.
func (c *card) monitorOf(handle nvml.Device, instanceID int) *monitor {
	if c.monitors == nil {
		c.monitors = map[int]*monitor{}
		c.hasMonitor = c.supportsMonitor(handle)
	}
	if c.hasMonitor && c.monitors[instanceID] == nil {
		previous := ifSuccess(c.library.api.GpmSampleAlloc())
		latest := ifSuccess(c.library.api.GpmSampleAlloc())
		if previous != nil && latest != nil {
			c.monitors[instanceID] = &monitor{previous: *previous, latest: *latest}
		}
	}
	return c.monitors[instanceID]
}

func (c *card) supportsMonitor(handle nvml.Device) bool {
	if !c.library.has("GpmQueryDeviceSupport") {
		return false
	}
	support, result := handle.GpmQueryDeviceSupport()
	return result == nvml.SUCCESS && support.IsSupportedDevice != 0
}

// readMonitor reads the activity of a MIG instance, or of the whole card, since the last read.
func (c *card) readMonitor(handle nvml.Device, instanceID int) {
	m := c.monitorOf(handle, instanceID)
	if m == nil {
		return
	}
	isPreviousValid := m.isLatestValid
	m.previous, m.latest = m.latest, m.previous
	if instanceID == wholeCard {
		m.isLatestValid = m.latest.Get(handle) == nvml.SUCCESS
	} else {
		m.isLatestValid = c.library.has("GpmMigSampleGet") && m.latest.MigGet(handle, instanceID) == nvml.SUCCESS
	}
	if !isPreviousValid || !m.isLatestValid {
		return
	}

	request := &c.library.metricsRequest
	request.NumMetrics = uint32(len(monitorMetrics))
	request.Sample1 = m.previous
	request.Sample2 = m.latest
	for i, metric := range monitorMetrics {
		request.Metrics[i].MetricId = uint32(metric.id)
	}
	if c.library.api.GpmMetricsGet(request) != nvml.SUCCESS {
		return
	}
	for i, metric := range monitorMetrics {
		answer := &request.Metrics[i]
		c.set(metric.reading, "", math.Round(answer.Value*100)/100, nvml.Return(answer.NvmlReturn))
	}
}
