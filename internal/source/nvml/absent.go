//go:build !cgo || !linux

package nvml

import (
	"context"
	"errors"

	"github.com/gputally/gputally/internal/model/device"
)

// Library stands in for the one that this build lacks.
type Library struct{ Root string }

// Read says so.
func (*Library) Read(context.Context) (device.Census, error) {
	return device.Census{}, errors.New("this gputally was built without cgo, or not for Linux, so it has no NVML")
}
