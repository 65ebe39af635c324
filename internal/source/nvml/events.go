//go:build cgo && linux

package nvml

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// listen asks for a GPU's Xids. Where the driver will not tell, the kernel's log does.
func (l *Library) listen(handle nvml.Device) {
	if l.events == nil && l.has("EventSetCreate") {
		if set := known(l.api.EventSetCreate()); set != nil {
			l.events = *set
		}
	}
	if l.events != nil {
		_ = handle.RegisterEvents(nvml.EventTypeXidCriticalError, l.events)
	}
}

// maxEvents leaves the rest of a flood for the next read.
const maxEvents = 256

func (l *Library) faults() (faults []device.Fault) {
	for i := 0; l.events != nil && i < maxEvents; i++ {
		event, result := l.events.Wait(0)
		if result != nvml.SUCCESS {
			break
		}
		// The driver gives 999 for a code that it does not know itself.
		if uuid := known(event.Device.GetUUID()); uuid != nil && event.EventType == nvml.EventTypeXidCriticalError && event.EventData < 999 {
			fault := device.XidFault(int(event.EventData), "an event of NVML")
			fault.UUID = uuid
			faults = append(faults, fault)
		}
	}
	return faults
}
