package literal

import (
	"cmp"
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

// SlurmDuration reads [D-]HH:MM:SS and MM:SS, with optional milliseconds. It runs for several cells of each row that
// sacct prints, so it makes one pass over the bytes.
func SlurmDuration(b []byte) (fleet.Millis, bool) {
	const maxFieldDigits = 9
	var (
		days    int64
		seconds int64 // the value of the fields before the current one
		field   int64 // the number being read
		digits  int   // how many digits it has so far
		colons  int
	)
	for i, c := range b {
		switch {
		case isDigit(c) && digits < maxFieldDigits:
			field = field*10 + int64(c-'0')
			digits++
		case c == '-' && digits > 0 && digits == i: // only the first field can be days
			days = field
			field = 0
			digits = 0
		case c == ':' && digits > 0 && colons < 2 && (colons == 0 || field < 60):
			seconds = (seconds + field) * 60
			colons++
			field = 0
			digits = 0
		case (c == '.' || c == ',') && digits == 2 && colons > 0:
			whole, ok := SlurmDuration(b[:i])
			millis, err := fleet.ParseFixed("."+string(b[i+1:]), 3)
			return whole + fleet.Millis(millis), ok && err == nil
		default:
			return 0, false
		}
	}
	endsInSeconds := colons > 0 && digits == 2 && field < 60
	if !endsInSeconds || (days > 0 && colons != 2) {
		return 0, false
	}
	d := fleet.Millis(days)*fleet.Day + fleet.Millis(seconds+field)*fleet.Second
	return d, d <= fleet.MaxMillis
}

var (
	// daysAndClock matches "1 day, 2:03:04", as Python prints a duration.
	daysAndClock = regexp.MustCompile(`^(\d{1,5}) ?(?:days?|d),? *(\d+:\d\d:\d\d(?:\.\d+)?)$`)
	// durationPart matches the "1h" at the start of "1h 30m".
	durationPart = regexp.MustCompile(`^ *(\d+(?:[.,]\d+)?) *([a-z]+),?`)
	// isoDuration matches "p1dt2h3m4s".
	isoDuration = regexp.MustCompile(`^p(\d+d)?(?:t(.+))?$`)
)

// Duration reads a length of time: a plain number of the given unit, a form such as 1-02:03:04, or words such as
// "1h 30m". A unit of 0 means that the file does not say, and plain numbers are then seconds.
func (n Numbers) Duration(b []byte, unit fleet.Millis) (fleet.Millis, error) {
	d, err := n.duration(b, unit)
	if err == nil && d > fleet.MaxMillis {
		return 0, fmt.Errorf("%.40q is more than 100 years", b)
	}
	return d, err
}

func (n Numbers) duration(b []byte, unit fleet.Millis) (fleet.Millis, error) {
	scale := int64(cmp.Or(unit, fleet.Second))
	if _, ok := Digits(b); ok {
		d, err := n.Scaled(b, scale)
		return fleet.Millis(d), err
	}

	text := strings.ToLower(Keyword(b))
	if match := daysAndClock.FindStringSubmatch(text); match != nil {
		text = match[1] + "-" + match[2]
	}
	if d, ok := SlurmDuration([]byte(text)); ok {
		if strings.Count(text, ":") == 2 {
			return d, nil
		}
		return resolveTwoFields(d, unit, text)
	}
	if match := isoDuration.FindStringSubmatch(text); match != nil {
		text = match[1] + match[2]
	}
	if d, ok := n.durationInWords(text); ok {
		return d, nil
	}

	d, err := n.Scaled(b, scale)
	if err != nil && !IsAmbiguous(err) {
		return 0, fmt.Errorf("%.40q is not a length of time, such as 5400 or 1:30:00, of up to 100 years", b)
	}
	return fleet.Millis(d), err
}

// resolveTwoFields uses the column's unit to decide whether a text such as "1:30" is in hours or in minutes.
func resolveTwoFields(asMinutesAndSeconds, unit fleet.Millis, text string) (fleet.Millis, error) {
	switch unit {
	case fleet.Minute, fleet.Second:
		return asMinutesAndSeconds, nil
	case fleet.Hour:
		return asMinutesAndSeconds * 60, nil
	}
	return 0, ambiguousf("%q could be hours and minutes or minutes and seconds; "+
		"write it as H:MM:SS, or end the column's name with _hours or _minutes", text)
}

// durationInWords adds up one or more numbers that each have a unit, as in "26 hours 3 min".
func (n Numbers) durationInWords(text string) (fleet.Millis, bool) {
	if text == "" {
		return 0, false
	}
	var total fleet.Millis
	for text != "" {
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
		total += fleet.Millis(part)
		text = text[len(match[0]):]
	}
	return total, true
}
