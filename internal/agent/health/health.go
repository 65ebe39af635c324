// Package health follows a node's faults from their start to their end. It does no I/O.
package health

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Health is not safe for concurrent use.
type Health struct {
	node string
	state
	changed bool
	events  []fleet.Event
	// recent has the last report of each fault whose burst may not be over.
	recent []fleet.Fault
	// Begun, if it is set, is told of each new fault.
	Begun func(fleet.Fault)
}

// state outlives the process. Its JSON is stored.
type state struct {
	// Since is when the node was first watched.
	Since fleet.Time `json:"since"`
	Boot  string     `json:"boot"`
	// Sequence is that of the next kernel message that could be news.
	Sequence int64           `json:"sequence"`
	GPUs     []*GPU          `json:"gpus"`
	Ports    map[string]Port `json:"ports"`
	Open     []fleet.Event   `json:"open"`
}

// GPU is one that the node is known to have.
type GPU struct {
	Vendor  string `json:"vendor"`
	UUID    string `json:"uuid"`
	PCI     string `json:"pci"`
	Model   string `json:"model"`
	Index   *int   `json:"index"`
	Missing bool   `json:"missing"`
	// Energy counts from the GPU's last reset.
	Energy *float64 `json:"energy"`

	holders []string
	heldAt  fleet.Time
}

// Port is a network port's state.
type Port struct {
	Up    bool   `json:"up"`
	Downs uint64 `json:"downs"`
}

// New goes on from what Take last returned, or from nil. booted is NoTime if it is not known.
func New(node string, saved []byte, boot string, booted, now fleet.Time) (*Health, error) {
	h := &Health{node: node, state: state{Since: now, Boot: boot}, changed: saved == nil}
	if saved != nil {
		if err := json.Unmarshal(saved, &h.state); err != nil {
			return nil, fmt.Errorf("the saved faults are damaged: %w", err)
		}
	}
	if h.Ports == nil || h.Boot != boot {
		h.Ports = map[string]Port{}
	}
	if h.Boot != boot {
		if h.Boot, h.Sequence, h.changed = boot, 0, true; !booted.Known() {
			booted = now
		}
		h.end(booted, func(f *fleet.Fault) bool { return !f.Lost() })
	}
	return h, nil
}

// Take returns the state and the new events, if anything has changed. Both must be
// kept, or neither.
func (h *Health) Take() (saved []byte, events []fleet.Event) {
	if h.changed {
		saved, _ = json.Marshal(h.state) // plain values
	}
	events, h.events, h.changed = h.events, nil, false
	return saved, events
}

// Lasting returns the faults that have not ended.
func (h *Health) Lasting() []fleet.Fault {
	var open fleet.Records
	for _, event := range h.Open {
		_ = open.Add(event, nil) // we made it
	}
	return open.Faults
}

// Clear ends every fault, and forgets the GPUs that are missing.
func (h *Health) Clear(now fleet.Time) {
	h.end(now, func(*fleet.Fault) bool { return true })
	h.GPUs, h.changed = slices.DeleteFunc(h.GPUs, func(g *GPU) bool { return g.Missing }), true
}

func (h *Health) end(at fleet.Time, over func(*fleet.Fault) bool) {
	for _, f := range h.Lasting() {
		if !over(&f) {
			continue
		}
		if f.End = max(at, f.Start); f.Start < h.Since {
			f.End = f.Start // it was over before anyone looked
		}
		h.Open = slices.DeleteFunc(h.Open, func(e fleet.Event) bool { return e.ID == f.ID })
		h.recent = slices.DeleteFunc(h.recent, func(r fleet.Fault) bool { return r.Repeats(&f.FaultFacts) })
		f.Observed = max(at, f.End)
		h.events, h.changed = append(h.events, f.Event()), true
	}
}

// Logged takes a fault from the kernel's log, unless it was taken before.
func (h *Health) Logged(f device.Fault, sequence int64, at fleet.Time) {
	if sequence >= h.Sequence {
		h.Sequence, h.changed = sequence+1, true
		h.begin(fmt.Sprintf("%s/%s/%d", h.node, h.Boot, sequence), f.Facts(h.node), at, f.Lasts())
	}
}

// Reported takes a fault that the driver tells of.
func (h *Health) Reported(f device.Fault, at fleet.Time) { h.begin("", f.Facts(h.node), at, f.Lasts()) }

// heldFor is how long after a GPU was last seen held a fault still hit its holders:
// one that kills a job may be read after the job is gone.
const heldFor = 30 * fleet.Second

// begin ignores a report that only repeats one, so that a flood makes one event.
func (h *Health) begin(id string, facts fleet.FaultFacts, at fleet.Time, lasts bool) {
	if i := slices.IndexFunc(h.GPUs, func(g *GPU) bool { return facts.On(g.UUID, g.PCI) }); i >= 0 {
		g := h.GPUs[i]
		if facts.UUID, facts.PCI = cmp.Or(facts.UUID, g.UUID), cmp.Or(facts.PCI, g.PCI); max(at.Sub(g.heldAt), g.heldAt.Sub(at)) <= heldFor {
			facts.Holders = g.holders
		}
	}
	f := fleet.Fault{FaultFacts: facts, ID: cmp.Or(id, fmt.Sprintf("%s/%s/%d/%s", h.node, cmp.Or(facts.UUID, facts.PCI, facts.Port), at, facts.Name())), Start: at, End: at, Observed: at}
	repeats := func(other fleet.Fault) bool { return other.Repeats(&facts) }
	h.recent = slices.DeleteFunc(h.recent, func(r fleet.Fault) bool { return at.Sub(r.Start) > fleet.FaultBurst })
	i := slices.IndexFunc(h.recent, repeats)
	if i >= 0 {
		h.recent[i].Start = max(h.recent[i].Start, at)
	}
	// Of one from before anyone looked, there is no telling whether a reset has followed.
	lasts = lasts && (at >= h.Since || f.Lost())
	if i >= 0 && !lasts || slices.ContainsFunc(h.Lasting(), repeats) {
		return
	}
	if lasts {
		f.End = fleet.NoTime
		h.Open = append(h.Open, f.Event())
	}
	h.recent, h.events, h.changed = append(h.recent, f), append(h.events, f.Event()), true
	if h.Begun != nil {
		h.Begun(f)
	}
}

// SawPort takes a port's state. One that was never up is only unplugged.
func (h *Health) SawPort(name string, port Port, now fleet.Time) {
	before, known := h.Ports[name]
	if known && port == before {
		return
	}
	h.Ports[name], h.changed = port, true
	if port.Up {
		h.end(now, func(f *fleet.Fault) bool { return f.Port == name })
	}
	if before.Up && (!port.Up || port.Downs > before.Downs) {
		facts := device.Fault{Kind: fleet.FaultLink, Advice: device.LinkDown}.Facts(h.node)
		facts.Port = name
		h.begin("", facts, now, !port.Up)
	}
}
