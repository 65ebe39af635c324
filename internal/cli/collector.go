package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// relaxCollector makes garbage collection rarer until the function it returns is
// called. Reading keeps nearly all that it allocates, so collecting is wasted;
// afterwards the heap is large, and should not be let double.
func relaxCollector() func() {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	debug.SetGCPercent(300)
	return func() { debug.SetGCPercent(50) }
}

// tightenCollector is for a process that keeps a cluster's pods, whose heap is large and
// changes slowly.
func tightenCollector() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
}

// curbCollector keeps a burst of writes from doubling the server's memory, until
// ctx ends. The limit follows what is live, since a fixed one would stall a server
// with millions of jobs.
func curbCollector(ctx context.Context) {
	const floor = 512 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for os.Getenv("GOMEMLIMIT") == "" && ctx.Err() == nil {
		metrics.Read(live)
		debug.SetMemoryLimit(max(floor, int64(live[0].Value.Uint64())*3/2))
		time.Sleep(250 * time.Millisecond)
	}
}
