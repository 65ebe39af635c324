package recorder

import (
	"iter"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// pass is one call of Rows.
type pass struct {
	window  fleet.Span
	written fleet.Time
	add     func(*sample.Row) error
}

// stretch is something that stays the same over a span, and adds to the sum S of each
// minute that it overlaps.
type stretch[T, S any] interface {
	comparable
	Extent() fleet.Span
	Within(fleet.Span) T
	AddTo(sum *S, part float64)
}

func minuteOf(index int, window fleet.Span) fleet.Time {
	return window.From.Add(fleet.Millis(index) * fleet.Minute)
}

func sums[T stretch[T, S], S any](stretches []T, window fleet.Span) []S {
	minutes := make([]S, window.Length()/fleet.Minute)
	for _, s := range stretches {
		for rest := s.Extent().Clip(window); !rest.Empty(); {
			i := int(rest.From.Sub(window.From) / fleet.Minute)
			end := min(minuteOf(i+1, window), rest.To)
			s.AddTo(&minutes[i], float64(end.Sub(rest.From))/float64(fleet.Minute))
			rest.From = end
		}
	}
	return minutes
}

// firstChange returns the earliest instant of window at which two lists may differ, or its end.
func firstChange[T stretch[T, S], S any](old, latest []T, window fleet.Span) fleet.Time {
	if slices.Equal(old, latest) {
		return window.To
	}
	// The ends of the stretches, by what they are and where they start.
	ends := map[T][2][]fleet.Time{}
	for side, list := range [...][]T{old, latest} {
		for _, s := range list {
			if span := s.Extent().Clip(window); !span.Empty() {
				key := s.Within(fleet.Span{From: span.From})
				pair := ends[key]
				pair[side] = append(pair[side], span.To)
				ends[key] = pair
			}
		}
	}
	first := window.To
	for key, pair := range ends {
		slices.Sort(pair[0])
		slices.Sort(pair[1])
		if len(pair[0]) != len(pair[1]) {
			first = min(first, key.Extent().From)
			continue
		}
		for i, end := range pair[0] {
			if end != pair[1][i] {
				first = min(first, end, pair[1][i])
			}
		}
	}
	return first
}

func keysOf[K comparable, V any](old, latest map[K]V) iter.Seq[K] {
	return func(yield func(K) bool) {
		for key := range latest {
			if !yield(key) {
				return
			}
		}
		for key := range old {
			if _, kept := latest[key]; !kept && !yield(key) {
				return
			}
		}
	}
}

// compare writes the minutes of each series that are new or have changed. fill is given
// what was written of the minute, so that it can set to zero what no longer holds.
func compare[K comparable, T stretch[T, S], S comparable](p pass, old, latest map[K][]T, fill func(row *sample.Row, key K, sum, before *S)) error {
	var row sample.Row
	var none S
	for key := range keysOf(old, latest) {
		window := fleet.Span{From: Floor(firstChange(old[key], latest[key], fleet.Span{From: p.window.From, To: p.written})), To: p.window.To}
		// Most series of a long window lasted for little of it.
		extent := fleet.Span{From: fleet.Forever, To: fleet.NoTime}
		for _, list := range [...][]T{old[key], latest[key]} {
			for _, s := range list {
				extent = fleet.Span{From: min(extent.From, s.Extent().From), To: max(extent.To, s.Extent().To)}
			}
		}
		if extent = extent.Clip(window); extent.Empty() {
			continue
		}
		window = fleet.Span{From: Floor(extent.From), To: Floor(extent.To.Add(fleet.Minute - 1))}
		before := sums(old[key], window.Clip(fleet.Span{From: window.From, To: p.written}))
		for i, sum := range sums(latest[key], window) {
			was := &none
			if i < len(before) {
				was = &before[i]
			}
			if sum == *was {
				continue
			}
			row = sample.Row{Tags: row.Tags[:0], Fields: row.Fields[:0], Time: int64(minuteOf(i, window)) * 1e6}
			fill(&row, key, &sum, was)
			if err := p.add(&row); err != nil {
				return err
			}
		}
	}
	return nil
}

// figure is a sum that may not be known.
type figure struct {
	value float64
	known bool
}

func (f *figure) add(other figure, part float64) {
	if other.known {
		f.value, f.known = f.value+other.value*part, true
	}
}

// setField leaves out what is not known, unless a value was written for it.
func setField(row *sample.Row, name string, now, before figure) {
	if now.known || before.known {
		row.Fields = append(row.Fields, sample.Field{Key: name, Value: sample.FloatValue(now.value)})
	}
}

func setTags(row *sample.Row, pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			row.Tags = append(row.Tags, sample.Tag{Key: pair[0], Value: pair[1]})
		}
	}
}

func setCount(row *sample.Row, name string, count int64) {
	row.Fields = append(row.Fields, sample.Field{Key: name, Value: sample.IntValue(count)})
}
