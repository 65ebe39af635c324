package device

import (
	"errors"
	"slices"
	"strconv"
	"time"
)

// GPU is one physical device at one moment. Its JSON is public, and what is not known is null. Start from NewGPU.
type GPU struct {
	UUID  *string `json:"uuid"`
	Model *string `json:"model"`
	Node  *string `json:"node"`
	PCI   *string `json:"pci" doc:"Domain, bus and device, as the kernel log gives them."`
	// Index is the number that tools show for it, which can change at a restart.
	Index *int `json:"index"`
	// Minor is the N of /dev/nvidiaN, which need not agree with Index.
	Minor *int `json:"minor"`
	// Row is set for a log that does not identify its GPUs, and is this GPU's position within each poll. That is not
	// its index if the log has only some of the node's GPUs.
	Row  *int       `json:"-"`
	Time *time.Time `json:"time"`
	Readings
	// Throttled has the reasons why its clocks are held down. It is empty if there are none, and nil if not known.
	Throttled []string `json:"throttle_reasons"`
	// MIG is nil for a GPU that does not support MIG. While MIG is enabled, a GPU reports no utilisation of its own.
	MIG       *bool      `json:"mig_enabled"`
	Instances []Instance `json:"mig_instances"`
	Processes []Process  `json:"processes"`
	Holders   []Holder   `json:"holders"`
}

// NewGPU returns a GPU of which nothing is known. Its lists are empty and not nil, so that they are [] in JSON.
func NewGPU() GPU {
	return GPU{Instances: []Instance{}, Processes: []Process{}, Holders: []Holder{}}
}

// Identity returns the name under which the GPU's samples are stored. That is its UUID if it is known, and otherwise
// the most stable thing that is: its ParsePCI address, its index or its row.
func (g *GPU) Identity() string {
	switch {
	case g.UUID == nil && g.PCI == nil && g.Index != nil:
		return "index-" + strconv.Itoa(*g.Index)
	case g.Row != nil:
		return "row-" + strconv.Itoa(*g.Row)
	case g.UUID != nil:
		return *g.UUID
	}
	return orEmpty(g.PCI)
}

// GPUInstances returns one Instance for each GPU instance that has an id. If a GPU instance is split further into
// compute instances, each of those reports all of its memory. So the first stands for all, and gets all their holders.
func (g *GPU) GPUInstances() []Instance {
	var merged []Instance
	for _, instance := range g.Instances {
		if instance.ID == nil {
			continue
		}
		i := slices.IndexFunc(merged, func(other Instance) bool { return *other.ID == *instance.ID })
		if i < 0 {
			instance.Holders = slices.Clone(instance.Holders)
			merged = append(merged, instance)
			continue
		}
		for _, holder := range instance.Holders {
			merged[i].Holders = WithHolder(merged[i].Holders, holder)
		}
	}
	return merged
}

// Instance is a MIG instance. It has no power, temperature or clocks of its own: those are its GPU's.
type Instance struct {
	ID        *int    `json:"gpu_instance_id"`
	ComputeID *int    `json:"compute_instance_id"`
	UUID      *string `json:"uuid"`
	Profile   *string `json:"profile"`
	SMs       *int    `json:"sm_count"`
	Readings
	Holders []Holder `json:"holders"`
}

// RunsProcess reports whether a process is running on the instance.
func (i Instance) RunsProcess(p Process) bool {
	return i.ID != nil && p.Instance != nil && *i.ID == *p.Instance
}

// Process is a process that is using a GPU.
type Process struct {
	PID         *int     `json:"pid"`
	Name        *string  `json:"name"`
	MemoryUsed  *float64 `json:"memory_used_bytes"`
	Instance    *int     `json:"gpu_instance_id"`
	Utilization *float64 `json:"utilization_percent"`
	// Display is set for a process that only draws, such as an X server. It does not count as holding the GPU.
	Display bool `json:"display_only"`
	// Holder is the Holder.String of the holder that it belongs to, if that is known.
	Holder string `json:"-"`
}

// PollResult is the result of asking one source, such as NVML, about all the GPUs of a node.
type PollResult struct {
	GPUs []GPU
	// Impossible is the number of readings that were dropped because they were out of range.
	Impossible int
	// Faults are those that were reported since the source was last asked.
	Faults []Fault
	// Complete is set if the source lists every GPU that can be read, so that one which is missing has gone.
	Complete bool
}

// ErrNoGPUs is returned by a source that works, but finds no GPUs.
var ErrNoGPUs = errors.New("it lists no GPUs")

// ErrNoAnswer is returned for a GPU that the driver still counts, but that cannot be read.
var ErrNoAnswer = errors.New("does not answer")

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}
