package agent

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/source/cgroup"
	"github.com/gputally/gputally/internal/source/slurmstep"
)

// attribution says who holds each GPU: the pods and jobs that it was given to, and
// whoever runs a process on it.
type attribution struct {
	host cgroup.Host
	pods atomic.Pointer[latest[map[string][]device.Holder]]
	jobs atomic.Pointer[latest[[]slurmstep.Grant]]

	mutex     sync.Mutex
	processes map[int]identified
}

type identified struct {
	name   *string
	holder device.Holder
	at     time.Time
}

// identityAge is short beside the time that it takes for a PID to be used again.
const identityAge = 30 * time.Second

// attribute heeds what the schedulers said within three of their periods.
func (a *attribution) attribute(gpus []device.GPU, now time.Time, period time.Duration) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	maps.DeleteFunc(a.processes, func(_ int, p identified) bool { return now.Sub(p.at) > identityAge })
	a.grantJobs(gpus, fresh(a.jobs.Load(), period), now)
	pods := fresh(a.pods.Load(), period)
	withPods := func(holders []device.Holder, ids ...*string) []device.Holder {
		for _, id := range ids {
			for _, holder := range pods[*cmp.Or(id, new(""))] {
				holders = device.WithHolder(holders, holder)
			}
		}
		return holders
	}
	for i := range gpus {
		gpu := &gpus[i]
		if len(pods) > 0 {
			file := "nvidia" + text(gpu.Minor)
			gpu.Holders = withPods(gpu.Holders, gpu.UUID, gpu.PCI, &file)
			for j, instance := range gpu.Instances {
				gpu.Instances[j].Holders = withPods(instance.Holders, instance.UUID, new(file+"/gi"+text(instance.ID)))
			}
		}
		for j := range gpu.Processes {
			a.attributeProcess(gpu, &gpu.Processes[j], now)
		}
		// In use by someone is not the same as free.
		for _, p := range gpu.Processes {
			if holders := holdersOf(gpu, p); !p.Display && len(*holders) == 0 {
				*holders = []device.Holder{{Unidentified: true}}
			}
		}
	}
}

func (a *attribution) identify(pid *int, now time.Time) identified {
	if pid == nil {
		return identified{}
	}
	id, known := a.processes[*pid]
	if !known {
		id.name, id.holder = a.host.Identify(*pid)
		id.at = now
		a.processes[*pid] = id
	}
	return id
}

// holdersOf returns those of the GPU, or of the instance that a process is on.
func holdersOf(gpu *device.GPU, p device.Process) *[]device.Holder {
	if i := slices.IndexFunc(gpu.Instances, func(instance device.Instance) bool { return instance.Runs(p) }); i >= 0 {
		return &gpu.Instances[i].Holders
	}
	return &gpu.Holders
}

func (a *attribution) attributeProcess(gpu *device.GPU, p *device.Process, now time.Time) {
	if p.Display {
		return
	}
	id, holders := a.identify(p.PID, now), holdersOf(gpu, *p)
	p.Name = cmp.Or(p.Name, id.name)
	h := id.holder
	// Where Slurm makes no cgroups, or a job starts a container, only the user tells.
	if i := slices.IndexFunc(*holders, func(job device.Holder) bool {
		return job.Job != nil && cmp.Or(h.Job, h.PodUID) == nil && job.User != nil && h.User != nil && *job.User == *h.User
	}); i >= 0 {
		h = (*holders)[i]
	}
	// A pod whose name cannot be looked up is most likely one that the kubelet named.
	if h.PodUID != nil && h.Pod == nil && slices.ContainsFunc(*holders, func(h device.Holder) bool { return h.Pod != nil }) {
		if len(*holders) == 1 {
			p.Holder = (*holders)[0].String()
		}
		return
	}
	p.Holder, *holders = h.String(), device.WithHolder(*holders, h)
}
