package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/slurmstep"
)

// numbering has the number that Slurm would give each of a node's GPUs, or -1.
type numbering []int

func byDeviceFile(gpus []device.GPU) (numbers numbering) {
	for i := range gpus {
		numbers = append(numbers, *cmp.Or(gpus[i].Minor, gpus[i].Index, new(-1)))
	}
	return numbers
}

// byBus takes a GPU's index where it has one: that is its place on the bus, also while another GPU is lost.
func byBus(gpus []device.GPU) (numbers numbering) {
	for i := range gpus {
		if gpus[i].Index != nil || gpus[i].PCI == nil {
			numbers = append(numbers, *cmp.Or(gpus[i].Index, new(-1)))
			continue
		}
		before := 0
		for j := range gpus {
			if gpus[j].PCI != nil && *gpus[j].PCI < *gpus[i].PCI {
				before++
			}
		}
		numbers = append(numbers, before)
	}
	return numbers
}

// gives reports whether a job has the GPU at some place in the list.
func (n numbering) gives(grants []slurmstep.Grant, job string, gpu int) bool {
	return slices.ContainsFunc(grants, func(g slurmstep.Grant) bool { return *g.Job == job && slices.Contains(g.Numbers, n[gpu]) })
}

// strays returns the jobs that run on a GPU which they do not have by some numbering.
func (a *attribution) strays(gpus []device.GPU, grants []slurmstep.Grant, numbers numbering, now time.Time) map[string]bool {
	strays := map[string]bool{}
	for i := range gpus {
		for _, p := range gpus[i].Processes {
			if job := a.identify(p.PID, now).holder.Job; job != nil && !numbers.gives(grants, *job, i) {
				strays[*job] = true
			}
		}
	}
	return strays
}

// numberings returns those that Slurm may be using. Where its config does not say, the jobs that run may.
func (a *attribution) numberings(gpus []device.GPU, grants []slurmstep.Grant, now time.Time) []numbering {
	files, bus := byDeviceFile(gpus), byBus(gpus)
	order := grants[0].Order
	if order == slurmstep.UnknownOrder {
		switch cmp.Compare(len(a.strays(gpus, grants, files, now)), len(a.strays(gpus, grants, bus, now))) {
		case -1:
			order = slurmstep.ByDeviceFile
		case 1:
			order = slurmstep.ByBus
		}
	}
	switch order {
	case slurmstep.ByDeviceFile:
		return []numbering{files}
	case slurmstep.ByBus:
		return []numbering{bus}
	}
	return []numbering{files, bus}
}

// grantJobs gives a job the GPUs that it has by every numbering that Slurm may be using. A job that runs
// on another GPU is left to its processes, as are all on a node with MIG.
func (a *attribution) grantJobs(gpus []device.GPU, grants []slurmstep.Grant, now time.Time) {
	if len(grants) == 0 || slices.ContainsFunc(gpus, func(gpu device.GPU) bool { return len(gpu.Instances) > 0 }) {
		return
	}
	numberings := a.numberings(gpus, grants, now)
	strays := a.strays(gpus, grants, numberings[0], now)
	for i := range gpus {
		for _, g := range grants {
			isDoubtful := slices.ContainsFunc(numberings, func(n numbering) bool { return !n.gives(grants, *g.Job, i) })
			if !isDoubtful && !strays[*g.Job] {
				gpus[i].Holders = device.WithHolder(gpus[i].Holders, g.Holder)
			}
		}
	}
}
