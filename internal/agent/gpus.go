package agent

import (
	"context"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/agent/health"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// vendor has the sources of one maker's GPUs, best first. Each round uses the first source that knows of any GPU.
type vendor struct {
	name    string
	sources []*gpuSource
	latest  latest[gpuRound]
}

type gpuSource struct {
	*guard[device.PollResult]
	// retryAt keeps a source that has never worked from being tried in every round.
	retryAt time.Time
}

// gpuRound is what one round found of a vendor's GPUs.
type gpuRound struct {
	gpus []device.GPU
	lost []health.GPU
}

func (r gpuRound) isEmpty() bool { return len(r.gpus) == 0 && len(r.lost) == 0 }

func (a *Agent) readGPUs(ctx context.Context, v *vendor) {
	for _, source := range v.sources {
		now := time.Now()
		if now.Before(source.retryAt) {
			continue
		}
		census, _ := source.read(ctx, a.readTimeout()) // The source's status has the error.
		round := a.processCensus(ctx, v, census, now)
		if !round.isEmpty() {
			rows := a.rowsOf(round, now)
			v.latest.store(round, time.Now())
			a.deliver(ctx, rows)
			return
		}
		if !source.currentStatus().Worked {
			source.retryAt = now.Add(3 * a.readTimeout())
		}
	}
}

// processCensus finds the holders of a census's GPUs, records its faults, and finds the GPUs that are lost.
func (a *Agent) processCensus(ctx context.Context, v *vendor, census device.PollResult, now time.Time) gpuRound {
	round := gpuRound{gpus: slices.DeleteFunc(census.GPUs, hasNoReadings)}
	a.rejectedReadings.Add(int64(census.Impossible))
	a.attributor.attribute(round.gpus, now, a.slowPeriod())
	a.updateHealth(ctx, func(h *health.Health) {
		for _, fault := range census.Faults {
			h.Reported(fault, fleet.At(now))
		}
		if census.Complete { // Only a complete census shows that a GPU which it lacks is lost.
			round.lost = h.SawGPUs(v.name, round.gpus, fleet.At(now))
		}
	})
	for i := range round.gpus {
		round.gpus[i].Node = &a.Node
		round.gpus[i].Time = nil // A tool's own time has only whole seconds, and no zone.
	}
	return round
}

func hasNoReadings(gpu device.GPU) bool {
	return gpu.Readings == device.Readings{} && len(gpu.Instances) == 0
}

func (a *Agent) rowsOf(round gpuRound, now time.Time) []sample.Row {
	var rows []sample.Row
	for i := range round.gpus {
		gpu := &round.gpus[i]
		rows = append(rows, gpu.Rows(sampleTime(now), a.extraFields(gpu.Index)...)...)
	}
	for _, lost := range round.lost {
		gpu := device.GPU{Node: &a.Node, UUID: &lost.UUID, Model: &lost.Model}
		fields := append(a.extraFields(lost.Index), sample.Field{Key: device.LostField, Value: sample.BoolValue(true)})
		rows = append(rows, gpu.Rows(sampleTime(now), fields...)...)
	}
	return rows
}

// extraFields returns the fields that the agent adds to a GPU's readings. The index may be nil.
func (a *Agent) extraFields(index *int) []sample.Field {
	fields := []sample.Field{{Key: device.PeriodField, Value: sample.FloatValue(a.Period.Seconds())}}
	if index != nil {
		fields = append(fields, sample.Field{Key: device.IndexField, Value: sample.IntValue(int64(*index))})
	}
	return fields
}

// GPUs returns the latest readings, which the caller must not change, and the GPUs that are lost.
func (a *Agent) GPUs() (gpus []device.GPU, lost []health.GPU) {
	for _, v := range a.vendors {
		round := v.latest.load(a.Period)
		gpus = append(gpus, round.gpus...)
		lost = append(lost, round.lost...)
	}
	return gpus, lost
}
