package kineto

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

// span is an interval in nanoseconds.
type span struct{ from, to int64 }

// allTime is as wide as a span can be without its length overflowing.
var allTime = span{from: math.MinInt64 / 2, to: math.MaxInt64 / 2}

func (s span) length() int64 { return s.to - s.from }

// intersect returns the common part of two spans. Its length is negative if they are apart.
func (s span) intersect(other span) span {
	return span{from: max(s.from, other.from), to: min(s.to, other.to)}
}

// spanSet is spans in order, none of which touch.
type spanSet []span

func union(lists ...[]span) spanSet {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.from, b.from) })

	var set spanSet
	for _, s := range all {
		last := len(set) - 1
		if last >= 0 && s.from <= set[last].to {
			set[last].to = max(set[last].to, s.to)
		} else {
			set = append(set, s)
		}
	}
	return set
}

// lengthWithin returns how much of bounds the set covers.
func (set spanSet) lengthWithin(bounds span) int64 {
	first := sort.Search(len(set), func(i int) bool { return set[i].to > bounds.from })
	var length int64
	for _, s := range set[first:] {
		if s.from >= bounds.to {
			break
		}
		length += s.intersect(bounds).length()
	}
	return length
}

// lengthWithout returns how much of bounds the set covers while another set does not.
func (set spanSet) lengthWithout(other spanSet, bounds span) int64 {
	var length int64
	for _, s := range set {
		if inside := s.intersect(bounds); inside.from < inside.to {
			length += inside.length() - other.lengthWithin(inside)
		}
	}
	return length
}
