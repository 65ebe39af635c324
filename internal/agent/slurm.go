package agent

import (
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/slurmstep"
)

// Slurm tells a job its GPUs by number. Depending on the site's gres.conf, it counts them in the order of their
// device files or of the PCI bus, and on some machines the two orders differ.

// numbering has the number that Slurm would give each GPU in a list, by one of those orders.
type numbering []int

const unknownNumber = -1

func numberByDeviceFile(gpus []device.GPU) numbering {
	numbers := make(numbering, len(gpus))
	for i := range gpus {
		gpu := &gpus[i]
		switch {
		case gpu.Minor != nil:
			numbers[i] = *gpu.Minor
		case gpu.Index != nil:
			numbers[i] = *gpu.Index
		default:
			numbers[i] = unknownNumber
		}
	}
	return numbers
}

func numberByBus(gpus []device.GPU) numbering {
	numbers := make(numbering, len(gpus))
	for i := range gpus {
		gpu := &gpus[i]
		switch {
		case gpu.Index != nil:
			numbers[i] = *gpu.Index // The index is the place on the bus, even while another GPU is lost.
		case gpu.PCI != nil:
			numbers[i] = countBefore(gpus, *gpu.PCI)
		default:
			numbers[i] = unknownNumber
		}
	}
	return numbers
}

// countBefore counts the GPUs that come before an address on the bus.
func countBefore(gpus []device.GPU, pci string) int {
	count := 0
	for i := range gpus {
		if gpus[i].PCI != nil && *gpus[i].PCI < pci {
			count++
		}
	}
	return count
}

// isGranted reports whether Slurm has given a job the GPU with a number.
func isGranted(grants []slurmstep.Grant, job string, number int) bool {
	return slices.ContainsFunc(grants, func(grant slurmstep.Grant) bool {
		return *grant.Job == job && slices.Contains(grant.Numbers, number)
	})
}

// strayJobs returns the jobs that have a process on a GPU which, by a numbering, they were not given.
func (a *attributor) strayJobs(
	gpus []device.GPU, grants []slurmstep.Grant, numbers numbering, now time.Time,
) map[string]bool {
	strays := map[string]bool{}
	for i := range gpus {
		for _, process := range gpus[i].Processes {
			job := a.identify(process.PID, now).holder.Job
			if job != nil && !isGranted(grants, *job, numbers[i]) {
				strays[*job] = true
			}
		}
	}
	return strays
}

// possibleNumberings returns the numberings that Slurm may be using. If its configuration does not say, the one
// that better fits the running processes is chosen. If they fit both equally well, both are returned.
func (a *attributor) possibleNumberings(gpus []device.GPU, grants []slurmstep.Grant, now time.Time) []numbering {
	byFile := numberByDeviceFile(gpus)
	byBus := numberByBus(gpus)
	switch grants[0].Order {
	case slurmstep.ByDeviceFile:
		return []numbering{byFile}
	case slurmstep.ByBus:
		return []numbering{byBus}
	}
	straysByFile := len(a.strayJobs(gpus, grants, byFile, now))
	straysByBus := len(a.strayJobs(gpus, grants, byBus, now))
	switch {
	case straysByFile < straysByBus:
		return []numbering{byFile}
	case straysByBus < straysByFile:
		return []numbering{byBus}
	default:
		return []numbering{byFile, byBus}
	}
}

// attributeJobs makes a job the holder of each GPU that it has by every possible numbering. A job that runs on some
// other GPU is skipped, as are all jobs on a node with MIG. Only their processes then say what they hold.
func (a *attributor) attributeJobs(gpus []device.GPU, grants []slurmstep.Grant, now time.Time) {
	if len(grants) == 0 || slices.ContainsFunc(gpus, func(gpu device.GPU) bool { return len(gpu.Instances) > 0 }) {
		return
	}
	numberings := a.possibleNumberings(gpus, grants, now)
	strays := a.strayJobs(gpus, grants, numberings[0], now)
	for i := range gpus {
		for _, grant := range grants {
			isDoubtful := slices.ContainsFunc(numberings, func(numbers numbering) bool {
				return !isGranted(grants, *grant.Job, numbers[i])
			})
			if !isDoubtful && !strays[*grant.Job] {
				gpus[i].Holders = device.WithHolder(gpus[i].Holders, grant.Holder)
			}
		}
	}
}
