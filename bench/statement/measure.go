package main

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// contender is a command to time, with its counted runs.
type contender struct {
	name    string
	program string
	args    []string
	runs    []result
}

// result is what one run of a command used and printed.
type result struct {
	wall      time.Duration
	cpu       time.Duration
	peakBytes int64
	output    []byte
}

// figure picks one number out of a result.
type figure func(result) float64

func wallSeconds(r result) float64 { return r.wall.Seconds() }
func cpuSeconds(r result) float64  { return r.cpu.Seconds() }
func peakMiB(r result) float64     { return float64(r.peakBytes) / (1 << 20) }

// takeTurns runs each contender once a round, so that a change in the machine's load affects all alike.
// An extra first round warms the cache and is not counted.
func takeTurns(contenders []*contender, rounds int) error {
	for round := range 1 + rounds {
		for _, c := range contenders {
			run, err := measure(c.program, c.args...)
			if err != nil {
				return err
			}
			if round > 0 {
				c.runs = append(c.runs, run)
			}
		}
	}
	return nil
}

func measure(program string, args ...string) (result, error) {
	command := exec.Command(program, args...) //nolint:noctx // an interrupt reaches the child too
	began := time.Now()
	output, err := command.Output()
	wall := time.Since(began)
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		return result{}, fmt.Errorf("%s: %w: %s", program, err, failed.Stderr)
	}
	if err != nil {
		return result{}, err
	}

	state := command.ProcessState
	run := result{
		wall:   wall,
		cpu:    state.UserTime() + state.SystemTime(),
		output: output,
	}
	if usage, ok := state.SysUsage().(*syscall.Rusage); ok {
		run.peakBytes = usage.Maxrss
		if runtime.GOOS != "darwin" { // Only macOS counts in bytes. The others count in KiB.
			run.peakBytes *= 1024
		}
	}
	return run, nil
}

func (c *contender) median(of figure) float64 {
	values := make([]float64, len(c.runs))
	for round, run := range c.runs {
		values[round] = of(run)
	}
	return median(values)
}

// medianRatio divides c's figure by that of another contender in the same round, and returns the median over rounds.
func (c *contender) medianRatio(other *contender, of figure) float64 {
	ratios := make([]float64, len(c.runs))
	for round, run := range c.runs {
		ratios[round] = of(run) / of(other.runs[round])
	}
	return median(ratios)
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
