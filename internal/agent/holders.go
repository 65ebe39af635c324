package agent

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/cgroup"
	"github.com/gputally/gputally/internal/source/slurmstep"
)

// attributor works out who holds each GPU: the pods and jobs that it was given to, and whoever runs a process on it.
type attributor struct {
	host cgroup.Host
	pods latest[holdersByDevice]
	jobs latest[[]slurmstep.Grant]

	mutex sync.Mutex
	// processes caches the identities of processes, by PID.
	processes map[int]processIdentity
}

// holdersByDevice has the containers that the kubelet gave each device to. See kubelet.Holders for its keys.
type holdersByDevice = map[string][]device.Holder

type processIdentity struct {
	name     *string
	holder   device.Holder
	lookedUp time.Time
}

// maxIdentityAge is short compared with the time that it takes for a PID to be reused.
const maxIdentityAge = 30 * time.Second

// attribute sets the holders of GPUs, their MIG instances and their processes. schedulerPeriod is how often the
// kubelet and Slurm are read, which decides when their answers are too old to use.
func (a *attributor) attribute(gpus []device.GPU, now time.Time, schedulerPeriod time.Duration) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	maps.DeleteFunc(a.processes, func(_ int, p processIdentity) bool { return now.Sub(p.lookedUp) > maxIdentityAge })
	a.attributeJobs(gpus, a.jobs.load(schedulerPeriod), now)
	pods := a.pods.load(schedulerPeriod)
	for i := range gpus {
		gpu := &gpus[i]
		if len(pods) > 0 {
			attributePods(gpu, pods)
		}
		for j := range gpu.Processes {
			a.attributeProcess(gpu, &gpu.Processes[j], now)
		}
		markUnidentifiedUse(gpu)
	}
}

// attributePods adds the containers that were given a GPU or its MIG instances, under any name that a device
// plugin may use.
func attributePods(gpu *device.GPU, pods holdersByDevice) {
	withPods := func(holders []device.Holder, deviceIDs ...*string) []device.Holder {
		for _, id := range deviceIDs {
			if id == nil {
				continue
			}
			for _, holder := range pods[*id] {
				holders = device.WithHolder(holders, holder)
			}
		}
		return holders
	}
	deviceFile := "nvidia" + text(gpu.Minor)
	gpu.Holders = withPods(gpu.Holders, gpu.UUID, gpu.PCI, &deviceFile)
	for i := range gpu.Instances {
		instance := &gpu.Instances[i]
		instanceFile := deviceFile + "/gi" + text(instance.ID)
		instance.Holders = withPods(instance.Holders, instance.UUID, &instanceFile)
	}
}

// markUnidentifiedUse gives an unidentified holder to a GPU or an instance that has a process but no holder, so that
// it is not taken to be free.
func markUnidentifiedUse(gpu *device.GPU) {
	for _, process := range gpu.Processes {
		holders := holdersOf(gpu, process)
		if !process.Display && len(*holders) == 0 {
			*holders = []device.Holder{{Unidentified: true}}
		}
	}
}

// identify returns the name and the holder of a process, whose PID may be unknown.
func (a *attributor) identify(pid *int, now time.Time) processIdentity {
	if pid == nil {
		return processIdentity{}
	}
	identity, isCached := a.processes[*pid]
	if !isCached {
		identity.name, identity.holder = a.host.Identify(*pid)
		identity.lookedUp = now
		a.processes[*pid] = identity
	}
	return identity
}

// holdersOf returns the holders of the MIG instance that a process runs on, or else those of its GPU.
func holdersOf(gpu *device.GPU, process device.Process) *[]device.Holder {
	for i := range gpu.Instances {
		if gpu.Instances[i].RunsProcess(process) {
			return &gpu.Instances[i].Holders
		}
	}
	return &gpu.Holders
}

// attributeProcess names the holder of a process, and adds it to the holders of the GPU or the MIG instance.
func (a *attributor) attributeProcess(gpu *device.GPU, process *device.Process, now time.Time) {
	if process.Display {
		return
	}
	identity := a.identify(process.PID, now)
	process.Name = cmp.Or(process.Name, identity.name)
	holders := holdersOf(gpu, *process)
	holder := jobOfSameUser(identity.holder, *holders)

	// A pod whose name cannot be looked up is most likely one of those that the kubelet has named.
	isUnnamedPod := holder.PodUID != nil && holder.Pod == nil
	if isUnnamedPod && slices.ContainsFunc(*holders, func(h device.Holder) bool { return h.Pod != nil }) {
		if len(*holders) == 1 {
			process.Holder = (*holders)[0].String()
		}
		return
	}
	process.Holder = holder.String()
	*holders = device.WithHolder(*holders, holder)
}

// jobOfSameUser returns the job among holders that has the same user as a process outside any job or pod. If there is
// none, it returns the process's own holder. Where Slurm makes no cgroups, or a job starts a container, only the
// user links a process to its job.
func jobOfSameUser(own device.Holder, holders []device.Holder) device.Holder {
	if own.Job != nil || own.PodUID != nil || own.User == nil {
		return own
	}
	for _, holder := range holders {
		if holder.Job != nil && holder.User != nil && *holder.User == *own.User {
			return holder
		}
	}
	return own
}
