package main

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/gputally/gputally/internal/cli"
)

// BenchmarkStatement runs the command in this process, for profiling:
//
//	go test ./bench/statement -run '^$' -bench Statement/narrow -cpuprofile cpu.pprof
func BenchmarkStatement(b *testing.B) {
	for shape, columns := range shapes {
		b.Run(shape, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "jobs.txt")
			if err := writeDump(path, columns, *rows); err != nil {
				b.Fatal(err)
			}
			args := []string{"statement", path, "--rate", "2.50", "--tz", "UTC"}
			b.ReportAllocs()
			for b.Loop() {
				status := cli.Run(b.Context(), args, nil, io.Discard, io.Discard)
				if status != 0 {
					b.Fatalf("exit status %d", status)
				}
			}
		})
	}
}
