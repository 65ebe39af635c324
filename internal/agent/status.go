package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/sample"
)

// Statuses returns those of the sources that were tried.
func (a *Agent) Statuses() []Status {
	statuses := append(a.gpuStatuses(), a.kernel.current(), a.pods.current(), a.jobs.current(), a.ports.current())
	return slices.DeleteFunc(statuses, func(s Status) bool { return !s.Tried })
}

func (a *Agent) gpuStatuses() (statuses []Status) {
	for _, v := range a.vendors {
		for _, source := range v.sources {
			statuses = append(statuses, source.current())
		}
	}
	return statuses
}

// trouble names the sources that have stopped working or, if there are none and no
// GPUs either, says why each gives none.
func (a *Agent) trouble() string {
	failing := slices.DeleteFunc(a.Statuses(), func(s Status) bool { return s.Err == nil || !s.Worked })
	prefix := ""
	if gpus, lost := a.GPUs(); len(gpus)+len(lost)+len(failing) == 0 && !slices.ContainsFunc(a.gpuStatuses(), func(s Status) bool { return s.Err == nil }) {
		prefix, failing = "no GPUs: ", a.gpuStatuses()
	}
	var reasons []string
	for _, s := range failing {
		reasons = append(reasons, s.Name+": "+strings.ReplaceAll(s.Err.Error(), "\n", ", "))
	}
	return strings.ToValidUTF8(prefix+strings.Join(reasons, "; "), "\uFFFD")
}

// report tells the server how the agent itself fares.
func (a *Agent) report(ctx context.Context) {
	row := sample.Row{Table: device.AgentTable, Tags: []sample.Tag{{Key: "node", Value: a.Node}}, Time: sampleTime(time.Now())}
	add := func(key string, value sample.Value) {
		row.Fields = append(row.Fields, sample.Field{Key: key, Value: value})
	}
	dropped := a.unqueued.Load()
	for _, queue := range a.Queue.Statuses() {
		if dropped += queue.Dropped; queue.Skew != nil {
			add("clock_skew_seconds", sample.FloatValue(queue.Skew.Round(100*time.Millisecond).Seconds()))
		}
		add("queued_rows", sample.IntValue(queue.QueuedRows))
	}
	add("dropped_rows", sample.IntValue(dropped))
	add("rejected_readings", sample.IntValue(a.impossible.Load()))
	if trouble := a.trouble(); trouble != "" {
		add("trouble", sample.TextValue(trouble))
	}
	a.deliver(ctx, []sample.Row{row})
}
