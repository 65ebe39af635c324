package sample

import (
	"fmt"
	"strings"
	"time"
)

// ParsePrecision returns the length of a unit of timestamps, in nanoseconds. It takes any name that InfluxDB 1 or
// InfluxDB 2 takes.
func ParsePrecision(name string) (int64, error) {
	switch strings.ToLower(name) {
	case "n", "ns":
		return int64(time.Nanosecond), nil
	case "u", "us", "µ", "µs":
		return int64(time.Microsecond), nil
	case "ms":
		return int64(time.Millisecond), nil
	case "s":
		return int64(time.Second), nil
	case "m":
		return int64(time.Minute), nil
	case "h":
		return int64(time.Hour), nil
	}
	return 0, fmt.Errorf("precision: use ns, us, ms, s, m or h, not %.20q", name)
}
