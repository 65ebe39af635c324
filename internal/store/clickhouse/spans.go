package clickhouse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

// span is the times from one up to, but not at, another. Its JSON is stored.
type span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

var always = span{sample.MinTime, sample.MaxTime + 1}

// between makes a span of times, of which a zero one is no bound.
func between(from, to time.Time) span {
	nanoseconds := func(t time.Time, unbounded int64) int64 {
		switch {
		case t.IsZero():
			return unbounded
		case t.Before(time.Unix(0, always.From)):
			return always.From
		case t.After(time.Unix(0, always.To)):
			return always.To
		}
		return t.UnixNano()
	}
	return span{nanoseconds(from, always.From), nanoseconds(to, always.To)}
}

func (a span) isEmpty() bool        { return a.From >= a.To }
func (a span) clip(b span) span     { return span{max(a.From, b.From), min(a.To, b.To)} }
func (a span) overlaps(b span) bool { return !a.clip(b).isEmpty() }

// hull is the least span that covers both.
func (a span) hull(b span) span {
	if a.isEmpty() {
		return b
	}
	return span{min(a.From, b.From), max(a.To, b.To)}
}

// widened covers whole units.
func (a span) widened(unit int64) span { return span{sample.Floor(a.From, unit), roundUp(a.To, unit)} }

func roundUp(time, unit int64) int64 { return sample.Floor(time+unit-1, unit) }

// spans are in order and apart.
type spans []span

// maxSpans keeps conditions short.
const maxSpans = 32

// cover returns spans that have all the times of a list, and the gaps too if they are many.
func cover(list []span) (joined spans) {
	for _, next := range slices.SortedFunc(slices.Values(list), func(a, b span) int { return cmp.Compare(a.From, b.From) }) {
		if n := len(joined) - 1; n >= 0 && (next.From <= joined[n].To || len(joined) == maxSpans) {
			joined[n] = joined[n].hull(next)
		} else {
			joined = append(joined, next)
		}
	}
	return joined
}

func (s spans) overlaps(other span) bool { return slices.ContainsFunc(s, other.overlaps) }

func (s spans) intersect(others spans) (both spans) {
	for _, a := range s {
		for _, b := range others {
			if a.overlaps(b) {
				both = append(both, a.clip(b))
			}
		}
	}
	return both
}

func (s spans) without(others spans) spans {
	gaps, from := spans{}, always.From
	for _, other := range others {
		gaps, from = append(gaps, span{from, other.From}), other.To
	}
	return s.intersect(append(gaps, span{from, always.To}))
}

// condition is true of the rows whose time is in s.
func (s spans) condition() string {
	if len(s) == 0 {
		s = spans{{}}
	}
	var terms []string
	for _, one := range s {
		terms = append(terms, fmt.Sprintf("time >= %d AND time < %d", one.From, one.To))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}
