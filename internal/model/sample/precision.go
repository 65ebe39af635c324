package sample

import (
	"fmt"
	"strings"
	"time"
)

var units = map[string]time.Duration{
	"n": time.Nanosecond, "ns": time.Nanosecond, "u": time.Microsecond, "us": time.Microsecond, "µ": time.Microsecond, "µs": time.Microsecond,
	"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour,
}

// ParsePrecision returns a unit of timestamps in nanoseconds, by any name that InfluxDB 1 or 2 takes.
func ParsePrecision(name string) (int64, error) {
	unit, ok := units[strings.ToLower(name)]
	if !ok {
		return 0, fmt.Errorf("precision: use ns, us, ms, s, m or h, not %.20q", name)
	}
	return int64(unit), nil
}
