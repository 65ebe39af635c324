package sample

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Retention is how long the rows of a table are kept, in hours. Zero means that it is not set.
type Retention int64

const (
	retentionDay  Retention = 24
	retentionWeek           = 7 * retentionDay
	retentionYear           = 365 * retentionDay
	maxRetention            = 100 * retentionYear
)

const (
	// Forever keeps rows until their table is dropped.
	Forever Retention = -1
	// DefaultRetention applies where none is set.
	DefaultRetention = 30 * retentionDay
)

var (
	retentionPattern = regexp.MustCompile(`^(\d{1,6}) ?(h|hours?|d|days?|w|weeks?|y|years?)$`)
	// retentionUnits has the units by their first letter.
	retentionUnits = map[byte]Retention{'h': 1, 'd': retentionDay, 'w': retentionWeek, 'y': retentionYear}
)

// ParseRetention parses text such as 12h, 30d, 8w, 2y or forever.
func ParseRetention(text string) (Retention, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	if lower == "forever" {
		return Forever, nil
	}
	if match := retentionPattern.FindStringSubmatch(lower); match != nil {
		count, _ := strconv.Atoi(match[1]) // the pattern has checked it
		unit := match[2]
		retention := Retention(count) * retentionUnits[unit[0]]
		if retention > 0 && retention <= maxRetention {
			return retention, nil
		}
	}
	const advice = "use hours, days, weeks or years, such as 12h or 30d, from 1h to 100y, or forever"
	return 0, fmt.Errorf("%.40q is not a retention: %s", text, advice)
}

func (r Retention) String() string {
	switch {
	case r == Forever:
		return "forever"
	case r%retentionDay == 0:
		return fmt.Sprintf("%dd", int64(r/retentionDay))
	}
	return fmt.Sprintf("%dh", int64(r))
}

// Cutoff returns the time before which rows have expired. It is a whole hour, so that no row of a roll-up is split.
// For a retention of a week or more it is a whole day, so that no day's file is split either.
func (r Retention) Cutoff(now int64) int64 {
	if r == Forever {
		return MinTime
	}
	exact := now - int64(r)*Hour
	if r >= retentionWeek {
		return Floor(exact, Day)
	}
	return Floor(exact, Hour)
}

// Grace returns how long rows are kept that had already expired when they arrived, in nanoseconds. It lets someone
// who imports last year's samples look at them.
func (r Retention) Grace() int64 { return min(Day, int64(r)*Hour) }
