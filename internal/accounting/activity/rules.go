package activity

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
)

// Rules defines what idle means: a GPU is idle if its utilisation stays under Below percent for After or longer.
// Then all of that time is idle, from its start. A shorter pause counts as active.
type Rules struct {
	Below float64
	After fleet.Millis
}

// DefaultRules applies unless others are configured.
var DefaultRules = Rules{Below: 5, After: 5 * fleet.Minute}

const (
	// MinAfter is the least that Rules.After may be. Shorter pauses are stored as busy time, which bounds the number
	// of runs in an hour.
	MinAfter = fleet.Minute
	maxAfter = 30 * fleet.Day
)

// ParseAfter parses a value for Rules.After, such as "10m".
func ParseAfter(text string) (fleet.Millis, error) {
	after, err := literal.Numbers{}.Duration([]byte(text), fleet.Second)
	if err != nil || after < MinAfter || after > maxAfter {
		return 0, fmt.Errorf("idle after: %.40q is not a length of time from 1m to 30d", text)
	}
	return after, nil
}

// MaxGap is the longest gap in its samples across which a GPU is assumed to have still been there, with the holders
// that it had both before and after.
const MaxGap = fleet.Hour

// Margin returns how far before and after a window runs can affect how the window is classified.
func (r Rules) Margin() fleet.Millis { return max(r.After, MaxGap) }

// Each sample is assumed to hold until the next one arrives, for at most validPeriods sampling periods. A longer period
// than maxPeriod is taken to be maxPeriod.
const (
	validPeriods = 3
	maxPeriod    = 5 * fleet.Minute
)

// MaxSampleValidity is the longest time for which one sample can hold.
const MaxSampleValidity = validPeriods * maxPeriod
