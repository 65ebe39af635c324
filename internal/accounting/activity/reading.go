// Package activity reduces the samples of GPUs to runs of time in which each was
// busy, quiet or lost, and says what those runs add up to. It does no I/O.
package activity

import (
	"cmp"
	"math"
	"strings"

	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// origin is a family of tables. Where several cover a moment, the first counts.
type origin uint8

const (
	ownTables origin = iota
	dcgmTables
	tensorFusionTable
	origins
)

// quantity is what a reading is of.
type quantity uint8

const (
	busy quantity = iota
	engineBusy
	power
	lastXid
	memoryUsed
	period
	lost
	// Those above are reduced. Those below are only shown live.
	memoryFree
	memoryTotal
	temperature
	index
	quantities
)

// column says which quantity a field has, and the reading whose range it must be in.
type column struct {
	quantity
	reading device.Reading
	scale   float64
}

type table struct {
	origin
	columns map[string]column
}

var tables = func() map[string]table {
	own := map[string]column{device.PeriodField: {period, "", 1000}, device.LostField: {lost, "", 1}, device.IndexField: {index, "", 1}}
	all := map[string]table{
		device.GPUTable: {ownTables, own}, device.InstanceTable: {ownTables, own},
		"tf_gpu_usage": {tensorFusionTable, map[string]column{
			"compute_percentage": {busy, "utilization_percent", 1}, "memory_bytes": {memoryUsed, "memory_used_bytes", 1}, "temperature": {temperature, "temperature_celsius", 1},
		}},
	}
	for q, reading := range map[quantity]device.Reading{
		busy: "utilization_percent", engineBusy: "engine_active_percent", power: "power_watts", lastXid: "last_xid",
		memoryUsed: "memory_used_bytes", memoryFree: "memory_free_bytes", memoryTotal: "memory_total_bytes", temperature: "temperature_celsius",
	} {
		name, inverse, _ := dcgm.Metric(reading, 1)
		own[string(reading)], all[name] = column{q, reading, 1}, table{dcgmTables, map[string]column{"value": {q, reading, 1 / inverse}}}
	}
	return all
}()

// Sources returns the tables that activity is made of, with the fields that it needs.
func Sources() map[string][]string { return sourcesUpTo(lost) }

// LiveSources is like Sources, with all the fields that Live shows.
func LiveSources() map[string][]string { return sourcesUpTo(quantities) }

func sourcesUpTo(last quantity) map[string][]string {
	sources := map[string][]string{}
	for name, t := range tables {
		for field, c := range t.columns {
			if c.quantity <= last {
				sources[name] = append(sources[name], field)
			}
		}
		if t.origin == ownTables {
			sources[name] = append(sources[name], device.HoldersField)
		}
	}
	return sources
}

// Key names a GPU, or a MIG instance of one.
type Key struct{ UUID, Instance string }

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.UUID, other.UUID), cmp.Compare(k.Instance, other.Instance))
}

func (k Key) clone() Key { return Key{strings.Clone(k.UUID), strings.Clone(k.Instance)} }

// reading is a row of any of the tables. Its strings are the row's.
type reading struct {
	Key
	origin
	node, model, profile, holders string
	time                          fleet.Time
	// ofPod is set for a series of dcgm-exporter that names a pod. Beside one that names none, it is only that pod's part.
	ofPod bool
	// given has a bit for each quantity that the row has, even if its value is impossible.
	given  uint16
	values [quantities]float64 // NaN if not known
}

func (r *reading) has(q quantity) bool { return r.given>>q&1 == 1 }

func timeOf(row *sample.Row) fleet.Time {
	return fleet.Time(sample.Floor(row.Time, sample.Millisecond) / sample.Millisecond)
}

func (t table) nodeOf(row *sample.Row) string { return t.nodeIn(row.Tags) }

func (t table) nodeIn(tags []sample.Tag) string {
	if t.origin == dcgmTables {
		return dcgm.Labels(tags).Node()
	}
	return sample.TagOf(tags, "node")
}

// read reports whether the row names a GPU.
func (t table) read(row *sample.Row, r *reading) bool {
	*r = reading{origin: t.origin, node: t.nodeOf(row), time: timeOf(row)}
	for q := range r.values {
		r.values[q] = math.NaN()
	}
	for i := range row.Fields {
		f := &row.Fields[i]
		if c, ok := t.columns[f.Key]; ok && f.Kind != sample.Text {
			r.given |= 1 << c.quantity
			if value := f.Float() * c.scale; c.reading == "" || c.reading.Possible(value) {
				r.values[c.quantity] = value
			}
		} else if f.Key == device.HoldersField && t.origin == ownTables {
			r.holders = f.Text
		}
	}
	if t.origin == dcgmTables {
		r.readLabels(row.Tags)
		return r.UUID != ""
	}
	for _, tag := range row.Tags {
		switch tag.Key {
		case "uuid":
			r.UUID = tag.Value
		case "model":
			r.model = tag.Value
		case "instance":
			if row.Table == device.InstanceTable {
				r.Instance = tag.Value
			}
		case "profile":
			r.profile = tag.Value
		}
	}
	return r.UUID != ""
}

func (r *reading) readLabels(labels dcgm.Labels) {
	r.UUID, r.model = labels.Text("UUID"), labels.Text("modelName")
	if number := device.Count(labels.Text("gpu")); number != nil {
		r.values[index], r.UUID = float64(*number), cmp.Or(r.UUID, "index-"+labels.Text("gpu"))
	}
	instance := labels.Text("GPU_I_ID")
	if instance != "" && (r.has(power) || r.has(lastXid) || r.has(temperature)) {
		return // the whole card's, repeated under each instance
	}
	holder := labels.Holder()
	r.Instance = instance
	r.profile = labels.Text("GPU_I_PROFILE")
	r.holders = holder.Label()
	r.ofPod = holder.Pod != nil
}

// NodeHour is the unit in which activity is worked out and kept.
type NodeHour struct {
	Node string
	Hour fleet.Time
}

// Span is the hour.
func (n NodeHour) Span() fleet.Span { return fleet.Span{From: n.Hour, To: n.Hour.Add(fleet.Hour)} }

// HourOf returns the start of the hour that t is in.
func HourOf(t fleet.Time) fleet.Time { return fleet.Time(sample.Floor(int64(t), int64(fleet.Hour))) }

// A sample speaks until the next one, for at most three periods, and so for at most Reach.
const (
	periodsSpoken = 3
	maxPeriod     = 5 * fleet.Minute
	Reach         = periodsSpoken * maxPeriod
)

// Touched returns the hours whose activity rows may change, and for each whether an agent
// may have written them. The names are the rows'.
func Touched(rows []sample.Row) (touched map[NodeHour]bool) {
	var t table
	var known bool
	var last [2]NodeHour
	for i := range rows {
		if i == 0 || rows[i].Table != rows[i-1].Table {
			t, known = tables[rows[i].Table]
			last[0].Hour = fleet.NoTime
		}
		if !known {
			continue
		}
		node, at := t.nodeOf(&rows[i]), timeOf(&rows[i])
		if both := [2]NodeHour{{node, HourOf(at)}, {node, HourOf(at.Add(Reach))}}; both != last {
			if last = both; touched == nil {
				touched = map[NodeHour]bool{}
			}
			for _, hour := range both {
				touched[hour] = touched[hour] || t.origin == ownTables
			}
		}
	}
	return touched
}
