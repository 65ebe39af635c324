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

// hostFolders are where the library is under the host's root, if GPU Operator or the host's packages installed it.
var hostFolders = []string{
	"run/nvidia/driver/usr/lib/*-linux-gnu", "run/nvidia/driver/usr/lib64",
	"usr/lib/*-linux-gnu", "usr/lib64", "usr/local/glibc/usr/lib",
}

// findLibrary returns the path of a library that can be loaded. It prefers the one that the dynamic linker finds, which
// is the case on a host, and in a container that NVIDIA's runtime has given the library.
func findLibrary(root string) (string, error) {
	paths := []string{libraryName}
	if root != "" && root != "/" {
		for _, folder := range hostFolders {
			found, _ := filepath.Glob(filepath.Join(root, folder, libraryName)) // A bad pattern finds nothing.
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

// trialVariable holds the library's path in the environment of a child process that only tries to start the driver.
const trialVariable = "GPUTALLY_NVML_TRIAL"

// tryInChild checks in a child process that the driver starts. A process can never unload a library that it has
// called. If a library failed in this process, it would stay mapped and hide the one that an upgrade then installs.
func tryInChild(ctx context.Context, path string) error {
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Env = append(os.Environ(), trialVariable+"="+path)
	child.WaitDelay = time.Second
	output, err := child.Output()
	if err != nil && len(output) > 0 {
		return fmt.Errorf("the driver does not start: %.200s", strings.TrimSpace(string(output)))
	}
	if err != nil {
		return fmt.Errorf("the driver does not start: %w", err)
	}
	return nil
}

// init is the whole life of tryInChild's child. It is not in main, so that it works in any program or test that
// imports this package.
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
	_ = api.Shutdown() // The process ends anyway.
	os.Exit(0)
}
