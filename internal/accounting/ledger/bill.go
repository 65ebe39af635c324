package ledger

import (
	"math/big"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Quantity is some GPU time, both as it was held and as it is billed. The two differ where a price
// is per slice: an hour of a quarter-card slice is 0.25 hours held, and 1 hour billed.
type Quantity struct{ Held, Billed fleet.GPUTime }

// IsZero reports whether q is no time at all.
func (q Quantity) IsZero() bool { return q == Quantity{} }

// Add adds more to q.
func (q *Quantity) Add(more Quantity) {
	q.Held.Add(more.Held)
	q.Billed.Add(more.Billed)
}

// PricedShare is some GPUs with one price.
type PricedShare struct {
	// Tariff is nil if they have no price.
	Tariff *Tariff
	// Share is the GPUs that are held.
	Share fleet.Share

	billedUnits fleet.Share // what the tariff is multiplied by
}

// QuantityOf returns what a part of p.Share comes to in a length of time.
func (p PricedShare) QuantityOf(part fleet.Share, length fleet.Millis) Quantity {
	held := part.For(length)
	if p.billedUnits == p.Share {
		return Quantity{Held: held, Billed: held}
	}
	units := p.billedUnits
	if part != p.Share {
		units = fleet.Fraction{Num: int64(part), Den: int64(p.Share)}.Of(units)
	}
	return Quantity{Held: held, Billed: units.For(length)}
}

// Bill sums time for each tariff, in integers, and multiplies by the prices only when it is asked
// for its amount. The zero value is an empty bill.
type Bill struct {
	items []billItem
	// index has the positions of the items after the first fewItems.
	index    map[*Tariff]int
	unpriced fleet.GPUTime
	// hasUnpriced is set by any time with no price, even that of a slice of unknown size, which is 0.
	hasUnpriced bool
}

type billItem struct {
	tariff *Tariff
	billed fleet.GPUTime
}

// fewItems are faster to search one by one than in a map. Only claims that are priced by a formula
// give a bill more tariffs than this.
const fewItems = 16

// Add adds some billed time at a tariff, which is nil if the time has no price.
func (b *Bill) Add(tariff *Tariff, billed fleet.GPUTime) {
	if tariff == nil {
		b.unpriced.Add(billed)
		b.hasUnpriced = true
		return
	}
	for i := range min(len(b.items), fewItems) {
		if b.items[i].tariff == tariff {
			b.items[i].billed.Add(billed)
			return
		}
	}
	if at, ok := b.index[tariff]; ok {
		b.items[at].billed.Add(billed)
		return
	}
	if len(b.items) == fewItems {
		b.index = map[*Tariff]int{}
	}
	if b.index != nil {
		b.index[tariff] = len(b.items)
	}
	b.items = append(b.items, billItem{tariff: tariff, billed: billed})
}

// AddSpan adds a share for the whole of a span, at the tariffs of a schedule.
func (b *Bill) AddSpan(schedule Schedule, share fleet.Share, span fleet.Span) {
	for share > 0 && !span.Empty() {
		first, tariff := schedule.cut(span)
		b.Add(tariff, share.For(first.Length()))
		span.From = first.To
	}
}

func (b *Bill) addBill(other *Bill) {
	for _, item := range other.items {
		b.Add(item.tariff, item.billed)
	}
	if other.hasUnpriced {
		b.Add(nil, other.unpriced)
	}
}

// Known reports whether the bill has a cost to show. It has none if there was time to price and
// none of that had a price.
func (b *Bill) Known() bool { return !b.hasUnpriced || len(b.items) > 0 }

// Unpriced returns the time that has no price.
func (b *Bill) Unpriced() fleet.GPUTime { return b.unpriced }

// Amount returns the exact cost, over the denominator that Tariffs.FixDenominator returned.
func (b *Bill) Amount() *big.Int {
	sum := new(big.Int)
	for _, item := range b.items {
		sum.Add(sum, item.tariff.amountOf(item.billed))
	}
	return sum
}
