// Package device defines what is known of a GPU at one moment, whoever reports it,
// and the faults that it can have. It does no I/O.
package device

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// GPU is one physical device at one moment. Its JSON is public, and what is not
// known is null.
type GPU struct {
	UUID  *string `json:"uuid"`
	Model *string `json:"model"`
	Node  *string `json:"node"`
	PCI   *string `json:"pci" doc:"Domain, bus and device, as the kernel log gives them."`
	// Index can change at a restart, and Minor, the N of /dev/nvidiaN, need not agree with it.
	Index *int `json:"index"`
	Minor *int `json:"minor"`
	// Row is its place in each poll of a log that names no GPU. That is not its index if the log has only some.
	Row  *int       `json:"-"`
	Time *time.Time `json:"time"`
	Readings
	// Throttled is nil if it is not known, and empty if the clocks are free.
	Throttled []string `json:"throttle_reasons"`
	// MIG is nil for a GPU that cannot be split. One that is has no utilisation of its own.
	MIG       *bool      `json:"mig_enabled"`
	Instances []Instance `json:"mig_instances"`
	Processes []Process  `json:"processes"`
	Holders   []Holder   `json:"holders"`
}

// Instance is a MIG instance. Power, temperature and clocks are its GPU's alone.
type Instance struct {
	ID        *int    `json:"gpu_instance_id"`
	ComputeID *int    `json:"compute_instance_id"`
	UUID      *string `json:"uuid"`
	Profile   *string `json:"profile"`
	SMs       *int    `json:"sm_count"`
	Readings
	Holders []Holder `json:"holders"`
}

// Process is one that uses a GPU.
type Process struct {
	PID         *int     `json:"pid"`
	Name        *string  `json:"name"`
	MemoryUsed  *float64 `json:"memory_used_bytes"`
	Instance    *int     `json:"gpu_instance_id"`
	Utilization *float64 `json:"utilization_percent"`
	// Display is set for one that only draws, such as an X server. It holds nothing.
	Display bool `json:"display_only"`
	// Holder is the String of one, if it is known.
	Holder string `json:"-"`
}

// Runs reports whether a process is on the instance.
func (i Instance) Runs(p Process) bool {
	return i.ID != nil && p.Instance != nil && *i.ID == *p.Instance
}

// GPUInstances returns one instance for each id. Compute instances that split it
// further each report all its memory, and their holders share it.
func (g *GPU) GPUInstances() (instances []Instance) {
	for _, instance := range g.Instances {
		i := slices.IndexFunc(instances, func(other Instance) bool { return other.Runs(Process{Instance: instance.ID}) })
		if i < 0 && instance.ID != nil {
			instance.Holders = slices.Clone(instance.Holders)
			instances = append(instances, instance)
		}
		for j := 0; i >= 0 && j < len(instance.Holders); j++ {
			instances[i].Holders = WithHolder(instances[i].Holders, instance.Holders[j])
		}
	}
	return instances
}

// Census is what a source says of its GPUs at one moment.
type Census struct {
	GPUs       []GPU
	Impossible int     // readings
	Faults     []Fault // since the last
	// Complete is set if a GPU that is not listed is not there to be read.
	Complete bool
}

// ErrNoGPUs is the answer of a source that works, and has none.
var ErrNoGPUs = errors.New("it lists no GPUs")

// ErrNoAnswer is of a GPU that its driver still counts.
var ErrNoAnswer = errors.New("does not answer")

// NewGPU returns one of which nothing is known.
func NewGPU() GPU { return GPU{Instances: []Instance{}, Processes: []Process{}, Holders: []Holder{}} }

// Identity names the GPU for good: its UUID, or else where it is plugged in.
func (g *GPU) Identity() string {
	if g.UUID == nil && g.PCI == nil && g.Index != nil {
		return "index-" + strconv.Itoa(*g.Index)
	}
	if g.Row != nil {
		return "row-" + strconv.Itoa(*g.Row)
	}
	return *cmp.Or(g.UUID, g.PCI, new(""))
}

var absent = regexp.MustCompile(`(?i)^(\[.*\]|#?n/?a|none|null|nan|-|unknown( error)?|not (supported|available|found)|requested functionality.*|gpu (is lost|requires reset)|insufficient permissions|err!?)?$`)

// Text returns nil for all the ways in which tools say that they do not know.
func Text(text string) *string {
	if text = strings.TrimSpace(strings.ReplaceAll(text, "\u00a0", " ")); absent.MatchString(text) {
		return nil
	}
	return new(strings.Clone(text))
}

// Count reads a whole number of zero or more, or returns nil.
func Count(text string) *int {
	const sentinel = 1<<31 - 1
	n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(text), ".0"))
	if err != nil || n < 0 || n >= sentinel {
		return nil
	}
	return &n
}

// Switch reads Enabled or Disabled, or returns nil.
func Switch(text string) *bool {
	return map[string]*bool{"enabled": new(true), "disabled": new(false)}[strings.ToLower(strings.TrimSpace(text))]
}

var pciAddress = regexp.MustCompile(`(?i)^(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?$`)

// PCI spells an address as an Xid message does, so that the two can be matched:
// 00000000:9B:00.0 is 0000:9b:00. It returns nil for anything else.
func PCI(text string) *string {
	parts := pciAddress.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return nil
	}
	domain, _ := strconv.ParseUint("0"+parts[1], 16, 64) // the pattern has checked it
	return new(fmt.Sprintf("%04x:%s", domain, strings.ToLower(parts[2])))
}
