package literal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// date holds the parts of a time that is spelled in any way but the ISO one.
type date struct {
	year, month, day int
	// orderUnknown is set if the month and the day may be the other way round.
	orderUnknown   bool
	hour, minute   int
	second, millis int
	zone           string
}

var (
	// timeOfDay matches the end of a date. Its groups are numbered by the constants below.
	timeOfDay = regexp.MustCompile(`(?i)(?:^|[ T_,-]+(?:at )?)` +
		`(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? *([ap]\.?m\.?)? *` + // 3:30:00.25 PM
		`(?:((?:utc|gmt)?[+-]\d{1,2}(?::?\d\d)?)(?: \(?[a-z]{2,5}\)?)?|([a-z]{1,5}))?` + // +0100 (CET), or CET
		`( \d{4})?$`) // the year, which the date command prints last

	// compactISO matches 20261113T143000.
	compactISO = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)`)
	// numericDate matches 2026/11/13, 13.11.2026 and 11/13/26.
	numericDate = regexp.MustCompile(`^(\d{1,4})([-/.年]) ?(\d{1,2})[-/.月] ?(\d{1,4})[.日]?$`)
	// dayThenName matches "fri, 13 nov 2026".
	dayThenName = regexp.MustCompile(
		`^(?:\pL+\.?,? )?(\d{1,2})(?:st|nd|rd|th|\.)?[-/ ]?(\pL{3,})\.?[-/ ,]*(\d{4}|\d\d)$`)
	// nameThenDay matches "november 13th, 2026".
	nameThenDay = regexp.MustCompile(`^(?:\pL+\.?,? )?(\pL{3,})\.?[-/ ]+(\d{1,2})(?:st|nd|rd|th)?[-/ ,]+(\d{4}|\d\d)$`)
	// yearThenName matches 2026-nov-13.
	yearThenName = regexp.MustCompile(`^(\d{4})[-/ ](\pL{3,})[-/ ](\d{1,2})$`)
)

// These are the groups of timeOfDay.
const (
	hourGroup = 1 + iota
	minuteGroup
	secondGroup
	fractionGroup
	meridiemGroup
	zoneOffsetGroup
	zoneNameGroup
	yearGroup
)

// monthPrefixes holds the English name of each month, and then any different German, French and Spanish ones.
var monthPrefixes = [12][]string{
	{"jan", "ene"}, {"feb", "fév"}, {"mar", "mär", "mrz"}, {"apr", "avr", "abr"},
	{"may", "mai"}, {"jun", "juin"}, {"jul", "juil"}, {"aug", "aoû", "ago"},
	{"sep"}, {"oct", "okt"}, {"nov"}, {"dec", "dez", "déc", "dic"},
}

const maxDateLength = 80

// splitDate finds the parts of a date. It does not check that the date exists.
func splitDate(text string) (date, bool) {
	var d date
	if len(text) > maxDateLength {
		return d, false
	}
	text = compactISO.ReplaceAllString(text, "$1-$2-${3}T$4:$5:$6")
	if match := timeOfDay.FindStringSubmatch(text); match != nil {
		if !d.setTimeOfDay(match) {
			return d, false
		}
		text = strings.TrimSuffix(text, match[0]) + match[yearGroup]
	}
	ok := d.setDay(strings.ToLower(text))
	return d, ok
}

// setTimeOfDay takes a match of timeOfDay. It reports false for a time such as 15:00 PM.
func (d *date) setTimeOfDay(match []string) bool {
	d.hour = atoi(match[hourGroup])
	d.minute = atoi(match[minuteGroup])
	d.second = atoi(match[secondGroup])
	d.millis = atoi((match[fractionGroup] + "000")[:3])
	d.zone = match[zoneOffsetGroup] + match[zoneNameGroup]

	meridiem := strings.ToLower(match[meridiemGroup])
	if meridiem == "" {
		return true
	}
	if d.hour > 12 {
		return false
	}
	d.hour %= 12
	if meridiem[0] == 'p' {
		d.hour += 12
	}
	return true
}

// setDay reads a date in lower case that has no time of day.
func (d *date) setDay(text string) bool {
	if m := numericDate.FindStringSubmatch(text); m != nil {
		if len(m[1]) == len("2026") {
			return d.set(m[1], atoi(m[3]), m[4])
		}
		// Nobody who writes dates with dots puts the month first.
		d.orderUnknown = m[2] != "."
		return d.set(m[4], atoi(m[3]), m[1])
	}
	if m := dayThenName.FindStringSubmatch(text); m != nil {
		return d.set(m[3], monthNamed(m[2]), m[1])
	}
	if m := nameThenDay.FindStringSubmatch(text); m != nil {
		return d.set(m[3], monthNamed(m[1]), m[2])
	}
	if m := yearThenName.FindStringSubmatch(text); m != nil {
		return d.set(m[1], monthNamed(m[2]), m[3])
	}
	return false
}

// set stores a day, and reports whether its year has two or four digits.
func (d *date) set(year string, month int, day string) bool {
	d.year = atoi(year)
	if len(year) == 2 {
		d.year += 2000
	}
	d.month = month
	d.day = atoi(day)
	return len(year) == 2 || len(year) == 4
}

// monthNamed returns the number of a month, or 0 if name is not one.
func monthNamed(name string) int {
	for i, prefixes := range monthPrefixes {
		for _, prefix := range prefixes {
			if strings.HasPrefix(name, prefix) {
				return i + 1
			}
		}
	}
	return 0
}

// atoi reads digits that a pattern has matched. An empty group is 0.
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// StyleOf returns the order of day and month that a date proves its writer uses. For example, 31/01/2026 proves
// DayFirst, and 01/02/2026 proves nothing.
func StyleOf(text string) DateStyle {
	if d, ok := splitDate(text); ok {
		return d.provenStyle()
	}
	return UnknownDates
}

func (d *date) provenStyle() DateStyle {
	switch {
	case d.orderUnknown && d.day > 12 && d.month <= 12:
		return DayFirst
	case d.orderUnknown && d.month > 12 && d.day <= 12:
		return MonthFirst
	}
	return UnknownDates
}

// resolve turns the parts of a date into an instant. The text is for error messages.
func (c *Clock) resolve(d date, text string) (Moment, error) {
	orderMatters := d.orderUnknown && d.day != d.month && min(d.day, d.month) <= 12
	if orderMatters {
		style := c.style()
		if style == UnknownDates {
			style = d.provenStyle()
		}
		if style != DayFirst && style != MonthFirst {
			return NoMoment, ambiguousf(
				"%q could have the day or the month first; say which with --dates dmy or --dates mdy", text)
		}
		if style == MonthFirst {
			d.day, d.month = d.month, d.day
		}
	}
	wall, ok := wallTime(d.year, d.month, d.day, d.hour, d.minute, d.second)
	if !ok {
		return NoMoment, fmt.Errorf("%q is not a date and time that exists", text)
	}
	return c.inNamedZone(wall.Add(fleet.Millis(d.millis)), d.zone, text)
}

// inNamedZone places a wall-clock time in the zone that its text names, or in the clock's if it names none.
func (c *Clock) inNamedZone(wall fleet.Time, zone, text string) (Moment, error) {
	if zone == "" {
		return c.inZone(wall), nil
	}
	if seconds, ok := zoneOffset(zone); ok {
		return Exactly(wall.Add(-fleet.Millis(seconds) * fleet.Second)), nil
	}
	// An abbreviation such as CST stands for several zones, so only that of the clock's own zone is accepted.
	moment := c.inZone(wall)
	for _, t := range [...]fleet.Time{moment.Early, moment.Late} {
		abbreviation, _ := t.In(c.Zone).Zone()
		if strings.EqualFold(abbreviation, zone) {
			return Exactly(t), nil
		}
	}
	return NoMoment, fmt.Errorf("%q is in zone %s, which is not that of %s on that day; name the file's zone with --tz",
		text, zone, c.Zone)
}
