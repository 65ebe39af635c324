package kernellog

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/text/literal"
)

// These match the time in the part of a line before its message.
var (
	kmsgMicroseconds = regexp.MustCompile(`^\d+,\d+,(\d+),`)
	dmesgSeconds     = regexp.MustCompile(`\[ *(\d+\.\d+)\]`)
	dmesgDate        = regexp.MustCompile(`\[([A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]?\d [\d:]{8} \d{4})\]`)
	isoDate          = regexp.MustCompile(`^\s*(\d{4}-\d\d-\d\d[T ][\d:]{8}(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?)`)
)

// parseUptime returns the seconds since the boot that a line's prefix gives, or nil.
func parseUptime(prefix string) *float64 {
	if microseconds, ok := findNumber(kmsgMicroseconds, prefix); ok {
		return new(microseconds / 1e6)
	}
	if seconds, ok := findNumber(dmesgSeconds, prefix); ok {
		return &seconds
	}
	return nil
}

// findNumber returns the number that a pattern captures, unless it is absurdly long.
func findNumber(pattern *regexp.Regexp, text string) (float64, bool) {
	const maxLength = 19
	match := pattern.FindStringSubmatch(text)
	if match == nil || len(match[1]) > maxLength {
		return 0, false
	}
	number, err := strconv.ParseFloat(match[1], 64)
	return number, err == nil
}

// parseDate returns the date that a line's prefix gives, or nil. A date without a year, such as syslog's, is not used.
func parseDate(prefix string, zone *time.Location) *time.Time {
	if match := dmesgDate.FindStringSubmatch(prefix); match != nil {
		at, err := time.ParseInLocation(time.ANSIC, match[1], zone)
		if err != nil {
			return nil
		}
		return &at
	}
	if match := isoDate.FindStringSubmatch(prefix); match != nil {
		at, err := literal.ParseTime(strings.Replace(match[1], ",", ".", 1), zone, 0)
		if err != nil {
			return nil
		}
		return new(at.In(zone))
	}
	return nil
}
