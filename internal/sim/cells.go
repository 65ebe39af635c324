package sim

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

const (
	// GPUsPerNode is the number of GPUs in every node of a cell.
	GPUsPerNode  = 8
	nodesPerCell = 16
	// fillTime is how long a cell's scheduler takes to make it busy.
	fillTime = 12 * fleet.Hour
)

// NewCells returns a cluster of any size that is busy from a time on. It is made of small fleets,
// called cells, because one scheduler for all of it would be too slow.
func NewCells(nodes int, from fleet.Time) []*Fleet {
	open := fleet.Span{From: roundDown(from.Add(-fillTime), fleet.Second), To: fleet.Forever}
	var cells []*Fleet
	for left := nodes; left > 0; left -= nodesPerCell {
		size := min(left, nodesPerCell)
		a100Nodes := size / 3
		cells = append(cells, NewFleet(Config{
			Seed:    uint64(len(cells)),
			Cell:    len(cells),
			Nodes:   [3]int{size - a100Nodes, a100Nodes},
			Open:    open,
			Trouble: 0.2,
		}))
	}
	return cells
}

// EventsAndLogs returns what a follower and the jobs' logs say of a span. It has no feed event,
// since that is sent once for all cells.
func (f *Fleet) EventsAndLogs(span fleet.Span) (events []fleet.Event, logs []byte) {
	attempts := f.attemptsIn(span)
	return f.events(attempts, span), logsOf(attempts, span)
}

// FullSamples is like a Traffic's Samples, but has as many readings and tables as an agent that
// reads NVML. It puts a real load on a server.
func (f *Fleet) FullSamples(span fleet.Span, period fleet.Millis) [][]byte {
	const (
		bytesPerGPU = 1200
		agentLine   = "%s,node=%s clock_skew_seconds=0,dropped_rows=0i,queued_rows=0i,rejected_readings=0i %d\n"
	)
	usersByGPU := map[*gpu][]*attempt{}
	for _, a := range f.attemptsIn(span) {
		for _, g := range a.gpus {
			usersByGPU[g] = append(usersByGPU[g], a)
		}
	}

	var nodes [][]byte
	for _, p := range f.pools {
		for _, n := range p.nodes {
			var out []byte
			for at := range ticks(span, period) {
				for _, g := range n.gpus {
					out = slices.Grow(out, bytesPerGPU)
					out = f.appendFullSample(out, g, usersByGPU[g], at, period)
				}
				out = fmt.Appendf(out, agentLine, device.AgentTable, n.name, at)
			}
			nodes = append(nodes, out)
		}
	}
	return nodes
}

// appendFullSample adds the lines of one GPU at one time.
func (f *Fleet) appendFullSample(out []byte, g *gpu, attempts []*attempt, at fleet.Time, period fleet.Millis) []byte {
	// Readings vary by up to 4%, each in its own way, so that they compress no better than real ones.
	gpuKey := int64(g.uuid[5])<<8 | int64(g.uuid[6])
	draws := int64(0)
	about := func(mean float64) float64 {
		draws++
		return mean * (1 + 0.04*noise(f.Seed, int64(at), int64(g.index)+GPUsPerNode*draws, gpuKey))
	}

	pool := g.node.pool
	load, holders := g.loadAt(attempts, at)
	totalMemory := float64(pool.memoryBytes())
	usedMemory := totalMemory * load.memory / 100
	celsius := about(load.celsius())
	busy := min(about(load.busy), 100)
	sent := about(load.busy * 3e5)
	received := about(load.busy * 9e5)
	uptimeSeconds := float64(at.Sub(f.Open.From)) / 1000

	if holders != "" {
		out = g.appendRow(out, "tf_worker_usage", ",worker="+escapeTag(holders), []reading{
			{"compute_percentage", busy},
			{"memory_bytes", usedMemory},
		})
		out = appendLineEnd(out, at)
	}

	out = g.appendRow(out, device.GPUTable, ",model="+escapeTag(pool.model), []reading{
		{"utilization_percent", busy},
		{"memory_utilization_percent", about(busy * 0.45)},
		{"engine_active_percent", busy},
		{"sm_active_percent", about(busy * 0.9)},
		{"tensor_active_percent", about(busy / 2)},
		{"dram_active_percent", about(busy * 0.4)},
		{"memory_used_bytes", usedMemory},
		{"memory_free_bytes", totalMemory - usedMemory},
		{"memory_total_bytes", totalMemory},
		{"temperature_celsius", celsius},
		{"memory_temperature_celsius", celsius * 1.1},
		{"power_watts", about(pool.wattsAt(load))},
		{"power_limit_watts", float64(pool.watts)},
		{"energy_joules", uptimeSeconds*400 + about(1000)},
		{"sm_clock_mhz", 1980},
		{"memory_clock_mhz", 2619},
		{"pcie_tx_bytes_per_second", sent},
		{"pcie_rx_bytes_per_second", received},
		{"nvlink_tx_bytes", uptimeSeconds*2e9 + about(1e9)},
		{"nvlink_rx_bytes", uptimeSeconds*2e9 + about(1e9)},
		{"ecc_corrected_errors", 0},
		{"ecc_uncorrected_errors", 0},
		{"remapped_rows_correctable", 0},
		{"remapped_rows_uncorrectable", 0},
		{device.IndexField, float64(g.index)},
		{device.PeriodField, float64(period / fleet.Second)},
	})
	out = append(out, `,throttle_reasons=""`...)
	if holders != "" {
		out = appendStrings(out, ",", device.HoldersField, `="`, holders, `"`)
	}
	out = appendLineEnd(out, at)

	out = g.appendRow(out, "tf_gpu_usage", "", []reading{
		{"compute_percentage", busy},
		{"memory_percentage", load.memory},
		{"memory_bytes", usedMemory},
		{"rx", received / 1e3},
		{"tx", sent / 1e3},
		{"temperature", celsius},
	})
	return appendLineEnd(out, at)
}

type reading struct {
	name  string
	value float64
}

// appendRow adds an Influx line about the GPU, up to its last reading. Readings lose their fractions.
func (g *gpu) appendRow(out []byte, table, moreTags string, readings []reading) []byte {
	out = appendStrings(out, table, ",node=", g.node.name, ",uuid=", g.uuid, moreTags, " ")
	for i, r := range readings {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, r.name...)
		out = append(out, '=')
		out = strconv.AppendInt(out, int64(r.value), 10)
	}
	return out
}
