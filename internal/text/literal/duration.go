package literal

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Unit returns the length of time that a word such as "min" names.
func Unit(word string) (fleet.Millis, bool) {
	switch word {
	case "ms", "msec", "millis", "milliseconds":
		return 1, true
	case "s", "sec", "secs", "second", "seconds":
		return fleet.Second, true
	case "m", "min", "mins", "minute", "minutes":
		return fleet.Minute, true
	case "h", "hr", "hrs", "hour", "hours":
		return fleet.Hour, true
	case "d", "day", "days":
		return fleet.Day, true
	}
	return 0, false
}

// SlurmDuration reads [D-]HH:MM:SS and MM:SS, with optional milliseconds.
func SlurmDuration(b []byte) (fleet.Millis, bool) {
	var total, field, days int64
	colons, digits := 0, 0
	for i, c := range b {
		switch {
		case isDigit(c) && digits < 9:
			field, digits = field*10+int64(c-'0'), digits+1
		case c == '-' && i == digits && digits > 0:
			days, field, digits = field, 0, 0
		case c == ':' && digits > 0 && colons < 2 && (colons == 0 || field < 60):
			total, field, digits, colons = (total+field)*60, 0, 0, colons+1
		case (c == '.' || c == ',') && digits == 2 && colons > 0:
			whole, ok := SlurmDuration(b[:i])
			fraction, err := fleet.ParseFixed("."+string(b[i+1:]), 3)
			return whole + fleet.Millis(fraction), ok && err == nil
		default:
			return 0, false
		}
	}
	if digits != 2 || field >= 60 || colons == 0 || days > 0 && colons != 2 {
		return 0, false
	}
	d := fleet.Millis(days)*fleet.Day + fleet.Millis(total+field)*fleet.Second
	return d, d <= fleet.MaxMillis
}

var (
	daysAndClock = regexp.MustCompile(`^(\d{1,5}) ?(?:days?|d),? *(\d+:\d\d:\d\d(?:\.\d+)?)$`)
	durationPart = regexp.MustCompile(`^ *(\d+(?:[.,]\d+)?) *([a-z]+),?`)
	isoDuration  = regexp.MustCompile(`^p(\d+d)?(?:t(.+))?$`)
)

// Duration reads a length of time: a number of unit, a clock reading such as
// 1-02:03:04, or words such as "1h 30m". A unit of 0 means that the file does
// not say, and plain numbers are seconds.
func (n Numbers) Duration(b []byte, unit fleet.Millis) (fleet.Millis, error) {
	d, err := n.duration(b, unit)
	if err == nil && d > fleet.MaxMillis {
		return 0, fmt.Errorf("%.40q is more than 100 years", b)
	}
	return d, err
}

func (n Numbers) duration(b []byte, unit fleet.Millis) (fleet.Millis, error) {
	scale := int64(fleet.Second)
	if unit != 0 {
		scale = int64(unit)
	}
	if _, ok := Digits(b); ok {
		d, err := n.Scaled(b, scale)
		return fleet.Millis(d), err
	}
	text := strings.ToLower(Keyword(b))
	if match := daysAndClock.FindStringSubmatch(text); match != nil {
		text = match[1] + "-" + match[2]
	}
	if d, ok := SlurmDuration([]byte(text)); ok {
		switch {
		case strings.Count(text, ":") == 2 || unit == fleet.Minute || unit == fleet.Second:
			return d, nil
		case unit == fleet.Hour:
			return d * 60, nil
		}
		return 0, &AmbiguousError{fmt.Sprintf("%q could be hours and minutes or minutes and seconds; write it as H:MM:SS, or end the column's name with _hours or _minutes", text)}
	}
	if match := isoDuration.FindStringSubmatch(text); match != nil {
		text = match[1] + match[2]
	}
	if d, ok := n.durationInWords(text); ok {
		return d, nil
	}
	d, err := n.Scaled(b, scale)
	if err != nil && !IsAmbiguous(err) {
		err = fmt.Errorf("%.40q is not a length of time, such as 5400 or 1:30:00, of up to 100 years", b)
	}
	return fleet.Millis(d), err
}

func (n Numbers) durationInWords(text string) (fleet.Millis, bool) {
	var total fleet.Millis
	for first := true; first || text != ""; first = false {
		match := durationPart.FindStringSubmatch(text)
		if match == nil {
			return 0, false
		}
		unit, ok := Unit(match[2])
		if !ok {
			return 0, false
		}
		part, err := n.Scaled([]byte(match[1]), int64(unit))
		if err != nil || fleet.Millis(part) > fleet.MaxMillis {
			return 0, false
		}
		total, text = total+fleet.Millis(part), text[len(match[0]):]
	}
	return total, true
}
