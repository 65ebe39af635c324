//go:build linux || darwin

package columnar

import "syscall"

// diskSpace returns zeros if it cannot tell.
func diskSpace(dir string) (free, total int64) {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil {
		return 0, 0
	}
	block := uint64(disk.Bsize)
	return int64(disk.Bavail * block), int64(disk.Blocks * block)
}
