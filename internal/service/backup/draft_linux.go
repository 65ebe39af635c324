package backup

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// createUnnamed makes a file on the disk of dir that is deleted when it is closed, unless it gets a name.
func createUnnamed(dir string) (*os.File, error) {
	// Without /proc, giveName could not name the file later.
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		return nil, err
	}
	return os.OpenFile(dir, unix.O_TMPFILE|os.O_WRONLY, 0o600)
}

// giveName links a file from createUnnamed into a folder.
func giveName(file *os.File, name string) error {
	descriptor := fmt.Sprintf("/proc/self/fd/%d", file.Fd())
	return unix.Linkat(unix.AT_FDCWD, descriptor, unix.AT_FDCWD, name, unix.AT_SYMLINK_FOLLOW)
}
