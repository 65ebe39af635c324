package literal

import (
	"fmt"
	"math/big"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// DateStyle says how to read dates that do not speak for themselves.
type DateStyle uint8

// The date styles.
const (
	UnknownDates DateStyle = iota
	DayFirst               // 31/01/2026
	MonthFirst             // 1/31/2026
	Serial                 // 46053.5: days since 1899-12-30, as spreadsheets count
)

// Clock reads the times of one file. It caches, so each goroutine needs its own.
type Clock struct {
	Zone    *time.Location   // for times that name none
	Origin  fleet.Time       // what plain offsets count from
	Unit    fleet.Millis     // of plain offsets; 0 is seconds
	Style   func() DateStyle // nil means not known
	Numbers Numbers

	// Offsets is set once a plain number was read as an offset from Origin.
	Offsets bool

	steady     [4]steady
	nextSteady int
}

// ParseTime reads one time that a person typed.
func ParseTime(text string, zone *time.Location, origin fleet.Time) (fleet.Time, error) {
	clock := Clock{Zone: zone, Origin: origin, Numbers: Typed}
	moment, err := clock.Parse([]byte(text))
	if IsAmbiguous(err) {
		return fleet.NoTime, fmt.Errorf("%q could have the day or the month first; write it as YYYY-MM-DD", text)
	}
	if err == nil && !moment.Known() {
		err = notATime(text)
	}
	return moment.Early, err
}

// Parse reads a time. A cell that says there is none gives NoMoment.
func (c *Clock) Parse(b []byte) (Moment, error) {
	moment, err := c.parse(b)
	if err == nil && moment.Known() && !moment.Early.InRange() {
		return NoMoment, fmt.Errorf("%.40q is not between 1970 and 2200", b)
	}
	return moment, err
}

func (c *Clock) parse(b []byte) (Moment, error) {
	if reading, ok := isoReading(b); ok {
		if len(b) == isoLength {
			return c.locate(reading), nil
		}
		if offset, ok := isoOffset(b[isoLength:]); ok {
			return Exactly(reading.Add(-offset)), nil
		}
	}
	if Absent(b) {
		return NoMoment, nil
	}
	if _, ok := Digits(b); ok {
		return c.parseNumber(b)
	}
	text := Keyword(b)
	if Absent([]byte(text)) {
		return NoMoment, nil
	}
	if d, ok := splitDate(text); ok {
		return c.resolve(d, text)
	}
	return c.parseNumber([]byte(text))
}

const isoLength = len("2006-01-02T15:04:05")

// isoReading is the quick way through the spelling that nearly every file uses.
func isoReading(b []byte) (fleet.Time, bool) {
	if len(b) < isoLength || b[4] != '-' || b[7] != '-' || b[10] != 'T' && b[10] != ' ' || b[13] != ':' || b[16] != ':' {
		return 0, false
	}
	century, year, month, day := pair(b[0], b[1]), pair(b[2], b[3]), pair(b[5], b[6]), pair(b[8], b[9])
	hour, minute, second := pair(b[11], b[12]), pair(b[14], b[15]), pair(b[17], b[18])
	if century > 99 || year > 99 {
		return 0, false
	}
	return civil(century*100+year, month, day, hour, minute, second)
}

// pair reads two digits, or returns more than 99.
func pair(tens, ones byte) int {
	if tens-'0' > 9 || ones-'0' > 9 {
		return 100
	}
	return int(tens-'0')*10 + int(ones-'0')
}

func isoOffset(b []byte) (fleet.Millis, bool) {
	if len(b) == 1 {
		return 0, b[0] == 'Z'
	}
	if len(b) != 5 && (len(b) != 6 || b[3] != ':') || b[0] != '+' && b[0] != '-' {
		return 0, false
	}
	hours, minutes := pair(b[1], b[2]), pair(b[len(b)-2], b[len(b)-1])
	offset := fleet.Millis(hours)*fleet.Hour + fleet.Millis(minutes)*fleet.Minute
	if b[0] == '-' {
		offset = -offset
	}
	return offset, hours <= 14 && minutes < 60
}

var daysBeforeMonth = [13]int{0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365}

// civil is time.Date for UTC, but several times faster, and it refuses dates
// that do not exist instead of rolling them over.
func civil(year, month, day, hour, minute, second int) (fleet.Time, bool) {
	if year < 1 || month < 1 || month > 12 || day < 1 || hour > 23 || minute > 59 || second > 60 {
		return 0, false
	}
	first, next := daysBeforeMonth[month-1], daysBeforeMonth[month]
	if year%4 == 0 && (year%100 != 0 || year%400 == 0) {
		if month > 2 {
			first++
		}
		if month > 1 {
			next++
		}
	}
	const daysTo1970 = 719162
	past := year - 1
	days := past*365 + past/4 - past/100 + past/400 + first + day - 1 - daysTo1970
	return fleet.Time(((int64(days)*24+int64(hour))*3600 + int64(minute*60+second)) * 1000), day <= next-first
}

// Numbers from these sizes up are Unix times in each unit. The first is in 2001;
// smaller ones are offsets from the origin.
const (
	epochSeconds = 1e9
	epochMillis  = 1e11
	epochMicros  = 1e14
	epochNanos   = 1e17
)

func (c *Clock) parseNumber(b []byte) (Moment, error) {
	whole, err := c.Numbers.Scaled(b, 1)
	if IsAmbiguous(err) {
		return NoMoment, err
	} else if err != nil {
		return NoMoment, notATime(string(b))
	}
	switch {
	case whole >= epochNanos:
		return Exactly(fleet.Time(whole / 1e6)), nil
	case whole >= epochMicros:
		return Exactly(fleet.Time(whole / 1e3)), nil
	case whole >= 1970e10 && whole < 2200e10:
		// As Unix milliseconds this would be in the year 2594.
		n := int(whole % 1e6)
		if reading, ok := civil(int(whole/1e10), int(whole/1e8%100), int(whole/1e6%100), n/1e4, n/100%100, n%100); ok {
			return c.locate(reading), nil
		}
		return NoMoment, notATime(string(b))
	case whole >= epochMillis:
		return Exactly(fleet.Time(whole)), nil
	case c.Unit != 0 && c.Unit != fleet.Second:
		offset, err := c.Numbers.Duration(b, c.Unit)
		c.Offsets = true
		return Exactly(c.Origin.Add(offset)), err
	case whole < maxSerial && c.style() == Serial:
		return c.parseSerial(b)
	}
	millis, err := c.Numbers.Scaled(b, int64(fleet.Second))
	if whole >= epochSeconds {
		return Exactly(fleet.Time(millis)), err
	}
	c.Offsets = true
	return Exactly(c.Origin.Add(fleet.Millis(millis))), err
}

// Spreadsheet day numbers: 1970-01-01, and the bounds of a likely date.
const (
	serial1970 = 25569
	minSerial  = 36526 // 2000
	maxSerial  = 73051 // 2100
)

// parseSerial rounds to the second: the fraction of a day is never exact.
func (c *Clock) parseSerial(b []byte) (Moment, error) {
	halfSeconds, err := c.Numbers.Scaled(b, 2*86400)
	return c.locate(fleet.Time(((halfSeconds+1)/2 - serial1970*86400) * 1000)), err
}

// SerialEvidence says whether a number is the size of a spreadsheet date, and
// whether it is also too finely divided to be a count of seconds.
func SerialEvidence(text string) (possible, likely bool) {
	value, err := Numbers{}.Rat([]byte(text))
	if err != nil || value.Cmp(big.NewRat(minSerial, 1)) < 0 || value.Cmp(big.NewRat(maxSerial, 1)) >= 0 {
		return false, false
	}
	return true, !value.Mul(value, big.NewRat(1000, 1)).IsInt()
}

func (c *Clock) style() DateStyle {
	if c.Style == nil {
		return UnknownDates
	}
	return c.Style()
}

func notATime(text string) error {
	return fmt.Errorf("%.40q is not a time, such as 2026-11-01T09:30:00", text)
}
