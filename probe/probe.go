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

// Counters is one set of probes. The zero Counters is ready for use, and a nil one does nothing.
type Counters struct {
	allocations, outOfMemory, generation atomic.Uint64
	// The kernels in flight are the difference of these two, so that entering takes a single addition.
	entered, exited     atomic.Uint64
	vramFree, vramTotal atomic.Uint64
	// The padding fills a cache line, so that two devices' counters do not contend for one.
	_ [8]byte
}

// Saturated is the value at which a count stops rising.
const Saturated = math.MaxInt64

// increment adds one, up to Saturated. Calls that race may take the counter a little over that for a moment,
// but never far enough to wrap, since the upper half of its range is free.
func increment(counter *atomic.Uint64) {
	if counter.Add(1) > Saturated {
		counter.Store(Saturated)
	}
}

// Allocated records an allocation that succeeded.
func (c *Counters) Allocated() {
	if c != nil {
		increment(&c.allocations)
	}
}

// OutOfMemory records an allocation that failed for lack of memory.
func (c *Counters) OutOfMemory() {
	if c != nil {
		increment(&c.outOfMemory)
	}
}

// ObserveGeneration records the generation of a context. The highest is kept.
func (c *Counters) ObserveGeneration(generation uint64) {
	if c == nil {
		return
	}
	for {
		highest := c.generation.Load()
		if generation <= highest {
			return
		}
		if c.generation.CompareAndSwap(highest, generation) {
			return
		}
	}
}

// KernelEnter records the launch of a kernel.
func (c *Counters) KernelEnter() {
	if c != nil {
		increment(&c.entered)
	}
}

// KernelExit records the end of a kernel. If none is in flight, it does nothing.
func (c *Counters) KernelExit() {
	if c == nil {
		return
	}
	for {
		exited := c.exited.Load()
		if exited >= c.entered.Load() {
			return
		}
		if c.exited.CompareAndSwap(exited, exited+1) {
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
	// The exits are read first, so that they cannot be ahead of the entries.
	exited := c.exited.Load()
	entered := min(c.entered.Load(), Saturated)
	return Snapshot{
		AllocationsTotal:      min(c.allocations.Load(), Saturated),
		OOMTotal:              min(c.outOfMemory.Load(), Saturated),
		MaxGenerationObserved: c.generation.Load(),
		KernelsInFlight:       entered - min(exited, entered),
		KernelsTotal:          entered,
		VRAMFreeBytes:         c.vramFree.Load(),
		VRAMTotalBytes:        c.vramTotal.Load(),
	}
}
