package fleet

import (
	"math"
	"time"
)

// Time is an instant in UTC milliseconds. Zero is a real time, so an instant
// that is not known is NoTime, which sorts before every other.
type Time int64

// Millis is a length of time in milliseconds.
type Millis int64

// Sentinels and bounds. Readers refuse times outside [MinTime, MaxTime], which
// keeps every difference and product of times far from overflow.
const (
	NoTime   Time   = math.MinInt64
	Forever  Time   = math.MaxInt64
	MinTime  Time   = -86_400_000       // a day before 1970, so that 1970-01-01 exists in every zone
	MaxTime  Time   = 7_258_118_400_000 // 2200-01-01
	NoMillis Millis = -1
)

// Common lengths of time.
const (
	Second Millis = 1000
	Minute        = 60 * Second
	Hour          = 60 * Minute
	Day           = 24 * Hour
	// MaxMillis is the longest duration that a record may state.
	MaxMillis = 100 * 366 * Day
)

// At converts t, dropping anything finer than a millisecond.
func At(t time.Time) Time { return Time(t.UnixMilli()) }

// Known reports whether t is an instant rather than NoTime.
func (t Time) Known() bool { return t != NoTime }

// InRange reports whether a record may state t.
func (t Time) InRange() bool { return t >= MinTime && t <= MaxTime }

// Earliest is the earliest of the times that are known.
func Earliest(times ...Time) Time {
	first := NoTime
	for _, t := range times {
		if t.Known() && (!first.Known() || t < first) {
			first = t
		}
	}
	return first
}

// Add returns the instant d after t.
func (t Time) Add(d Millis) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) Millis { return Millis(t - u) }

// In returns t on the clocks of zone.
func (t Time) In(zone *time.Location) time.Time { return time.UnixMilli(int64(t)).In(zone) }

// Format spells t as RFC 3339 in zone.
func (t Time) Format(zone *time.Location) string { return t.In(zone).Format(time.RFC3339Nano) }

// Seconds spells d exactly, in seconds.
func (d Millis) Seconds() string { return formatFixed(int64(d), 3) }

// Span is the half-open interval [From, To).
type Span struct{ From, To Time }

// Clip returns the part of s inside bounds, which may be empty.
func (s Span) Clip(bounds Span) Span {
	return Span{max(s.From, bounds.From), min(s.To, bounds.To)}
}

// Empty reports whether s holds no instant.
func (s Span) Empty() bool { return s.To <= s.From }

// Contains reports whether t lies in s.
func (s Span) Contains(t Time) bool { return s.From <= t && t < s.To }

// Length is zero for an empty span.
func (s Span) Length() Millis {
	if s.Empty() {
		return 0
	}
	return s.To.Sub(s.From)
}

// StartOfDay returns the first instant of a calendar day in zone. Where the
// clocks skip midnight, that is the end of the gap.
func StartOfDay(year int, month time.Month, day int, zone *time.Location) Time {
	wanted := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Day()
	t := time.Date(year, month, day, 0, 0, 0, 0, zone)
	zoneStart, zoneEnd := t.ZoneBounds()
	if t.Day() != wanted {
		return At(zoneEnd)
	}
	// Where midnight comes twice, the day starts at the first.
	if before := zoneStart.Add(-time.Millisecond); !zoneStart.IsZero() && before.Day() == wanted && t.Sub(before) < 24*time.Hour {
		_, offset := before.Zone()
		return At(time.Date(year, month, day, 0, 0, 0, 0, time.FixedZone("", offset)))
	}
	return At(t)
}
