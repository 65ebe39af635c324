package store

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

func TestUnknownTableSuggestsOnlyWhatWasProbablyMeant(t *testing.T) {
	tables := append(slices.Clone(sample.StandardTables), sample.Table{SQL: "gpu_readings"}, sample.Table{SQL: "zone_power"})
	names := Query{}.TableNames(tables)
	const none = "SHOW TABLES lists them"
	for typed, want := range map[string]string{
		"gpu_reading":        `did you mean "gpu_readings"?`,
		"gpu":                `did you mean "gpu_readings"?`,
		"node":               none,
		"usage":              none,
		"system":             none,
		"hour":               none,
		"tf_gpu_usge":        `did you mean "tf_gpu_usage"?`,
		"TF_GPU":             `did you mean "tf_gpu_usage"?`,
		"gpu_usage":          `did you mean "tf_gpu_usage"?`,
		"zone_powerh":        `did you mean "zone_power"?`,
		"zone_power_hourli":  `did you mean "zone_power_hourly"?`,
		"tf_gpu_usage_hurly": `did you mean "tf_gpu_usage_hourly"?`,
	} {
		if got := UnknownTable(typed, names).Error(); got != NoTable(typed)+want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestValuesThatJSONLacksBecomeStrings(t *testing.T) {
	noon := time.Date(2026, 1, 2, 13, 0, 0, 5000, time.FixedZone("", 3600))
	for _, c := range []struct{ value, want any }{
		{math.NaN(), "NaN"},
		{math.Inf(1), "Infinity"},
		{float32(math.Inf(-1)), "-Infinity"},
		{float32(0.1), float32(0.1)},
		{noon, "2026-01-02T12:00:00.000005Z"},
		{nil, nil},
	} {
		if got := ForJSON(c.value); got != c.want {
			t.Errorf("%v became %v, want %v", c.value, got, c.want)
		}
	}
}
