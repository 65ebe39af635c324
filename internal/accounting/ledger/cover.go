package ledger

import (
	"iter"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Portion is a part of a hold, in millionths of it.
type Portion int64

// Entire is all of a hold.
const Entire Portion = 1_000_000

// portionOf returns part/whole, and at most Entire.
func portionOf(part, whole int64) Portion {
	if part >= whole {
		return Entire
	}
	return Portion(fleet.Fraction{Num: part, Den: whole}.Of(fleet.Share(Entire)))
}

// Fraction returns p as a fraction of one.
func (p Portion) Fraction() fleet.Fraction {
	return fleet.Fraction{Num: int64(p), Den: int64(Entire)}
}

// Of returns that portion of a share. It rounds down, so portions that add up to no more than Entire
// never exceed the share.
func (p Portion) Of(share fleet.Share) fleet.Share { return p.Fraction().Of(share) }

// times returns that portion of another.
func (p Portion) times(other Portion) Portion { return Portion(p.Of(fleet.Share(other))) }

// Cover says what portion of an attempt's holds is taken at each time, for example by hangs or by
// findings. It is what keeps a second from being counted twice. Its spans are in order, and none overlap.
type Cover []Covered

// Covered is a span in which the same portion is taken.
type Covered struct {
	fleet.Span
	Portion Portion
}

// Across yields all of span, cut wherever the cover changes, with the portion that is taken in each
// part. That is 0 in the parts that c does not cover.
func (c Cover) Across(span fleet.Span) iter.Seq2[fleet.Span, Portion] {
	return func(yield func(fleet.Span, Portion) bool) {
		rest := span
		for _, covered := range c {
			within := covered.Clip(rest)
			if within.Empty() {
				continue
			}
			before := fleet.Span{From: rest.From, To: within.From}
			if !before.Empty() && !yield(before, 0) {
				return
			}
			if !yield(within, covered.Portion) {
				return
			}
			rest.From = within.To
		}
		if !rest.Empty() {
			yield(rest, 0)
		}
	}
}

// Take takes the wanted portion during span, or as much of it as is still free, and returns what it
// got. For example, wanting 50% while 70% is taken gets 30%. It returns nil if it got nothing.
func (c *Cover) Take(span fleet.Span, wanted Portion) Cover {
	if span.Empty() || wanted <= 0 {
		return nil
	}
	var got Cover
	updated := c.appendWithin(nil, fleet.Span{From: fleet.NoTime, To: span.From})
	for part, taken := range c.Across(span) {
		more := min(wanted, Entire-taken)
		updated = append(updated, Covered{Span: part, Portion: taken + more})
		if more > 0 {
			got = append(got, Covered{Span: part, Portion: more})
		}
	}
	*c = c.appendWithin(updated, since(span.To))
	return got
}

// appendWithin appends to dst the part of c that is within span.
func (c Cover) appendWithin(dst Cover, span fleet.Span) Cover {
	for _, covered := range c {
		if within := covered.Clip(span); !within.Empty() {
			dst = append(dst, Covered{Span: within, Portion: covered.Portion})
		}
	}
	return dst
}
