package literal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // login nodes and containers often have no zone files

	"github.com/gputally/gputally/internal/model/fleet"
)

var offsetShape = regexp.MustCompile(`^(?i:utc|gmt)?([+-])(\d{1,2}):?(\d\d)?$`)

// Zone returns the zone with an IANA name, or at a fixed offset such as +02:00.
func Zone(name string) (*time.Location, error) {
	if seconds, ok := zoneOffset(name); ok {
		if seconds == 0 {
			return time.UTC, nil
		}
		return time.FixedZone(name, seconds), nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" {
		return nil, fmt.Errorf("unknown time zone %.40q: use a name such as Europe/Paris or UTC, or an offset such as +02:00", name)
	}
	return zone, nil
}

func zoneOffset(text string) (seconds int, ok bool) {
	switch strings.ToLower(text) {
	case "z", "utc", "gmt":
		return 0, true
	}
	match := offsetShape.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	hours, _ := strconv.Atoi(match[2])
	minutes, _ := strconv.Atoi("0" + match[3])
	if seconds = hours*3600 + minutes*60; match[1] == "-" {
		seconds = -seconds
	}
	return seconds, hours <= 14 && minutes < 60
}

// Moment is the instant that a clock reading stands for. Early and Late differ
// only in the hour that is repeated when the clocks go back.
type Moment struct{ Early, Late fleet.Time }

// NoMoment is a time that is not known.
var NoMoment = Exactly(fleet.NoTime)

// Exactly returns the Moment that can only be t.
func Exactly(t fleet.Time) Moment { return Moment{t, t} }

// Known reports whether m is a time at all.
func (m Moment) Known() bool { return m.Early.Known() }

// Repeated reports whether m could be either of two instants.
func (m Moment) Repeated() bool { return m.Early != m.Late }

// NotBefore returns the first reading of m that is not before t, else the last.
func (m Moment) NotBefore(t fleet.Time) fleet.Time {
	if m.Early >= t {
		return m.Early
	}
	return m.Late
}

// steady is a stretch of clock readings, far from any change of the clocks,
// that share one offset.
type steady struct {
	readings fleet.Span
	offset   fleet.Millis
}

// locate turns a clock reading, given as if it were UTC, into an instant.
func (c *Clock) locate(reading fleet.Time) Moment {
	for i := range c.steady {
		if s := &c.steady[i]; s.readings.Contains(reading) {
			return Exactly(reading.Add(-s.offset))
		}
	}
	from, to := reading.In(c.Zone).ZoneBounds()
	readings := fleet.Span{From: fleet.NoTime, To: fleet.Forever}
	if !from.IsZero() {
		readings.From = fleet.At(from).Add(fleet.Day)
	}
	if !to.IsZero() {
		readings.To = fleet.At(to).Add(-fleet.Day)
	}
	if readings.Contains(reading) {
		c.steady[c.nextSteady%len(c.steady)] = steady{readings, c.offsetAt(reading)}
		c.nextSteady++
		return Exactly(reading.Add(-c.offsetAt(reading)))
	}
	before, after := c.offsetAt(reading.Add(-fleet.Day)), c.offsetAt(reading.Add(fleet.Day))
	first, second := reading.Add(-before), reading.Add(-after)
	switch firstFits, secondFits := c.offsetAt(first) == before, c.offsetAt(second) == after; {
	case firstFits && secondFits:
		return Moment{min(first, second), max(first, second)}
	case secondFits:
		return Exactly(second)
	default:
		// This includes a reading that the clocks skipped.
		return Exactly(first)
	}
}

func (c *Clock) offsetAt(t fleet.Time) fleet.Millis {
	_, seconds := t.In(c.Zone).Zone()
	return fleet.Millis(seconds) * fleet.Second
}
