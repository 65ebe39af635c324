package columnar

import (
	"cmp"
	"slices"
)

// overlap says where some parts may have rows with the same key.
type overlap struct {
	// alone are the parts that share no key with any other, and shared are the rest.
	alone, shared []*storedPart
	// smaller are the shared parts apart from the largest of each overlapping group. Of any two rows with
	// the same key, at least one is in these.
	smaller []*storedPart
	// times covers every key that may be in two parts.
	times spans
}

// overlapOf compares the parts' times in whole units. With the unit nanosecond, the keys are those of raw
// rows, so parts whose keys are all new add no overlap. With an hour, they are those of the roll-up.
func overlapOf(parts []*storedPart, unit int64) overlap {
	var o overlap
	for _, group := range groupOverlapping(parts, unit) {
		mayRepeat := filter(group[1:], func(p *storedPart) bool { return !p.allKeysNew || unit != nanosecond })
		if len(mayRepeat) == 0 {
			o.alone = append(o.alone, group...)
			continue
		}
		largest := slices.MaxFunc(group, func(a, b *storedPart) int { return cmp.Compare(a.rows, b.rows) })
		o.shared = append(o.shared, group...)
		o.smaller = append(o.smaller, filter(group, func(p *storedPart) bool { return p != largest })...)

		for _, times := range sharedTimes(group, unit) {
			if slices.ContainsFunc(mayRepeat, func(p *storedPart) bool { return p.span(unit).overlaps(times) }) {
				o.times = append(o.times, times)
			}
		}
	}
	o.times = o.times.merged()
	return o
}

// sharedTimes returns the times that are in more than one part of an overlapping group.
func sharedTimes(group []*storedPart, unit int64) spans {
	sorted := slices.SortedFunc(slices.Values(group), byFirstTime)
	var shared spans
	end := sorted[0].span(unit).last
	for _, p := range sorted[1:] {
		times := p.span(unit)
		shared = append(shared, span{times.first, min(end, times.last)})
		end = max(end, times.last)
	}
	return shared
}

// isHeavy reports whether merging the duplicates within a query would take too much memory.
func (o overlap) isHeavy() bool {
	const maxRows, maxParts = 100_000, 200
	// The estimate takes each part's rows to be spread evenly over its time.
	var rows float64
	for _, p := range o.smaller {
		whole := p.span(nanosecond)
		for _, times := range o.times {
			rows += float64(p.rows) * float64(whole.intersect(times).length()) / float64(whole.length())
		}
	}
	return rows > maxRows || len(o.shared) > maxParts
}
