package recorder

import (
	"iter"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// pass holds the arguments of one call of View.Rows.
type pass struct {
	window       fleet.Span
	writtenUntil fleet.Time
	add          func(*sample.Row) error
}

// segment is a span over which a worker or a node stays the same. Self is the segment's own type, and
// Sum is what the segments of one minute add up to. The functions that take segments are generic, so
// that no segment has to be allocated as an interface value.
type segment[Self, Sum any] interface {
	comparable
	Extent() fleet.Span
	// WithExtent returns the same segment over another span.
	WithExtent(fleet.Span) Self
	// AddTo adds the segment to the sum of a minute, of which it lasts a part from 0 to 1.
	AddTo(sum *Sum, part float64)
}

// writeChanges writes the minutes of each series that are new or have changed. fill makes the row of a
// minute. It is also given what was written for that minute before, so that it can set to zero the
// fields that no longer apply.
func writeChanges[Key comparable, Seg segment[Seg, Sum], Sum comparable](
	p pass, old, latest map[Key][]Seg, fill func(row *sample.Row, key Key, sum, before *Sum),
) error {
	var row sample.Row
	var nothing Sum
	for key := range keysOfEither(old, latest) {
		window, changed := minutesToCompare(p, old[key], latest[key])
		if !changed {
			continue
		}
		writtenSums := sumByMinute(old[key], window.Clip(fleet.Span{From: window.From, To: p.writtenUntil}))
		sums := sumByMinute(latest[key], window)
		for i := range sums {
			before := &nothing
			if i < len(writtenSums) {
				before = &writtenSums[i]
			}
			if sums[i] == *before {
				continue
			}
			row = sample.Row{Tags: row.Tags[:0], Fields: row.Fields[:0], Time: rowTime(window, i)}
			fill(&row, key, &sums[i], before)
			if err := p.add(&row); err != nil {
				return err
			}
		}
	}
	return nil
}

// minutesToCompare returns the whole minutes in which the rows of one series may have to be written.
// It returns false if there are none.
func minutesToCompare[Seg segment[Seg, Sum], Sum any](p pass, old, latest []Seg) (fleet.Span, bool) {
	written := fleet.Span{From: p.window.From, To: p.writtenUntil}
	sinceChange := fleet.Span{From: startOfMinute(firstDifference(old, latest, written)), To: p.window.To}

	// Most series of a long window last for only a little of it.
	extent := fleet.Span{From: fleet.Forever, To: fleet.NoTime}
	for _, segments := range [...][]Seg{old, latest} {
		for _, s := range segments {
			extent.From = min(extent.From, s.Extent().From)
			extent.To = max(extent.To, s.Extent().To)
		}
	}
	extent = extent.Clip(sinceChange)
	if extent.Empty() {
		return fleet.Span{}, false
	}
	return fleet.Span{From: startOfMinute(extent.From), To: startOfMinute(extent.To.Add(fleet.Minute - 1))}, true
}

// firstDifference returns the earliest instant of a window at which two lists of segments may differ,
// or the window's end if they do not.
func firstDifference[Seg segment[Seg, Sum], Sum any](old, latest []Seg, window fleet.Span) fleet.Time {
	if slices.Equal(old, latest) {
		return window.To
	}
	// Segments that are the same but for their ends agree until the earlier end.
	oldEnds := endsByStart(old, window)
	latestEnds := endsByStart(latest, window)
	first := window.To
	for start := range keysOfEither(oldEnds, latestEnds) {
		if len(oldEnds[start]) != len(latestEnds[start]) {
			first = min(first, start.Extent().From)
			continue
		}
		for i, oldEnd := range oldEnds[start] {
			if latestEnd := latestEnds[start][i]; latestEnd != oldEnd {
				first = min(first, oldEnd, latestEnd)
			}
		}
	}
	return first
}

// endsByStart clips segments to a window, groups those that differ only by their ends, and returns the
// sorted ends of each group. A group's key is its segment with no end.
func endsByStart[Seg segment[Seg, Sum], Sum any](segments []Seg, window fleet.Span) map[Seg][]fleet.Time {
	ends := map[Seg][]fleet.Time{}
	for _, s := range segments {
		if span := s.Extent().Clip(window); !span.Empty() {
			start := s.WithExtent(fleet.Span{From: span.From})
			ends[start] = append(ends[start], span.To)
		}
	}
	for _, group := range ends {
		slices.Sort(group)
	}
	return ends
}

// sumByMinute adds up the segments for each minute of a window.
func sumByMinute[Seg segment[Seg, Sum], Sum any](segments []Seg, window fleet.Span) []Sum {
	sums := make([]Sum, window.Length()/fleet.Minute)
	for _, s := range segments {
		rest := s.Extent().Clip(window)
		for !rest.Empty() {
			minute := minuteIndex(window, rest.From)
			end := min(minuteStart(window, minute+1), rest.To)
			s.AddTo(&sums[minute], float64(end.Sub(rest.From))/float64(fleet.Minute))
			rest.From = end
		}
	}
	return sums
}

// minuteIndex returns which minute of a window an instant is in, from 0.
func minuteIndex(window fleet.Span, t fleet.Time) int {
	return int(t.Sub(window.From) / fleet.Minute)
}

func minuteStart(window fleet.Span, index int) fleet.Time {
	return window.From.Add(fleet.Millis(index) * fleet.Minute)
}

// rowTime returns the start of a minute as a row's timestamp, which is in nanoseconds.
func rowTime(window fleet.Span, index int) int64 {
	const nanosPerMilli = 1_000_000
	return int64(minuteStart(window, index)) * nanosPerMilli
}

// keysOfEither yields once each key that is in either map.
func keysOfEither[K comparable, V any](old, latest map[K]V) iter.Seq[K] {
	return func(yield func(K) bool) {
		for key := range latest {
			if !yield(key) {
				return
			}
		}
		for key := range old {
			if _, inBoth := latest[key]; inBoth {
				continue
			}
			if !yield(key) {
				return
			}
		}
	}
}
