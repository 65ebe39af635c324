package columnar

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// span is a range of times that includes both of its ends.
type span struct{ first, last int64 }

var allTime = span{sample.MinTime, sample.MaxTime}

func (a span) overlaps(b span) bool { return a.first <= b.last && b.first <= a.last }

// intersect returns the times that both spans have. If there are none, its length is zero.
func (a span) intersect(b span) span { return span{max(a.first, b.first), min(a.last, b.last)} }

func (a span) length() int64 { return max(0, a.last-a.first+1) }

// spans is a set of times.
type spans []span

// maxSpans keeps SQL conditions short. Beyond it, the gaps between spans are filled in, which makes a
// query slower but does not change its answer.
const maxSpans = 32

// merged returns the spans in order, with those that touch or overlap made into one.
func (s spans) merged() spans {
	sorted := slices.SortedFunc(slices.Values(s), func(a, b span) int { return cmp.Compare(a.first, b.first) })
	var merged spans
	for _, next := range sorted {
		last := len(merged) - 1
		if last >= 0 && (next.first <= merged[last].last+1 || len(merged) == maxSpans) {
			merged[last].last = max(merged[last].last, next.last)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

func (s spans) overlapsPart(p *storedPart) bool {
	return slices.ContainsFunc(s, p.span(nanosecond).overlaps)
}

// condition returns SQL that is true of the rows whose time, in a column, is in the set.
func (s spans) condition(column string) string {
	terms := []string{"false"}
	for _, one := range s {
		terms = append(terms, fmt.Sprintf("epoch_ns(%s) BETWEEN %d AND %d", column, one.first, one.last))
	}
	return "(" + strings.Join(terms, " OR ") + ")"
}
