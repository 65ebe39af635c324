// Package health follows a node's faults from their start to their end. It does no I/O.
//
// The agent tells a [Health] what it sees: faults from the kernel's log and the driver, the GPUs that answer, and
// the state of each network port. Health turns that into one event for each incident, and another when a lasting
// fault ends. The agent stores what [Health.TakeChanges] returns, and gives it to [New] after a restart.
package health

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Health is what is known about one node's faults. It is not safe for concurrent use.
type Health struct {
	// OnFault, if it is set, is called with each new fault.
	OnFault func(fleet.Fault)

	node string
	state
	// hasChanged and events are what TakeChanges will return.
	hasChanged bool
	events     []fleet.Event
	// recent has the faults that may still be repeating. The Start of each is the time of its last report.
	recent []fleet.Fault
}

// state is the part of a Health that outlives the process. Its JSON is stored.
type state struct {
	// Since is when the node was first watched.
	Since fleet.Time `json:"since"`
	// Boot is the kernel's id of the current boot.
	Boot string `json:"boot"`
	// Sequence is the number of the first kernel message of this boot that has not been seen.
	Sequence int64           `json:"sequence"`
	GPUs     []*GPU          `json:"gpus"`
	Ports    map[string]Port `json:"ports"`
	// Open has the events of the faults that have not ended.
	Open []fleet.Event `json:"open"`
}

// New returns the health of a node. saved is the state that TakeChanges last returned, or nil. booted is NoTime if
// the time of the boot is not known.
func New(node string, saved []byte, bootID string, booted, now fleet.Time) (*Health, error) {
	h := &Health{node: node, state: state{Since: now, Boot: bootID}, hasChanged: saved == nil}
	if saved != nil {
		if err := json.Unmarshal(saved, &h.state); err != nil {
			return nil, fmt.Errorf("the saved faults are damaged: %w", err)
		}
	}
	if h.Ports == nil {
		h.Ports = map[string]Port{}
	}
	if h.Boot != bootID {
		if !booted.Known() {
			booted = now
		}
		h.noteReboot(bootID, booted)
	}
	return h, nil
}

// noteReboot ends every fault except a lost GPU, which ends only when the GPU is seen again.
func (h *Health) noteReboot(bootID string, booted fleet.Time) {
	h.Boot = bootID
	h.Sequence = 0
	h.Ports = map[string]Port{}
	h.hasChanged = true
	h.endFaults(booted, func(f *fleet.Fault) bool { return !f.Lost() })
}

// TakeChanges returns the state and the new events, or nil if nothing has changed since the last call. The caller
// must store both or neither.
func (h *Health) TakeChanges() (saved []byte, events []fleet.Event) {
	if h.hasChanged {
		saved, _ = json.Marshal(h.state) // It has only plain values, so this cannot fail.
	}
	events = h.events
	h.events = nil
	h.hasChanged = false
	return saved, events
}

// Clear ends every fault, and forgets the GPUs that are missing.
func (h *Health) Clear(now fleet.Time) {
	h.endFaults(now, func(*fleet.Fault) bool { return true })
	h.GPUs = slices.DeleteFunc(h.GPUs, func(gpu *GPU) bool { return gpu.Missing })
	h.hasChanged = true
}
