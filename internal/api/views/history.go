package views

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/dcgm"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

const (
	historyPoints  = 240
	maxHistoryGPUs = 64
	// rollUpsFrom is the length of window from which hourly roll-ups are read.
	rollUpsFrom = 3 * fleet.Day
)

// NodeHistory is the readings of a node's GPUs, as means over about 240 equal periods. Its JSON is public.
type NodeHistory struct {
	From   int64        `json:"from_seconds" doc:"Unix time."`
	To     int64        `json:"to_seconds"`
	Period int64        `json:"period_seconds"`
	Times  []int64      `json:"times" doc:"The starts of the periods that have any reading."`
	GPUs   []GPUHistory `json:"gpus" doc:"At most 64."`
}

// GPUHistory has a value, or null, for each of the times.
type GPUHistory struct {
	UUID     string                `json:"uuid"`
	Readings map[string][]*float64 `json:"readings" doc:"Those that it has of utilization_percent, memory_used_bytes, temperature_celsius and power_watts."`
}

// readingSource is a column that has a reading. Where several cover a period, the first counts.
type readingSource struct {
	reading                   device.Reading
	table, column, node, uuid string
	scale                     float64
}

var readingSources = func() (sources []readingSource) {
	shown := []struct{ reading, from device.Reading }{
		{"utilization_percent", "utilization_percent"}, {"utilization_percent", "engine_active_percent"},
		{"memory_used_bytes", "memory_used_bytes"}, {"temperature_celsius", "temperature_celsius"}, {"power_watts", "power_watts"},
	}
	for _, s := range shown {
		sources = append(sources, readingSource{s.reading, device.GPUTable, string(s.from), "node", "uuid", 1})
	}
	for _, s := range shown {
		name, inverse, _ := dcgm.Metric(s.from, 1)
		sources = append(sources, readingSource{s.reading, name, "value", "Hostname", "UUID", 1 / inverse})
	}
	return append(sources,
		readingSource{"utilization_percent", "tf_gpu_usage", "compute_percentage", "node", "uuid", 1},
		readingSource{"memory_used_bytes", "tf_gpu_usage", "memory_bytes", "node", "uuid", 1},
		readingSource{"temperature_celsius", "tf_gpu_usage", "temperature", "node", "uuid", 1})
}()

// History reads the GPUs that samples place on a node. For exporters that name it otherwise, it goes by uuids.
func (s *Samples) History(node string, uuids []string, window fleet.Span) (*NodeHistory, error) {
	unit := fleet.Second
	if window.Length() > rollUpsFrom {
		unit = fleet.Hour
	}
	period := ceilDiv(int64(window.Length()), historyPoints*int64(unit)) * int64(unit)
	h := &NodeHistory{From: int64(window.From) / 1000, To: ceilDiv(int64(window.To), 1000), Period: period / 1000, Times: []int64{}, GPUs: []GPUHistory{}}
	var selects []string
	for rank, from := range readingSources {
		where := s.ofNode(from, node, uuids)
		if where == "" {
			continue
		}
		table, mean := from.table, "avg("+from.column+")"
		if unit == fleet.Hour {
			table, mean = table+"_hourly", fmt.Sprintf("sum(%[1]s_sum) / sum(%[1]s_count)", from.column)
		}
		rows := fmt.Sprintf(`"%s" WHERE %s`, table, where)
		if s.has(from.table, "vgpu") && !s.has(from.table, "GPU_I_ID") {
			rows, mean = wholeCards(from, rows, unit == fleet.Hour)
		}
		selects = append(selects, fmt.Sprintf(`SELECT %d AS _rank, '%s' AS _reading, "%s" AS _gpu, %s * %d AS _time, %s * %g AS _one FROM %s GROUP BY _gpu, _time`,
			rank, from.reading, from.uuid, s.divided(s.seconds, h.Period), h.Period, mean, from.scale, rows))
	}
	if len(selects) == 0 {
		return h, nil
	}
	const mostPoints = maxHistoryGPUs * 4 * (historyPoints + 1)
	points, err := rowsOf[historyPoint](s, store.Query{Since: window.From.In(time.UTC), Until: window.To.In(time.UTC).Add(-time.Microsecond), SQL: fmt.Sprintf(
		`SELECT _gpu, _reading, _time, argMin(_one, _rank) AS _mean FROM (%s) AS sources
		WHERE isFinite(_one) AND _gpu IS NOT NULL GROUP BY _gpu, _reading, _time ORDER BY _gpu LIMIT %d`, strings.Join(selects, " UNION ALL "), mostPoints)})
	h.fill(points)
	return h, err
}

// wholeCards leaves out the pods' parts of a shared card, which dcgm-exporter gives beside the card's
// own reading. That is the highest of each moment. It returns the rows that are left, and their mean.
func wholeCards(from readingSource, rows string, hourly bool) (_, mean string) {
	value := from.column
	if hourly {
		value = fmt.Sprintf("%[1]s_sum / %[1]s_count", from.column)
	}
	return fmt.Sprintf(`(SELECT "%[1]s", ts, max(%[2]s) AS _whole FROM %[3]s GROUP BY "%[1]s", ts) AS cards`, from.uuid, value, rows), "avg(_whole)"
}

// ofNode is the condition on a source's rows, or "" if it has none of them.
func (s *Samples) ofNode(from readingSource, node string, uuids []string) string {
	if !s.has(from.table, from.column) || !s.has(from.table, from.uuid) {
		return ""
	}
	var ways []string
	if s.has(from.table, from.node) {
		ways = append(ways, fmt.Sprintf(`"%s" = %s`, from.node, s.quoted(node)))
	}
	for _, uuid := range uuids {
		if from.table != device.GPUTable && strings.HasPrefix(uuid, "GPU-") { // an index or an address recurs on other nodes
			ways = append(ways, fmt.Sprintf(`"%s" = %s`, from.uuid, s.quoted(uuid)))
		}
	}
	where := "(" + cmp.Or(strings.Join(ways, " OR "), "1 = 0") + ")"
	if from.reading == "memory_used_bytes" && s.has(from.table, "GPU_I_ID") {
		where += ` AND "GPU_I_ID" IS NULL` // an instance's memory is not its GPU's
	}
	return where
}

type historyPoint struct {
	GPU     string
	Reading device.Reading
	Time    int64
	Mean    float64
}

// fill takes points in order of GPU.
func (h *NodeHistory) fill(points []historyPoint) {
	points = slices.DeleteFunc(points, func(p historyPoint) bool { return !p.Reading.Possible(p.Mean) })
	for _, p := range points {
		h.Times = append(h.Times, p.Time)
	}
	slices.Sort(h.Times)
	h.Times = slices.Compact(h.Times)
	for i, p := range points {
		if i == 0 || p.GPU != points[i-1].GPU {
			if len(h.GPUs) == maxHistoryGPUs {
				return
			}
			h.GPUs = append(h.GPUs, GPUHistory{p.GPU, map[string][]*float64{}})
		}
		readings, name := h.GPUs[len(h.GPUs)-1].Readings, string(p.Reading)
		if readings[name] == nil {
			readings[name] = make([]*float64, len(h.Times))
		}
		at, _ := slices.BinarySearch(h.Times, p.Time)
		readings[name][at] = new(math.Round(p.Mean*10) / 10)
	}
}
