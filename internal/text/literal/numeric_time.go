package literal

import (
	"math/big"

	"github.com/gputally/gputally/internal/model/fleet"
)

// A number of at least one of these sizes is a Unix time in that unit. The first is in 2001. Smaller numbers are
// offsets from the clock's origin.
const (
	minUnixSeconds = 1e9
	minUnixMillis  = 1e11
	minUnixMicros  = 1e14
	minUnixNanos   = 1e17
)

// A number in this range is a date and time without punctuation, such as 20261113153000. As Unix milliseconds it
// would be in the year 2594 or later.
const (
	minCompactTime = 1970e10
	maxCompactTime = 2200e10
)

// These are day numbers, as spreadsheets count them.
const (
	serial1970 = 25569
	minSerial  = 36526 // the year 2000, the earliest likely date
	maxSerial  = 73051 // the year 2100
)

// parseNumber reads a time that is a plain number. The size of the number tells what it counts.
func (c *Clock) parseNumber(b []byte) (Moment, error) {
	whole, err := c.Numbers.Scaled(b, 1)
	if IsAmbiguous(err) {
		return NoMoment, err
	}
	if err != nil {
		return NoMoment, notATime(string(b))
	}
	switch {
	case whole >= minUnixNanos:
		return Exactly(fleet.Time(whole / 1e6)), nil
	case whole >= minUnixMicros:
		return Exactly(fleet.Time(whole / 1e3)), nil
	case whole >= minCompactTime && whole < maxCompactTime:
		wall, ok := compactTime(whole)
		if !ok {
			return NoMoment, notATime(string(b))
		}
		return c.inZone(wall), nil
	case whole >= minUnixMillis:
		return Exactly(fleet.Time(whole)), nil
	case c.Unit != 0 && c.Unit != fleet.Second:
		offset, err := c.Numbers.Duration(b, c.Unit)
		return c.afterOrigin(offset), err
	case whole < maxSerial && c.style() == Serial:
		return c.parseSerial(b)
	}
	millis, err := c.Numbers.Scaled(b, int64(fleet.Second))
	if whole >= minUnixSeconds {
		return Exactly(fleet.Time(millis)), err
	}
	return c.afterOrigin(fleet.Millis(millis)), err
}

func (c *Clock) afterOrigin(offset fleet.Millis) Moment {
	c.Offsets = true
	return Exactly(c.Origin.Add(offset))
}

// compactTime reads the digits of n as YYYYMMDDhhmmss.
func compactTime(n int64) (fleet.Time, bool) {
	twoDigitsAt := func(place int64) int { return int(n / place % 100) }
	year := int(n / 1e10)
	return wallTime(year, twoDigitsAt(1e8), twoDigitsAt(1e6), twoDigitsAt(1e4), twoDigitsAt(100), twoDigitsAt(1))
}

// parseSerial reads a spreadsheet's day number. It rounds to the nearest second, since a fraction of a day is never
// exact.
func (c *Clock) parseSerial(b []byte) (Moment, error) {
	const secondsPerDay = 24 * 60 * 60
	halfSeconds, err := c.Numbers.Scaled(b, 2*secondsPerDay)
	unixSeconds := (halfSeconds+1)/2 - serial1970*secondsPerDay
	return c.inZone(fleet.Time(unixSeconds * 1000)), err
}

// SerialEvidence says whether a number could be a spreadsheet's date. It is possible if the number has the size of
// one, and likely if it also has more than three decimals, which a count of seconds would not.
func SerialEvidence(text string) (possible, likely bool) {
	value, err := Numbers{}.Rat([]byte(text))
	if err != nil || value.Cmp(big.NewRat(minSerial, 1)) < 0 || value.Cmp(big.NewRat(maxSerial, 1)) >= 0 {
		return false, false
	}
	thousandths := value.Mul(value, big.NewRat(1000, 1))
	return true, !thousandths.IsInt()
}
