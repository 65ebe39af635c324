//go:build cgo

package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/app/apptest"
)

// BenchmarkActivity has agents send a simulated day of 1,024 GPUs, each of which changes
// between busy and quiet every half hour on average.
func BenchmarkActivity(b *testing.B) {
	const gpus, steps = 1024, 8640
	d, random := database{url: apptest.Start(b)}, rand.New(rand.NewPCG(1, 1))
	start, busy := time.Now().Truncate(24*time.Hour).Add(-48*time.Hour), make([]bool, gpus)
	var lines bytes.Buffer
	for step := range steps {
		for i := range busy {
			percent := 0
			if busy[i] = busy[i] != (random.IntN(180) == 0); busy[i] {
				percent = 80 + random.IntN(20)
			}
			fmt.Fprintf(&lines, "gpu_readings,node=n%d,uuid=GPU-%d utilization_percent=%d,power_watts=%d,period_seconds=10,holders=\"user u%d\" %d\n",
				i/8, i, percent, 70+6*percent, i%200, start.Unix()+10*int64(step))
		}
		if step%30 == 29 {
			if _, err := d.call("/write?precision=s", lines.Bytes()); err != nil {
				b.Fatal(err)
			}
			lines.Reset()
		}
	}
	ask := func(b *testing.B, path string) {
		for summary := (activity.Summary{Warnings: []string{""}}); len(summary.Warnings) > 0; {
			if err := d.decode(path, nil, &summary); err != nil || summary.Total.GPUs != gpus && len(summary.Warnings) == 0 {
				b.Fatal(err, summary.Total)
			}
		}
	}
	began := time.Now()
	ask(b, "/api/v1/activity")
	b.Logf("reducing %d rows took %v", gpus*steps, time.Since(began))
	b.Run("by-user", func(b *testing.B) {
		for b.Loop() {
			ask(b, "/api/v1/activity?by=user")
		}
	})
}
