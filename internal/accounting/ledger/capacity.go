package ledger

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// capacity works out the capacity terms, node by node and instant by instant.
// Holds that name no node are then served from what is free in the whole fleet.
type capacity struct {
	*tally
	kinds   []*kind
	numbers map[kindKey]int32

	floating []held // demand that is on no node

	idle     bill // all unallocated time, whatever the filter
	keptIdle bill
	// idleHardware is idle at the hardware's cost alone.
	idleHardware bill
	// covered is the part of the window whose free GPUs are known, and uncovered is the rest.
	covered, uncovered fleet.Spans
	// onLines is set when the lines have no key that only a holder has.
	onLines bool
	// inTotal is set when the filter has none.
	inTotal bool
}

type kindKey struct {
	place
	cluster string
}

func (k kindKey) compare(other kindKey) int {
	return cmp.Or(cmp.Compare(k.model, other.model), cmp.Compare(k.pool, other.pool),
		cmp.Compare(k.node, other.node), cmp.Compare(k.cluster, other.cluster))
}

// kind is GPUs that the statement does not tell apart.
type kind struct {
	kindKey
	labels
	holder           holder
	costs, idleCosts schedule
}

func newCapacity(t *tally) *capacity {
	ofHolder := func(key Key) bool { return !key.ofHardware() }
	c := &capacity{tally: t, numbers: map[kindKey]int32{}}
	c.inTotal = t.filter == nil || !slices.ContainsFunc(t.filter.keys, ofHolder)
	c.onLines = c.inTotal && !slices.ContainsFunc(t.By, ofHolder)

	// Whoever names a window says that the records cover it. Otherwise they have to say so themselves.
	c.covered = fleet.Spans{t.Window}
	if !t.remarks.asked.From.Known() {
		c.uncovered = t.fleet.Covered().GapsIn(t.Window.Clip(t.fleet.Extent))
		c.covered = c.uncovered.GapsIn(t.Window)
	}
	return c
}

func (c *capacity) kindOf(key kindKey) int32 {
	if number, ok := c.numbers[key]; ok {
		return number
	}
	item := pricing.Item{Model: key.model, Pools: strings.Split(key.pool, ",")}
	k := &kind{kindKey: key, holder: c.holderOf(&fleet.Owner{Cluster: key.cluster}, &fleet.Class{}), costs: c.costs.of(item), idleCosts: c.idleCosts.of(item)}
	k.labels = c.labelsOf(key.value)
	c.numbers[key] = int32(len(c.kinds))
	c.kinds = append(c.kinds, k)
	return c.numbers[key]
}

// demand notes that p is held during span.
func (c *capacity) demand(p *part, h holder, span fleet.Span) {
	if p.share == 0 || span.Empty() {
		return
	}
	floats := p.machine == nil && (p.node == "" || c.placer.inventory.pooled)
	if p.kind == noKind {
		key := kindKey{p.place, h.cluster}
		if floats {
			key.node = "" // or every host would be a lane of one sweep
		}
		p.kind = c.kindOf(key)
	}
	if len(c.uncovered) == 0 {
		c.place(p, span, floats)
		return
	}
	for _, covered := range c.covered.Within(span) {
		c.place(p, covered, floats)
	}
	// Nothing is known of the other GPUs then, so only those that were held count as capacity.
	for _, uncovered := range c.uncovered.Within(span) {
		c.add(c.kinds[p.kind], balance{capacity: p.share}, uncovered)
	}
}

func (c *capacity) place(p *part, span fleet.Span, floats bool) {
	switch {
	case p.machine != nil:
		p.machine.demand = append(p.machine.demand, held{span, p.share, p.kind})
	case floats:
		c.floating = append(c.floating, held{span, p.share, p.kind})
	default:
		c.add(c.kinds[p.kind], balance{oversold: p.share}, span)
	}
}

func (c *capacity) sweepAll() error {
	var onNode []change
	fleetWide := appendDemand(nil, c.floating)
	for _, m := range c.placer.inventory.machines {
		onNode = c.appendSupply(appendDemand(onNode[:0], m.demand), m.versions)
		sweep(onNode, c.kinds, func(k *kind, b balance, span fleet.Span) {
			if len(c.floating) > 0 {
				anywhere := c.kindOf(kindKey{place{model: k.model, pool: k.pool}, k.cluster})
				fleetWide = appendChanges(fleetWide, anywhere, supplyUp, b.unallocated, span)
				fleetWide = appendChanges(fleetWide, anywhere, supplyDown, b.unavailable, span)
				b.unallocated, b.unavailable = 0, 0
			}
			c.add(k, b, span)
		})
		if m.demand = nil; c.overfull() {
			return ErrTooManyLines
		}
	}
	sweep(fleetWide, c.kinds, func(k *kind, b balance, span fleet.Span) {
		b.capacity = 0 // counted on its node
		c.add(k, b, span)
	})
	return nil
}

func (c *capacity) appendSupply(changes []change, versions fleet.Machine) []change {
	for i := range versions {
		node := &versions[i]
		span, down := node.Span().Clip(c.Window), node.Unavailable
		outage := span.Clip(fleet.Span{From: node.UnavailableSince, To: fleet.Forever})
		if down > 0 && !span.Empty() && !node.UnavailableSince.Known() {
			c.remarks.undatedOutages.add(node.Name)
		}
		if node.Estimated && !span.Empty() {
			c.remarks.estimatedNodes.add(node.Name)
		}
		for _, h := range c.placer.supplies(node) {
			number, lost := c.kindOf(kindKey{h.place, node.Cluster}), min(down, h.share)
			down -= lost
			for _, covered := range c.covered {
				changes = appendChanges(changes, number, supplyUp, h.share, span.Clip(covered))
				changes = appendChanges(changes, number, supplyUp, -lost, outage.Clip(covered))
				changes = appendChanges(changes, number, supplyDown, lost, outage.Clip(covered))
			}
		}
	}
	return changes
}

func (c *capacity) add(k *kind, b balance, rest fleet.Span) {
	c.idle.addSpan(k.idleCosts, b.unallocated, rest)
	if c.hasCosts {
		c.idleHardware.addSpan(k.costs, b.unallocated, rest)
	}
	for c.inTotal && !rest.Empty() && b != (balance{}) {
		span, period := c.calendar.cut(rest)
		rest.From = span.To
		if c.filter != nil && !c.keeps(c.filter.cell(k.holder.inFilter(k.labels), period, nil)) {
			continue
		}
		c.keptIdle.addSpan(k.idleCosts, b.unallocated, span)
		c.total.capacityTerms().add(k, b, span)
		if c.onLines {
			c.lines.cell(k.holder.onLine(k.labels), period, nil).capacityTerms().add(k, b, span)
		}
	}
}

func (t *terms) add(k *kind, b balance, span fleet.Span) {
	length := span.Length()
	t.capacity.Add(b.capacity.For(length))
	t.oversold.Add(b.oversold.For(length))
	t.unavailable.Add(b.unavailable.For(length))
	t.unallocated.Add(b.unallocated.For(length))
	t.cost.addSpan(k.costs, b.capacity, span)
}
