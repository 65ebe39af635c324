package pricing

import (
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

type closedSpan struct {
	fleet.Span
	book *Book
}

// During returns b with the prices of another book for a span, which is after any that it has. In
// another currency, they cannot be added up with those of b, so that time is unpriced.
func (b *Book) During(span fleet.Span, other *Book) *Book {
	if other != nil && other.Currency.Code != b.Currency.Code {
		other = nil
	}
	with := *b
	with.closed = append(slices.Clip(b.closed), closedSpan{span, other})
	return &with
}

func (b *Book) schedule(item Item, priceOf func(*entry) *Price) []Period {
	own := b.ownSchedule(item, priceOf)
	if b == nil || len(b.closed) == 0 {
		return own
	}
	var periods []Period
	from := fleet.NoTime
	for _, closed := range b.closed {
		periods = appendWithin(periods, own, fleet.Span{From: from, To: closed.From})
		periods = appendWithin(periods, closed.book.ownSchedule(item, priceOf), closed.Span)
		from = closed.To
	}
	return appendWithin(periods, own, fleet.Span{From: from, To: fleet.Forever})
}

func appendWithin(periods, more []Period, bounds fleet.Span) []Period {
	for _, period := range more {
		period.Span = period.Clip(bounds)
		if !period.Empty() {
			periods = append(periods, period)
		}
	}
	return periods
}
