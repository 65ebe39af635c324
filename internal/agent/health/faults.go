package health

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// OpenFaults returns the faults that have not ended.
func (h *Health) OpenFaults() []fleet.Fault {
	var open fleet.Records
	for _, event := range h.Open {
		_ = open.Add(event, nil) // This package made the event, so it is valid.
	}
	return open.Faults
}

// Logged records a fault from the kernel's log, unless the message with that sequence number has been seen before.
func (h *Health) Logged(fault device.Fault, sequence int64, at fleet.Time) {
	if sequence < h.Sequence {
		return
	}
	h.Sequence = sequence + 1
	h.hasChanged = true
	id := fmt.Sprintf("%s/%s/%d", h.node, h.Boot, sequence)
	h.beginFault(id, fault.Facts(h.node), at, fault.Lasts())
}

// Reported records a fault that the driver has reported.
func (h *Health) Reported(fault device.Fault, at fleet.Time) {
	h.beginFault("", fault.Facts(h.node), at, fault.Lasts())
}

// beginFault records a fault. A lasting fault stays open until something ends it, and any other ends at once.
// If id is "", one is made from the facts. A report that only repeats an earlier one is ignored, so that a flood of
// messages makes one event.
func (h *Health) beginFault(id string, facts fleet.FaultFacts, at fleet.Time, isLasting bool) {
	h.addGPUFacts(&facts, at)
	// If a fault is from before the node was first watched, a reset may have ended it since. Only a lost GPU can
	// be checked.
	if at < h.Since && !facts.Lost() {
		isLasting = false
	}
	isRepeat := h.extendBurst(&facts, at)
	isOpen := slices.ContainsFunc(h.OpenFaults(), func(open fleet.Fault) bool { return open.Repeats(&facts) })
	if isOpen || (isRepeat && !isLasting) {
		return
	}

	if id == "" {
		id = fmt.Sprintf("%s/%s/%d/%s", h.node, cmp.Or(facts.UUID, facts.PCI, facts.Port), at, facts.Name())
	}
	fault := fleet.Fault{
		FaultFacts: facts,
		ID:         id,
		Start:      at,
		End:        at,
		Observed:   at,
	}
	if isLasting {
		fault.End = fleet.NoTime
		h.Open = append(h.Open, fault.Event())
	}
	h.recent = append(h.recent, fault)
	h.emit(&fault)
	if h.OnFault != nil {
		h.OnFault(fault)
	}
}

// holderWindow is how far a fault may be from the last sight of a GPU's holders, and still be said to have hit them.
// A fault that kills a job may be read only after the job has gone.
const holderWindow = 30 * fleet.Second

// addGPUFacts completes a fault with the UUID, the address and the holders of the GPU that it is on, if that is known.
func (h *Health) addGPUFacts(facts *fleet.FaultFacts, at fleet.Time) {
	gpu := h.gpuWithFault(facts)
	if gpu == nil {
		return
	}
	facts.UUID = cmp.Or(facts.UUID, gpu.UUID)
	facts.PCI = cmp.Or(facts.PCI, gpu.PCI)
	distance := max(at.Sub(gpu.heldAt), gpu.heldAt.Sub(at))
	if distance <= holderWindow {
		facts.Holders = gpu.holders
	}
}

// extendBurst reports whether a report repeats a recent one and, if so, makes that burst last longer.
func (h *Health) extendBurst(facts *fleet.FaultFacts, at fleet.Time) bool {
	h.recent = slices.DeleteFunc(h.recent, func(f fleet.Fault) bool { return at.Sub(f.Start) > fleet.FaultBurst })
	for i := range h.recent {
		if h.recent[i].Repeats(facts) {
			h.recent[i].Start = max(h.recent[i].Start, at)
			return true
		}
	}
	return false
}

// endFaults ends the open faults for which isOver returns true.
func (h *Health) endFaults(at fleet.Time, isOver func(*fleet.Fault) bool) {
	for _, fault := range h.OpenFaults() {
		if !isOver(&fault) {
			continue
		}
		fault.End = max(at, fault.Start)
		if fault.Start < h.Since {
			fault.End = fault.Start // It may have ended at any time before the node was first watched.
		}
		fault.Observed = max(at, fault.End)
		h.Open = slices.DeleteFunc(h.Open, func(e fleet.Event) bool { return e.ID == fault.ID })
		h.recent = slices.DeleteFunc(h.recent, func(f fleet.Fault) bool { return f.Repeats(&fault.FaultFacts) })
		h.emit(&fault)
	}
}

func (h *Health) emit(fault *fleet.Fault) {
	h.events = append(h.events, fault.Event())
	h.hasChanged = true
}
