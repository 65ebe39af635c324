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

// Journal stores the events of faults, and the state that is needed to carry on after a restart.
type Journal interface {
	// Load returns the state that was last saved, or nil.
	Load(ctx context.Context) ([]byte, error)
	// Save stores both the state and the events, or neither.
	Save(ctx context.Context, state []byte, events []fleet.Event) error
}

// faultTracker lets the loops of several sources share the node's health.
type faultTracker struct {
	mutex  sync.Mutex
	health *health.Health
	// unsavedState and unsavedEvents wait here while the journal is failing.
	unsavedState     []byte
	unsavedEvents    []fleet.Event
	isJournalFailing bool

	// counts and lastXids are for the exporter, and start again with each process.
	counts   map[faultKind]int
	lastXids map[string]int // by the GPU's UUID
}

type faultKind struct{ name, class string }

func (a *Agent) loadHealth(ctx context.Context) error {
	var saved []byte
	var err error
	if a.Journal != nil {
		saved, err = a.Journal.Load(ctx)
		if err != nil {
			return err
		}
	}
	bootID, bootTime := kernellog.Boot(a.Root)
	booted := fleet.NoTime
	if !bootTime.IsZero() {
		booted = fleet.At(bootTime)
	}
	now := fleet.At(time.Now())
	a.faults.health, err = health.New(a.Node, saved, bootID, booted, now)
	if err != nil {
		return err
	}
	a.faults.health.OnFault = a.countFault
	a.faults.counts = map[faultKind]int{}
	a.faults.lastXids = map[string]int{}
	if a.ClearFaults {
		a.updateHealth(ctx, func(h *health.Health) { h.Clear(now) })
	}
	return nil
}

// countFault logs and counts a new fault. It is called from within updateHealth, which holds the mutex.
func (a *Agent) countFault(fault fleet.Fault) {
	a.Log.Warn("a fault", "fault", fault.Name(), "uuid", fault.UUID, "pci", fault.PCI, "port", fault.Port,
		"class", fault.Class, "action", fault.Action)
	a.faults.counts[faultKind{name: fault.Name(), class: fault.Class}]++
	if fault.Xid != nil {
		a.faults.lastXids[fault.UUID] = *fault.Xid
	}
}

// updateHealth calls change with the node's health, and then saves whatever has changed in the journal.
func (a *Agent) updateHealth(ctx context.Context, change func(*health.Health)) {
	f := &a.faults
	f.mutex.Lock()
	defer f.mutex.Unlock()
	change(f.health)
	state, events := f.health.TakeChanges()
	if a.Journal == nil {
		return
	}
	if state != nil {
		f.unsavedState = state
		f.unsavedEvents = append(f.unsavedEvents, events...)
	}
	if f.unsavedState == nil {
		return
	}
	if err := a.Journal.Save(context.WithoutCancel(ctx), f.unsavedState, f.unsavedEvents); err != nil {
		if !f.isJournalFailing {
			a.Log.Error("faults cannot be saved; they are kept in memory until they can", "error", err)
		}
		f.isJournalFailing = true
		return
	}
	f.unsavedState = nil
	f.unsavedEvents = nil
	f.isJournalFailing = false
}

func (a *Agent) readKernelLog(ctx context.Context) {
	_, _ = a.kernelLog.read(ctx, a.readTimeout()) // The source's status has the error.
}

// kernelLogReader returns the function that reads the kernel's log. That function records the faults itself, so
// they are not lost if the read times out and its result is dropped.
func (a *Agent) kernelLogReader() func(context.Context) (struct{}, error) {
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

// Faults returns the faults that have not ended.
func (a *Agent) Faults() []fleet.Fault {
	a.faults.mutex.Lock()
	defer a.faults.mutex.Unlock()
	return a.faults.health.OpenFaults()
}

func (a *Agent) faultCounts() (counts map[faultKind]int, lastXids map[string]int) {
	a.faults.mutex.Lock()
	defer a.faults.mutex.Unlock()
	return maps.Clone(a.faults.counts), maps.Clone(a.faults.lastXids)
}
