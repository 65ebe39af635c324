package ledger

import (
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// calendar cuts time into the days or months of a zone, or not at all.
type calendar struct {
	zone   *time.Location
	starts []fleet.Time // of each period, then the end of the last
}

func newCalendar(window fleet.Span, zone *time.Location, keys []Key) *calendar {
	daily := slices.Contains(keys, Day)
	if window.From == fleet.Forever || !daily && !slices.Contains(keys, Month) {
		return &calendar{zone, []fleet.Time{fleet.NoTime, fleet.Forever}}
	}
	c := &calendar{zone: zone}
	year, month, day := window.From.In(zone).Date()
	if !daily {
		day = 1
	}
	// One period too many keeps a hold of no length at the very end in range.
	for len(c.starts) == 0 || c.starts[len(c.starts)-1] <= window.To {
		c.starts = append(c.starts, fleet.StartOfDay(year, month, day, zone))
		if daily {
			day++
		} else {
			month++
		}
	}
	c.starts = slices.Compact(c.starts) // a zone may skip a whole day
	return c
}

// periodAt returns the index of the period that holds t.
func (c *calendar) periodAt(t fleet.Time) int32 {
	if len(c.starts) == 2 {
		return 0
	}
	at, found := slices.BinarySearch(c.starts, t)
	if !found {
		at--
	}
	return int32(at)
}

// cut returns the part of span in its first period, and that period.
func (c *calendar) cut(span fleet.Span) (fleet.Span, int32) {
	period := c.periodAt(span.From)
	span.To = min(span.To, c.starts[period+1])
	return span, period
}

func (c *calendar) name(key Key, period int32) string {
	if key == Month {
		return c.starts[period].In(c.zone).Format("2006-01")
	}
	return c.starts[period].In(c.zone).Format(time.DateOnly)
}

// firstOfMonth returns the first period in the same month as period.
func (c *calendar) firstOfMonth(period int32) int32 {
	year, month, _ := c.starts[period].In(c.zone).Date()
	return c.periodAt(max(c.starts[0], fleet.StartOfDay(year, month, 1, c.zone)))
}
