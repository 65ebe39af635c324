package sim

import (
	"iter"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// roundDown rounds a time or a duration, which must not be negative, to a multiple of a unit.
func roundDown[T fleet.Time | fleet.Millis](value T, unit fleet.Millis) T {
	return value / T(unit) * T(unit)
}

// ticks yields the multiples of a period that are in a span.
func ticks(span fleet.Span, period fleet.Millis) iter.Seq[fleet.Time] {
	return func(yield func(fleet.Time) bool) {
		lastBefore := fleet.Time(sample.Floor(int64(span.From-1), int64(period)))
		for at := lastBefore.Add(period); at < span.To; at = at.Add(period) {
			if !yield(at) {
				return
			}
		}
	}
}

func timestamp(at fleet.Time) string { return at.Format(time.UTC) }

// timestampIfPast is "" for what has not happened by now.
func timestampIfPast(at, now fleet.Time) string {
	if at > now {
		return ""
	}
	return timestamp(at)
}
