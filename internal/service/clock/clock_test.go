package clock_test

import (
	"testing"
	"time"

	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/service/errs"
)

// It is still November in UTC, and already December in Tokyo.
var lateInNovember = clock.Clock{
	Zone: time.UTC,
	Wall: func() time.Time { return time.Date(2026, 11, 30, 20, 0, 0, 0, time.UTC) },
}

func TestAWindowStartsInItsOwnZone(t *testing.T) {
	for window, want := range map[clock.Window]string{
		{Month: "this"}:                     "2026-11-01T00:00:00Z",
		{Month: "this", Zone: "Asia/Tokyo"}: "2026-11-30T15:00:00Z",
		{Month: "last", Zone: "Asia/Tokyo"}: "2026-10-31T15:00:00Z",
		{Since: "90m", Zone: "Asia/Tokyo"}:  "2026-11-30T18:30:00Z",
	} {
		span, _, err := lateInNovember.Resolve(window)
		if err != nil {
			t.Errorf("%+v: %v", window, err)
			continue
		}
		if got := span.From.Format(time.UTC); got != want {
			t.Errorf("%+v starts at %s, want %s", window, got, want)
		}
	}
}

func TestMalformedWindows(t *testing.T) {
	for _, window := range []clock.Window{
		{Since: "soon"},
		{Since: "1h", Month: "this"},
		{Month: "2026-13"},
		{Zone: "Mars/Olympus"},
	} {
		if _, _, err := lateInNovember.Resolve(window); !errs.Is(err, errs.Malformed) {
			t.Errorf("%+v: got %v, want it refused as malformed", window, err)
		}
	}
}
