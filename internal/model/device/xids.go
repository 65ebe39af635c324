package device

import (
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// xidGroups follow the immediate actions in NVIDIA's Xid catalog.
var xidGroups = []struct {
	codes []int
	Advice
}{
	// The job is to be restarted.
	{[]int{13, 69}, Advice{Application, "A kernel raised an exception, often by going out of bounds", debugJob}},
	{[]int{31}, Advice{Application, "A kernel used an address that is not mapped", debugJob}},
	{[]int{8, 11, 25}, Advice{Application, "The GPU was sent work that it could not finish", debugJob}},
	{[]int{137}, Advice{Application, "A kernel made an illegal access to another GPU", debugJob}},
	{[]int{43}, Advice{Application, "A job was stopped after a fault of its own", "Nothing for the node. See the job's log."}},
	{[]int{32, 80}, Advice{Hardware, "Commands reached the GPU damaged, most often on the PCIe link", "Restart the job. If it comes back, reseat the GPU and check its link."}},
	{[]int{94}, Advice{Hardware, "A memory error was kept to one job", "Restart that job; others can go on. Reset the GPU when it is next free."}},
	{[]int{39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135}, Advice{Driver, "An engine that copies memory failed", restartJob}},
	{[]int{60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139, 142}, Advice{Driver, "An engine for video or images failed", restartJob}},
	{[]int{159}, Advice{Driver, "The link to the CPU reported an error", restartJob}},

	// The GPU is out of order until it is reset.
	{[]int{46, 61, 62}, Advice{Driver, "The driver or the GPU's firmware failed", resetGPU}},
	{[]int{109}, Advice{Driver, "A switch between contexts timed out", resetGPU}},
	{[]int{119, 120}, Advice{Driver, "The GPU's system processor failed or did not answer", resetGPU}},
	{[]int{48, 140, 171, 172}, Advice{Hardware, "Memory had an error that could not be corrected", drainAndReset}},
	{[]int{95}, Advice{Hardware, "A memory error spread to every job on the GPU", drainAndReset}},
	{[]int{64}, Advice{Hardware, "A bad part of memory could not be replaced", drainAndReset}},
	{[]int{156}, Advice{Hardware, "A bad part of the GPU was taken out of use", drainAndReset}},
	{[]int{158}, Advice{Hardware, "The GPU timed out, and cannot go on", drainAndReset}},
	{[]int{54}, Advice{Hardware, "The GPU's power cable is not connected", checkCables}},
	{[]int{fleet.XidLost}, LostGPU},
	{[]int{110, 143}, Advice{Hardware, "The GPU failed a check of its own, or did not start", powerCycle}},
	{[]int{136}, Advice{Hardware, "An NVLink could not be brought up", resetLinks}},
	{[]int{155}, Advice{Driver, "Software reported an error on an NVLink", resetLinks}},
	{[]int{74, 144, 145, 146, 147, 148, 149, 150}, Advice{Hardware, "An NVLink had an error", resetLinks}},

	// Virtual machines.
	{[]int{78}, Advice{Driver, "A virtual GPU did not start", "Give the guest a driver that fits the host's."}},
	{[]int{151}, Advice{Driver, "The keys of confidential computing could not be changed", "Restart the virtual machine."}},

	// Jobs go on.
	{[]int{45}, Advice{Application, "Work was cleaned up after a job was killed, or after another fault", seeOtherFault}},
	{[]int{xidRecovery}, Advice{Driver, "The driver has changed what it asks for, because of another fault", seeKernelLog}},
	{[]int{63}, Advice{Hardware, "A bad part of memory was marked for replacement", resetWhenFree}},
	{[]int{37, 38, 44, 66, 67, 141}, Advice{Driver, "The driver or the GPU's firmware had an error that it got over", watch}},
	{[]int{92}, Advice{Hardware, "Memory has many errors, which are being corrected", watch}},
	{[]int{93}, Advice{Hardware, "The GPU's record of its own state is written too often", watch}},
	{[]int{121}, Advice{Hardware, "The link to the CPU had errors, which were corrected", watch}},
	{[]int{152, 153}, Advice{Hardware, "The deep learning accelerator had an error", watch}},
	{[]int{157, 160, 161}, Advice{Hardware, "A bad part of the GPU was found, and jobs do not depend on it", watch}},
	{[]int{162, 163, 164, 165}, Advice{Hardware, "The circuit that smooths the GPU's power draw changed its state, or is wearing out", watch}},
	{[]int{106, 107}, Advice{Driver, "A test message from the management controller", ignore}},

	// The catalog gives no action for these. If one is needed, an Xid 154 follows.
	{[]int{167}, Advice{Hardware, "The PCIe link timed out", restartJob}},
	{[]int{166, 168, 169, 170}, Advice{Driver, "The GPU's firmware, or its protected memory, had an error", restartJob}},
}

var xids = func() map[int]Advice {
	byCode := map[int]Advice{}
	for _, group := range xidGroups {
		for _, code := range group.codes {
			byCode[code] = group.Advice
		}
	}
	return byCode
}()

// xidRecovery says what the driver needs after another fault.
const xidRecovery = 154

var (
	nonFatal       = regexp.MustCompile(`(?i)\bnon-?fatal\b`)
	recoveryAction = regexp.MustCompile(`(?i)\bto 0x[0-9a-f]+ \(([^)]*)\)`)
)

// SaysNonFatal reports whether a kernel message calls its own error that.
func SaysNonFatal(message string) bool { return nonFatal.MatchString(message) }

// XidAdvice explains an Xid, given the kernel's message. That is "" where only the code is known.
func XidAdvice(code int, message string) Advice {
	advice, known := xids[code]
	// These come at both severities, and only the message says which.
	isOfNVLink5 := code >= 144 && code <= 150
	switch {
	case !known:
		return Advice{"unknown", "gputally does not know this code", "Look it up in NVIDIA's Xid catalog."}
	case code == xidRecovery:
		return recoveryAdvice(message)
	case isOfNVLink5 && message == "":
		advice.Action = seeKernelLog
	case advice.Class == Hardware && SaysNonFatal(message):
		advice.Action = watch
	}
	return advice
}

// recoveryAdvice reads "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)".
func recoveryAdvice(message string) Advice {
	match := recoveryAction.FindStringSubmatch(message)
	if match == nil {
		return xids[xidRecovery]
	}
	asked := strings.ToLower(match[1])
	switch {
	case asked == "none":
		return Advice{Driver, "The driver no longer asks for any recovery", ignore}
	case strings.Contains(asked, "reboot"):
		return Advice{Driver, "The driver asks for a reboot, because of another fault", rebootNode}
	case strings.Contains(asked, "reset"):
		return Advice{Driver, "The driver asks for a reset of the GPU, because of another fault", drainAndReset}
	}
	return Advice{Driver, "The driver asks for a recovery step, because of another fault", "Take the step that the driver names: " + match[1] + "."}
}
