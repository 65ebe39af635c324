package recorder

import (
	"cmp"
	"path"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Hardware is what the config file says of GPU models and pools. The zero value has the defaults.
type Hardware struct {
	models []modelSize         // in the order of the file
	pools  map[string]oversell // by folded name; "*" stands for any other pool
}

// gpuSize is what one GPU has. A figure is 0 if it is not known.
type gpuSize struct {
	tflops float64
	vram   float64 // in bytes
}

// or fills the figures that s lacks from other.
func (s gpuSize) or(other gpuSize) gpuSize {
	return gpuSize{tflops: cmp.Or(s.tflops, other.tflops), vram: cmp.Or(s.vram, other.vram)}
}

// modelSize is the size of the models that match a folded pattern.
type modelSize struct {
	pattern string
	size    gpuSize
}

// oversell says how a pool's virtual capacity follows from its physical capacity.
type oversell struct {
	// tflops multiplies the physical TFLOPS.
	tflops float64
	// hostMemory and hostDisk are the parts of the host's memory and disk that extend the VRAM.
	hostMemory, hostDisk float64
}

var defaultOversell = oversell{tflops: 5, hostMemory: 0.5, hostDisk: 0.7}

func (h Hardware) oversellOf(pool string) oversell {
	if ratios, ok := h.pools[fleet.Fold(pool)]; ok {
		return ratios
	}
	if ratios, ok := h.pools["*"]; ok {
		return ratios
	}
	return defaultOversell
}

// configuredSize returns what the config file says of a folded model. Each figure comes from the first
// matching pattern that gives it.
func (h Hardware) configuredSize(model string) gpuSize {
	var size gpuSize
	for _, m := range h.models {
		if matched, _ := path.Match(m.pattern, model); matched { // NewHardware has checked the pattern
			size = size.or(m.size)
		}
	}
	return size
}

// sizeByName returns what the name of a folded model tells. It is nothing for a MIG slice, since the name
// would give the size of the whole card.
func sizeByName(model string) gpuSize {
	if _, profile := fleet.SplitMIG(model); profile != "" {
		return gpuSize{}
	}
	const bytesPerGiB = 1 << 30
	known := device.ModelNamed(model)
	return gpuSize{tflops: known.TFLOPS, vram: known.NamedGiB * bytesPerGiB}
}

// sizeCache finds the sizes of GPUs. It is asked for every hold, so it looks each model up only once.
type sizeCache struct {
	hardware Hardware
	byModel  map[string]knownSizes
}

type knownSizes struct{ configured, byName gpuSize }

// of returns the size of a GPU on a node. The config file wins over what the node reports, and that
// over the model's name.
func (c sizeCache) of(model string, node *fleet.Node) gpuSize {
	known, cached := c.byModel[model]
	if !cached {
		folded := fleet.Fold(model)
		known = knownSizes{configured: c.hardware.configuredSize(folded), byName: sizeByName(folded)}
		c.byModel[model] = known
	}
	reported := gpuSize{vram: float64(node.VRAM)}
	return known.configured.or(reported).or(known.byName)
}
