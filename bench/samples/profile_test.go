//go:build cgo

package main

import (
	"testing"
	"time"

	"github.com/gputally/gputally/internal/server/servertest"
)

// BenchmarkIngest runs the server in this process, for -cpuprofile.
func BenchmarkIngest(b *testing.B) {
	d, simulated := database{url: servertest.Start(b)}, newFleet(1024, true)
	start := time.Now().Truncate(24 * time.Hour).Add(-24 * time.Hour)
	for step := 0; b.Loop(); step++ {
		if _, err := d.call("/write?precision=ms", simulated.scrape(start, step)); err != nil {
			b.Fatal(err)
		}
	}
	if _, err := d.call("/api/v1/tables/compact", []byte{}); err != nil {
		b.Fatal(err)
	}
}
