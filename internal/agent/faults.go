package agent

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/agent/health"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/kernellog"
)

// Journal keeps faults, and what is needed to go on from them after a restart.
type Journal interface {
	Load(ctx context.Context) ([]byte, error)
	Save(ctx context.Context, state []byte, events []fleet.Event) error
}

// faults is the node's health, for several sources at once.
type faults struct {
	mutex  sync.Mutex
	health *health.Health
	// state and events wait here while the journal fails.
	state   []byte
	events  []fleet.Event
	failing bool

	counts  map[[2]string]int // by name and class
	lastXid map[string]int    // by UUID
}

func (a *Agent) loadHealth(ctx context.Context) (err error) {
	var saved []byte
	if a.Journal != nil {
		if saved, err = a.Journal.Load(ctx); err != nil {
			return err
		}
	}
	boot, at := kernellog.Boot(a.Root)
	booted, now, f := fleet.NoTime, fleet.At(time.Now()), &a.faults
	if !at.IsZero() {
		booted = fleet.At(at)
	}
	if f.health, err = health.New(a.Node, saved, boot, booted, now); err != nil {
		return err
	}
	f.counts, f.lastXid = map[[2]string]int{}, map[string]int{}
	f.health.Begun = func(fault fleet.Fault) {
		a.Log.Warn("a fault", "fault", fault.Name(), "uuid", fault.UUID, "pci", fault.PCI, "port", fault.Port, "class", fault.Class, "action", fault.Action)
		if f.counts[[2]string{fault.Name(), fault.Class}]++; fault.Xid != nil {
			f.lastXid[fault.UUID] = *fault.Xid
		}
	}
	if a.ClearFaults {
		a.updateHealth(ctx, func(h *health.Health) { h.Clear(now) })
	}
	return nil
}

// updateHealth returns once what changed is in the journal.
func (a *Agent) updateHealth(ctx context.Context, change func(*health.Health)) {
	f := &a.faults
	f.mutex.Lock()
	defer f.mutex.Unlock()
	change(f.health)
	if state, events := f.health.Take(); state != nil && a.Journal != nil {
		f.state, f.events = state, append(f.events, events...)
	}
	if f.state == nil {
		return
	}
	err := a.Journal.Save(context.WithoutCancel(ctx), f.state, f.events)
	if err == nil {
		f.state, f.events = nil, nil
	} else if !f.failing {
		a.Log.Error("faults cannot be saved; they are kept in memory until they can", "error", err)
	}
	f.failing = err != nil
}

func (a *Agent) readKernelLog(ctx context.Context) {
	_, _ = a.kernel.within(ctx, a.patience()) // its status has the error
}

// followKernelLog takes the faults itself, so that those of a read which was given up
// on are not lost.
func (a *Agent) followKernelLog() func(context.Context) (struct{}, error) {
	follower := kernellog.Follower{Root: a.Root}
	return func(ctx context.Context) (struct{}, error) {
		entries, err := follower.Read()
		a.updateHealth(ctx, func(h *health.Health) {
			for _, entry := range entries {
				h.Logged(entry.Fault, entry.Sequence, fleet.At(*entry.Time))
			}
		})
		return struct{}{}, err
	}
}

// Faults returns those that last.
func (a *Agent) Faults() []fleet.Fault {
	a.faults.mutex.Lock()
	defer a.faults.mutex.Unlock()
	return a.faults.health.Lasting()
}

func (a *Agent) faultCounts() (counts map[[2]string]int, lastXid map[string]int) {
	a.faults.mutex.Lock()
	defer a.faults.mutex.Unlock()
	return maps.Clone(a.faults.counts), maps.Clone(a.faults.lastXid)
}
