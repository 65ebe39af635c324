package device

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// The tables that readings go to, beside tf_gpu_usage. A GPU and its instances are
// apart, so that a sum over either counts nothing twice.
const (
	GPUTable      = "gpu_readings"
	InstanceTable = "gpu_instance_readings"
)

// AgentTable has what agents say of themselves.
const AgentTable = "agent_status"

// Fields of those beside the readings. Only an agent writes the period.
const (
	HoldersField = "holders"
	IndexField   = "index"
	LostField    = "lost"
	PeriodField  = "period_seconds"
)

func orEmpty(text *string) string { return *cmp.Or(text, new("")) }

func (r *Readings) fields() (fields []sample.Field) {
	for name, value := range r.All {
		fields = append(fields, sample.Field{Key: string(name), Value: sample.FloatValue(value)})
	}
	return fields
}

// Rows returns the GPU's readings as samples, at a time if it has none of its own.
// more are for the rows of the GPU and of its instances.
func (g *GPU) Rows(at int64, more ...sample.Field) []sample.Row {
	if g.Time != nil {
		at = g.Time.UnixNano()
	}
	var rows []sample.Row
	add := func(table string, fields []sample.Field, tags ...sample.Tag) {
		if len(fields) > 0 {
			tags := append([]sample.Tag{{Key: "node", Value: orEmpty(g.Node)}, {Key: "uuid", Value: g.Identity()}}, tags...)
			rows = append(rows, sample.Row{Table: table, Tags: tags, Fields: fields, Time: at})
		}
	}
	fields := slices.Concat(g.fields(), holdersField(g.Holders), more)
	if g.Throttled != nil {
		fields = append(fields, sample.Field{Key: "throttle_reasons", Value: sample.TextValue(strings.Join(g.Throttled, ","))})
	}
	add(GPUTable, fields, sample.Tag{Key: "model", Value: orEmpty(g.Model)})
	add("tf_gpu_usage", g.tensorFusionFields())
	addWorkers := func(readings *Readings, holders []Holder, on func(Process) bool, instance ...sample.Tag) {
		for _, h := range holders {
			tags := append([]sample.Tag{{Key: "worker", Value: *cmp.Or(h.Pod, new(h.String()))}, {Key: "namespace", Value: orEmpty(h.Namespace)}}, instance...)
			add("tf_worker_usage", g.workerFields(h, readings, len(holders) == 1, on), tags...)
		}
	}
	addWorkers(&g.Readings, g.Holders, func(Process) bool { return true })
	for _, instance := range g.GPUInstances() {
		id := sample.Tag{Key: "instance", Value: strconv.Itoa(*instance.ID)}
		add(InstanceTable, slices.Concat(instance.fields(), holdersField(instance.Holders), more), id, sample.Tag{Key: "profile", Value: orEmpty(instance.Profile)})
		addWorkers(&instance.Readings, instance.Holders, instance.Runs, id)
	}
	return rows
}

func holdersField(holders []Holder) []sample.Field {
	if len(holders) == 0 {
		return nil
	}
	return []sample.Field{{Key: HoldersField, Value: sample.TextValue(strings.Join(Labels(holders), ","))}}
}

// workerFields gives a holder the device's readings only if it is the one holder.
// Otherwise it has what its own processes use, where that is known.
func (g *GPU) workerFields(h Holder, readings *Readings, alone bool, on func(Process) bool) (fields []sample.Field) {
	busy, memory := readings.Utilization, readings.MemoryUsed
	if !alone {
		busy, memory = h.Utilization, h.MemoryUsed
		add := func(sum, value *float64) *float64 {
			if sum == nil || value == nil {
				return cmp.Or(sum, value)
			}
			return new(*sum + *value)
		}
		for _, p := range g.Processes {
			if p.Holder == h.String() && on(p) {
				busy, memory = add(busy, p.Utilization), add(memory, p.MemoryUsed)
			}
		}
	}
	if busy != nil {
		fields = append(fields, sample.Field{Key: "compute_percentage", Value: sample.FloatValue(*busy)})
	}
	if memory != nil {
		fields = append(fields, sample.Field{Key: "memory_bytes", Value: sample.UintValue(uint64(*memory))})
	}
	return fields
}

func (g *GPU) tensorFusionFields() (fields []sample.Field) {
	add := func(key string, value *float64, divisor float64) {
		if value != nil {
			fields = append(fields, sample.Field{Key: key, Value: sample.FloatValue(*value / divisor)})
		}
	}
	add("compute_percentage", g.Utilization, 1)
	add("temperature", g.Temperature, 1)
	add("rx", g.PCIeReceived, 1<<10)
	add("tx", g.PCIeSent, 1<<10)
	if g.MemoryTotal != nil {
		add("memory_percentage", g.MemoryUsed, *g.MemoryTotal/100)
	}
	if g.MemoryUsed != nil {
		fields = append(fields, sample.Field{Key: "memory_bytes", Value: sample.UintValue(uint64(*g.MemoryUsed))})
	}
	return fields
}
