package kernellog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gputally/gputally/internal/model/device"
)

// Follower reads /dev/kmsg, from the oldest message that the kernel still has. It is
// not safe for concurrent use.
type Follower struct {
	Root string

	open     bool
	fd       int
	buffer   []byte
	filled   int
	parser   Parser
	lines    int
	lastRead time.Time
}

// Entry is a fault, with a time and with its message's number in this boot.
type Entry struct {
	device.Fault
	Sequence int64
}

// Boot returns the id of this boot and its time, where they can be read.
func Boot(root string) (id string, at time.Time) {
	text, _ := os.ReadFile(filepath.Join(root, "proc/sys/kernel/random/boot_id"))
	uptime, _ := os.ReadFile(filepath.Join(root, "proc/uptime"))
	seconds, _, _ := strings.Cut(string(uptime), " ")
	if length, err := time.ParseDuration(seconds + "s"); err == nil {
		at = time.Now().Add(-length)
	}
	return strings.TrimSpace(string(text)), at
}

// Read returns the faults that are new, and does not wait for any.
func (f *Follower) Read() (entries []Entry, _ error) {
	path := filepath.Join(f.Root, "dev/kmsg")
	if !f.open {
		// Not an os.File, whose reads would wait.
		fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		f.open, f.fd, f.buffer = true, fd, make([]byte, 32<<10)
	}
	for {
		n, err := syscall.Read(f.fd, f.buffer[f.filled:])
		switch {
		case errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.EINTR): // the first says that some were overwritten
			continue
		case n == 0 || errors.Is(err, syscall.EAGAIN):
			f.date(entries)
			return entries, nil
		case err != nil:
			f.date(entries)
			return entries, fmt.Errorf("%s: %w", path, err)
		}
		whole := bytes.LastIndexByte(f.buffer[:f.filled+n], '\n') + 1
		for line := range bytes.Lines(f.buffer[:whole]) {
			if f.lines++; bytes.Contains(line, []byte("NVRM")) || bytes.Contains(line, []byte("Xid")) {
				entries = f.parse(entries, string(line))
			}
		}
		// The kernel refuses a read that has no room for a whole record.
		if f.filled = copy(f.buffer, f.buffer[whole:f.filled+n]); f.filled > len(f.buffer)/2 {
			f.filled = 0
		}
	}
}

// parse takes "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE".
func (f *Follower) parse(entries []Entry, line string) []Entry {
	fields := strings.SplitN(line, ",", 3)
	if len(fields) < 3 {
		return entries
	}
	sequence, err := strconv.ParseInt(fields[1], 10, 64)
	if fault := f.parser.Line(f.lines, strings.ReplaceAll(line, `\x0a`, " ")); fault != nil && err == nil {
		entries = append(entries, Entry{*fault, sequence})
	}
	return entries
}

// date keeps times within those of the reads: the log's clock drifts from the uptime,
// and stands still while a machine sleeps.
func (f *Follower) date(entries []Entry) {
	now := time.Now()
	if len(entries) > 0 {
		_, boot := Boot(f.Root)
		for i := range entries {
			at := now
			if uptime := entries[i].Uptime; uptime != nil && !boot.IsZero() && *uptime < now.Sub(boot).Seconds() {
				at = boot.Add(time.Duration(*uptime * float64(time.Second)))
			}
			if at.Before(f.lastRead) {
				at = f.lastRead
			}
			entries[i].Time = &at
		}
	}
	f.lastRead = now
}
