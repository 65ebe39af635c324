package ledger

import (
	"cmp"
	"iter"
	"math/big"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Charge is some GPUs of one model on one node, over a span in which they have one price.
type Charge struct {
	fleet.Span
	// Attempt holds them. It is nil for capacity.
	Attempt *fleet.Attempt
	// Version is the node as it was at the start, or nil if no list has it.
	Version           *fleet.Node
	Node, Pool, Model string
	Share, Units      fleet.Share
	// PerHour is what all of them cost, or nil for unpriced. Equal prices share one.
	PerHour *big.Rat
}

// Charges yields the holds from an instant on, priced as a statement prices them. One
// with no end lasts Forever.
func Charges(f *fleet.Fleet, book *pricing.Book, from fleet.Time) iter.Seq[Charge] {
	return func(yield func(Charge) bool) {
		q := NewQuery()
		q.Prices, q.By = book, []Key{Node}
		t, amounts := newTally(f, q), amounts{}
		for attempts := range f.Jobs() {
			for _, a := range attempts {
				span := a.Held()
				if a.OpenEnded() {
					span.To = fleet.Forever
				}
				if !a.Start.Known() || span.To <= from {
					continue
				}
				span.From = max(span.From, from)
				for _, p := range t.partsOf(a, t.holderOf(a.Owner, a.Class)) {
					c := Charge{Attempt: a, Node: p.node, Pool: p.pool, Model: p.model, Share: p.share, Units: p.units}
					if p.machine != nil {
						c.Version = p.machine.at(a.Start)
					}
					if !amounts.each(c, span, p.rates, p.unsized, yield) {
						return
					}
				}
			}
		}
	}
}

// Supplies yields the capacity from an instant on, valued as unallocated time is.
func Supplies(f *fleet.Fleet, book *pricing.Book, from fleet.Time) iter.Seq[Charge] {
	return func(yield func(Charge) bool) {
		p, values, amounts := placer{book: book}, newTariffs(book.IdleCosts), amounts{}
		for _, versions := range f.Machines {
			for i := range versions {
				node := &versions[i]
				span := node.Span().Clip(fleet.Span{From: from, To: fleet.Forever})
				for _, h := range p.supplies(node) {
					c := Charge{Version: node, Node: node.Name, Pool: h.pool, Model: h.model, Share: h.share, Units: h.units}
					if !amounts.each(c, span, values.of(pricing.Item{Model: h.model, Pools: node.Pools}), false, yield) {
						return
					}
				}
			}
		}
	}
}

// amounts caches hourly prices by tariff and quantity.
type amounts map[amountKey]*big.Rat

type amountKey struct {
	*tariff
	billed fleet.Share
}

// each yields c for each price that it has during rest.
func (cache amounts) each(c Charge, rest fleet.Span, rates schedule, unsized bool, yield func(Charge) bool) bool {
	for ; !rest.Empty(); rest.From = c.To {
		key := amountKey{billed: c.Share}
		c.Span, key.tariff = rates.cut(rest)
		if c.PerHour = nil; key.tariff != nil && (key.PerUnit || !unsized) {
			if key.PerUnit {
				key.billed = c.Units
			}
			if cache[key] == nil {
				cache[key] = new(big.Rat).Mul(key.PerHour, big.NewRat(int64(key.billed), int64(fleet.OneGPU)))
			}
			c.PerHour = cache[key]
		}
		if !yield(c) {
			return false
		}
	}
	return true
}

// PoolFinder returns a function that gives the pool of an attempt: its own, or that of
// its first node.
func PoolFinder(f *fleet.Fleet) func(*fleet.Attempt) string {
	inventory := newInventory(f.Machines)
	return func(a *fleet.Attempt) string {
		if a.Pool != "" || a.Nodes == "" || len(f.Machines) == 0 {
			return a.Pool
		}
		hosts, _ := fleet.ExpandHosts(a.Nodes)
		if m := inventory.find(f.ClusterOf(a.Cluster), cmp.Or(hosts...)); m != nil && len(m.at(a.Start).Pools) == 1 {
			return m.at(a.Start).Pools[0]
		}
		return ""
	}
}
