package cli

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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

// forgetStartUpCode gives back the pages of our own file. Starting touches many that are
// never needed again, DuckDB's above all, and the kernel keeps up to 2 MiB around each.
// Those that are needed are read again one by one.
func forgetStartUpCode() {
	program, err := os.Executable()
	maps, _ := os.ReadFile("/proc/self/smaps") // without it nothing is given back
	var start, end uintptr
	var ours bool
	for line := range strings.Lines(string(maps)) {
		switch fields := strings.Fields(line); {
		case len(fields) >= 5 && !strings.HasSuffix(fields[0], ":"):
			n, _ := fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			ours = n == 2 && err == nil && !strings.Contains(fields[1], "w") && strings.HasSuffix(line, " "+program+"\n")
		case ours && len(fields) > 1 && fields[0] == "Anonymous:" && fields[1] == "0": // so every page is as it is in the file
			for _, advice := range []uintptr{unix.MADV_NOHUGEPAGE, unix.MADV_RANDOM, unix.MADV_PAGEOUT, unix.MADV_DONTNEED} {
				_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, advice)
			}
		}
	}
	if file, err := os.Open("/proc/self/exe"); err == nil {
		_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // it leaves what any process has mapped
		_ = file.Close()
	}
}
