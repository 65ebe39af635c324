package literal

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // login nodes and containers often have no zone files

	"github.com/gputally/gputally/internal/model/fleet"
)

var offsetShape = regexp.MustCompile(`^(?i:utc|gmt)?([+-])(\d{1,2}):?(\d\d)?$`)

// Zone returns the zone that has an IANA name, or that is at a fixed offset such as +02:00.
func Zone(name string) (*time.Location, error) {
	if seconds, ok := zoneOffset(name); ok {
		if seconds == 0 {
			return time.UTC, nil
		}
		return time.FixedZone(name, seconds), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil, fmt.Errorf(
			"unknown time zone %.40q: use a name such as Europe/Paris or UTC, or an offset such as +02:00", name)
	}
	return zone, nil
}

// zoneOffset reads "UTC", "+02:00", "GMT-5" and the like.
func zoneOffset(text string) (seconds int, ok bool) {
	switch strings.ToLower(text) {
	case "z", "utc", "gmt":
		return 0, true
	}
	match := offsetShape.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	hours := atoi(match[2])
	minutes := atoi(match[3])
	seconds = hours*3600 + minutes*60
	if match[1] == "-" {
		seconds = -seconds
	}
	return seconds, hours <= maxOffsetHours && minutes < 60
}

// Moment is the instant that a wall-clock time stands for. Early and Late differ only in the hour that is repeated
// when the clocks go back.
type Moment struct{ Early, Late fleet.Time }

// NoMoment is a time that is not known.
var NoMoment = Exactly(fleet.NoTime)

// Exactly returns the Moment that can only be t.
func Exactly(t fleet.Time) Moment { return Moment{Early: t, Late: t} }

// Known reports whether m is a time at all.
func (m Moment) Known() bool { return m.Early.Known() }

// Repeated reports whether m could be either of two instants.
func (m Moment) Repeated() bool { return m.Early != m.Late }

// NotBefore returns the earlier instant of m, unless that is before t. It then returns the later one.
func (m Moment) NotBefore(t fleet.Time) fleet.Time {
	if m.Early >= t {
		return m.Early
	}
	return m.Late
}

// zonePeriod is a range of wall-clock times that share one offset from UTC, and are at least a day away from any change
// of the clocks. A Clock caches a few, because asking the zone about each cell is slow.
type zonePeriod struct {
	wall   fleet.Span
	offset fleet.Millis
}

// inZone turns a wall-clock time, given as if it were in UTC, into an instant in the clock's zone.
func (c *Clock) inZone(wall fleet.Time) Moment {
	for i := range c.periods {
		period := &c.periods[i]
		if period.wall.Contains(wall) {
			return Exactly(wall.Add(-period.offset))
		}
	}
	period := c.periodAround(wall)
	if !period.wall.Contains(wall) {
		return c.nearClockChange(wall)
	}
	c.periods[c.nextPeriod%len(c.periods)] = period
	c.nextPeriod++
	return Exactly(wall.Add(-period.offset))
}

// periodAround returns the period between the changes of the clocks before and after wall.
func (c *Clock) periodAround(wall fleet.Time) zonePeriod {
	span := fleet.Span{From: fleet.NoTime, To: fleet.Forever}
	from, to := wall.In(c.Zone).ZoneBounds()
	if !from.IsZero() {
		span.From = fleet.At(from).Add(fleet.Day)
	}
	if !to.IsZero() {
		span.To = fleet.At(to).Add(-fleet.Day)
	}
	return zonePeriod{wall: span, offset: c.offsetAt(wall)}
}

// nearClockChange places a wall-clock time by trying the offsets from before and after the change.
func (c *Clock) nearClockChange(wall fleet.Time) Moment {
	oldOffset := c.offsetAt(wall.Add(-fleet.Day))
	newOffset := c.offsetAt(wall.Add(fleet.Day))
	withOld := wall.Add(-oldOffset)
	withNew := wall.Add(-newOffset)
	oldFits := c.offsetAt(withOld) == oldOffset
	newFits := c.offsetAt(withNew) == newOffset
	switch {
	case oldFits && newFits:
		return Moment{Early: min(withOld, withNew), Late: max(withOld, withNew)}
	case newFits:
		return Exactly(withNew)
	default:
		// This includes a time that the clocks skipped, for which neither offset fits.
		return Exactly(withOld)
	}
}

func (c *Clock) offsetAt(t fleet.Time) fleet.Millis {
	_, seconds := t.In(c.Zone).Zone()
	return fleet.Millis(seconds) * fleet.Second
}
