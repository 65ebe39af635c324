package device

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/sample"
)

// The tables that readings go to, beside tf_gpu_usage. A GPU and its instances are
// apart, so that a sum over either counts nothing twice.
const (
	GPUTable      = "gpu_readings"
	InstanceTable = "gpu_instance_readings"
)

func orEmpty(text *string) string { return *cmp.Or(text, new("")) }

func (r *Readings) fields() (fields []sample.Field) {
	for name, value := range r.All {
		fields = append(fields, sample.Field{Key: string(name), Value: sample.FloatValue(value)})
	}
	return fields
}

// Rows returns the GPU's readings as samples, at a time if it has none of its own.
func (g *GPU) Rows(at int64) []sample.Row {
	if g.Time != nil {
		at = g.Time.UnixNano()
	}
	var rows []sample.Row
	add := func(table string, fields []sample.Field, more ...sample.Tag) {
		if len(fields) > 0 {
			tags := append([]sample.Tag{{Key: "node", Value: orEmpty(g.Node)}, {Key: "uuid", Value: g.Identity()}}, more...)
			rows = append(rows, sample.Row{Table: table, Tags: tags, Fields: fields, Time: at})
		}
	}
	fields := g.fields()
	if g.Throttled != nil {
		fields = append(fields, sample.Field{Key: "throttle_reasons", Value: sample.TextValue(strings.Join(g.Throttled, ","))})
	}
	add(GPUTable, fields, sample.Tag{Key: "model", Value: orEmpty(g.Model)})
	add("tf_gpu_usage", g.tensorFusionFields())
	for _, instance := range g.Instances {
		if instance.ID != nil {
			add(InstanceTable, instance.fields(), sample.Tag{Key: "instance", Value: strconv.Itoa(*instance.ID)}, sample.Tag{Key: "profile", Value: orEmpty(instance.Profile)})
		}
	}
	return rows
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
