package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

func observedAt(when fleet.Time, event string) string {
	return strings.Replace(event, `"id":`, `"observed": "`+rfc(when)+`", "id":`, 1)
}

func TestEventsFromTheFutureAreRefused(t *testing.T) {
	s := newSite(t, minute(60), app.Options{})
	done := held("1", "red", 1, "2026-01-10 10:00", "2026-01-10 11:00", "")
	for _, event := range []string{
		observedAt(at("2199-01-01 00:00"), done),
		observedAt(minute(76), done),
		observedAt(minute(76), nodeN1),
		held("1", "red", 1, "2026-01-10 10:00", "2036-01-10 11:00", ""),
		fault("f", 79, "hardware", "2036-01-10 11:00"),
	} {
		s.refuses("/api/v1/events", batch(nodeN1, event), 422,
			`in the future; check the date, the time zone and the clocks","location":"body.events[1]"`)
	}
	s.events(observedAt(minute(74), done)) // A sender's clock may be a little ahead.
	s.wantText("/api/v1/statement", `"gpu_seconds":"3600"`)
}

func TestACorrectedDumpWins(t *testing.T) {
	const sacct = "JobID|Account|Submit|Start|End|State|AllocTRES\n" +
		"1|%s|2026-01-05T09:00:00|2026-01-05T10:00:00|2026-01-05T11:00:00|COMPLETED|gres/gpu=1\n" +
		"2|red|2026-01-06T09:00:00|2026-01-06T10:00:00|%d-01-06T11:00:00|COMPLETED|gres/gpu=1\n"
	const sheet = "id,account,start,end,gpus\n" +
		"1,%s,2026-01-05 10:00,2026-01-05 11:00,1\n" +
		"2,red,2026-01-06 10:00,%d-01-06 11:00,1\n"
	for _, dump := range []string{sacct, sheet} {
		// Both orders are tried, so that the winner cannot depend on how the names sort.
		for _, account := range []struct{ wrong, right string }{{"amber", "blue"}, {"blue", "amber"}} {
			s := newSite(t, ten, app.Options{})
			answer := s.post("/api/v1/import", fmt.Sprintf(dump, account.wrong, 2036))
			if !strings.Contains(answer, `"line":3`) || !strings.Contains(answer, "in the future") {
				t.Error(answer)
			}
			s.post("/api/v1/import", fmt.Sprintf(dump, account.right, 2026))
			for range 2 {
				s.wantText("/api/v1/statement?where=account="+account.right,
					`"total":{"jobs":1,"attempts":1,"gpu_seconds":"3600"`)
				s.wantText("/api/v1/statement", `"total":{"jobs":2,"attempts":2,"gpu_seconds":"7200"`)
				s.restart()
			}
		}
	}
}

// The books of an earlier release may have such an event already.
func TestAStoredEventFromTheFutureCanBeCorrected(t *testing.T) {
	s := newSite(t, minute(120), app.Options{})
	poison := fleet.Event{
		Kind:     fleet.KindJob,
		ID:       "1",
		Observed: "2199-01-01T00:00:00Z",
		Job: &fleet.JobEvent{
			Account: "wrong",
			Nodes:   "n1",
			GPUs:    []fleet.DeviceEvent{{Model: "a100", Count: "1"}},
			Start:   rfc(ten),
			End:     rfc(minute(60)),
		},
	}
	_, err := s.Options.Books.Append(t.Context(), slices.Values([]fleet.Event{poison}), store.Source{}, nil)
	must(t, err)
	s.editBooks("UPDATE events SET source = NULL; DELETE FROM sources")
	s.wantText("/api/v1/statement", `"account":"wrong"`)

	s.events(observedAt(minute(120), held("1", "right", 1, "2026-01-10 10:00", "2026-01-10 11:00", "")))
	for range 2 {
		s.wantText("/api/v1/statement?where=account=right", `"total":{"jobs":1,"attempts":1,"gpu_seconds":"3600"`)
		s.restart()
	}
}
