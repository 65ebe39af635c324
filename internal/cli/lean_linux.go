package cli

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"
)

// stayLean suits a process that runs on every node, and uses little of this program.
func stayLean(ctx context.Context) {
	runtime.GOMAXPROCS(1)
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	go func() {
		select {
		case <-time.After(time.Second):
			forgetStartUpCode()
		case <-ctx.Done():
		}
	}()
}

// forgetStartUpCode gives back the pages of our own code. Starting touches many
// that are never needed again, DuckDB's above all; the others come back from the
// page cache when they are next run.
func forgetStartUpCode() {
	maps, _ := os.ReadFile("/proc/self/maps") // without it nothing is given back
	program, err := os.Executable()
	for line := range bytes.Lines(maps) {
		var start, end uintptr
		var access string
		// Only what is executable is sure to be as it is in the file.
		if n, _ := fmt.Sscanf(string(line), "%x-%x %s", &start, &end, &access); n == 3 && err == nil && access == "r-xp" && bytes.HasSuffix(line, []byte(program+"\n")) {
			_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, end-start, syscall.MADV_DONTNEED)
		}
	}
}
