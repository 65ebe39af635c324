package recorder

import (
	"unique"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// nodeKey has the tags of a row of tf_node_resources.
type nodeKey struct{ node, pool string }

// nodeSum is what a node has, what is held of it and what it costs its owner, in one minute.
type nodeSum struct {
	gpus   fleet.Share
	cost   figure
	tflops gauge
	vram   gauge
}

// gauge is one resource of a node, TFLOPS or VRAM, averaged over a minute.
type gauge struct {
	allocated, capacity, virtualCapacity figure
	// The same amounts are counted in GPUs too, which gives percentages even if the size is unknown.
	heldGPUs, allGPUs, virtualGPUs float64
	// unsized means that the node has a GPU whose size is unknown.
	unsized bool
	// claimed means that a worker holds a claim, which cannot be counted in GPUs.
	claimed bool
}

func (g *gauge) add(other *gauge, part float64) {
	g.allocated.add(other.allocated, part)
	g.capacity.add(other.capacity, part)
	g.virtualCapacity.add(other.virtualCapacity, part)
	g.heldGPUs += other.heldGPUs * part
	g.allGPUs += other.allGPUs * part
	g.virtualGPUs += other.virtualGPUs * part
	g.unsized = g.unsized || other.unsized
	g.claimed = g.claimed || other.claimed
}

// nodeSegment is some of a node's capacity, or a hold on it.
type nodeSegment struct {
	fleet.Span
	// perMinute is interned to save memory, since even a large cluster has few that differ.
	perMinute unique.Handle[nodeSum]
}

func (n nodeSegment) Extent() fleet.Span { return n.Span }

func (n nodeSegment) WithExtent(span fleet.Span) nodeSegment {
	return nodeSegment{Span: span, perMinute: n.perMinute}
}

func (n nodeSegment) AddTo(sum *nodeSum, part float64) {
	own := n.perMinute.Value()
	sum.gpus = max(sum.gpus, own.gpus)
	sum.cost.add(own.cost, part)
	sum.tflops.add(&own.tflops, part)
	sum.vram.add(&own.vram, part)
}

// capacitySegment describes a node's GPUs of one model.
func capacitySegment(supply ledger.Charge, costPerMinute figure, size gpuSize, ratios oversell) nodeSegment {
	node := supply.NodeVersion
	gpus := fractionalGPUs(supply.Share)
	sum := nodeSum{
		gpus:   node.GPUs(),
		cost:   costPerMinute,
		tflops: gauge{allGPUs: gpus, virtualGPUs: gpus * ratios.tflops, unsized: size.tflops == 0},
		vram:   gauge{allGPUs: gpus, unsized: size.vram == 0},
	}
	if size.tflops > 0 {
		sum.tflops.capacity = knownFigure(gpus * size.tflops)
		sum.tflops.virtualCapacity = knownFigure(gpus * size.tflops * ratios.tflops)
	}
	if size.vram > 0 {
		// The host's memory and disk are shared among all the node's GPUs, of any model.
		hostBytes := float64(node.Memory)*ratios.hostMemory + float64(node.Disk)*ratios.hostDisk
		hostShare := hostBytes * gpus / fractionalGPUs(node.GPUs())
		usesHost := ratios.hostMemory+ratios.hostDisk != 0
		sum.vram.capacity = knownFigure(gpus * size.vram)
		sum.vram.virtualCapacity = figure{value: gpus*size.vram + hostShare, known: node.Memory > 0 || !usesHost}
	}
	return nodeSegment{Span: supply.Span, perMinute: unique.Make(sum)}
}

// holdSegment describes what a hold takes of a node: the request of its claim if it has one, and
// otherwise its share of the GPUs.
func holdSegment(hold ledger.Charge, size gpuSize) nodeSegment {
	var sum nodeSum
	if claim := hold.Attempt.Claim; claim != (fleet.VGPUClaim{}) {
		gpus := fractionalGPUs(hold.Units)
		sum.tflops = gauge{allocated: knownFigure(claimedTFLOPS(claim.TFLOPSRequest) * gpus), claimed: true}
		sum.vram = gauge{allocated: knownFigure(float64(claim.VRAMRequest) * gpus), claimed: true}
	} else {
		gpus := fractionalGPUs(hold.Share)
		sum.tflops = heldGauge(gpus, size.tflops)
		sum.vram = heldGauge(gpus, size.vram)
	}
	return nodeSegment{Span: hold.Span, perMinute: unique.Make(sum)}
}

// heldGauge describes a hold on some GPUs, each of which has an amount perGPU, or 0 if that is unknown.
func heldGauge(gpus, perGPU float64) gauge {
	return gauge{
		allocated: figure{value: perGPU * gpus, known: perGPU > 0},
		heldGPUs:  gpus,
		unsized:   perGPU == 0,
	}
}

// allocation is what a row says of one resource.
type allocation struct {
	amount           figure
	percent          figure // of the physical capacity
	percentOfVirtual figure
}

func (g *gauge) allocation() allocation {
	a := allocation{amount: g.allocated}
	switch {
	case g.unsized && g.heldGPUs > 0:
		a.amount = figure{}
	case g.allGPUs > 0:
		a.amount.known = true // if nothing is held of a node that exists, zero is the true amount
	}

	switch {
	case !g.unsized:
		a.percent = percentOf(g.allocated.value, g.capacity.value)
		if g.virtualCapacity.known {
			a.percentOfVirtual = percentOf(g.allocated.value, g.virtualCapacity.value)
		}
	case !g.claimed:
		a.percent = percentOf(g.heldGPUs, g.allGPUs)
		a.percentOfVirtual = percentOf(g.heldGPUs, g.virtualGPUs)
	}
	return a
}

// percentOf is unknown if the whole is zero.
func percentOf(part, whole float64) figure {
	if whole == 0 {
		return figure{}
	}
	return knownFigure(100 * part / whole)
}

func fillNodeRow(row *sample.Row, key nodeKey, sum, before *nodeSum) {
	row.Table = sample.NodeTable
	addTag(row, "node", key.node)
	addTag(row, "pool", key.pool)

	tflops, tflopsBefore := sum.tflops.allocation(), before.tflops.allocation()
	addFigure(row, "allocated_tflops", tflops.amount, tflopsBefore.amount)
	addFigure(row, "allocated_tflops_percent", tflops.percent, tflopsBefore.percent)
	addFigure(row, "allocated_tflops_percent_virtual", tflops.percentOfVirtual, tflopsBefore.percentOfVirtual)

	vram, vramBefore := sum.vram.allocation(), before.vram.allocation()
	addFigure(row, "allocated_vram_bytes", vram.amount, vramBefore.amount)
	addFigure(row, "allocated_vram_percent", vram.percent, vramBefore.percent)
	addFigure(row, "allocated_vram_percent_virtual", vram.percentOfVirtual, vramBefore.percentOfVirtual)

	addFigure(row, "raw_cost", sum.cost, before.cost)
	addCount(row, "gpu_count", wholeGPUs(sum.gpus))
}
