package health

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// NVIDIA is the vendor whose faults are read from the kernel's log.
const NVIDIA = "nvidia"

// GPU is a GPU that the node is known to have. Its JSON is stored.
type GPU struct {
	Vendor  string `json:"vendor"`
	UUID    string `json:"uuid"`
	PCI     string `json:"pci"`
	Model   string `json:"model"`
	Index   *int   `json:"index"`
	Missing bool   `json:"missing"`
	// Energy counts from the GPU's last reset, so a lower value shows that it has been reset.
	Energy *float64 `json:"energy"`

	// holders are the last that the GPU had, and heldAt is when they were last seen.
	holders []string
	heldAt  fleet.Time
}

func valueOrEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// SawGPUs is given all of a vendor's GPUs that answer. It returns the known GPUs that are not among them, which are
// lost. A new GPU in the slot of a known one replaces it.
func (h *Health) SawGPUs(vendor string, gpus []device.GPU, now fleet.Time) (missing []GPU) {
	present := map[*GPU]bool{}
	for i := range gpus {
		known := h.findOrAddGPU(vendor, &gpus[i], present)
		present[known] = true
		h.endRepairedFaults(known, &gpus[i], now)
		h.updateGPU(known, &gpus[i], now)
	}
	if vendor == NVIDIA {
		h.addNeverSeenGPUs()
	}
	for _, known := range h.GPUs {
		if known.Vendor != vendor || present[known] {
			continue
		}
		if !known.Missing {
			h.markLost(known, now)
		}
		missing = append(missing, *known)
	}
	return missing
}

// findOrAddGPU returns the known GPU with the same UUID as one that was seen, or else the one in the same slot unless
// that is already matched, or else a new one.
func (h *Health) findOrAddGPU(vendor string, seen *device.GPU, matched map[*GPU]bool) *GPU {
	uuid := seen.Identity()
	for _, known := range h.GPUs {
		if known.UUID == uuid {
			return known
		}
	}
	pci := valueOrEmpty(seen.PCI)
	for _, known := range h.GPUs {
		if pci != "" && known.PCI == pci && !matched[known] {
			return known
		}
	}
	added := &GPU{Vendor: vendor}
	h.GPUs = append(h.GPUs, added)
	return added
}

// endRepairedFaults ends the faults that are over, now that a GPU answers.
func (h *Health) endRepairedFaults(known *GPU, seen *device.GPU, now fleet.Time) {
	if len(h.Open) == 0 {
		return
	}
	// A new UUID alone does not show a reset, because another tool may have another name for the same GPU.
	energyRestarted := known.Energy != nil && seen.Energy != nil && *seen.Energy < *known.Energy
	wasReset := known.Missing || energyRestarted
	h.endFaults(now, func(f *fleet.Fault) bool {
		isOnGPU := f.IsOnGPU(known.UUID, known.PCI) || f.IsOnGPU(seen.Identity(), valueOrEmpty(seen.PCI))
		if wasReset {
			return isOnGPU || f.Kind == fleet.FaultSXid
		}
		// The driver may go on listing a lost GPU for a moment, so it is back only if it is listed later.
		return isOnGPU && f.Lost() && now.Sub(f.Start) > fleet.FaultBurst
	})
}

// updateGPU copies what was seen of a GPU. Only a new UUID, or the return of a missing GPU, is worth saving at once.
func (h *Health) updateGPU(known *GPU, seen *device.GPU, now fleet.Time) {
	uuid := seen.Identity()
	if known.Missing || known.UUID != uuid {
		h.hasChanged = true
	}
	known.UUID = uuid
	known.PCI = cmp.Or(valueOrEmpty(seen.PCI), known.PCI)
	known.Model = valueOrEmpty(seen.Model)
	known.Index = seen.Index
	known.Missing = false
	known.Energy = cmp.Or(seen.Energy, known.Energy)

	holders := slices.Clone(seen.Holders)
	for _, instance := range seen.Instances {
		holders = append(holders, instance.Holders...)
	}
	if len(holders) > 0 {
		known.holders = slices.Compact(device.Labels(holders))
		known.heldAt = now
	}
}

func (h *Health) markLost(gpu *GPU, now fleet.Time) {
	gpu.Missing = true
	h.hasChanged = true
	fault := device.Fault{Kind: fleet.FaultLost, Advice: device.LostGPU, Message: "the driver no longer lists it"}
	facts := fault.Facts(h.node)
	facts.UUID = gpu.UUID
	facts.PCI = gpu.PCI
	h.beginFault("", facts, now, true)
}

// addNeverSeenGPUs adds the GPUs that the kernel's log says were lost before the node was first watched. The log
// gives only an address, so this can be done only if the addresses of all the other GPUs are known.
func (h *Health) addNeverSeenGPUs() {
	if len(h.Open) == 0 || slices.ContainsFunc(h.GPUs, func(gpu *GPU) bool { return gpu.PCI == "" }) {
		return
	}
	for _, fault := range h.OpenFaults() {
		if !fault.Lost() || h.gpuWithFault(&fault.FaultFacts) != nil {
			continue
		}
		h.GPUs = append(h.GPUs, &GPU{
			Vendor:  NVIDIA,
			UUID:    cmp.Or(fault.UUID, fault.PCI),
			PCI:     fault.PCI,
			Missing: true,
		})
		h.hasChanged = true
	}
}

// gpuWithFault returns the known GPU that a fault is on, or nil.
func (h *Health) gpuWithFault(facts *fleet.FaultFacts) *GPU {
	for _, gpu := range h.GPUs {
		if facts.IsOnGPU(gpu.UUID, gpu.PCI) {
			return gpu
		}
	}
	return nil
}
