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

// Library is not safe for concurrent use. The zero Library is ready.
type Library struct {
	// Root is where the host's files are, for a container that was not given the driver's library.
	Root string

	api     nvml.Interface
	symbols map[string]bool
	cards   map[string]*card
	events  nvml.EventSet
	request nvml.GpmMetricsGetType // kept, since it is large
}

// has reports whether the driver has a function. To call one that it lacks would
// end the process.
func (l *Library) has(symbol string) bool {
	found, known := l.symbols[symbol]
	if !known {
		found = l.api.Extensions().LookupSymbol("nvml"+symbol) == nil
		l.symbols[symbol] = found
	}
	return found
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
	*l = Library{Root: l.Root, api: api, symbols: map[string]bool{}, cards: map[string]*card{}}
	return nil
}

// Read can hang, as the driver can. An error may come with some GPUs.
func (l *Library) Read(ctx context.Context) (device.Census, error) {
	if l.api == nil {
		if err := l.open(ctx); err != nil {
			return device.Census{}, err
		}
	}
	count, result := l.api.DeviceGetCount()
	if result != nvml.SUCCESS {
		err := fmt.Errorf("the driver does not count its GPUs: %w", result)
		l.close() // it may have been loaded anew
		return device.Census{}, err
	}
	census := device.Census{Complete: true}
	var errs []error
	for index := range count {
		switch result := l.readCard(index, &census); result {
		case nvml.SUCCESS, nvml.ERROR_NO_PERMISSION: // with the second it is another job's
		default:
			errs = append(errs, fmt.Errorf("GPU %d %w: %w", index, device.ErrNoAnswer, result))
		}
	}
	if census.Faults = l.faults(); len(census.GPUs) == 0 {
		l.close() // so that the driver can be unloaded, and GPUs that come are found
		return census, cmp.Or(errors.Join(errs...), device.ErrNoGPUs)
	}
	return census, errors.Join(errs...)
}

func (l *Library) readCard(index int, into *device.Census) nvml.Return {
	handle, result := l.api.DeviceGetHandleByIndex(index)
	if result != nvml.SUCCESS {
		return result
	}
	uuid, result := handle.GetUUID()
	if result != nvml.SUCCESS {
		return result
	}
	if l.cards[uuid] == nil {
		l.cards[uuid] = &card{Library: l}
		l.listen(handle)
	}
	gpu, impossible := l.cards[uuid].read(handle, time.Now())
	if l.cards[uuid].lost {
		return nvml.ERROR_GPU_IS_LOST
	}
	gpu.UUID, gpu.Index = &uuid, &index
	into.GPUs, into.Impossible = append(into.GPUs, gpu), into.Impossible+impossible
	return nvml.SUCCESS
}

func (l *Library) close() {
	for _, c := range l.cards {
		for _, m := range c.monitors {
			_, _ = m.samples[0].Free(), m.samples[1].Free() // there is nothing to be done about a failure
		}
	}
	if l.events != nil {
		_ = l.events.Free()
	}
	_ = l.api.Shutdown()
	l.api = nil
}
