//go:build cgo && linux

package nvml

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// card is what is kept of one GPU between reads.
type card struct {
	*Library
	// monitors are by MIG instance, or wholeCard. It is nil if the GPU has none.
	monitors map[int]*monitor
	asked    bool // whether it has
	lastRead time.Time

	into       *device.Readings
	impossible int
	lost       bool
}

// set takes a reading that the driver gave, in a unit.
func set[T int | uint32 | uint64 | float64](c *card, name device.Reading, unit string, value T, result nvml.Return) {
	c.lost = c.lost || result == nvml.ERROR_GPU_IS_LOST
	if scaled, _ := device.Scale(float64(value), unit); result == nvml.SUCCESS && c.into.Set(name, scaled) != nil {
		c.impossible++
	}
}

// call takes a reading from a function, if the driver has that.
func call[T int | uint32 | uint64](c *card, name device.Reading, unit, symbol string, get func() (T, nvml.Return)) {
	if c.has("DeviceGet" + symbol) {
		value, result := get()
		set(c, name, unit, value, result)
	}
}

func known[T any](value T, result nvml.Return) *T {
	if result != nvml.SUCCESS {
		return nil
	}
	return &value
}

func (c *card) read(h nvml.Device, now time.Time) (_ device.GPU, impossible int) {
	gpu := device.NewGPU()
	c.into, c.impossible, c.lost = &gpu.Readings, 0, false
	gpu.Model, gpu.Minor = known(h.GetName()), known(h.GetMinorNumber())
	if pci := known(h.GetPciInfo()); pci != nil {
		gpu.PCI = new(fmt.Sprintf("%04x:%02x:%02x", pci.Domain, pci.Bus, pci.Device))
	}
	use, result := h.GetUtilizationRates()
	set(c, "utilization_percent", "", use.Gpu, result)
	set(c, "memory_utilization_percent", "", use.Memory, result)
	c.readMemory(h)
	call(c, "temperature_celsius", "", "Temperature", func() (uint32, nvml.Return) { return h.GetTemperature(nvml.TEMPERATURE_GPU) })
	call(c, "fan_percent", "", "FanSpeed", h.GetFanSpeed)
	call(c, "power_watts", "mW", "PowerUsage", h.GetPowerUsage)
	call(c, "power_limit_watts", "mW", "EnforcedPowerLimit", h.GetEnforcedPowerLimit)
	call(c, "energy_joules", "mJ", "TotalEnergyConsumption", h.GetTotalEnergyConsumption)
	call(c, "sm_clock_mhz", "", "ClockInfo", func() (uint32, nvml.Return) { return h.GetClockInfo(nvml.CLOCK_SM) })
	call(c, "memory_clock_mhz", "", "ClockInfo", func() (uint32, nvml.Return) { return h.GetClockInfo(nvml.CLOCK_MEM) })
	call(c, "pcie_tx_bytes_per_second", "KB/s", "PcieThroughput", func() (uint32, nvml.Return) { return h.GetPcieThroughput(nvml.PCIE_UTIL_TX_BYTES) })
	call(c, "pcie_rx_bytes_per_second", "KB/s", "PcieThroughput", func() (uint32, nvml.Return) { return h.GetPcieThroughput(nvml.PCIE_UTIL_RX_BYTES) })
	call(c, "pcie_replays", "", "PcieReplayCounter", h.GetPcieReplayCounter)
	c.readMemoryErrors(h)
	c.readFields(h)
	c.readMonitor(h, wholeCard)
	gpu.Throttled, gpu.Processes = c.throttleReasons(h), c.processes(h)
	c.readInstances(h, &gpu)
	c.lastRead = now
	return gpu, c.impossible
}

// readMemory prefers the newer call, whose used memory is nvidia-smi's: without
// what the driver reserves.
func (c *card) readMemory(h nvml.Device) {
	var memory nvml.Memory
	result := nvml.ERROR_NOT_SUPPORTED
	if c.has("DeviceGetMemoryInfo_v2") {
		var newer nvml.Memory_v2
		newer, result = h.GetMemoryInfo_v2()
		memory = nvml.Memory{Total: newer.Total, Free: newer.Free, Used: newer.Used}
	}
	if result != nvml.SUCCESS {
		memory, result = h.GetMemoryInfo()
	}
	set(c, "memory_used_bytes", "", memory.Used, result)
	set(c, "memory_free_bytes", "", memory.Free, result)
	set(c, "memory_total_bytes", "", memory.Total, result)
}

func (c *card) readMemoryErrors(h nvml.Device) {
	for name, kind := range map[device.Reading]nvml.MemoryErrorType{
		"ecc_corrected_errors": nvml.MEMORY_ERROR_TYPE_CORRECTED, "ecc_uncorrected_errors": nvml.MEMORY_ERROR_TYPE_UNCORRECTED,
	} {
		call(c, name, "", "TotalEccErrors", func() (uint64, nvml.Return) { return h.GetTotalEccErrors(kind, nvml.VOLATILE_ECC) })
	}
	if c.has("DeviceGetRemappedRows") {
		correctable, uncorrectable, _, failed, result := h.GetRemappedRows()
		set(c, "remapped_rows_correctable", "", correctable, result)
		set(c, "remapped_rows_uncorrectable", "", uncorrectable, result)
		set(c, "row_remap_failed", "", map[bool]int{true: 1}[failed], result)
	}
}

func (c *card) readFields(h nvml.Device) {
	const allLinks = math.MaxUint32
	fields := []nvml.FieldValue{
		{FieldId: nvml.FI_DEV_MEMORY_TEMP},
		{FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ScopeId: allLinks}, {FieldId: nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ScopeId: allLinks},
	}
	if !c.has("DeviceGetFieldValues") || h.GetFieldValues(fields) != nvml.SUCCESS {
		return
	}
	for i, name := range []device.Reading{"memory_temperature_celsius", "nvlink_tx_bytes", "nvlink_rx_bytes"} {
		value := binary.NativeEndian.Uint64(fields[i].Value[:])
		if nvml.ValueType(fields[i].ValueType) == nvml.VALUE_TYPE_UNSIGNED_INT {
			value = uint64(binary.NativeEndian.Uint32(fields[i].Value[:]))
		}
		if i > 0 || value > 0 {
			set(c, name, []string{"", "KiB", "KiB"}[i], value, nvml.Return(fields[i].NvmlReturn))
		}
	}
}

// reasons are named as nvidia-smi names them, by bit. The first is being idle.
var reasons = []string{
	1: "applications_clocks_setting", "sw_power_cap", "hw_slowdown", "sync_boost", "sw_thermal_slowdown",
	"hw_thermal_slowdown", "hw_power_brake_slowdown", "display_clocks_setting",
}

func (c *card) throttleReasons(h nvml.Device) []string {
	var bits *uint64
	if c.has("DeviceGetCurrentClocksEventReasons") {
		bits = known(h.GetCurrentClocksEventReasons())
	} else if c.has("DeviceGetCurrentClocksThrottleReasons") {
		bits = known(h.GetCurrentClocksThrottleReasons())
	}
	if bits == nil {
		return nil
	}
	active := []string{}
	for bit := 1; bit < len(reasons); bit++ {
		if *bits>>bit&1 == 1 {
			active = append(active, reasons[bit])
		}
	}
	return active
}

func (c *card) processes(h nvml.Device) []device.Process {
	processes := []device.Process{}
	running, _ := h.GetComputeRunningProcesses() // on failure none is known
	var uses []nvml.ProcessUtilizationSample
	if len(running) > 0 && !c.lastRead.IsZero() && c.has("DeviceGetProcessUtilization") {
		uses, _ = h.GetProcessUtilization(uint64(c.lastRead.UnixMicro()))
	}
	for _, p := range running {
		process := device.Process{PID: new(int(p.Pid))}
		if p.UsedGpuMemory != math.MaxUint64 {
			process.MemoryUsed = new(float64(p.UsedGpuMemory))
		}
		if p.GpuInstanceId != math.MaxUint32 {
			process.Instance = new(int(p.GpuInstanceId))
		}
		for _, use := range uses {
			if use.Pid == p.Pid && use.SmUtil <= 100 {
				process.Utilization = new(float64(use.SmUtil))
			}
		}
		processes = append(processes, process)
	}
	return processes
}

func (c *card) readInstances(h nvml.Device, gpu *device.GPU) {
	if !c.has("DeviceGetMigMode") {
		return
	}
	mode, _, result := h.GetMigMode()
	if gpu.MIG = known(mode == nvml.DEVICE_MIG_ENABLE, result); gpu.MIG == nil || !*gpu.MIG {
		return
	}
	most, _ := h.GetMaxMigDeviceCount() // 0 on failure
	for index := range most {
		part, result := h.GetMigDeviceHandleByIndex(index)
		if result != nvml.SUCCESS {
			continue // the slot is empty
		}
		instance := device.Instance{ID: known(part.GetGpuInstanceId()), ComputeID: known(part.GetComputeInstanceId()), UUID: known(part.GetUUID()), Holders: []device.Holder{}}
		if name, _ := part.GetName(); strings.Contains(name, "MIG ") {
			instance.Profile = new(name[strings.LastIndex(name, "MIG ")+len("MIG "):])
		}
		c.into = &instance.Readings
		if c.readMemory(part); instance.ID != nil && !slices.ContainsFunc(gpu.Instances, func(i device.Instance) bool { return i.Runs(device.Process{Instance: instance.ID}) }) {
			c.readMonitor(h, *instance.ID)
		}
		gpu.Instances = append(gpu.Instances, instance)
	}
}
