package kineto

import (
	"cmp"
	"slices"
	"sort"
)

// span is in nanoseconds.
type span struct{ from, to int64 }

// cover is spans in order, none of which touch.
type cover []span

func union(lists ...[]span) (c cover) {
	all := slices.Concat(lists...)
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, s := range all {
		if n := len(c); n > 0 && s.from <= c[n-1].to {
			c[n-1].to = max(c[n-1].to, s.to)
		} else {
			c = append(c, s)
		}
	}
	return c
}

// within is how much of bounds it covers.
func (c cover) within(bounds span) (length int64) {
	for i := sort.Search(len(c), func(i int) bool { return c[i].to > bounds.from }); i < len(c) && c[i].from < bounds.to; i++ {
		length += min(c[i].to, bounds.to) - max(c[i].from, bounds.from)
	}
	return length
}
