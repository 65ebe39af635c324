// Package nvidiasmi reads what nvidia-smi prints, with one file for each format:
//
//   - xml.go reads -q -x.
//   - csv.go reads --query-gpu and --query-compute-apps, with the help of header.go and polls.go.
//   - summary.go reads the table that it prints with no arguments.
//   - dmon.go reads dmon.
//   - list.go reads -L.
//
// Each reader collects a GPU's values by name, and has a table of origins that says which reading each name gives.
// The functions that recognise a format are given top, the first few kilobytes of a file.
package nvidiasmi

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
)

// The kinds of file that this package reads.
const (
	KindXML     = "nvidia-smi-xml"
	KindCSV     = "nvidia-smi-csv"
	KindApps    = "nvidia-smi-apps"
	KindList    = "nvidia-smi-list"
	KindSummary = "nvidia-smi-table"
	KindDmon    = "nvidia-smi-dmon"
)

// record is one GPU at one moment, as it was read from a line.
type record struct {
	gpu  device.GPU
	line int
	// impossible counts the readings that no GPU could give, and readErr says why any could not be read.
	impossible int
	readErr    error
}

// fill sets the GPU's readings from values.
func (r *record) fill(origins []device.ReadingSource, values map[string]string) {
	r.impossible, r.readErr = r.gpu.Fill(origins, values)
}

func (r *record) addTo(samples *source.Samples) error {
	return samples.AddGPU(r.line, r.gpu, r.impossible, r.readErr)
}

// rejectRowLength rejects a row that does not have one value for each column.
func rejectRowLength(samples *source.Samples, line, values, columns int, row string) {
	samples.Reject(sample.Rejectf(line, sample.BadSyntax,
		"this row has %d values, and the header %d: %.80q", values, columns, row))
}

// parseDate reads a date such as "Mon Jan  5 10:00:00 2026", and returns nil if it is malformed.
func parseDate(text string, zone *time.Location) *time.Time {
	at, err := time.ParseInLocation(time.ANSIC, strings.Join(strings.Fields(text), " "), zone)
	if err != nil {
		return nil
	}
	return &at
}

var processMemoryOrigins = []device.ReadingSource{{Reading: "memory_used_bytes", Unit: "MiB", Keys: []string{"memory"}}}

// processOf makes a process from its values as text. Any that cannot be read are left unknown.
func processOf(pid, name, memory, instanceID string) device.Process {
	var readings device.Readings
	_, _ = readings.Fill(processMemoryOrigins, map[string]string{"memory": memory})
	return device.Process{
		PID:        device.ParseCount(pid),
		Name:       device.ParseText(name),
		MemoryUsed: readings.MemoryUsed,
		Instance:   device.ParseCount(instanceID),
	}
}

// throttleReasons returns the active reasons for low clocks, which are the values whose names have one of prefixes.
// Being idle does not count. The result is empty if none is active, and nil if none is even stated.
func throttleReasons(values map[string]string, prefixes ...string) []string {
	active := []string{}
	isStated := false
	for _, key := range slices.Sorted(maps.Keys(values)) {
		for _, prefix := range prefixes {
			reason, isReason := strings.CutPrefix(key, prefix)
			if !isReason {
				continue
			}
			state := strings.ToLower(values[key])
			if state == "active" || state == "not active" {
				isStated = true
			}
			if state == "active" && reason != "gpu_idle" {
				active = append(active, reason)
			}
		}
	}
	if !isStated {
		return nil
	}
	return active
}
