//go:build cgo

package main

import (
	"testing"
	"time"

	"github.com/gputally/gputally/internal/app/apptest"
)

// BenchmarkIngest runs the server in this process, for -cpuprofile.
func BenchmarkIngest(b *testing.B) {
	for name, s := range allStreams {
		b.Run(name, func(b *testing.B) { ingest(b, s) })
	}
}

func ingest(b *testing.B, s stream) {
	d, simulated := database{url: apptest.Start(b)}, newFleet(1024, s)
	start := time.Now().Truncate(24 * time.Hour).Add(-s.length)
	for step := 0; b.Loop(); step += s.scrapesEach {
		if _, err := d.call("/write?precision=ms", simulated.scrape(start, step)); err != nil {
			b.Fatal(err)
		}
	}
	if _, err := d.call("/api/v1/tables/compact", []byte{}); err != nil {
		b.Fatal(err)
	}
}
