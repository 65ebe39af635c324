package device

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// The tables that readings are stored in, besides TensorFusion's. A GPU and its MIG instances are in separate
// tables, so that a sum over either counts nothing twice.
const (
	GPUTable      = "gpu_readings"
	InstanceTable = "gpu_instance_readings"
)

// AgentTable has the status that each agent reports of itself.
const AgentTable = "agent_status"

// The fields that GPUTable and InstanceTable have besides the readings.
const (
	HoldersField = "holders" // the labels of the holders, sorted and joined by commas
	IndexField   = "index"
	LostField    = "lost"
	PeriodField  = "period_seconds" // the time between samples, which only an agent writes
)

// Rows returns the GPU's readings as samples. The rows have the GPU's own time if it has one, and otherwise
// defaultTime. The extra fields are added to the rows for GPUTable and InstanceTable.
func (g *GPU) Rows(defaultTime int64, extra ...sample.Field) []sample.Row {
	b := rowBuilder{gpu: g, time: defaultTime}
	if g.Time != nil {
		b.time = g.Time.UnixNano()
	}

	fields := slices.Concat(g.fields(), holdersField(g.Holders), extra)
	if g.Throttled != nil {
		fields = append(fields, textField("throttle_reasons", strings.Join(g.Throttled, ",")))
	}
	b.add(GPUTable, fields, sample.Tag{Key: "model", Value: orEmpty(g.Model)})
	b.add(sample.GPUUsageTable, g.gpuUsageFields())
	b.addWorkers(&g.Readings, g.Holders, g.Processes)

	for _, instance := range g.GPUInstances() {
		id := sample.Tag{Key: "instance", Value: strconv.Itoa(*instance.ID)}
		profile := sample.Tag{Key: "profile", Value: orEmpty(instance.Profile)}
		b.add(InstanceTable, slices.Concat(instance.fields(), holdersField(instance.Holders), extra), id, profile)
		b.addWorkers(&instance.Readings, instance.Holders, g.processesOn(instance), id)
	}
	return b.rows
}

func (g *GPU) processesOn(instance Instance) []Process {
	var processes []Process
	for _, process := range g.Processes {
		if instance.RunsProcess(process) {
			processes = append(processes, process)
		}
	}
	return processes
}

// rowBuilder collects the rows of one GPU at one time.
type rowBuilder struct {
	gpu  *GPU
	time int64
	rows []sample.Row
}

// add adds a row with the GPU's own tags and some more, unless it would have no fields.
func (b *rowBuilder) add(table string, fields []sample.Field, moreTags ...sample.Tag) {
	if len(fields) == 0 {
		return
	}
	tags := []sample.Tag{
		{Key: "node", Value: orEmpty(b.gpu.Node)},
		{Key: "uuid", Value: b.gpu.Identity()},
	}
	b.rows = append(b.rows, sample.Row{
		Table:  table,
		Tags:   append(tags, moreTags...),
		Fields: fields,
		Time:   b.time,
	})
}

// addWorkers adds a row of TensorFusion's table of workers for each holder of a GPU or a MIG instance. A sole holder
// gets the device's readings. One of several gets only what it is known to use itself.
func (b *rowBuilder) addWorkers(readings *Readings, holders []Holder, processes []Process, moreTags ...sample.Tag) {
	for _, holder := range holders {
		utilization := readings.Utilization
		memory := readings.MemoryUsed
		if len(holders) > 1 {
			utilization, memory = ownUsage(holder, processes)
		}
		var fields []sample.Field
		if utilization != nil {
			fields = append(fields, floatField("compute_percentage", *utilization))
		}
		if memory != nil {
			fields = append(fields, memoryBytesField(*memory))
		}

		worker := holder.String()
		if holder.Pod != nil {
			worker = *holder.Pod
		}
		tags := []sample.Tag{
			{Key: "worker", Value: worker},
			{Key: "namespace", Value: orEmpty(holder.Namespace)},
		}
		b.add(sample.WorkerUsageTable, fields, append(tags, moreTags...)...)
	}
}

// ownUsage returns what one of several holders uses: the part that an exporter gave it, plus that of its processes.
// Either result is nil if nothing is known of it.
func ownUsage(holder Holder, processes []Process) (utilization, memory *float64) {
	utilization = holder.Utilization
	memory = holder.MemoryUsed
	name := holder.String()
	for _, process := range processes {
		if process.Holder == name {
			utilization = addKnown(utilization, process.Utilization)
			memory = addKnown(memory, process.MemoryUsed)
		}
	}
	return utilization, memory
}

// addKnown returns the sum of those of its arguments that are not nil, or nil if both are.
func addKnown(a, b *float64) *float64 {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return new(*a + *b)
}

// fields returns a field for each reading that is known.
func (r *Readings) fields() []sample.Field {
	var fields []sample.Field
	for name, value := range r.All {
		fields = append(fields, floatField(string(name), value))
	}
	return fields
}

// gpuUsageFields returns the readings under TensorFusion's names, and in its units.
func (g *GPU) gpuUsageFields() []sample.Field {
	var fields []sample.Field
	add := func(key string, value *float64, unit float64) {
		if value != nil {
			fields = append(fields, floatField(key, *value/unit))
		}
	}
	add("compute_percentage", g.Utilization, 1)
	add("temperature", g.Temperature, 1)
	add("rx", g.PCIeReceived, kibibyte)
	add("tx", g.PCIeSent, kibibyte)
	if g.MemoryTotal != nil {
		onePercent := *g.MemoryTotal / 100
		add("memory_percentage", g.MemoryUsed, onePercent)
	}
	if g.MemoryUsed != nil {
		fields = append(fields, memoryBytesField(*g.MemoryUsed))
	}
	return fields
}

// holdersField returns the one field that lists the holders, or nothing if there are none.
func holdersField(holders []Holder) []sample.Field {
	if len(holders) == 0 {
		return nil
	}
	return []sample.Field{textField(HoldersField, strings.Join(Labels(holders), ","))}
}

func memoryBytesField(bytes float64) sample.Field {
	return sample.Field{Key: "memory_bytes", Value: sample.UintValue(uint64(bytes))}
}

func floatField(key string, value float64) sample.Field {
	return sample.Field{Key: key, Value: sample.FloatValue(value)}
}

func textField(key, value string) sample.Field {
	return sample.Field{Key: key, Value: sample.TextValue(value)}
}
