package clickhouse

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

// span is the times from one up to, but not including, another, in nanoseconds. Its JSON is stored.
type span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

var allTime = span{sample.MinTime, sample.MaxTime + 1}

// instant returns the span that has just one time.
func instant(time int64) span { return span{time, time + 1} }

// between returns the span of two times, of which a zero one is no bound.
func between(from, to time.Time) span {
	times := allTime
	if !from.IsZero() {
		times.From = clampedNanoseconds(from)
	}
	if !to.IsZero() {
		times.To = clampedNanoseconds(to)
	}
	return times
}

// clampedNanoseconds keeps a time within allTime, since UnixNano overflows for distant years.
func clampedNanoseconds(t time.Time) int64 {
	switch {
	case t.Before(time.Unix(0, allTime.From)):
		return allTime.From
	case t.After(time.Unix(0, allTime.To)):
		return allTime.To
	}
	return t.UnixNano()
}

func (a span) isEmpty() bool         { return a.From >= a.To }
func (a span) intersect(b span) span { return span{max(a.From, b.From), min(a.To, b.To)} }
func (a span) overlaps(b span) bool  { return !a.intersect(b).isEmpty() }

// before returns the part of the span before a time.
func (a span) before(time int64) span { return span{a.From, min(a.To, time)} }

// hull returns the shortest span that covers both. Only a may be empty.
func (a span) hull(b span) span {
	if a.isEmpty() {
		return b
	}
	return span{min(a.From, b.From), max(a.To, b.To)}
}

// widened extends the span to whole units, such as hours.
func (a span) widened(unit int64) span { return span{sample.Floor(a.From, unit), roundUp(a.To, unit)} }

func roundUp(time, unit int64) int64 { return sample.Floor(time+unit-1, unit) }

func byStart(a, b span) int { return cmp.Compare(a.From, b.From) }

// spans is a set of times, as spans that are in order and do not overlap.
type spans []span

// maxSpans keeps SQL conditions short.
const maxSpans = 32

// cover returns a set that has all the times of some spans. If those are many, it has some of the gaps too.
func cover(list []span) spans {
	var set spans
	for _, next := range slices.SortedFunc(slices.Values(list), byStart) {
		last := len(set) - 1
		if last >= 0 && (next.From <= set[last].To || len(set) == maxSpans) {
			set[last] = set[last].hull(next)
		} else {
			set = append(set, next)
		}
	}
	return set
}

// coverHours is like cover, for the whole hours that some spans touch.
func coverHours(list []span) spans {
	hours := make([]span, len(list))
	for i, times := range list {
		hours[i] = times.widened(sample.Hour)
	}
	return cover(hours)
}

// intersections returns the common part of each pair of spans, one from each list, that overlap.
func intersections(these, those []span) []span {
	var common []span
	for _, a := range these {
		for _, b := range those {
			if a.overlaps(b) {
				common = append(common, a.intersect(b))
			}
		}
	}
	return common
}

func (s spans) overlaps(other span) bool { return slices.ContainsFunc(s, other.overlaps) }

func (s spans) intersect(others spans) spans { return intersections(s, others) }

func (s spans) without(others spans) spans {
	var gaps spans
	from := allTime.From
	for _, other := range others {
		gaps = append(gaps, span{from, other.From})
		from = other.To
	}
	gaps = append(gaps, span{from, allTime.To})
	return s.intersect(gaps)
}

// condition returns SQL that is true of the rows whose time is in the set.
func (s spans) condition() string {
	if len(s) == 0 {
		s = spans{{}} // An empty span matches nothing.
	}
	var terms []string
	for _, one := range s {
		terms = append(terms, fmt.Sprintf("time >= %d AND time < %d", one.From, one.To))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}
