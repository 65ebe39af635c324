package activity

import (
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Hot returns the GPUs that are over a temperature now, with only that, their node and their UUID.
func (l *Live) Hot(celsius float64, now fleet.Time) (hot []LiveGPU) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for key, d := range l.devices {
		if value := d.value(temperature, now); value > celsius && key.Instance == "" {
			hot = append(hot, LiveGPU{Node: key.node, UUID: key.UUID, Temperature: &value})
		}
	}
	return hot
}

// Agents returns those that were heard of in the last day, in no order.
func (l *Live) Agents(now fleet.Time) []AgentStatus {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(l.agents)), func(a AgentStatus) bool { return now.Sub(fleet.At(a.Seen)) > liveFor })
}

// HeatSources returns the tables and fields that Hot needs.
func HeatSources() map[string][]string {
	sources := map[string][]string{}
	for name, t := range tables {
		for field, c := range t.columns {
			if c.quantity == temperature || c.quantity == period {
				sources[name] = append(sources[name], field)
			}
		}
	}
	return sources
}
