package columnar

import (
	"io/fs"
	"syscall"
)

// changeTime moves with every write, even one whose program sets the time of modification back.
func changeTime(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
