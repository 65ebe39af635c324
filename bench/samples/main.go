// Command samples sends one simulated stream of line protocol to gputally and to
// VictoriaMetrics, and compares their CPU time, disk, memory and queries. It
// needs Linux.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

var (
	gputally = flag.String("gputally", "bin/gputally", "the binary to measure")
	peer     = flag.String("victoria-metrics", "victoria-metrics", "the peer's binary")
	gpus     = flag.Int("gpus", 1024, "in the fleet")
	hours    = flag.Int("hours", 24, "of samples, from the start of yesterday in UTC")
	streams  = flag.String("streams", "coarse,fine", "coarse has readings as nvidia-smi rounds them, and fine as dcgm-exporter does")
	runs     = flag.Int("runs", 15, "counted runs of each query, after one that warms the cache")
	keep     = flag.String("keep", "", "a folder to put the data in and leave it")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	version, err := exec.CommandContext(context.Background(), *peer, "-version").CombinedOutput()
	if err == nil && len(bytes.TrimSpace(version)) == 0 { // Debian's does not know its own
		version, err = exec.CommandContext(context.Background(), "dpkg-query", "--show", "--showformat=${Version}", "victoria-metrics").Output()
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d simulated GPUs, %d fields every %v for %d hours; %d cores; peer: %s %s\n",
		*gpus, fieldsPerGPU, period, *hours, runtime.NumCPU(), *peer, bytes.TrimSpace(version))
	for stream := range strings.SplitSeq(*streams, ",") {
		if err := run(stream); err != nil {
			log.Fatal(err)
		}
	}
}

func run(stream string) (err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, err := os.MkdirTemp(*keep, "gputally-bench")
	if err != nil {
		return err
	}
	if *keep == "" {
		defer os.RemoveAll(dir)
	}
	ours, errOurs := startGputally(ctx, filepath.Join(dir, "gputally"))
	theirs, errTheirs := startPeer(ctx, filepath.Join(dir, "peer"))
	if err := errors.Join(errOurs, errTheirs); err != nil {
		return err
	}
	both := [2]*database{ours, theirs}
	start, steps := time.Now().Truncate(24*time.Hour).Add(-24*time.Hour), *hours*int(time.Hour/period)
	simulated := newFleet(*gpus, stream == "fine")
	for step := range steps {
		body := simulated.scrape(start, step)
		for _, d := range both {
			if _, err := d.call("/write?precision=ms", body); err != nil {
				return err
			}
		}
	}
	values := float64(steps * *gpus * fieldsPerGPU)
	fmt.Printf("\n%-52s %10s %10s %7s\n", "the "+stream+" stream", ours.name, "peer", "ratio")
	report := func(what string, figure func(*database) float64) {
		a, b := figure(ours), figure(theirs)
		fmt.Printf("%-52s %10.3f %10.3f %7.2f\n", what, a, b, a/b)
	}
	perCPU := func(d *database) float64 { return values / 1e6 / d.cpuSeconds() }
	report("million values per CPU-second, to the last write", perCPU)
	if err := errors.Join(ours.compact(), theirs.compact()); err != nil {
		return err
	}
	report("million values per CPU-second, with compaction", perCPU)
	for _, name := range slices.Sorted(maps.Keys(ours.queries)) {
		if err := compareQueries(name, start, both); err != nil {
			return err
		}
	}
	report("peak MiB, with query processes", (*database).peakMiB)
	err = errors.Join(ours.stop(), theirs.stop())
	report("bytes per value, of the whole folder", func(d *database) float64 {
		size, errSize := d.bytesOnDisk()
		err = errors.Join(err, errSize)
		return float64(size) / values
	})
	return err
}

// compareQueries runs one of our queries and the peer's in turn.
func compareQueries(name string, start time.Time, both [2]*database) error {
	var millis [2][]float64
	var ratios []float64
	for range 1 + *runs {
		var answers [2][]float64
		for i, query := range []func(time.Time, int) ([]float64, error){both[0].queries[name], both[1].queries["raw rows"]} {
			began := time.Now()
			var err error
			if answers[i], err = query(start, *hours); err != nil {
				return err
			}
			millis[i] = append(millis[i], time.Since(began).Seconds()*1000)
		}
		if len(answers[0]) != *hours || !slices.EqualFunc(answers[0], answers[1], func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
			return fmt.Errorf("the answers differ:\n%v\n%v", answers[0], answers[1])
		}
		ratios = append(ratios, millis[1][len(ratios)]/millis[0][len(ratios)])
	}
	median := func(all []float64) float64 { return slices.Sorted(slices.Values(all[1:]))[*runs/2] }
	fmt.Printf("%-52s %10.1f %10.1f %7.2f times faster; the first took %.0f and %.0f\n",
		"ms for hourly averages, from our "+name, median(millis[0]), median(millis[1]), median(ratios), millis[0][0], millis[1][0])
	return nil
}
