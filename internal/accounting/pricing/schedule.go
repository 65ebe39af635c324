package pricing

import (
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Item is a kind of GPU time to price.
type Item struct {
	Slice, Model string
	Pools        []string // a node may be in several
	QoS          string
	Claim        fleet.VGPUClaim
}

// Price is what an hour of an Item costs.
type Price struct {
	// Selector and From are those of the entry that sets the price. From is NoTime if it has no date.
	Selector
	From    fleet.Time
	PerHour *big.Rat
	// PerUnit means that the price is for one slice or one claimed GPU, whatever share of a GPU that is.
	PerUnit bool
	// Formula means that the price was worked out from a claim's TFLOPS and VRAM.
	Formula bool
}

// Period is a stretch of time with one price. Price is nil if the time is unpriced.
type Period struct {
	fleet.Span
	Price *Price
}

// Rates returns what an item is charged, as periods that are in order and cover all time.
func (b *Book) Rates(item Item) []Period {
	return b.schedule(item, func(e *entry) *Price { return e.chargeFor(item) })
}

// Costs returns what an item costs its owner, in the same form as Rates.
func (b *Book) Costs(item Item) []Period {
	return b.schedule(item, func(e *entry) *Price { return e.price(e.cost) })
}

// IdleCosts values time that nobody held: at its cost where b gives one, and otherwise at its rate.
func (b *Book) IdleCosts(item Item) []Period {
	var periods []Period
	for _, cost := range b.Costs(item) {
		if cost.Price != nil {
			periods = append(periods, cost)
		} else {
			periods = appendWithin(periods, b.Rates(item), cost.Span)
		}
	}
	return periods
}

// override is a span in which the prices of another book apply.
type override struct {
	fleet.Span
	book *Book
}

// During returns a copy of b in which the prices of another book apply during a span. Spans must be
// added in order. If the other book is in another currency, its amounts could not be added to those
// of b, so the span is unpriced.
func (b *Book) During(span fleet.Span, other *Book) *Book {
	if other != nil && other.Currency.Code != b.Currency.Code {
		other = nil
	}
	changed := *b
	changed.overrides = append(slices.Clip(b.overrides), override{Span: span, book: other})
	return &changed
}

// schedule returns an item's periods, taking each override from its book and the rest from b.
// priceOf picks the kind of price, and returns nil for an entry that does not set it.
func (b *Book) schedule(item Item, priceOf func(*entry) *Price) []Period {
	own := b.ownSchedule(item, priceOf)
	if b == nil || len(b.overrides) == 0 {
		return own
	}
	var periods []Period
	from := fleet.NoTime
	for _, o := range b.overrides {
		periods = appendWithin(periods, own, fleet.Span{From: from, To: o.From})
		periods = appendWithin(periods, o.book.ownSchedule(item, priceOf), o.Span)
		from = o.To
	}
	return appendWithin(periods, own, fleet.Span{From: from, To: fleet.Forever})
}

// ownSchedule walks b's entries by date. At each instant the most specific entry in force wins, and
// among equally specific ones the latest.
func (b *Book) ownSchedule(item Item, priceOf func(*entry) *Price) []Period {
	periods := []Period{{Span: fleet.Span{From: fleet.NoTime, To: fleet.Forever}}}
	if b == nil {
		return periods
	}
	bestSpecificity := -1
	for _, e := range b.entries {
		if e.specificity < bestSpecificity || !e.matches(item) {
			continue
		}
		price := priceOf(e)
		if price == nil {
			continue
		}
		last := &periods[len(periods)-1]
		if last.From != e.from {
			last.To = e.from
			periods = append(periods, Period{Span: fleet.Span{From: e.from, To: fleet.Forever}, Price: price})
		} else if e.specificity > bestSpecificity {
			last.Price = price
		}
		bestSpecificity = e.specificity
	}
	return periods
}

// appendWithin appends to periods the parts of more that lie within bounds.
func appendWithin(periods, more []Period, bounds fleet.Span) []Period {
	for _, period := range more {
		period.Span = period.Clip(bounds)
		if !period.Empty() {
			periods = append(periods, period)
		}
	}
	return periods
}
