// Package agent samples a node's GPUs and network ports, and watches for their faults.
// It serves the latest readings to Prometheus, and hands each round to a sink.
package agent

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/agent/health"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source/cgroup"
	"github.com/gputally/gputally/internal/source/infiniband"
	"github.com/gputally/gputally/internal/source/kubelet"
	"github.com/gputally/gputally/internal/source/slurmstep"
)

// Options configure an Agent.
type Options struct {
	Node   string
	Period time.Duration
	// Root is where the host's /dev, /proc, /sys and /var are found.
	Root string
	// DCGMExporter, if it is set, is the URL of a page to read before trying NVML.
	DCGMExporter string
	// ClearFaults ends the faults in the journal, and forgets the GPUs that are lost.
	ClearFaults bool
	// OnlyWithGPUs keeps the agent silent until it has seen a GPU.
	OnlyWithGPUs bool

	// Each of these may be nil. Sink takes rows until they are safe, and Queue is
	// where it puts them.
	Sink    func(context.Context, []sample.Row) error
	Queue   *forward.Forwarder
	Journal Journal

	Log *slog.Logger
}

// Agent is safe for concurrent use.
type Agent struct {
	Options
	vendors     []*vendor
	kernel      *watched[struct{}]
	ports       *watched[[]infiniband.Port]
	pods        *watched[map[string][]device.Holder]
	jobs        *watched[[]slurmstep.Grant]
	attribution attribution
	faults      faults

	latestPorts          atomic.Pointer[latest[[]infiniband.Port]]
	impossible, unqueued atomic.Int64
}

type latest[T any] struct {
	value T
	at    time.Time
}

// fresh returns a value for three periods. After that it is unknown, and not what it last was.
func fresh[T any](l *latest[T], period time.Duration) (value T) {
	if l != nil && time.Since(l.at) < 3*period {
		value = l.value
	}
	return value
}

// New returns an agent that is not yet sampling.
func New(ctx context.Context, options Options) (*Agent, error) {
	host := cgroup.Host{Root: options.Root}
	a := &Agent{Options: options, attribution: attribution{host: host, processes: map[int]identified{}}}
	a.vendors = a.gpuSources()
	a.kernel = watch(a, "kernel-log", a.followKernelLog())
	a.ports = watch(a, "infiniband", func(context.Context) ([]infiniband.Port, error) { return infiniband.Read(a.Root) })
	a.pods = watch(a, "kubelet", func(ctx context.Context) (map[string][]device.Holder, error) {
		return kubelet.Holders(ctx, filepath.Join(a.Root, kubelet.Socket))
	})
	steps := slurmstep.Scanner{Host: host}
	a.jobs = watch(a, "slurm", func(context.Context) ([]slurmstep.Grant, error) { return steps.Grants() })
	return a, a.loadHealth(ctx)
}

// Schedulers and ports change slowly, and cost more to ask than GPUs.
func (a *Agent) slowPeriod() time.Duration { return max(a.Period, min(5*a.Period, 5*time.Second)) }

// patience is how long a source may take. nvidia-smi needs seconds on a busy node.
func (a *Agent) patience() time.Duration { return min(max(10*a.Period, 2*time.Second), 30*time.Second) }

// Run samples until ctx ends. Each kind of source has a loop of its own, so none
// waits for another.
func (a *Agent) Run(ctx context.Context) {
	for a.OnlyWithGPUs && ctx.Err() == nil && !a.findsGPUs(ctx) {
		select {
		case <-time.After(time.Minute):
		case <-ctx.Done():
		}
	}
	var loops sync.WaitGroup
	defer loops.Wait()
	every := func(period time.Duration, round func(context.Context)) {
		loops.Go(func() {
			ticker := time.NewTicker(period)
			defer ticker.Stop()
			for ctx.Err() == nil {
				round(ctx)
				select {
				case <-ticker.C:
				case <-ctx.Done():
				}
			}
		})
	}
	// The GPUs wait briefly for these, which say who holds them and which are lost.
	first := make(chan struct{}, len(a.slowRounds()))
	for _, round := range a.slowRounds() {
		done := sync.OnceFunc(func() { first <- struct{}{} })
		every(a.slowPeriod(), func(ctx context.Context) { round(ctx); done() })
	}
	waited, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for range cap(first) {
		select {
		case <-first:
		case <-waited.Done():
		}
	}
	for _, v := range a.vendors {
		every(a.Period, func(ctx context.Context) { a.readGPUs(ctx, v) })
	}
	every(a.slowPeriod(), a.report)
}

func (a *Agent) slowRounds() []func(context.Context) {
	return []func(context.Context){a.readPods, a.readJobs, a.readPorts, a.readKernelLog}
}

func (a *Agent) findsGPUs(ctx context.Context) bool {
	for _, v := range a.vendors {
		for _, source := range v.sources {
			if census, _ := source.within(ctx, a.patience()); len(census.GPUs) > 0 {
				return true
			}
		}
	}
	known := false
	a.updateHealth(ctx, func(h *health.Health) { known = len(h.GPUs) > 0 })
	return known
}

// Once reads every kind of source one time.
func (a *Agent) Once(ctx context.Context) {
	var all sync.WaitGroup
	for _, round := range a.slowRounds() {
		all.Go(func() { round(ctx) })
	}
	all.Wait()
	for _, v := range a.vendors {
		all.Go(func() { a.readGPUs(ctx, v) })
	}
	all.Wait()
	a.report(ctx)
}

func (a *Agent) readPods(ctx context.Context) {
	if granted, err := a.pods.within(ctx, a.patience()); err == nil {
		a.attribution.pods.Store(&latest[map[string][]device.Holder]{granted, time.Now()})
	}
}

func (a *Agent) readJobs(ctx context.Context) {
	granted, _ := a.jobs.within(ctx, a.patience()) // its status has the error
	a.attribution.jobs.Store(&latest[[]slurmstep.Grant]{granted, time.Now()})
}

func (a *Agent) readPorts(ctx context.Context) {
	now := time.Now()
	ports, _ := a.ports.within(ctx, a.patience()) // its status has the error
	var rows []sample.Row
	a.updateHealth(ctx, func(h *health.Health) {
		for _, port := range ports {
			if rows = append(rows, port.Row(a.Node, sampleTime(now))); port.Up != nil {
				h.SawPort(port.Adapter+"/"+port.Number, health.Port{Up: *port.Up, Downs: port.Downs}, fleet.At(now))
			}
		}
	})
	a.deliver(ctx, rows)
	a.latestPorts.Store(&latest[[]infiniband.Port]{ports, now})
}

func sampleTime(t time.Time) int64 { return t.UnixMilli() * sample.Millisecond }

func (a *Agent) deliver(ctx context.Context, rows []sample.Row) {
	rows = slices.DeleteFunc(rows, func(r sample.Row) bool { return len(r.Fields) == 0 })
	if a.Sink == nil || len(rows) == 0 {
		return
	}
	if err := a.Sink(ctx, rows); err != nil && ctx.Err() == nil && a.unqueued.Add(int64(len(rows))) == int64(len(rows)) {
		a.Log.Error("samples cannot be stored, and are lost until they can; the metrics count them", "error", err)
	}
}
