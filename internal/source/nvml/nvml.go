//go:build cgo && linux

package nvml

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gputally/gputally/internal/model/device"
)

// Library reads GPUs through NVML. The zero value is ready to use. It is not safe for concurrent use.
type Library struct {
	// Root is where the host's files are, for a container that was not given the driver's library.
	Root string

	// api is nil while the library is closed.
	api nvml.Interface
	// symbols caches which functions the driver has.
	symbols map[string]bool
	cards   map[string]*card // by UUID
	events  nvml.EventSet
	// metricsRequest is reused for every read, because it is large.
	metricsRequest nvml.GpmMetricsGetType
}

// has reports whether the driver has a function, named without its "nvml" prefix. Calling a function that the driver
// lacks would end the process.
func (l *Library) has(function string) bool {
	found, isCached := l.symbols[function]
	if !isCached {
		found = l.api.Extensions().LookupSymbol("nvml"+function) == nil
		l.symbols[function] = found
	}
	return found
}

// ifSuccess returns the value of an NVML call, or nil if the call failed.
func ifSuccess[T any](value T, result nvml.Return) *T {
	if result != nvml.SUCCESS {
		return nil
	}
	return &value
}

func (l *Library) open(ctx context.Context) error {
	path, err := findLibrary(l.Root)
	if err != nil {
		return err
	}
	if err := tryInChild(ctx, path); err != nil {
		return err
	}
	api := nvml.New(nvml.WithLibraryPath(path))
	if result := api.Init(); result != nvml.SUCCESS {
		return fmt.Errorf("the driver does not start: %w; if it was upgraded, restart the agent", result)
	}
	*l = Library{
		Root:    l.Root,
		api:     api,
		symbols: map[string]bool{},
		cards:   map[string]*card{},
	}
	return nil
}

// Read reads all the GPUs, and the faults since the last call. An error may come with some GPUs. If the driver hangs,
// so does Read, whatever ctx does.
func (l *Library) Read(ctx context.Context) (device.PollResult, error) {
	if l.api == nil {
		if err := l.open(ctx); err != nil {
			return device.PollResult{}, err
		}
	}
	count, result := l.api.DeviceGetCount()
	if result != nvml.SUCCESS {
		err := fmt.Errorf("the driver does not count its GPUs: %w", result)
		l.close() // The driver may have been reloaded, so the next read starts again.
		return device.PollResult{}, err
	}
	census := device.PollResult{Complete: true}
	var errs []error
	for index := range count {
		result := l.readCard(index, &census)
		// A GPU that we have no permission for belongs to another job.
		if result != nvml.SUCCESS && result != nvml.ERROR_NO_PERMISSION {
			errs = append(errs, fmt.Errorf("GPU %d %w: %w", index, device.ErrNoAnswer, result))
		}
	}
	census.Faults = l.takeFaults()
	if len(census.GPUs) == 0 {
		l.close() // This lets the driver be unloaded, and lets the next read find new GPUs.
		return census, cmp.Or(errors.Join(errs...), device.ErrNoGPUs)
	}
	return census, errors.Join(errs...)
}

// readCard adds the GPU with an index to a census.
func (l *Library) readCard(index int, census *device.PollResult) nvml.Return {
	handle, result := l.api.DeviceGetHandleByIndex(index)
	if result != nvml.SUCCESS {
		return result
	}
	uuid, result := handle.GetUUID()
	if result != nvml.SUCCESS {
		return result
	}
	c := l.cards[uuid]
	if c == nil {
		c = &card{library: l}
		l.cards[uuid] = c
		l.subscribeToXids(handle)
	}
	gpu := c.read(handle, time.Now())
	if c.isLost {
		return nvml.ERROR_GPU_IS_LOST
	}
	gpu.UUID = &uuid
	gpu.Index = &index
	census.GPUs = append(census.GPUs, gpu)
	census.Impossible += c.impossible
	return nvml.SUCCESS
}

// close releases all that the library holds. It ignores failures, about which nothing could be done.
func (l *Library) close() {
	for _, c := range l.cards {
		for _, m := range c.monitors {
			_ = m.previous.Free()
			_ = m.latest.Free()
		}
	}
	if l.events != nil {
		_ = l.events.Free()
	}
	_ = l.api.Shutdown()
	l.api = nil
}
