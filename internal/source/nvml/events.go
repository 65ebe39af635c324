//go:build cgo && linux

package nvml

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// subscribeToXids asks the driver to report a GPU's Xid faults. A failure is ignored, because the kernel's log
// has them too.
func (l *Library) subscribeToXids(handle nvml.Device) {
	if l.events == nil && l.has("EventSetCreate") {
		if events, result := l.api.EventSetCreate(); result == nvml.SUCCESS {
			l.events = events
		}
	}
	if l.events != nil {
		_ = handle.RegisterEvents(nvml.EventTypeXidCriticalError, l.events)
	}
}

const (
	// maxEventsPerRead leaves the rest of a flood for the next read.
	maxEventsPerRead = 256
	// unknownXid is what the driver gives for a code that it does not know itself.
	unknownXid = 999
)

// takeFaults returns the faults that the driver has reported since the last call, without waiting for any.
func (l *Library) takeFaults() []device.Fault {
	if l.events == nil {
		return nil
	}
	var faults []device.Fault
	for range maxEventsPerRead {
		event, result := l.events.Wait(0)
		if result != nvml.SUCCESS {
			break
		}
		uuid := ifSuccess(event.Device.GetUUID())
		if uuid == nil || event.EventType != nvml.EventTypeXidCriticalError || event.EventData >= unknownXid {
			continue
		}
		fault := device.XidFault(int(event.EventData), "an event of NVML")
		fault.UUID = uuid
		faults = append(faults, fault)
	}
	return faults
}
