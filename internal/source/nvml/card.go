//go:build cgo && linux

package nvml

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// card reads one GPU, and keeps what is needed between reads.
type card struct {
	library *Library
	// monitors has a monitor for each MIG instance, and for wholeCard. It is nil until hasMonitor is known.
	monitors   map[int]*monitor
	hasMonitor bool
	lastRead   time.Time

	// The rest describes the current read. readings is where set stores values: first the GPU's, and then those of
	// each MIG instance in turn.
	readings *device.Readings
	// impossible counts the values that no GPU could give.
	impossible int
	isLost     bool
}

// set stores the value of an NVML call as a reading, if the call worked. unit is "" if no scaling is needed.
func (c *card) set(reading device.Reading, unit string, value float64, result nvml.Return) {
	if result == nvml.ERROR_GPU_IS_LOST {
		c.isLost = true
	}
	if result != nvml.SUCCESS {
		return
	}
	scaled, _ := device.ConvertUnit(value, unit) // The units in this package are all known.
	if err := c.readings.Set(reading, scaled); err != nil {
		c.impossible++
	}
}

// readWith stores the value that get returns as a reading, if the driver has the function that get calls.
func readWith[T int | uint32 | uint64](
	c *card, reading device.Reading, unit, function string, get func() (T, nvml.Return),
) {
	if c.library.has(function) {
		value, result := get()
		c.set(reading, unit, float64(value), result)
	}
}

// bind fixes the argument of an NVML call.
func bind[A, T any](get func(A) (T, nvml.Return), argument A) func() (T, nvml.Return) {
	return func() (T, nvml.Return) { return get(argument) }
}

// read reads the GPU, and leaves c.impossible and c.isLost describing this read.
func (c *card) read(handle nvml.Device, now time.Time) device.GPU {
	gpu := device.NewGPU()
	c.readings = &gpu.Readings
	c.impossible = 0
	c.isLost = false

	gpu.Model = ifSuccess(handle.GetName())
	gpu.Minor = ifSuccess(handle.GetMinorNumber())
	if pci, result := handle.GetPciInfo(); result == nvml.SUCCESS {
		gpu.PCI = new(fmt.Sprintf("%04x:%02x:%02x", pci.Domain, pci.Bus, pci.Device))
	}
	utilization, result := handle.GetUtilizationRates()
	c.set("utilization_percent", "", float64(utilization.Gpu), result)
	c.set("memory_utilization_percent", "", float64(utilization.Memory), result)
	c.readMemory(handle)
	c.readSensors(handle)
	c.readPCIe(handle)
	c.readMemoryErrors(handle)
	c.readFields(handle)
	c.readMonitor(handle, wholeCard)
	gpu.Throttled = c.throttleReasons(handle)
	gpu.Processes = c.processes(handle)
	c.readInstances(handle, &gpu)
	c.lastRead = now
	return gpu
}

func (c *card) readMemory(handle nvml.Device) {
	memory, result := c.memoryInfo(handle)
	c.set("memory_used_bytes", "", float64(memory.Used), result)
	c.set("memory_free_bytes", "", float64(memory.Free), result)
	c.set("memory_total_bytes", "", float64(memory.Total), result)
}

// memoryInfo prefers the newer call. Like nvidia-smi, that one does not count what the driver reserves as used.
func (c *card) memoryInfo(handle nvml.Device) (nvml.Memory, nvml.Return) {
	if c.library.has("DeviceGetMemoryInfo_v2") {
		if memory, result := handle.GetMemoryInfo_v2(); result == nvml.SUCCESS {
			return nvml.Memory{Total: memory.Total, Free: memory.Free, Used: memory.Used}, nvml.SUCCESS
		}
	}
	return handle.GetMemoryInfo()
}

func (c *card) readSensors(handle nvml.Device) {
	readWith(c, "temperature_celsius", "", "DeviceGetTemperature", bind(handle.GetTemperature, nvml.TEMPERATURE_GPU))
	readWith(c, "fan_percent", "", "DeviceGetFanSpeed", handle.GetFanSpeed)
	readWith(c, "power_watts", "mW", "DeviceGetPowerUsage", handle.GetPowerUsage)
	readWith(c, "power_limit_watts", "mW", "DeviceGetEnforcedPowerLimit", handle.GetEnforcedPowerLimit)
	readWith(c, "energy_joules", "mJ", "DeviceGetTotalEnergyConsumption", handle.GetTotalEnergyConsumption)
	readWith(c, "sm_clock_mhz", "", "DeviceGetClockInfo", bind(handle.GetClockInfo, nvml.CLOCK_SM))
	readWith(c, "memory_clock_mhz", "", "DeviceGetClockInfo", bind(handle.GetClockInfo, nvml.CLOCK_MEM))
}

func (c *card) readPCIe(handle nvml.Device) {
	sent := bind(handle.GetPcieThroughput, nvml.PCIE_UTIL_TX_BYTES)
	received := bind(handle.GetPcieThroughput, nvml.PCIE_UTIL_RX_BYTES)
	readWith(c, "pcie_tx_bytes_per_second", "KB/s", "DeviceGetPcieThroughput", sent)
	readWith(c, "pcie_rx_bytes_per_second", "KB/s", "DeviceGetPcieThroughput", received)
	readWith(c, "pcie_replays", "", "DeviceGetPcieReplayCounter", handle.GetPcieReplayCounter)
}

func (c *card) readMemoryErrors(handle nvml.Device) {
	if c.library.has("DeviceGetTotalEccErrors") {
		corrected, result := handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.VOLATILE_ECC)
		c.set("ecc_corrected_errors", "", float64(corrected), result)
		uncorrected, result := handle.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC)
		c.set("ecc_uncorrected_errors", "", float64(uncorrected), result)
	}
	if c.library.has("DeviceGetRemappedRows") {
		correctable, uncorrectable, _, hasFailed, result := handle.GetRemappedRows()
		failed := 0.0
		if hasFailed {
			failed = 1
		}
		c.set("remapped_rows_correctable", "", float64(correctable), result)
		c.set("remapped_rows_uncorrectable", "", float64(uncorrectable), result)
		c.set("row_remap_failed", "", failed, result)
	}
}

// readFields reads the values that have no function of their own.
func (c *card) readFields(handle nvml.Device) {
	const (
		memoryTemperature = iota
		nvlinkSent
		nvlinkReceived
	)
	const allLinks = math.MaxUint32
	fields := []nvml.FieldValue{
		memoryTemperature: {FieldId: nvml.FI_DEV_MEMORY_TEMP},
		nvlinkSent:        {FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ScopeId: allLinks},
		nvlinkReceived:    {FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ScopeId: allLinks},
	}
	if !c.library.has("DeviceGetFieldValues") || handle.GetFieldValues(fields) != nvml.SUCCESS {
		return
	}
	setField := func(reading device.Reading, unit string, field *nvml.FieldValue) {
		c.set(reading, unit, float64(unsignedValue(field)), nvml.Return(field.NvmlReturn))
	}
	if unsignedValue(&fields[memoryTemperature]) > 0 { // A card without the sensor gives 0.
		setField("memory_temperature_celsius", "", &fields[memoryTemperature])
	}
	setField("nvlink_tx_bytes", "KiB", &fields[nvlinkSent])
	setField("nvlink_rx_bytes", "KiB", &fields[nvlinkReceived])
}

// unsignedValue decodes the C union in a field, which holds an integer of 32 or 64 bits.
func unsignedValue(field *nvml.FieldValue) uint64 {
	if nvml.ValueType(field.ValueType) == nvml.VALUE_TYPE_UNSIGNED_INT {
		return uint64(binary.NativeEndian.Uint32(field.Value[:]))
	}
	return binary.NativeEndian.Uint64(field.Value[:])
}

// throttleReasonNames has nvidia-smi's name for each bit of the reasons for low clocks. Bit 0 means that the GPU is
// idle, which does not count.
var throttleReasonNames = []string{
	1: "applications_clocks_setting",
	2: "sw_power_cap",
	3: "hw_slowdown",
	4: "sync_boost",
	5: "sw_thermal_slowdown",
	6: "hw_thermal_slowdown",
	7: "hw_power_brake_slowdown",
	8: "display_clocks_setting",
}

// throttleReasons returns the active reasons for low clocks, or nil if they are not known.
func (c *card) throttleReasons(handle nvml.Device) []string {
	var bits *uint64
	switch {
	case c.library.has("DeviceGetCurrentClocksEventReasons"):
		bits = ifSuccess(handle.GetCurrentClocksEventReasons())
	case c.library.has("DeviceGetCurrentClocksThrottleReasons"): // This is its name in older drivers.
		bits = ifSuccess(handle.GetCurrentClocksThrottleReasons())
	}
	if bits == nil {
		return nil
	}
	active := []string{}
	for bit, name := range throttleReasonNames {
		if name != "" && *bits&(1<<bit) != 0 {
			active = append(active, name)
		}
	}
	return active
}
