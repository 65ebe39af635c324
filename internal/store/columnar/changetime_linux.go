package columnar

import (
	"io/fs"
	"syscall"
)

// changeTime returns the inode's change time. Unlike the modification time, no program can set it back.
func changeTime(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Ctim.Nano() }
