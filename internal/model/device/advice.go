package device

// Advice explains a fault: what is most likely to blame, what happened, and what to do. Its JSON is public.
type Advice struct {
	Class   string `json:"class" enum:"application,driver,hardware,unknown"`
	Meaning string `json:"meaning"`
	Action  string `json:"action"`
}

// The values of Advice.Class.
const (
	Application  = "application"
	Driver       = "driver"
	Hardware     = "hardware"
	unknownClass = "unknown"
)

// The values of Advice.Action. They are stored with each fault, and they also tell how serious it is (see Fault.Lasts
// and Harmless). So rewording one changes how faults that are already stored are judged.
const (
	debugJob = "Restart the job, and debug it with compute-sanitizer. " +
		"Suspect the GPU only if different jobs fail on it."
	seeJobLog        = "Nothing for the node. See the job's log."
	restartJob       = "Restart the job. Run diagnostics if it keeps coming."
	restartOneJob    = "Restart that job; others can go on. Reset the GPU when it is next free."
	restartAndReseat = "Restart the job. If it comes back, reseat the GPU and check its link."
	restartGuest     = "Restart the virtual machine."
	fixGuestDriver   = "Give the guest a driver that fits the host's."
	replaceCable     = "If it was not planned and comes back, reseat or replace the cable and its transceivers, " +
		"and check the switch's port."
	seeCatalog = "Look it up in NVIDIA's Xid catalog."

	resetGPU      = "Reset the GPU, or reboot the node. If it comes back, update the driver."
	drainAndReset = "Drain the node and reset the GPU. If it comes back, run diagnostics and have the GPU replaced."
	resetLinks    = "Drain the node and reset its GPUs together. " +
		"If it comes back, check the link's seating and its other end."
	resetSwitches = "Drain the node, reset all its GPUs and switches, and restart the fabric manager. " +
		"If it comes back, have the board checked."
	rebootNode = "Drain the node and reboot it."
	powerCycle = "Drain the node and power-cycle it. If it comes back, have the GPU replaced."
	reseatGPU  = "Drain the node and power-cycle it. " +
		"If it comes back, check the GPU's seating, power and cooling, or have it replaced."
	checkCables = "Shut the node down and check the cables."

	resetWhenFree = "Reset the GPU when it is next free, so that this takes effect."
	seeOtherFault = "Nothing, if it is alone. Otherwise act on the fault before it."
	seeKernelLog  = "See the kernel's log, which says whether anything needs to be done."
	keepWatching  = "Jobs can go on. Run diagnostics if it keeps coming."
	doNothing     = "Nothing."
)

var (
	actionsOfLastingFaults = []string{
		resetGPU, drainAndReset, resetLinks, resetSwitches, rebootNode, powerCycle, reseatGPU, checkCables,
	}
	actionsOfHarmlessFaults = []string{resetWhenFree, seeOtherFault, seeKernelLog, keepWatching, doNothing}
)

func blameApplication(meaning, action string) Advice {
	return Advice{Class: Application, Meaning: meaning, Action: action}
}

func blameDriver(meaning, action string) Advice {
	return Advice{Class: Driver, Meaning: meaning, Action: action}
}

func blameHardware(meaning, action string) Advice {
	return Advice{Class: Hardware, Meaning: meaning, Action: action}
}

// LostGPU is the advice for a GPU that the driver can no longer reach.
var LostGPU = blameHardware("The GPU has fallen off the bus", reseatGPU)

// LinkDown is the advice for an InfiniBand or RoCE port that went down.
var LinkDown = blameHardware("A network link went down", replaceCable)

// SwitchAdvice returns the advice for an SXid, which is an error of an NVSwitch.
func SwitchAdvice(harmless bool) Advice {
	if harmless {
		return blameHardware("An NVSwitch had an error that it got over", keepWatching)
	}
	return blameHardware("An NVSwitch had an error", resetSwitches)
}
