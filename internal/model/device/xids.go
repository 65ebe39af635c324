package device

import (
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// xidRecoveryAction is the Xid by which the driver says what it needs after another fault.
const xidRecoveryAction = 154

// xidGroups has the advice for each Xid, which is an error code of NVIDIA's driver. It follows the immediate actions
// in NVIDIA's Xid catalog.
var xidGroups = []struct {
	codes  []int
	advice Advice
}{
	// The job has to be restarted.
	{[]int{13, 69}, blameApplication("A kernel raised an exception, often by going out of bounds", debugJob)},
	{[]int{31}, blameApplication("A kernel used an address that is not mapped", debugJob)},
	{[]int{8, 11, 25}, blameApplication("The GPU was sent work that it could not finish", debugJob)},
	{[]int{137}, blameApplication("A kernel made an illegal access to another GPU", debugJob)},
	{[]int{43}, blameApplication("A job was stopped after a fault of its own", seeJobLog)},
	{[]int{32, 80}, blameHardware("Commands reached the GPU damaged, most often on the PCIe link", restartAndReseat)},
	{[]int{94}, blameHardware("A memory error was kept to one job", restartOneJob)},
	{
		[]int{39, 40, 41, 70, 71, 72, 75, 76, 77, 85, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135},
		blameDriver("An engine that copies memory failed", restartJob),
	},
	{
		[]int{60, 68, 82, 83, 84, 86, 88, 89, 96, 97, 98, 99, 100, 101, 102, 103, 104, 105, 139, 142},
		blameDriver("An engine for video or images failed", restartJob),
	},
	{[]int{159}, blameDriver("The link to the CPU reported an error", restartJob)},

	// The GPU is out of order until it is reset.
	{[]int{46, 61, 62}, blameDriver("The driver or the GPU's firmware failed", resetGPU)},
	{[]int{109}, blameDriver("A switch between contexts timed out", resetGPU)},
	{[]int{119, 120}, blameDriver("The GPU's system processor failed or did not answer", resetGPU)},
	{[]int{48, 140, 171, 172}, blameHardware("Memory had an error that could not be corrected", drainAndReset)},
	{[]int{95}, blameHardware("A memory error spread to every job on the GPU", drainAndReset)},
	{[]int{64}, blameHardware("A bad part of memory could not be replaced", drainAndReset)},
	{[]int{156}, blameHardware("A bad part of the GPU was taken out of use", drainAndReset)},
	{[]int{158}, blameHardware("The GPU timed out, and cannot go on", drainAndReset)},
	{[]int{54}, blameHardware("The GPU's power cable is not connected", checkCables)},
	{[]int{fleet.XidLost}, LostGPU},
	{[]int{110, 143}, blameHardware("The GPU failed a check of its own, or did not start", powerCycle)},
	{[]int{136}, blameHardware("An NVLink could not be brought up", resetLinks)},
	{[]int{155}, blameDriver("Software reported an error on an NVLink", resetLinks)},
	{[]int{74, 144, 145, 146, 147, 148, 149, 150}, blameHardware("An NVLink had an error", resetLinks)},

	// These concern virtual machines.
	{[]int{78}, blameDriver("A virtual GPU did not start", fixGuestDriver)},
	{[]int{151}, blameDriver("The keys of confidential computing could not be changed", restartGuest)},

	// Jobs carry on.
	{[]int{45}, blameApplication("Work was cleaned up after a job was killed, or after another fault", seeOtherFault)},
	{
		[]int{xidRecoveryAction},
		blameDriver("The driver has changed what it asks for, because of another fault", seeKernelLog),
	},
	{[]int{63}, blameHardware("A bad part of memory was marked for replacement", resetWhenFree)},
	{
		[]int{37, 38, 44, 66, 67, 141},
		blameDriver("The driver or the GPU's firmware had an error that it got over", keepWatching),
	},
	{[]int{92}, blameHardware("Memory has many errors, which are being corrected", keepWatching)},
	{[]int{93}, blameHardware("The GPU's record of its own state is written too often", keepWatching)},
	{[]int{121}, blameHardware("The link to the CPU had errors, which were corrected", keepWatching)},
	{[]int{152, 153}, blameHardware("The deep learning accelerator had an error", keepWatching)},
	{
		[]int{157, 160, 161},
		blameHardware("A bad part of the GPU was found, and jobs do not depend on it", keepWatching),
	},
	{
		[]int{162, 163, 164, 165},
		blameHardware("The circuit that smooths the GPU's power draw changed its state, "+
			"or is wearing out", keepWatching),
	},
	{[]int{106, 107}, blameDriver("A test message from the management controller", doNothing)},

	// The catalog gives no action for these. If one is needed, an Xid 154 follows.
	{[]int{167}, blameHardware("The PCIe link timed out", restartJob)},
	{[]int{166, 168, 169, 170}, blameDriver("The GPU's firmware, or its protected memory, had an error", restartJob)},
}

var adviceByXid = indexXidGroups()

func indexXidGroups() map[int]Advice {
	byCode := map[int]Advice{}
	for _, group := range xidGroups {
		for _, code := range group.codes {
			byCode[code] = group.advice
		}
	}
	return byCode
}

var (
	nonFatalPattern       = regexp.MustCompile(`(?i)\bnon-?fatal\b`)
	recoveryActionPattern = regexp.MustCompile(`(?i)\bto 0x[0-9a-f]+ \(([^)]*)\)`)
)

// SaysNonFatal reports whether a kernel message describes its error as non-fatal.
func SaysNonFatal(message string) bool { return nonFatalPattern.MatchString(message) }

// XidAdvice returns the advice for an Xid. The message is the kernel's, or "" if only the code is known.
func XidAdvice(code int, message string) Advice {
	advice, known := adviceByXid[code]
	if !known {
		return Advice{Class: unknownClass, Meaning: "gputally does not know this code", Action: seeCatalog}
	}
	// The errors of NVLink 5 may be fatal or not, and only the message says which.
	isNVLink5Error := code >= 144 && code <= 150
	switch {
	case code == xidRecoveryAction:
		return recoveryAdvice(message)
	case isNVLink5Error && message == "":
		advice.Action = seeKernelLog
	case advice.Class == Hardware && SaysNonFatal(message):
		advice.Action = keepWatching
	}
	return advice
}

// recoveryAdvice reads a message such as "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)".
func recoveryAdvice(message string) Advice {
	match := recoveryActionPattern.FindStringSubmatch(message)
	if match == nil {
		return adviceByXid[xidRecoveryAction]
	}
	step := match[1]
	lower := strings.ToLower(step)
	switch {
	case lower == "none":
		return blameDriver("The driver no longer asks for any recovery", doNothing)
	case strings.Contains(lower, "reboot"):
		return blameDriver("The driver asks for a reboot, because of another fault", rebootNode)
	case strings.Contains(lower, "reset"):
		return blameDriver("The driver asks for a reset of the GPU, because of another fault", drainAndReset)
	}
	action := "Take the step that the driver names: " + step + "."
	return blameDriver("The driver asks for a recovery step, because of another fault", action)
}
