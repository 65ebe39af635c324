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
	ours := gputallyServer{&server{url: apptest.Start(b)}}
	simulated := newFleet(1024, s)
	start := time.Now().Truncate(day).Add(-s.length)
	for step := 0; b.Loop(); step += s.scrapesPerRequest {
		if err := ours.write(simulated.requestBody(start, step)); err != nil {
			b.Fatal(err)
		}
	}
	if err := ours.compact(); err != nil {
		b.Fatal(err)
	}
}
