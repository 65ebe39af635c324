//go:build !cgo || !linux

package nvml

import (
	"context"
	"errors"

	"github.com/gputally/gputally/internal/model/device"
)

// Library is a stub, for a build that cannot load NVIDIA's library.
type Library struct{ Root string }

// Read always fails.
func (*Library) Read(context.Context) (device.PollResult, error) {
	return device.PollResult{}, errors.New("this gputally was built without cgo, or not for Linux, so it has no NVML")
}
