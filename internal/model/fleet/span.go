package fleet

import (
	"cmp"
	"slices"
)

// Span is the half-open interval [From, To). The names of its fields are stored as JSON.
type Span struct{ From, To Time }

// NoExtent returns the empty span to start from when spans are gathered with Span.Extend.
func NoExtent() Span { return Span{Forever, NoTime} }

// Extend returns the span from the earlier start to the later end of s and other.
func (s Span) Extend(other Span) Span {
	return Span{min(s.From, other.From), max(s.To, other.To)}
}

// Clip returns the part of s inside bounds, which may be empty.
func (s Span) Clip(bounds Span) Span {
	return Span{max(s.From, bounds.From), min(s.To, bounds.To)}
}

// Empty reports whether s contains no instant.
func (s Span) Empty() bool { return s.To <= s.From }

// Contains reports whether t lies in s.
func (s Span) Contains(t Time) bool { return s.From <= t && t < s.To }

// Length returns how long s lasts, which is zero if it is empty.
func (s Span) Length() Millis {
	if s.Empty() {
		return 0
	}
	return s.To.Sub(s.From)
}

// Spans is a set of instants, as spans that are in order and neither overlap nor touch.
type Spans []Span

// Union joins the spans that overlap or are at most maxGap apart. It sorts its argument in place.
func Union(spans []Span, maxGap Millis) Spans {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	var union Spans
	for _, span := range spans {
		if span.Empty() {
			continue
		}
		if len(union) > 0 {
			last := &union[len(union)-1]
			// The first test keeps the subtraction from overflowing on NoTime and Forever.
			if span.From <= last.To || span.From.Sub(last.To) <= maxGap {
				last.To = max(last.To, span.To)
				continue
			}
		}
		union = append(union, span)
	}
	return union
}

// Within returns the parts of s that lie in bounds.
func (s Spans) Within(bounds Span) Spans {
	var parts Spans
	for _, span := range s {
		part := span.Clip(bounds)
		if !part.Empty() {
			parts = append(parts, part)
		}
	}
	return parts
}

// GapsIn returns the parts of bounds that s leaves out.
func (s Spans) GapsIn(bounds Span) Spans {
	var gaps Spans
	rest := bounds
	for _, span := range s.Within(bounds) {
		if rest.From < span.From {
			gaps = append(gaps, Span{rest.From, span.From})
		}
		rest.From = span.To
	}
	if !rest.Empty() {
		gaps = append(gaps, rest)
	}
	return gaps
}

// Length returns the sum of the lengths of the spans.
func (s Spans) Length() Millis {
	var total Millis
	for _, span := range s {
		total += span.Length()
	}
	return total
}
