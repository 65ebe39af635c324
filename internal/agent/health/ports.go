package health

import (
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Port is the state of a network port.
type Port struct {
	Up bool `json:"up"`
	// Downs counts the times that the link has gone down.
	Downs uint64 `json:"downs"`
}

// SawPort records the state of a port. It is a fault if the port was up and has gone down since, even if it is up
// again. A port that was never up is only unplugged.
func (h *Health) SawPort(name string, port Port, now fleet.Time) {
	before, isKnown := h.Ports[name]
	if isKnown && port == before {
		return
	}
	h.Ports[name] = port
	h.hasChanged = true
	if port.Up {
		h.endFaults(now, func(f *fleet.Fault) bool { return f.Port == name })
	}
	wentDown := !port.Up || port.Downs > before.Downs
	if before.Up && wentDown {
		facts := device.Fault{Kind: fleet.FaultLink, Advice: device.LinkDown}.Facts(h.node)
		facts.Port = name
		h.beginFault("", facts, now, !port.Up)
	}
}
