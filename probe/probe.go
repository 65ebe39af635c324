// Package probe counts what a process does to its GPUs. Allocators and kernel
// launchers call it from anywhere; no call locks or allocates.
//
//	telemetry, err := probe.Install("gpu-17")
//	...
//	go telemetry.Report(ctx, probe.Reporter{Server: "http://gpus.example.org:8231"})
//
//	probe.Host().KernelEnter()
//	defer probe.Host().KernelExit()
//
// Until [Install] is called, Host and Device return nil, on which every method
// does nothing. So a library can have probes whether or not its users want them.
package probe

import (
	"math"
	"sync/atomic"
)

// Counters is one set of probes. The zero Counters is ready, and a nil one does nothing.
type Counters struct {
	allocations, outOfMemory, generation atomic.Uint64
	// Kernels in flight are the difference, so that entering is one addition.
	entered, exited     atomic.Uint64
	vramFree, vramTotal atomic.Uint64
	_                   [8]byte // fills a cache line, which another device's would contend for
}

// Saturated is where a count stops.
const Saturated = math.MaxInt64

// count leaves the upper half of the range for calls that race with it.
func count(counter *atomic.Uint64) {
	if counter.Add(1) > Saturated {
		counter.Store(Saturated)
	}
}

// Allocated records an allocation that succeeded.
func (c *Counters) Allocated() {
	if c != nil {
		count(&c.allocations)
	}
}

// OutOfMemory records an allocation that failed for lack of memory.
func (c *Counters) OutOfMemory() {
	if c != nil {
		count(&c.outOfMemory)
	}
}

// ObserveGeneration records the generation of a context. The highest is kept.
func (c *Counters) ObserveGeneration(generation uint64) {
	for c != nil {
		if highest := c.generation.Load(); generation <= highest || c.generation.CompareAndSwap(highest, generation) {
			return
		}
	}
}

// KernelEnter records the launch of a kernel.
func (c *Counters) KernelEnter() {
	if c != nil {
		count(&c.entered)
	}
}

// KernelExit records the end of one. With none in flight it does nothing.
func (c *Counters) KernelExit() {
	for c != nil {
		if exited := c.exited.Load(); exited >= c.entered.Load() || c.exited.CompareAndSwap(exited, exited+1) {
			return
		}
	}
}

// SetVRAM records a poll of the device's memory.
func (c *Counters) SetVRAM(freeBytes, totalBytes uint64) {
	if c != nil {
		c.vramTotal.Store(totalBytes)
		c.vramFree.Store(freeBytes)
	}
}

// Snapshot is the values of some Counters. VRAM is 0 before the first poll.
type Snapshot struct {
	AllocationsTotal      uint64 `json:"allocations_total"`
	OOMTotal              uint64 `json:"oom_total"`
	MaxGenerationObserved uint64 `json:"max_generation_observed"`
	KernelsInFlight       uint64 `json:"kernels_in_flight"`
	KernelsTotal          uint64 `json:"kernels_total"`
	VRAMFreeBytes         uint64 `json:"vram_free_bytes"`
	VRAMTotalBytes        uint64 `json:"vram_total_bytes"`
}

// Snapshot reads the counters, one after another, while calls may go on.
func (c *Counters) Snapshot() Snapshot {
	if c == nil {
		return Snapshot{}
	}
	exited := c.exited.Load() // first, so that it cannot be ahead
	entered := min(c.entered.Load(), Saturated)
	return Snapshot{
		AllocationsTotal: min(c.allocations.Load(), Saturated), OOMTotal: min(c.outOfMemory.Load(), Saturated),
		MaxGenerationObserved: c.generation.Load(), KernelsInFlight: entered - min(exited, entered), KernelsTotal: entered,
		VRAMFreeBytes: c.vramFree.Load(), VRAMTotalBytes: c.vramTotal.Load(),
	}
}

// value is one number of a Snapshot.
type value struct {
	name, help string
	of         func(Snapshot) uint64
}

var values = []value{
	{"allocations_total", "Allocations that succeeded.", func(s Snapshot) uint64 { return s.AllocationsTotal }},
	{"oom_total", "Allocations that ran out of memory.", func(s Snapshot) uint64 { return s.OOMTotal }},
	{"max_generation_observed", "The highest generation of a context.", func(s Snapshot) uint64 { return s.MaxGenerationObserved }},
	{"kernels_in_flight", "Kernels that were launched and have not ended.", func(s Snapshot) uint64 { return s.KernelsInFlight }},
	{"kernels_total", "Kernels that were launched.", func(s Snapshot) uint64 { return s.KernelsTotal }},
	{"vram_free_bytes", "Free memory at the last poll.", func(s Snapshot) uint64 { return s.VRAMFreeBytes }},
	{"vram_total_bytes", "All memory at the last poll.", func(s Snapshot) uint64 { return s.VRAMTotalBytes }},
}

// known yields a snapshot's values, without VRAM that was never polled.
func (s Snapshot) known(yield func(value, uint64) bool) {
	for _, v := range values {
		if polled := s.VRAMTotalBytes > 0 || v.name[:4] != "vram"; polled && !yield(v, v.of(s)) {
			return
		}
	}
}
