package probe

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil"
)

func exercise(c *Counters) {
	c.Allocated()
	c.Allocated()
	c.OutOfMemory()
	c.ObserveGeneration(1)
	c.ObserveGeneration(3)
	c.ObserveGeneration(2)
	c.KernelEnter()
	c.KernelEnter()
	c.KernelExit()
	c.SetVRAM(2048, 4096)
}

func TestInstalledOnceAndFoundAnywhere(t *testing.T) {
	t.Cleanup(func() { installed.Store(nil) })
	exercise(Host())
	if Host().Snapshot() != (Snapshot{}) || Device("a") != nil || len(Installed().Snapshots()) > 0 {
		t.Error("probes count though nothing is installed")
	}
	first, err := Install("n1")
	second, again := Install("n2")
	if err != nil || !errors.Is(again, ErrInstalled) || second != first || Installed().Node() != "n1" {
		t.Fatal(err, again)
	}
	exercise(Host())
	Device("GPU-a").Allocated()
	if got := fmt.Sprint(first.Snapshots()); got != "map[:{2 1 3 1 2 2048 4096} GPU-a:{1 0 0 0 0 0 0}]" {
		t.Error(got)
	}
	if allocations := testing.AllocsPerRun(100, func() { exercise(Host()); exercise(Device("GPU-a")) }); allocations > 0 {
		t.Error(allocations, "allocations")
	}
}

func TestCountersSaturate(t *testing.T) {
	var c Counters
	c.KernelExit()
	c.KernelEnter()
	c.allocations.Store(Saturated - 1)
	for range 3 {
		c.Allocated()
	}
	if s := c.Snapshot(); s.KernelsInFlight != 1 || s.AllocationsTotal != Saturated || c.allocations.Load() != Saturated {
		t.Errorf("%+v", s)
	}
}

func TestConcurrentCallsAreAllCounted(t *testing.T) {
	const callers, calls = 8, 5000
	telemetry := New("n")
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for i := range calls {
				c := telemetry.Device(fmt.Sprint(i % 50))
				c.KernelEnter()
				c.ObserveGeneration(uint64(caller))
				if s := c.Snapshot(); s.KernelsInFlight == 0 || s.KernelsInFlight > s.KernelsTotal {
					t.Errorf("%+v", s)
				}
				c.KernelExit()
			}
		})
	}
	running.Wait()
	for device, s := range telemetry.Snapshots() {
		if device != "" && s != (Snapshot{MaxGenerationObserved: callers - 1, KernelsTotal: callers * calls / 50}) {
			t.Errorf("%s: %+v", device, s)
		}
	}
}

func TestCollectorLeavesOutUnpolledMemory(t *testing.T) {
	telemetry := New("n1")
	exercise(telemetry.Device("GPU-a\xff"))
	if err := testutil.CollectAndCompare(telemetry, strings.NewReader(`# HELP gputally_probe_oom_total Allocations that ran out of memory.
# TYPE gputally_probe_oom_total counter
gputally_probe_oom_total{device="",node="n1"} 0
gputally_probe_oom_total{device="GPU-a`+"\uFFFD"+`",node="n1"} 1
# HELP gputally_probe_vram_free_bytes Free memory at the last poll.
# TYPE gputally_probe_vram_free_bytes gauge
gputally_probe_vram_free_bytes{device="GPU-a`+"\uFFFD"+`",node="n1"} 2048
`), "gputally_probe_oom_total", "gputally_probe_vram_free_bytes"); err != nil {
		t.Error(err)
	}
}

var bare atomic.Uint64

// The loops count to b.N, since b.Loop would keep the calls from being inlined.
func BenchmarkCall(b *testing.B) {
	for _, c := range []struct {
		name string
		loop func(n int)
	}{
		{"bare-add", func(n int) {
			for range n {
				bare.Add(1)
			}
		}},
		{"not-installed", func(n int) {
			installed.Store(nil)
			for range n {
				Host().Allocated()
			}
		}},
		{"allocated", func(n int) {
			for range n {
				Host().Allocated()
			}
		}},
		{"generation", func(n int) {
			for i := range n {
				Host().ObserveGeneration(uint64(i))
			}
		}},
		{"enter-and-exit", func(n int) {
			for range n {
				Host().KernelEnter()
				Host().KernelExit()
			}
		}},
		{"both-vram", func(n int) {
			for i := range n {
				Host().SetVRAM(uint64(i), 1<<40)
			}
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			installed.Store(New("n"))
			defer installed.Store(nil)
			b.ReportAllocs()
			c.loop(b.N)
		})
	}
}
