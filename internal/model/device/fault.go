package device

import (
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Fault is one report of trouble with a GPU or an NVSwitch, such as one Xid line of the kernel's log. Several reports
// may be of the same trouble; a fleet.Fault is what they add up to. Its JSON is public.
type Fault struct {
	Kind    string     `json:"kind" enum:"xid,sxid,lost" doc:"Of a GPU, of an NVSwitch, or a GPU that is gone with no Xid."`
	Xid     *int       `json:"xid"`
	SXid    *int       `json:"sxid"`
	PCI     *string    `json:"pci"`
	UUID    *string    `json:"uuid"`
	PID     *int       `json:"pid"`
	Time    *time.Time `json:"time"`
	Uptime  *float64   `json:"seconds_since_boot"`
	Line    int        `json:"line"`
	Message string     `json:"message"`
	Advice
}

// XidFault returns a fault for an Xid that was reported without the kernel's message, as NVML and dcgm-exporter do.
// The given message is only for people to read.
func XidFault(code int, message string) Fault {
	return Fault{
		Kind:    fleet.FaultXid,
		Xid:     &code,
		Message: message,
		Advice:  XidAdvice(code, ""),
	}
}

// Lasts reports whether the device stays out of order until it is reset or comes back.
func (f Fault) Lasts() bool { return slices.Contains(actionsOfLastingFaults, f.Action) }

// Harmless reports whether jobs carry on after a fault. A stored fault has the advice of the release that saw it, so
// this release's advice for its Xid counts too.
func Harmless(f *fleet.FaultFacts) bool {
	if slices.Contains(actionsOfHarmlessFaults, f.Action) {
		return true
	}
	if f.Xid == nil {
		return false
	}
	action := adviceByXid[*f.Xid].Action
	return action == keepWatching || action == doNothing
}

// Facts returns what the books keep of a fault that happened on a node.
func (f Fault) Facts(node string) fleet.FaultFacts {
	return fleet.FaultFacts{
		Node:    node,
		Kind:    f.Kind,
		Xid:     f.Xid,
		SXid:    f.SXid,
		UUID:    orEmpty(f.UUID),
		PCI:     orEmpty(f.PCI),
		Class:   f.Class,
		Meaning: f.Meaning,
		Action:  f.Action,
		Message: f.Message,
	}
}
