package health

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// NVIDIA is the vendor whose GPUs the kernel's log tells of.
const NVIDIA = "nvidia"

func text(value *string) string { return *cmp.Or(value, new("")) }

// SawGPUs takes all of a vendor's GPUs that answer, and returns those that should and
// do not. A GPU that is put in the slot of another takes its place.
func (h *Health) SawGPUs(vendor string, gpus []device.GPU, now fleet.Time) (missing []GPU) {
	present := map[*GPU]bool{}
	for i := range gpus {
		present[h.saw(vendor, &gpus[i], present, now)] = true
	}
	if vendor == NVIDIA {
		h.addNeverSeen()
	}
	for _, g := range h.GPUs {
		if g.Vendor != vendor || present[g] {
			continue
		}
		if !g.Missing {
			g.Missing, h.changed = true, true
			facts := device.Fault{Kind: fleet.FaultLost, Advice: device.LostGPU, Message: "the driver no longer lists it"}.Facts(h.node)
			facts.UUID, facts.PCI = g.UUID, g.PCI
			h.begin("", facts, now, true)
		}
		missing = append(missing, *g)
	}
	return missing
}

func (h *Health) saw(vendor string, gpu *device.GPU, taken map[*GPU]bool, now fleet.Time) *GPU {
	uuid, pci := gpu.Identity(), text(gpu.PCI)
	i := slices.IndexFunc(h.GPUs, func(g *GPU) bool { return g.UUID == uuid })
	if i < 0 {
		i = slices.IndexFunc(h.GPUs, func(g *GPU) bool { return pci != "" && g.PCI == pci && !taken[g] })
	}
	if i < 0 {
		i, h.GPUs = len(h.GPUs), append(h.GPUs, &GPU{Vendor: vendor})
	}
	g := h.GPUs[i]
	// Another tool has another name for the same GPU, so a new name alone is no reset.
	reset := g.Missing || g.Energy != nil && gpu.Energy != nil && *gpu.Energy < *g.Energy
	if len(h.Open) > 0 {
		h.end(now, func(f *fleet.Fault) bool {
			// The driver may go on listing a lost GPU for a moment.
			isBack := f.Lost() && now.Sub(f.Start) > fleet.FaultBurst
			return (f.On(g.UUID, g.PCI) || f.On(uuid, pci)) && (reset || isBack) || f.Kind == fleet.FaultSXid && reset
		})
	}
	h.changed = h.changed || g.Missing || g.UUID != uuid
	g.UUID, g.PCI, g.Model, g.Index, g.Missing, g.Energy = uuid, cmp.Or(pci, g.PCI), text(gpu.Model), gpu.Index, false, cmp.Or(gpu.Energy, g.Energy)
	holders := slices.Clone(gpu.Holders)
	for _, instance := range gpu.Instances {
		holders = append(holders, instance.Holders...)
	}
	if len(holders) > 0 {
		g.holders, g.heldAt = slices.Compact(device.Labels(holders)), now
	}
	return g
}

// addNeverSeen counts a GPU that was lost before anyone looked. That takes knowing
// where all the others are.
func (h *Health) addNeverSeen() {
	if len(h.Open) == 0 || slices.ContainsFunc(h.GPUs, func(g *GPU) bool { return g.PCI == "" }) {
		return
	}
	for _, f := range h.Lasting() {
		if f.Lost() && !slices.ContainsFunc(h.GPUs, func(g *GPU) bool { return f.On(g.UUID, g.PCI) }) {
			h.GPUs, h.changed = append(h.GPUs, &GPU{Vendor: NVIDIA, UUID: cmp.Or(f.UUID, f.PCI), PCI: f.PCI, Missing: true}), true
		}
	}
}
