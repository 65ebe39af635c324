package kernellog

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// Faults returns the records of the faults in a file that Read has read. Each one ends when it starts, because a log
// does not say when a fault ended.
func Faults(file *source.Result, options source.Options) ([]fleet.Fault, error) {
	if options.Samples.Node == "" {
		return nil, file.Errorf(0, "say whose kernel log it is, with --node")
	}
	var faults []fleet.Fault
	for _, logged := range file.Report.Faults {
		at := timeOf(&logged, options.Origin)
		if !at.InRange() {
			return nil, file.Errorf(logged.Line, "the fault has no full date. Use `journalctl -k -o short-iso` or "+
				"`dmesg --time-format iso`, or give the time of the boot with --origin")
		}
		if at > file.Horizon {
			file.Problem(logged.Line, fleet.FutureError{Field: "the fault's time", Time: at}.Error())
			continue
		}
		facts := logged.Facts(options.Samples.Node)
		faults = append(faults, fleet.Fault{
			FaultFacts: facts,
			ID:         fmt.Sprintf("%s/%s/%d/%s", facts.Node, facts.PCI, at, facts.Name()),
			Start:      at,
			End:        at,
			Observed:   at,
		})
	}
	return faults, nil
}

// timeOf returns a fault's date, or else its uptime counted from the boot, or else NoTime.
func timeOf(fault *device.Fault, booted fleet.Time) fleet.Time {
	switch {
	case fault.Time != nil:
		return fleet.At(*fault.Time)
	case fault.Uptime != nil && booted.Known():
		milliseconds := min(*fault.Uptime*1000, float64(fleet.MaxMillis))
		return booted.Add(fleet.Millis(milliseconds))
	default:
		return fleet.NoTime
	}
}
