package ledger

import "github.com/gputally/gputally/internal/model/fleet"

// portion is a part of a hold, in millionths of it.
type portion int64

const entire portion = 1_000_000

func portionOf(part, whole int64) portion {
	if part >= whole {
		return entire
	}
	return portion(fleet.Fraction{Num: part, Den: whole}.Of(fleet.Share(entire)))
}

// of rounds down, so portions that add up to one at most never exceed the share.
func (p portion) of(share fleet.Share) fleet.Share {
	return fleet.Fraction{Num: int64(p), Den: int64(entire)}.Of(share)
}

// cover is how much of a hold is spoken for: spans in order, none overlapping.
type cover []covered

type covered struct {
	fleet.Span
	portion
}

// each yields all of span, cut where the cover changes.
func (c cover) each(span fleet.Span, yield func(fleet.Span, portion)) {
	for _, level := range c {
		if within := level.Clip(span); !within.Empty() {
			if span.From < within.From {
				yield(fleet.Span{From: span.From, To: within.From}, 0)
			}
			yield(within, level.portion)
			span.From = within.To
		}
	}
	if !span.Empty() {
		yield(span, 0)
	}
}

// take speaks for up to wanted of span, and returns what was left to get.
func (c *cover) take(span fleet.Span, wanted portion) (got cover) {
	if span.Empty() || wanted <= 0 {
		return nil
	}
	var after cover
	keep := func(span fleet.Span, taken portion) {
		if taken > 0 {
			after = append(after, covered{span, taken})
		}
	}
	c.each(fleet.Span{From: fleet.NoTime, To: span.From}, keep)
	c.each(span, func(piece fleet.Span, taken portion) {
		more := min(wanted, entire-taken)
		if keep(piece, taken+more); more > 0 {
			got = append(got, covered{piece, more})
		}
	})
	c.each(fleet.Span{From: span.To, To: fleet.Forever}, keep)
	*c = after
	return got
}
