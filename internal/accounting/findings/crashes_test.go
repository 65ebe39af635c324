package findings_test

import (
	"slices"
	"testing"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/model/fleet"
)

func TestCrashesAreToldInOrderOfTime(t *testing.T) {
	first := job("1", 1, minutes(0, 2), "FAILED")
	second := job("2", 1, minutes(5, 7), "FAILED")
	third := job("3", 1, minutes(10, 12), "OUT_OF_MEMORY")
	want := []string{
		"It failed 3 times in 12 minutes from 2026-03-02 00:00, each within 15 minutes of starting.",
		"1 ended as FAILED.",
		"2 ended as FAILED.",
		"3 ended as OUT_OF_MEMORY.",
	}
	for _, attempts := range [][]*fleet.Attempt{{first, second, third}, {third, first, second}} {
		got := list(t, fleet.Records{Attempts: attempts}, pricedQuery(t), findings.Choice{}).Findings
		if len(got) != 1 || !slices.Equal(got[0].Evidence, want) {
			t.Errorf("got %+v, want the evidence %q", got, want)
		}
	}
}
