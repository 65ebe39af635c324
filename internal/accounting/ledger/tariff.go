package ledger

import (
	"math/big"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// tariff is one price, and the time on the statement that was billed at it.
type tariff struct {
	*pricing.Price
	held, billed fleet.GPUTime
	// weight is the price of one unit of GPU time, over the statement's denominator.
	weight *big.Int
}

// schedule is the tariffs of one kind of GPU time, in order, covering all time.
type schedule []step

type step struct {
	until  fleet.Time
	tariff *tariff // nil: unpriced
}

// cut returns the part of span under its first tariff, and that tariff.
func (s schedule) cut(span fleet.Span) (fleet.Span, *tariff) {
	for len(s) > 1 && s[0].until <= span.From {
		s = s[1:]
	}
	span.To = min(span.To, s[0].until)
	return span, s[0].tariff
}

// tariffs caches the schedules of one look-up in the price book.
type tariffs struct {
	lookUp    func(pricing.Item) []pricing.Period
	schedules map[itemKey]schedule
	all       map[tariffKey]*tariff
}

type itemKey struct {
	slice, model, pools, qos string
	claim                    fleet.Claim
}

type tariffKey struct {
	pricing.Selector
	from    fleet.Time
	perHour string
	formula bool
}

func newTariffs(lookUp func(pricing.Item) []pricing.Period) *tariffs {
	return &tariffs{lookUp, map[itemKey]schedule{}, map[tariffKey]*tariff{}}
}

func (t *tariffs) of(item pricing.Item) schedule {
	key := itemKey{item.Slice, item.Model, strings.Join(item.Pools, "\x00"), item.QoS, item.Claim}
	s, ok := t.schedules[key]
	if !ok {
		for _, period := range t.lookUp(item) {
			s = append(s, step{period.To, t.shared(period.Price)})
		}
		t.schedules[key] = s
	}
	return s
}

func (t *tariffs) shared(price *pricing.Price) *tariff {
	if price == nil {
		return nil
	}
	key := tariffKey{price.Selector, price.From, price.PerHour.String(), price.Formula}
	if t.all[key] == nil {
		t.all[key] = &tariff{Price: price}
	}
	return t.all[key]
}

// commonDenominator sets the weight of every tariff, and returns what they are
// over. Amounts are then plain integers, which add and compare without a GCD.
func commonDenominator(sets ...*tariffs) *big.Int {
	common := big.NewInt(1)
	for _, set := range sets {
		for _, t := range set.all {
			shared := new(big.Int).GCD(nil, nil, common, t.PerHour.Denom())
			common.Mul(common, shared.Quo(t.PerHour.Denom(), shared))
		}
	}
	for _, set := range sets {
		for _, t := range set.all {
			t.weight = new(big.Int).Quo(common, t.PerHour.Denom())
			t.weight.Mul(t.weight, t.PerHour.Num())
		}
	}
	return common.Mul(common, big.NewInt(fleet.UnitsPerGPUHour))
}

// bill sums time by tariff in integers, and multiplies only when asked.
type bill struct {
	charges  []charge
	index    map[*tariff]int // into charges, once they are many
	unpriced fleet.GPUTime
	// lacking is set by any time with no price, even a slice of unknown size.
	lacking bool
}

type charge struct {
	tariff *tariff
	billed fleet.GPUTime
}

// fewCharges can be searched one by one. Only claims have more prices than that.
const fewCharges = 16

func (b *bill) add(t *tariff, billed fleet.GPUTime) {
	if t == nil {
		b.unpriced.Add(billed)
		b.lacking = true
		return
	}
	for i := range b.charges[:min(len(b.charges), fewCharges)] {
		if b.charges[i].tariff == t {
			b.charges[i].billed.Add(billed)
			return
		}
	}
	if at, ok := b.index[t]; ok {
		b.charges[at].billed.Add(billed)
		return
	}
	if len(b.charges) == fewCharges {
		b.index = map[*tariff]int{}
	}
	if b.index != nil {
		b.index[t] = len(b.charges)
	}
	b.charges = append(b.charges, charge{t, billed})
}

// addSpan adds share for the whole of span, at the tariffs of s.
func (b *bill) addSpan(s schedule, share fleet.Share, span fleet.Span) {
	for share > 0 && !span.Empty() {
		piece, t := s.cut(span)
		b.add(t, share.For(piece.Length()))
		span.From = piece.To
	}
}

// known is false when there was time to price and none of it had a price.
func (b *bill) known() bool { return !b.lacking || len(b.charges) > 0 }

// amount is over the statement's denominator.
func (b *bill) amount() *big.Int {
	sum := new(big.Int)
	for _, c := range b.charges {
		units := c.billed.Units()
		sum.Add(sum, units.Mul(units, c.tariff.weight))
	}
	return sum
}
