package sample

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Retention is how long rows are kept, in hours. Zero is not set.
type Retention int64

// Forever keeps rows until their table is dropped.
const (
	Forever          Retention = -1
	DefaultRetention Retention = 30 * 24
	maxRetention     Retention = 100 * 365 * 24
)

var retentionText = regexp.MustCompile(`^(\d{1,6}) ?(h|hours?|d|days?|w|weeks?|y|years?)$`)

// ParseRetention reads a time such as 12h, 30d, 8w, 2y or forever.
func ParseRetention(text string) (Retention, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	if lower == "forever" {
		return Forever, nil
	}
	if parts := retentionText.FindStringSubmatch(lower); parts != nil {
		count, _ := strconv.Atoi(parts[1]) // the pattern has checked it
		unit := map[byte]Retention{'h': 1, 'd': 24, 'w': 7 * 24, 'y': 365 * 24}[parts[2][0]]
		if r := Retention(count) * unit; r > 0 && r <= maxRetention {
			return r, nil
		}
	}
	return 0, fmt.Errorf("%.40q is not a retention: use hours, days, weeks or years, such as 12h or 30d, from 1h to 100y, or forever", text)
}

func (r Retention) String() string {
	switch {
	case r == Forever:
		return "forever"
	case r%24 == 0:
		return fmt.Sprintf("%dd", r/24)
	}
	return fmt.Sprintf("%dh", int64(r))
}

// Cutoff returns the time before which rows have expired. It moves by whole
// hours, so that no roll-up is split, and by days where it can, so that no
// day's file is.
func (r Retention) Cutoff(now int64) int64 {
	switch {
	case r == Forever:
		return MinTime
	case r >= 7*24:
		return Floor(now-int64(r)*Hour, Day)
	}
	return Floor(now-int64(r)*Hour, Hour)
}

// Grace is how long rows stay that had expired when they came, so that whoever
// imports last year's samples can look at them.
func (r Retention) Grace() int64 { return min(Day, int64(r)*Hour) }
