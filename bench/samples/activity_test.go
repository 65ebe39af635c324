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

const (
	activityGPUs = 1024
	// activitySteps is a day of readings, one every ten seconds.
	activitySteps = 8640
)

// BenchmarkActivity times the reduction of a simulated day of readings, and then the summary of that day by user.
func BenchmarkActivity(b *testing.B) {
	ours := &server{url: apptest.Start(b)}
	sendDayOfReadings(b, ours)

	began := time.Now()
	awaitSummary(b, ours, "/api/v1/activity")
	b.Logf("reducing %d rows took %v", activityGPUs*activitySteps, time.Since(began))
	b.Run("by-user", func(b *testing.B) {
		for b.Loop() {
			awaitSummary(b, ours, "/api/v1/activity?by=user")
		}
	})
}

// sendDayOfReadings sends what agents would. Each GPU changes between busy and quiet every half hour on average.
func sendDayOfReadings(b *testing.B, ours *server) {
	const (
		stepsPerChange  = 180
		stepsPerRequest = 30
		users           = 200
		line            = "gpu_readings,node=n%d,uuid=GPU-%d " +
			`utilization_percent=%d,power_watts=%d,period_seconds=10,holders="user u%d" %d` + "\n"
	)
	random := rand.New(rand.NewPCG(1, 1))
	start := time.Now().Truncate(day).Add(-2 * day)
	busy := make([]bool, activityGPUs)
	var lines bytes.Buffer
	for step := range activitySteps {
		second := start.Unix() + 10*int64(step)
		for i := range busy {
			if random.IntN(stepsPerChange) == 0 {
				busy[i] = !busy[i]
			}
			percent := 0
			if busy[i] {
				percent = 80 + random.IntN(20)
			}
			watts := 70 + 6*percent
			fmt.Fprintf(&lines, line, i/gpusPerNode, i, percent, watts, i%users, second)
		}
		if (step+1)%stepsPerRequest == 0 {
			if _, err := ours.post("/write?precision=s", lines.Bytes()); err != nil {
				b.Fatal(err)
			}
			lines.Reset()
		}
	}
}

// awaitSummary asks for a summary until it has no warnings, which it has while readings wait to be reduced.
func awaitSummary(b *testing.B, ours *server, path string) {
	for {
		var summary activity.Summary
		if err := ours.getJSON(path, &summary); err != nil {
			b.Fatal(err)
		}
		if len(summary.Warnings) > 0 {
			continue
		}
		if summary.Total.GPUs != activityGPUs {
			b.Fatalf("the summary does not have all %d GPUs: %+v", activityGPUs, summary.Total)
		}
		return
	}
}
