package load

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"

	"github.com/gputally/gputally/internal/source/follow"
)

// meter reads what the server uses: of its process and those that run its queries if they are
// on this machine, and otherwise what its metrics say of itself.
type meter struct {
	*client
	peakBytes atomic.Int64
}

type usage struct {
	at            time.Time
	cpuSeconds    *float64
	values, bytes float64
}

func startMeter(ctx context.Context, c *client) *meter {
	m := &meter{client: c}
	go func() {
		for pause := time.Duration(0); follow.Sleep(ctx, pause); {
			if _, resident, ok := family(m.Pid); ok {
				m.notePeak(resident)
				pause = 100 * time.Millisecond
			} else {
				_, _ = m.read(ctx) // the readings that count report their errors
				pause = 15 * time.Second
			}
		}
	}()
	return m
}

func (m *meter) notePeak(bytes int64) {
	for peak := m.peakBytes.Load(); bytes > peak && !m.peakBytes.CompareAndSwap(peak, bytes); {
		peak = m.peakBytes.Load()
	}
}

// family adds up a process and its children, those that have ended too. Pages that they share count for each.
func family(pid int) (cpuSeconds float64, residentBytes int64, ok bool) {
	all, _ := procfs.AllProcs() // there are none to be seen but on Linux
	for _, process := range all {
		if process.PID < pid && pid-process.PID < 10_000 { // older, unless the ids have wrapped
			continue
		}
		if stat, err := process.Stat(); err == nil && pid != 0 && (stat.PID == pid || stat.PPID == pid) {
			const ticksPerSecond = 100
			cpuSeconds, residentBytes, ok = cpuSeconds+stat.CPUTime()+float64(stat.CUTime+stat.CSTime)/ticksPerSecond, residentBytes+int64(stat.ResidentMemory()), true
		}
	}
	return cpuSeconds, residentBytes, ok
}

func (m *meter) read(ctx context.Context) (usage, error) {
	_, page, err := m.call(ctx, "/metrics", nil)
	u := usage{at: time.Now()}
	for line := range bytes.Lines(page) {
		series, text, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
		value, _ := strconv.ParseFloat(text, 64) // it is one in the series below
		switch name, labels, _ := strings.Cut(series, "{"); {
		case name == "process_cpu_seconds_total":
			u.cpuSeconds = &value
		case name == "process_resident_memory_bytes":
			m.notePeak(int64(value))
		case name == "gputally_ingest_values_total":
			u.values += value
		case name == "gputally_samples_disk_bytes" && !strings.Contains(labels, "journal"):
			u.bytes += value
		}
	}
	if seconds, _, ok := family(m.Pid); ok {
		u.cpuSeconds = &seconds
	}
	return u, err
}

// finish has all compacted, to see what it takes on disk.
func (m *meter) finish(ctx context.Context, r *Report) error {
	if _, _, err := m.call(ctx, "/api/v1/tables/compact", []byte{}); err != nil {
		return err
	}
	last, err := m.read(ctx)
	if peak := m.peakBytes.Load(); peak > 0 {
		r.PeakBytes = &peak
	}
	r.BytesPerValue = last.bytes / max(last.values, 1)
	return err
}
