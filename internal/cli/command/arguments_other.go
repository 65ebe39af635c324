//go:build !linux

package command

import "os"

// Arguments returns the process's own.
func Arguments() []string { return os.Args[1:] }
