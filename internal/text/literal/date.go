package literal

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// date is a spelled-out time in pieces.
type date struct {
	year, month, day int
	orderUnknown     bool // month and day may be the other way round
	hour, minute     int
	second, millis   int
	zone             string
}

var (
	timeOfDay = regexp.MustCompile(`(?i)(?:^|[ T_,-]+(?:at )?)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? *([ap]\.?m\.?)? *` +
		`(?:((?:utc|gmt)?[+-]\d{1,2}(?::?\d\d)?)(?: \(?[a-z]{2,5}\)?)?|([a-z]{1,5}))?( \d{4})?$`)
	compactISO  = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)`)
	numericDate = regexp.MustCompile(`^(\d{1,4})([-/.年]) ?(\d{1,2})[-/.月] ?(\d{1,4})[.日]?$`)
	dayThenName = regexp.MustCompile(`^(?:\pL+\.?,? )?(\d{1,2})(?:st|nd|rd|th|\.)?[-/ ]?(\pL{3,})\.?[-/ ,]*(\d{4}|\d\d)$`)
	nameThenDay = regexp.MustCompile(`^(?:\pL+\.?,? )?(\pL{3,})\.?[-/ ]+(\d{1,2})(?:st|nd|rd|th)?[-/ ,]+(\d{4}|\d\d)$`)
	yearAndName = regexp.MustCompile(`^(\d{4})[-/ ](\pL{3,})[-/ ](\d{1,2})$`)
)

// monthPrefixes holds English, then what German, French and Spanish add.
var monthPrefixes = [12][]string{
	{"jan", "ene"}, {"feb", "fév"}, {"mar", "mär", "mrz"}, {"apr", "avr", "abr"},
	{"may", "mai"}, {"jun", "juin"}, {"jul", "juil"}, {"aug", "aoû", "ago"},
	{"sep"}, {"oct", "okt"}, {"nov"}, {"dec", "dez", "déc", "dic"},
}

func splitDate(text string) (d date, ok bool) {
	if len(text) > 80 {
		return d, false
	}
	text = compactISO.ReplaceAllString(text, "$1-$2-${3}T$4:$5:$6")
	if match := timeOfDay.FindStringSubmatch(text); match != nil {
		d.hour, d.minute, d.second = atoi(match[1]), atoi(match[2]), atoi(match[3])
		d.millis = atoi((match[4] + "000")[:3])
		if half := strings.ToLower(match[5]); half != "" {
			if d.hour > 12 {
				return d, false
			}
			if d.hour %= 12; half[0] == 'p' {
				d.hour += 12
			}
		}
		d.zone = match[6] + match[7]
		text = text[:len(text)-len(match[0])] + match[8]
	}
	return d, d.setDay(strings.ToLower(text))
}

func (d *date) setDay(text string) bool {
	var year string
	if m := numericDate.FindStringSubmatch(text); m != nil {
		if len(m[1]) == 4 {
			year, d.month, d.day = m[1], atoi(m[3]), atoi(m[4])
		} else {
			// Nobody who writes dates with dots puts the month first.
			year, d.month, d.day, d.orderUnknown = m[4], atoi(m[3]), atoi(m[1]), m[2] != "."
		}
	} else if m := dayThenName.FindStringSubmatch(text); m != nil {
		year, d.month, d.day = m[3], monthNamed(m[2]), atoi(m[1])
	} else if m := nameThenDay.FindStringSubmatch(text); m != nil {
		year, d.month, d.day = m[3], monthNamed(m[1]), atoi(m[2])
	} else if m := yearAndName.FindStringSubmatch(text); m != nil {
		year, d.month, d.day = m[1], monthNamed(m[2]), atoi(m[3])
	}
	if d.year = atoi(year); len(year) == 2 {
		d.year += 2000
	}
	return len(year) == 2 || len(year) == 4
}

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

func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// StyleOf returns the order that a date proves its writer uses: 31/01/2026
// proves DayFirst, and 01/02/2026 proves nothing.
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

func (c *Clock) resolve(d date, text string) (Moment, error) {
	if d.orderUnknown && d.day != d.month && min(d.day, d.month) <= 12 {
		style := c.style()
		if style == UnknownDates {
			style = d.provenStyle()
		}
		switch style {
		case MonthFirst:
			d.day, d.month = d.month, d.day
		case DayFirst:
		default:
			return NoMoment, &AmbiguousError{fmt.Sprintf("%q could have the day or the month first; say which with --dates dmy or --dates mdy", text)}
		}
	}
	reading, ok := civil(d.year, d.month, d.day, d.hour, d.minute, d.second)
	if !ok {
		return NoMoment, fmt.Errorf("%q is not a date and time that exists", text)
	}
	reading = reading.Add(fleet.Millis(d.millis))
	if d.zone == "" {
		return c.locate(reading), nil
	}
	if seconds, ok := zoneOffset(d.zone); ok {
		return Exactly(reading.Add(-fleet.Millis(seconds) * fleet.Second)), nil
	}
	// An abbreviation such as CST names several zones, so it must be that of ours.
	moment := c.locate(reading)
	for _, t := range [...]fleet.Time{moment.Early, moment.Late} {
		if name, _ := t.In(c.Zone).Zone(); strings.EqualFold(name, d.zone) {
			return Exactly(t), nil
		}
	}
	return NoMoment, fmt.Errorf("%q is in zone %s, which is not that of %s on that day; name the file's zone with --tz", text, d.zone, c.Zone)
}
