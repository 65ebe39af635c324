package device

import (
	"slices"
	"time"

	"github.com/gputally/gputally/internal/fleet"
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
	return Fault{Kind: fleet.FaultXid, Xid: &code, Message: message, Advice: XidAdvice(code, false)}
}

// lastingXids leave a GPU out of order until it is reset.
var lastingXids = []int{38, 44, 46, 48, 54, 61, 62, 64, 74, 79, 95, 109, 110, 119, 120, 140, 143, 144, 145, 146, 147, 148, 149, 150, 171, 172}

// Lasts reports whether the fault goes on until the device is back or is reset.
func (f Fault) Lasts() bool {
	return f.Action != watch && (f.Xid == nil || slices.Contains(lastingXids, *f.Xid))
}

// Harmless reports whether jobs go on after a fault. Xid 63 takes effect at the next reset, and
// Xids 45 and 154 only follow something else.
func Harmless(f *fleet.FaultFacts) bool {
	return f.Action == watch || f.Xid != nil && slices.Contains([]int{45, 63, 92, 121, 154}, *f.Xid)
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

const (
	debugJob      = "Restart the job, and debug it with compute-sanitizer. Suspect the GPU only if different jobs fail on it."
	resetGPU      = "Reset the GPU, or reboot the node. If it comes back, update the driver."
	drainAndReset = "Drain the node and reset the GPU. If it comes back, run diagnostics and have the GPU replaced."
	watch         = "Jobs can go on. Run diagnostics if it keeps coming."
)

// LostGPU is the advice for one that the driver can no longer reach.
var LostGPU = Advice{Hardware, "The GPU has fallen off the bus", "Drain the node and power-cycle it. If it comes back, check the GPU's seating, power and cooling, or have it replaced."}

// LinkDown is the advice for an InfiniBand or RoCE port.
var LinkDown = Advice{Hardware, "A network link went down", "If it was not planned and comes back, reseat or replace the cable and its transceivers, and check the switch's port."}

var xidAdvice = []struct {
	codes []int
	Advice
}{
	{[]int{13, 69}, Advice{Application, "A kernel raised an exception, often by going out of bounds", debugJob}},
	{[]int{31}, Advice{Application, "A kernel used an address that is not mapped", debugJob}},
	{[]int{8, 11, 25}, Advice{Application, "The GPU was sent work that it could not finish", debugJob}},
	{[]int{137}, Advice{Application, "A kernel made an illegal access to another GPU", debugJob}},
	{[]int{43}, Advice{Application, "A job was stopped after a fault of its own", "Nothing for the node. See the job's log."}},
	{[]int{45}, Advice{Application, "Work was cleaned up after a job was killed, or after another fault", "Nothing, if it is alone. Otherwise act on the fault before it."}},
	{[]int{38, 44, 46, 61, 62}, Advice{Driver, "The driver or the GPU's firmware failed", resetGPU}},
	{[]int{109}, Advice{Driver, "A switch between contexts timed out", resetGPU}},
	{[]int{119, 120}, Advice{Driver, "The GPU's system processor failed or did not answer", resetGPU}},
	{[]int{154}, Advice{Driver, "The driver asks for a recovery step, because of another fault", "Take the step that the message names."}},
	{[]int{32}, Advice{Hardware, "Commands reached the GPU damaged, most often on the PCIe link", "Restart the job. If it comes back, reseat the GPU and check its link."}},
	{[]int{48, 140, 171, 172}, Advice{Hardware, "Memory had an error that could not be corrected", drainAndReset}},
	{[]int{95}, Advice{Hardware, "A memory error spread to every job on the GPU", drainAndReset}},
	{[]int{94}, Advice{Hardware, "A memory error was kept to one job", "Restart that job; others can go on. Reset the GPU when it is next free."}},
	{[]int{63}, Advice{Hardware, "A bad part of memory was marked for replacement", "Reset the GPU when it is next free, so that this takes effect."}},
	{[]int{64}, Advice{Hardware, "A bad part of memory could not be replaced", drainAndReset}},
	{[]int{92}, Advice{Hardware, "Memory has many errors, which are being corrected", watch}},
	{[]int{121}, Advice{Hardware, "The link to the CPU had errors, which were corrected", watch}},
	{[]int{54}, Advice{Hardware, "The GPU's power cable is not connected", "Shut the node down and check the cables."}},
	{[]int{fleet.XidLost}, LostGPU},
	{[]int{110, 143}, Advice{Hardware, "The GPU failed a check of its own, or did not start", "Drain the node and power-cycle it. If it comes back, have the GPU replaced."}},
	{[]int{74, 144, 145, 146, 147, 148, 149, 150}, Advice{Hardware, "An NVLink had an error", "Drain the node and reset its GPUs together. If it comes back, check the link's seating and its other end."}},
}

// XidAdvice explains an Xid code. Messages about links say whether they are harmless.
func XidAdvice(code int, harmless bool) Advice {
	for _, entry := range xidAdvice {
		if slices.Contains(entry.codes, code) {
			advice := entry.Advice
			if harmless && advice.Class == Hardware {
				advice.Action = watch
			}
			return advice
		}
	}
	return Advice{"unknown", "gputally does not know this code", "Look it up in NVIDIA's Xid catalog."}
}

// SwitchAdvice explains an SXid.
func SwitchAdvice(harmless bool) Advice {
	if harmless {
		return Advice{Hardware, "An NVSwitch had an error that it got over", watch}
	}
	return Advice{Hardware, "An NVSwitch had an error", "Drain the node, reset all its GPUs and switches, and restart the fabric manager. If it comes back, have the board checked."}
}
