package sim

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

const (
	// GPUsPerNode is that of every node of a cell.
	GPUsPerNode = 8
	cellNodes   = 16
	// fillTime is how long a cell's scheduler takes to make it busy.
	fillTime = 12 * fleet.Hour
)

// NewCells returns a fleet of any size that is busy from a time on. One scheduler for all of it would be too slow.
func NewCells(nodes int, from fleet.Time) (cells []*Fleet) {
	for ; nodes > 0; nodes -= cellNodes {
		size, open := min(nodes, cellNodes), fleet.Span{From: from.Add(-fillTime) / 1000 * 1000, To: fleet.Forever}
		cells = append(cells, NewFleet(Config{Seed: uint64(len(cells)), Cell: len(cells), Nodes: [3]int{size - size/3, size / 3}, Open: open, Trouble: 0.2}))
	}
	return cells
}

// News returns what a follower and the jobs' logs say of a span.
func (f *Fleet) News(span fleet.Span) (events []fleet.Event, logs []byte) {
	attempts := f.about(span)
	for _, a := range attempts {
		if a.start < span.To {
			logs = append(logs, a.logs(span)...)
		}
	}
	return f.events(attempts, span), logs
}

// FullSamples is like a Traffic's Samples, with as many readings and tables as an agent has of NVML.
func (f *Fleet) FullSamples(span fleet.Span, period fleet.Millis) (nodes [][]byte) {
	held := map[*gpu][]*attempt{}
	for _, a := range f.about(span) {
		for _, g := range a.gpus {
			held[g] = append(held[g], a)
		}
	}
	for _, p := range f.pools {
		for _, n := range p.nodes {
			var out []byte
			for at := range ticks(span, period) {
				for _, g := range n.gpus {
					out = f.appendFull(slices.Grow(out, 1200), g, held[g], at, period)
				}
				out = fmt.Appendf(out, "%s,node=%s clock_skew_seconds=0,dropped_rows=0i,queued_rows=0i,rejected_readings=0i %d\n", device.AgentTable, n.name, at)
			}
			nodes = append(nodes, out)
		}
	}
	return nodes
}

type reading struct {
	name  string
	value float64
}

func (f *Fleet) appendFull(out []byte, g *gpu, attempts []*attempt, at fleet.Time, period fleet.Millis) []byte {
	busy, memory, power, holders := g.use(attempts, at)
	pool, draws := g.node.pool, int64(0)
	about := func(mean float64) float64 {
		draws++
		return mean * (1 + 0.04*f.noise(int64(at), int64(g.index)+8*draws, int64(g.uuid[5])<<8|int64(g.uuid[6])))
	}
	line := func(table, tags, texts string, readings ...reading) {
		out = append(append(append(append(append(append(append(out, table...), ",node="...), g.node.name...), ",uuid="...), g.uuid...), tags...), ' ')
		for _, r := range readings {
			out = append(strconv.AppendInt(append(append(out, r.name...), '='), int64(r.value), 10), ',')
		}
		out = append(strconv.AppendInt(append(append(out[:len(out)-1], texts...), ' '), int64(at), 10), '\n')
	}
	total, heat, texts := float64(pool.gib<<30), about(31+0.42*power), `,throttle_reasons=""`
	used, busy, sent, received := total*memory/100, min(about(busy), 100), about(busy*3e5), about(busy*9e5)
	if holders != "" {
		texts += "," + device.HoldersField + `="` + holders + `"`
		line("tf_worker_usage", ",worker="+strings.ReplaceAll(holders, " ", `\ `), "", reading{"compute_percentage", busy}, reading{"memory_bytes", used})
	}
	elapsed := float64(at.Sub(f.Open.From)) / 1000
	line(device.GPUTable, ",model="+strings.ReplaceAll(pool.model, " ", `\ `), texts, []reading{
		{"utilization_percent", busy}, {"memory_utilization_percent", about(busy * 0.45)}, {"engine_active_percent", busy}, {"sm_active_percent", about(busy * 0.9)},
		{"tensor_active_percent", about(busy / 2)}, {"dram_active_percent", about(busy * 0.4)}, {"memory_used_bytes", used}, {"memory_free_bytes", total - used},
		{"memory_total_bytes", total}, {"temperature_celsius", heat}, {"memory_temperature_celsius", heat * 1.1}, {"power_watts", about(float64(pool.watts) * (0.1 + 0.009*power))},
		{"power_limit_watts", float64(pool.watts)}, {"energy_joules", elapsed*400 + about(1000)}, {"sm_clock_mhz", 1980}, {"memory_clock_mhz", 2619},
		{"pcie_tx_bytes_per_second", sent}, {"pcie_rx_bytes_per_second", received}, {"nvlink_tx_bytes", elapsed*2e9 + about(1e9)}, {"nvlink_rx_bytes", elapsed*2e9 + about(1e9)},
		{"ecc_corrected_errors", 0}, {"ecc_uncorrected_errors", 0}, {"remapped_rows_correctable", 0}, {"remapped_rows_uncorrectable", 0},
		{device.IndexField, float64(g.index)}, {device.PeriodField, float64(period / fleet.Second)},
	}...)
	line("tf_gpu_usage", "", "", []reading{{"compute_percentage", busy}, {"memory_percentage", memory}, {"memory_bytes", used}, {"rx", received / 1e3}, {"tx", sent / 1e3}, {"temperature", heat}}...)
	return out
}

// PacedRun is a training run that keeps to a clock, so that each rank can say its part on its own. One is slow.
type PacedRun struct {
	Name   string
	Ranks  int
	Start  fleet.Time
	Length fleet.Millis // of a step
}

// SlowRank is the one that holds the others up.
func (r PacedRun) SlowRank() int { return r.Ranks / 3 }

// Append adds what a rank's hook says of a span: its steps, and a heartbeat each second.
func (r PacedRun) Append(out []byte, rank int, span fleet.Span) []byte {
	length, noise := float64(r.Length), new(Fleet).noise
	l := step.Line{Rank: rank, Identity: step.Identity{Run: r.Name, World: r.Ranks, Host: fmt.Sprintf("sim-h100-%02d", rank/GPUsPerNode+1), Cluster: Cluster}}
	since := fleet.Span{From: span.From - r.Start, To: span.To - r.Start}
	for end := range ticks(since.Clip(fleet.Span{From: 1, To: fleet.Forever}), r.Length) {
		l.Step, l.Time = int64(end)/int64(r.Length)-1, int64(r.Start+end)
		own := length * 0.75 * (1 + 0.02*noise(int64(rank), l.Step, 0))
		if rank == r.SlowRank() {
			own *= 1.25
		}
		for field, value := range map[step.Field]float64{
			step.StepMS: length, step.DataMS: 0.01 * own, step.ForwardMS: 0.32 * own, step.BackwardMS: 0.61 * own, step.OptimizerMS: 0.06 * own,
			step.WaitMS: length - own, step.AllReduce.MS(): length - own, step.AllReduce.Count(): 64, step.AllReduce.Bytes(): 6e9,
		} {
			l.Set(field, float64(int64(value*1000))/1000)
		}
		out = l.Append(out)
	}
	for at := range ticks(since, fleet.Second) {
		l.Kind, l.Phase, l.Step, l.Time, l.Values = step.Beat, "forward", int64(at)/int64(r.Length), int64(r.Start+at), step.Values{}
		l.Set(step.Entered, float64(64*l.Step))
		out = l.Append(out)
	}
	return out
}
