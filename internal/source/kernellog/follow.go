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

// Follower reads /dev/kmsg, starting from the oldest message that the kernel still has. It is not safe for
// concurrent use.
type Follower struct {
	// Root is the directory that has the host's /dev and /proc.
	Root string

	isOpen bool
	fd     int
	// buffer starts with the unfinished line of the last read, which has partialBytes.
	buffer       []byte
	partialBytes int
	parser       parser
	lineNumber   int
	lastRead     time.Time
}

// Entry is a fault from the running kernel's log. Its Time is always set.
type Entry struct {
	device.Fault
	// Sequence is the number of its message in this boot.
	Sequence int64
}

// Boot returns the id and the time of the current boot. Either is zero if it cannot be read.
func Boot(root string) (id string, at time.Time) {
	bootID, _ := os.ReadFile(filepath.Join(root, "proc/sys/kernel/random/boot_id"))
	uptimes, _ := os.ReadFile(filepath.Join(root, "proc/uptime"))
	seconds, _, _ := strings.Cut(string(uptimes), " ")
	if uptime, err := time.ParseDuration(seconds + "s"); err == nil {
		at = time.Now().Add(-uptime)
	}
	return strings.TrimSpace(string(bootID)), at
}

// Read returns the faults that are new since the last call, without waiting for any. An error may come with
// some entries.
func (f *Follower) Read() ([]Entry, error) {
	path := filepath.Join(f.Root, "dev/kmsg")
	if !f.isOpen {
		// An os.File would wait for the next message, so the descriptor is used directly.
		fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		f.isOpen = true
		f.fd = fd
		f.buffer = make([]byte, 32<<10)
	}
	entries, err := f.readAvailable()
	f.setTimes(entries)
	if err != nil {
		return entries, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func (f *Follower) readAvailable() ([]Entry, error) {
	var entries []Entry
	for {
		n, err := syscall.Read(f.fd, f.buffer[f.partialBytes:])
		switch {
		case errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.EINTR):
			continue // EPIPE means that the kernel has overwritten some messages that we had not read.
		case n == 0, errors.Is(err, syscall.EAGAIN):
			return entries, nil
		case err != nil:
			return entries, err
		}
		text := f.buffer[:f.partialBytes+n]
		wholeLines := text[:bytes.LastIndexByte(text, '\n')+1]
		for line := range bytes.Lines(wholeLines) {
			f.lineNumber++
			// Checking this first avoids a string for every line.
			if bytes.Contains(line, []byte("NVRM")) || bytes.Contains(line, []byte("Xid")) {
				entries = f.appendEntry(entries, string(line))
			}
		}
		f.partialBytes = copy(f.buffer, text[len(wholeLines):])
		// The kernel refuses a read that has no room for a whole record, so an overlong line is dropped.
		if f.partialBytes > len(f.buffer)/2 {
			f.partialBytes = 0
		}
	}
}

// appendEntry appends the fault in a record, if it has one. A record is "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;MESSAGE",
// where the message has \x0a for each line break.
func (f *Follower) appendEntry(entries []Entry, record string) []Entry {
	fields := strings.SplitN(record, ",", 3)
	if len(fields) < 3 {
		return entries
	}
	fault := f.parser.parseLine(f.lineNumber, strings.ReplaceAll(record, `\x0a`, " "))
	sequence, err := strconv.ParseInt(fields[1], 10, 64)
	if fault == nil || err != nil {
		return entries
	}
	return append(entries, Entry{Fault: *fault, Sequence: sequence})
}

// setTimes dates entries by their uptime, but always between the previous read and now. The log's clock drifts from
// the system's, and stands still while the machine sleeps.
func (f *Follower) setTimes(entries []Entry) {
	previousRead := f.lastRead
	now := time.Now()
	f.lastRead = now
	if len(entries) == 0 {
		return
	}
	_, booted := Boot(f.Root)
	for i := range entries {
		at := now
		uptime := entries[i].Uptime
		if uptime != nil && !booted.IsZero() && *uptime < now.Sub(booted).Seconds() {
			at = booted.Add(time.Duration(*uptime * float64(time.Second)))
		}
		if at.Before(previousRead) {
			at = previousRead
		}
		entries[i].Time = &at
	}
}
