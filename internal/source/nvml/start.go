//go:build cgo && linux

package nvml

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const libraryName = "libnvidia-ml.so.1"

// hostFolders have the library of GPU Operator's driver, and of one from the host's packages.
var hostFolders = []string{
	"run/nvidia/driver/usr/lib/*-linux-gnu", "run/nvidia/driver/usr/lib64",
	"usr/lib/*-linux-gnu", "usr/lib64", "usr/local/glibc/usr/lib",
}

// findLibrary prefers the one that the linker finds, as it does where NVIDIA's runtime has added it to a container.
func findLibrary(root string) (string, error) {
	paths := []string{libraryName}
	if root != "" && root != "/" {
		for _, folder := range hostFolders {
			found, _ := filepath.Glob(filepath.Join(root, folder, libraryName)) // a bad pattern finds none
			paths = append(paths, found...)
		}
	}
	for _, path := range paths {
		library := dl.New(path, dl.RTLD_LAZY|dl.RTLD_LOCAL)
		if library.Open() == nil {
			return path, library.Close()
		}
	}
	return "", errors.New(libraryName + " is not there: install NVIDIA's driver, or give the container the GPUs")
}

// trialVariable has the library's path, in a child that only tries to start it.
const trialVariable = "GPUTALLY_NVML_TRIAL"

// tryInChild finds whether the driver starts. A process can never unload a library that it has called, so
// one that failed here would stay mapped, and be used in place of the one that an upgrade then installs.
func tryInChild(ctx context.Context, path string) error {
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Env = append(os.Environ(), trialVariable+"="+path)
	child.WaitDelay = time.Second
	said, err := child.Output()
	if err != nil && len(said) > 0 {
		return fmt.Errorf("the driver does not start: %.200s", strings.TrimSpace(string(said)))
	}
	if err != nil {
		return fmt.Errorf("the driver does not start: %w", err)
	}
	return nil
}

// The child ends here, whichever program this package is a part of.
func init() {
	path := os.Getenv(trialVariable)
	if path == "" {
		return
	}
	api := nvml.New(nvml.WithLibraryPath(path))
	if result := api.Init(); result != nvml.SUCCESS {
		fmt.Println(result)
		os.Exit(1)
	}
	_ = api.Shutdown() // the process ends anyway
	os.Exit(0)
}
