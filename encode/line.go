package encode

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// line is one measurement. When a format gets it, its tags are sorted and it has only fields that the format takes.
type line struct {
	measurement string
	tags        []tag
	fields      []field
	time        time.Time
	// precision is the unit of the time in line protocol.
	precision time.Duration
}

type tag struct{ key, value string }

// These bound the times that fit in 64 bits of nanoseconds.
var (
	earliestTime = time.Unix(0, math.MinInt64)
	latestTime   = time.Unix(0, math.MaxInt64)
)

// sortAndCheck sorts the tags, and says why no format could hold the line.
func (l *line) sortAndCheck() error {
	switch {
	case l.measurement == "":
		return errors.New("it has no measurement")
	case len(l.fields) == 0:
		return errors.New("it has no fields")
	case l.time.Before(earliestTime) || l.time.After(latestTime):
		return errors.New("its time is not between the years 1678 and 2261")
	}

	slices.SortFunc(l.tags, func(a, b tag) int { return strings.Compare(a.key, b.key) })
	for i, t := range l.tags {
		if t.key == "" {
			return errors.New("a tag has no key")
		}
		if i > 0 && t.key == l.tags[i-1].key {
			return fmt.Errorf("it has the tag %.80q twice", t.key)
		}
	}
	return nil
}

var errNotUTF8 = errors.New("its measurement or a tag is not UTF-8")

// isUTF8 checks the measurement and the tags. The fields were checked as they were added.
func (l *line) isUTF8() bool {
	for _, t := range l.tags {
		if !utf8.ValidString(t.key) || !utf8.ValidString(t.value) {
			return false
		}
	}
	return utf8.ValidString(l.measurement)
}

func (l *line) hasTag(key string) bool {
	return slices.ContainsFunc(l.tags, func(t tag) bool { return t.key == key })
}
