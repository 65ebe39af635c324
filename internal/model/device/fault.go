package device

import (
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Fault is one report of trouble. Its JSON is public.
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

// XidFault is one of which only the code is known.
func XidFault(code int, message string) Fault {
	return Fault{Kind: fleet.FaultXid, Xid: &code, Message: message, Advice: XidAdvice(code, "")}
}

// Lasts reports whether the fault goes on until the device is back or is reset.
func (f Fault) Lasts() bool { return slices.Contains(lastingActions, f.Action) }

// Harmless reports whether jobs go on after a fault. The code counts too, since a stored fault has
// the advice of the release that saw it.
func Harmless(f *fleet.FaultFacts) bool {
	if slices.Contains(harmlessActions, f.Action) {
		return true
	}
	return f.Xid != nil && slices.Contains([]string{watch, ignore}, xids[*f.Xid].Action)
}

// Facts returns what is kept of a fault on a node.
func (f Fault) Facts(node string) fleet.FaultFacts {
	return fleet.FaultFacts{
		Node: node, Kind: f.Kind, Xid: f.Xid, SXid: f.SXid, UUID: orEmpty(f.UUID), PCI: orEmpty(f.PCI),
		Class: f.Class, Meaning: f.Meaning, Action: f.Action, Message: f.Message,
	}
}

// Advice says who is most likely to blame for a fault, and what to do.
type Advice struct {
	Class   string `json:"class" enum:"application,driver,hardware,unknown"`
	Meaning string `json:"meaning"`
	Action  string `json:"action"`
}

// The classes of fault.
const (
	Application = "application"
	Driver      = "driver"
	Hardware    = "hardware"
)

// What to do about a fault.
const (
	debugJob      = "Restart the job, and debug it with compute-sanitizer. Suspect the GPU only if different jobs fail on it."
	restartJob    = "Restart the job. Run diagnostics if it keeps coming."
	resetGPU      = "Reset the GPU, or reboot the node. If it comes back, update the driver."
	drainAndReset = "Drain the node and reset the GPU. If it comes back, run diagnostics and have the GPU replaced."
	resetLinks    = "Drain the node and reset its GPUs together. If it comes back, check the link's seating and its other end."
	resetSwitches = "Drain the node, reset all its GPUs and switches, and restart the fabric manager. If it comes back, have the board checked."
	rebootNode    = "Drain the node and reboot it."
	powerCycle    = "Drain the node and power-cycle it. If it comes back, have the GPU replaced."
	reseatGPU     = "Drain the node and power-cycle it. If it comes back, check the GPU's seating, power and cooling, or have it replaced."
	checkCables   = "Shut the node down and check the cables."
	resetWhenFree = "Reset the GPU when it is next free, so that this takes effect."
	seeOtherFault = "Nothing, if it is alone. Otherwise act on the fault before it."
	seeKernelLog  = "See the kernel's log, which says whether anything needs to be done."
	watch         = "Jobs can go on. Run diagnostics if it keeps coming."
	ignore        = "Nothing."
)

var (
	lastingActions  = []string{resetGPU, drainAndReset, resetLinks, resetSwitches, rebootNode, powerCycle, reseatGPU, checkCables}
	harmlessActions = []string{resetWhenFree, seeOtherFault, seeKernelLog, watch, ignore}
)

// LostGPU is the advice for one that the driver can no longer reach.
var LostGPU = Advice{Hardware, "The GPU has fallen off the bus", reseatGPU}

// LinkDown is the advice for an InfiniBand or RoCE port.
var LinkDown = Advice{Hardware, "A network link went down", "If it was not planned and comes back, reseat or replace the cable and its transceivers, and check the switch's port."}

// SwitchAdvice explains an SXid.
func SwitchAdvice(harmless bool) Advice {
	if harmless {
		return Advice{Hardware, "An NVSwitch had an error that it got over", watch}
	}
	return Advice{Hardware, "An NVSwitch had an error", resetSwitches}
}
