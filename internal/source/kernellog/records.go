package kernellog

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// Faults makes records of those in a log that was read. It gives each no length: a log does
// not say when one ended.
func Faults(file *source.Result, options source.Options) (faults []fleet.Fault, _ error) {
	if options.Samples.Node == "" {
		return nil, file.Errorf(0, "say whose kernel log it is, with --node")
	}
	for _, f := range file.Report.Faults {
		at := fleet.NoTime
		if f.Time != nil {
			at = fleet.At(*f.Time)
		} else if f.Uptime != nil && options.Origin.Known() {
			at = options.Origin.Add(fleet.Millis(min(*f.Uptime*1000, float64(fleet.MaxMillis))))
		}
		if !at.InRange() {
			return nil, file.Errorf(f.Line, "the fault has no full date. Use `journalctl -k -o short-iso` or `dmesg --time-format iso`, or give the time of the boot with --origin")
		}
		if at > file.Horizon {
			file.Problem(f.Line, fleet.FutureError{Field: "the fault's time", Time: at}.Error())
			continue
		}
		facts := f.Facts(options.Samples.Node)
		faults = append(faults, fleet.Fault{FaultFacts: facts, ID: fmt.Sprintf("%s/%s/%d/%s", facts.Node, facts.PCI, at, facts.Name()), Start: at, End: at, Observed: at})
	}
	return faults, nil
}
