//go:build cgo && linux

package nvml

import (
	"math"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// NVML's values for "not available".
const (
	unknownMemory = math.MaxUint64
	noInstance    = math.MaxUint32
)

// processes returns the compute processes on the GPU, with their utilisation since the last read.
func (c *card) processes(handle nvml.Device) []device.Process {
	running, _ := handle.GetComputeRunningProcesses() // After a failure, the list is empty.
	var utilizations []nvml.ProcessUtilizationSample
	if len(running) > 0 && !c.lastRead.IsZero() && c.library.has("DeviceGetProcessUtilization") {
		utilizations, _ = handle.GetProcessUtilization(uint64(c.lastRead.UnixMicro()))
	}
	processes := []device.Process{}
	for _, info := range running {
		process := device.Process{PID: new(int(info.Pid))}
		if info.UsedGpuMemory != unknownMemory {
			process.MemoryUsed = new(float64(info.UsedGpuMemory))
		}
		if info.GpuInstanceId != noInstance {
			process.Instance = new(int(info.GpuInstanceId))
		}
		for _, utilization := range utilizations {
			if utilization.Pid == info.Pid && utilization.SmUtil <= 100 {
				process.Utilization = new(float64(utilization.SmUtil))
			}
		}
		processes = append(processes, process)
	}
	return processes
}

// readInstances reads whether MIG is on and, if so, adds the GPU's instances.
func (c *card) readInstances(handle nvml.Device, gpu *device.GPU) {
	if !c.library.has("DeviceGetMigMode") {
		return
	}
	mode, _, result := handle.GetMigMode()
	if result != nvml.SUCCESS {
		return
	}
	gpu.MIG = new(mode == nvml.DEVICE_MIG_ENABLE)
	if !*gpu.MIG {
		return
	}
	slots, _ := handle.GetMaxMigDeviceCount() // After a failure, it is 0.
	for slot := range slots {
		migHandle, result := handle.GetMigDeviceHandleByIndex(slot)
		if result != nvml.SUCCESS {
			continue // The slot is empty.
		}
		instance := describeInstance(migHandle)
		c.readings = &instance.Readings
		c.readMemory(migHandle)
		// Several compute instances may share one GPU instance, whose monitor must be sampled only once.
		if instance.ID != nil && !hasGPUInstance(gpu, *instance.ID) {
			c.readMonitor(handle, *instance.ID)
		}
		gpu.Instances = append(gpu.Instances, instance)
	}
}

func describeInstance(migHandle nvml.Device) device.Instance {
	instance := device.Instance{
		ID:        ifSuccess(migHandle.GetGpuInstanceId()),
		ComputeID: ifSuccess(migHandle.GetComputeInstanceId()),
		UUID:      ifSuccess(migHandle.GetUUID()),
		Holders:   []device.Holder{},
	}
	// The name is like "NVIDIA A100-SXM4-40GB MIG 1g.5gb", or "" after a failure.
	const beforeProfile = "MIG "
	name, _ := migHandle.GetName()
	if i := strings.LastIndex(name, beforeProfile); i >= 0 {
		instance.Profile = new(name[i+len(beforeProfile):])
	}
	return instance
}

func hasGPUInstance(gpu *device.GPU, id int) bool {
	for i := range gpu.Instances {
		if other := gpu.Instances[i].ID; other != nil && *other == id {
			return true
		}
	}
	return false
}
