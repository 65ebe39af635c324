package agent

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/agent/health"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// vendor is the sources of one maker's GPUs, best first. One of them is read.
type vendor struct {
	name    string
	sources []*watched[device.Census]
	// retryAt keeps a source that has never worked from being tried at every round.
	retryAt []time.Time
	latest  atomic.Pointer[latest[found]]
}

type found struct {
	gpus []device.GPU
	lost []health.GPU
}

func (a *Agent) readGPUs(ctx context.Context, v *vendor) {
	for i, source := range v.sources {
		now := time.Now()
		if now.Before(v.retryAt[i]) {
			continue
		}
		census, _ := source.within(ctx, a.patience()) // its status has the error
		if a.take(ctx, v, census, now) {
			return
		} else if !source.current().Worked {
			v.retryAt[i] = now.Add(3 * a.patience())
		}
	}
}

// take reports whether the census says anything of the node's GPUs.
func (a *Agent) take(ctx context.Context, v *vendor, census device.Census, now time.Time) (useful bool) {
	f := found{gpus: slices.DeleteFunc(census.GPUs, func(gpu device.GPU) bool { return gpu.Readings == device.Readings{} && len(gpu.Instances) == 0 })}
	a.impossible.Add(int64(census.Impossible))
	a.attribution.attribute(f.gpus, now, a.slowPeriod())
	a.updateHealth(ctx, func(h *health.Health) {
		for _, fault := range census.Faults {
			h.Reported(fault, fleet.At(now))
		}
		if census.Complete {
			f.lost = h.SawGPUs(v.name, f.gpus, fleet.At(now))
		}
	})
	if len(f.gpus)+len(f.lost) == 0 {
		return false
	}
	var rows []sample.Row
	for i := range f.gpus {
		gpu := &f.gpus[i]
		gpu.Node, gpu.Time = &a.Node, nil // a tool's own time has whole seconds and no zone
		rows = append(rows, gpu.Rows(sampleTime(now), a.ownFields(gpu.Index)...)...)
	}
	for _, lost := range f.lost {
		gpu := device.GPU{Node: &a.Node, UUID: &lost.UUID, Model: &lost.Model}
		rows = append(rows, gpu.Rows(sampleTime(now), append(a.ownFields(lost.Index), sample.Field{Key: device.LostField, Value: sample.BoolValue(true)})...)...)
	}
	v.latest.Store(&latest[found]{f, time.Now()})
	a.deliver(ctx, rows)
	return true
}

func (a *Agent) ownFields(index *int) []sample.Field {
	fields := []sample.Field{{Key: device.PeriodField, Value: sample.FloatValue(a.Period.Seconds())}}
	if index != nil {
		fields = append(fields, sample.Field{Key: device.IndexField, Value: sample.IntValue(int64(*index))})
	}
	return fields
}

// GPUs returns the latest readings, which must not be changed, and the GPUs that are lost.
func (a *Agent) GPUs() (gpus []device.GPU, lost []health.GPU) {
	for _, v := range a.vendors {
		f := fresh(v.latest.Load(), a.Period)
		gpus, lost = append(gpus, f.gpus...), append(lost, f.lost...)
	}
	return gpus, lost
}
