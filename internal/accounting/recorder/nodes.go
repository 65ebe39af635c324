package recorder

import (
	"strings"
	"unique"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

type nodeKey struct{ node, pool string }

func poolOf(node *fleet.Node) string { return strings.Join(node.Pools, ",") }

// load is some capacity of a node, or a hold on it.
type load struct {
	fleet.Span
	sum unique.Handle[nodeSum]
}

type nodeSum struct {
	gpus   fleet.Share
	cost   figure
	tflops gauge
	vram   gauge
}

// gauge is one resource, averaged over a minute.
type gauge struct {
	allocated, capacity, virtual figure
	// With no known size, whole GPUs still give a percentage.
	heldGPUs, allGPUs, virtualGPUs float64
	unsized                        bool // something was held or there whose amount is not known
	claimed                        bool // something was held that is no whole GPUs
}

func (l load) Extent() fleet.Span { return l.Span }

func (l load) Within(span fleet.Span) load { return load{span, l.sum} }

func (l load) AddTo(sum *nodeSum, part float64) {
	own := l.sum.Value()
	sum.gpus = max(sum.gpus, own.gpus)
	sum.cost.add(own.cost, part)
	sum.tflops.add(&own.tflops, part)
	sum.vram.add(&own.vram, part)
}

func (g *gauge) add(other *gauge, part float64) {
	g.allocated.add(other.allocated, part)
	g.capacity.add(other.capacity, part)
	g.virtual.add(other.virtual, part)
	g.heldGPUs, g.allGPUs, g.virtualGPUs = g.heldGPUs+other.heldGPUs*part, g.allGPUs+other.allGPUs*part, g.virtualGPUs+other.virtualGPUs*part
	g.unsized, g.claimed = g.unsized || other.unsized, g.claimed || other.claimed
}

func inGPUs(share fleet.Share) float64 { return float64(share) / float64(fleet.OneGPU) }

func supplyOf(c ledger.Charge, cost figure, size Size, oversell Oversell) load {
	gpus := inGPUs(c.Share)
	l := nodeSum{gpus: c.Version.GPUs(), cost: cost}
	l.tflops = gauge{allGPUs: gpus, virtualGPUs: gpus * oversell.TFLOPS, unsized: size.TFLOPS == 0}
	l.vram = gauge{allGPUs: gpus, unsized: size.VRAM == 0}
	if size.TFLOPS > 0 {
		l.tflops.capacity, l.tflops.virtual = figure{gpus * size.TFLOPS, true}, figure{gpus * size.TFLOPS * oversell.TFLOPS, true}
	}
	if size.VRAM > 0 {
		host := (float64(c.Version.Memory)*oversell.HostMemory + float64(c.Version.Disk)*oversell.HostDisk) * gpus / inGPUs(c.Version.GPUs())
		l.vram.capacity = figure{gpus * size.VRAM, true}
		l.vram.virtual = figure{gpus*size.VRAM + host, c.Version.Memory > 0 || oversell.HostMemory+oversell.HostDisk == 0}
	}
	return load{c.Span, unique.Make(l)}
}

func demandOf(c ledger.Charge, size Size) load {
	held := func(each float64, claimed float64) gauge {
		if c.Attempt.Claim != (fleet.Claim{}) {
			return gauge{allocated: figure{claimed * inGPUs(c.Units), true}, claimed: true}
		}
		return gauge{allocated: figure{each * inGPUs(c.Share), each > 0}, heldGPUs: inGPUs(c.Share), unsized: each == 0}
	}
	claim := c.Attempt.Claim
	return load{c.Span, unique.Make(nodeSum{tflops: held(size.TFLOPS, float64(claim.TFLOPSRequest)/1e6), vram: held(size.VRAM, float64(claim.VRAMRequest))})}
}

// figures returns what is allocated, and that as a percentage of the capacity and of the virtual one.
func (g *gauge) figures() (all [3]figure) {
	percent := func(part, whole float64, known bool) figure {
		if !known || whole == 0 {
			return figure{}
		}
		return figure{100 * part / whole, true}
	}
	if all[0] = g.allocated; g.unsized && g.heldGPUs > 0 {
		all[0] = figure{}
	} else if g.allGPUs > 0 {
		all[0].known = true // nothing held is a true zero
	}
	if g.unsized {
		all[1], all[2] = percent(g.heldGPUs, g.allGPUs, !g.claimed), percent(g.heldGPUs, g.virtualGPUs, !g.claimed)
	} else {
		all[1], all[2] = percent(g.allocated.value, g.capacity.value, true), percent(g.allocated.value, g.virtual.value, g.virtual.known)
	}
	return all
}

func nodeRow(row *sample.Row, key nodeKey, sum, before *nodeSum) {
	row.Table = sample.NodeTable
	setTags(row, "node", key.node, "pool", key.pool)
	set := func(now, before [3]figure, names ...string) {
		for i, name := range names {
			setField(row, name, now[i], before[i])
		}
	}
	set(sum.tflops.figures(), before.tflops.figures(), "allocated_tflops", "allocated_tflops_percent", "allocated_tflops_percent_virtual")
	set(sum.vram.figures(), before.vram.figures(), "allocated_vram_bytes", "allocated_vram_percent", "allocated_vram_percent_virtual")
	setField(row, "raw_cost", sum.cost, before.cost)
	setCount(row, "gpu_count", wholeGPUs(sum.gpus))
}
