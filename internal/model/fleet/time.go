package fleet

import (
	"math"
	"time"
)

// Time is an instant, in milliseconds since 1970-01-01 UTC. Zero is a real instant. An instant that is
// not known is NoTime, which sorts before every other.
type Time int64

// Millis is a length of time in milliseconds.
type Millis int64

// Values that stand for something other than a real instant or length of time.
const (
	NoTime   Time   = math.MinInt64 // not known; as the start of a span, "since always"
	Forever  Time   = math.MaxInt64 // after every real instant; as the end of a span, "with no end"
	NoMillis Millis = -1            // not known
)

// Readers refuse times outside [MinTime, MaxTime], which keeps every difference and product of times far
// from overflow.
const (
	MinTime Time = -86_400_000       // a day before 1970, so that 1970-01-01 exists in every zone
	MaxTime Time = 7_258_118_400_000 // 2200-01-01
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

// At converts t to a Time, dropping anything finer than a millisecond.
func At(t time.Time) Time { return Time(t.UnixMilli()) }

// Known reports whether t is anything other than NoTime.
func (t Time) Known() bool { return t != NoTime }

// InRange reports whether a record may state t.
func (t Time) InRange() bool { return t >= MinTime && t <= MaxTime }

// Earliest returns the earliest of the times that are known, or NoTime if none is. The built-in min
// would not do, because NoTime sorts first.
func Earliest(times ...Time) Time {
	earliest := NoTime
	for _, t := range times {
		if t.Known() && (!earliest.Known() || t < earliest) {
			earliest = t
		}
	}
	return earliest
}

// Add returns the instant d after t.
func (t Time) Add(d Millis) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) Millis { return Millis(t - u) }

// In returns t as a time.Time in zone.
func (t Time) In(zone *time.Location) time.Time { return time.UnixMilli(int64(t)).In(zone) }

// Format returns t as RFC 3339 text in zone.
func (t Time) Format(zone *time.Location) string { return t.In(zone).Format(time.RFC3339Nano) }

// Seconds returns d as an exact decimal number of seconds, such as "1.5".
func (d Millis) Seconds() string { return formatFixed(int64(d), secondPlaces) }

// StartOfDay returns the first instant of a calendar day in zone. That is midnight, unless a change of
// the clocks skips it or repeats it.
func StartOfDay(year int, month time.Month, day int, zone *time.Location) Time {
	// The date may be out of range, as in "the 32nd of January", which time.Date normalises.
	dayOfMonth := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Day()
	midnight := time.Date(year, month, day, 0, 0, 0, 0, zone)
	lastChange, nextChange := midnight.ZoneBounds()

	// If the clocks skip midnight, time.Date may answer with a time on the day before. The day then
	// starts when the clocks change.
	if midnight.Day() != dayOfMonth {
		return At(nextChange)
	}

	// If midnight comes twice, the day starts at the first, which still has the earlier offset.
	beforeChange := lastChange.Add(-time.Millisecond)
	changedRecently := !lastChange.IsZero() && midnight.Sub(beforeChange) < 24*time.Hour
	if changedRecently && beforeChange.Day() == dayOfMonth {
		_, earlierOffset := beforeChange.Zone()
		return At(time.Date(year, month, day, 0, 0, 0, 0, time.FixedZone("", earlierOffset)))
	}
	return At(midnight)
}
