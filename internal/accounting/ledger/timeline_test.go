package ledger_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// answersTo returns the job's timeline, and that with the statement and the queues as JSON.
func answersTo(t *testing.T, events []fleet.Event) (jobs.Timeline, string) {
	t.Helper()
	var records fleet.Records
	for _, event := range events {
		if err := records.Add(event, nil); err != nil {
			t.Fatal(err)
		}
	}
	f, query := fleet.Settle(records), ledger.NewQuery()
	query.Zone = time.UTC
	timelines, errTimelines := jobs.ListTimelines(f, query, "j")
	statement, errStatement := ledger.Draw(f, query)
	queues, errQueues := jobs.ListQueues(f, query)
	text, err := json.Marshal([]any{timelines, statement, queues})
	if err != nil || errTimelines != nil || errStatement != nil || errQueues != nil || len(timelines.Jobs) != 1 {
		t.Fatal(err, errTimelines, errStatement, errQueues, string(text))
	}
	return timelines.Jobs[0], string(text)
}

func TestPointsOutOfOrderRepeatedOrSkewed(t *testing.T) {
	negative := regexp.MustCompile(`.{40}"-\d+`)
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 3))
		var events []fleet.Event
		for range 1 + random.IntN(20) {
			attempt, point := random.IntN(1+int(seed%3)), 1+random.IntN(8)
			events = append(events, fleet.Event{Kind: fleet.KindPoint, ID: "j", Point: &fleet.PointEvent{
				Attempt: attempt, Point: fmt.Sprint("T", point), Time: at(8*attempt + point + random.IntN(9) - 4).Format(time.UTC),
				Account: fmt.Sprint("a", random.IntN(2)), GPUs: []fleet.DeviceEvent{{Count: fmt.Sprint(1 + random.IntN(2))}},
			}})
		}
		line, want := answersTo(t, events)
		if found := negative.FindString(want); found != "" {
			t.Fatalf("seed %d: %s", seed, found)
		}
		for i := 1; i < len(line.Phases); i++ {
			if line.Phases[i].From != line.Phases[i-1].To {
				t.Fatalf("seed %d: %+v", seed, line.Phases)
			}
		}
		events = append(events, events[:random.IntN(len(events))]...)
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		if _, got := answersTo(t, events); got != want {
			t.Fatalf("seed %d:\n got %s\nwant %s", seed, got, want)
		}
	}
}
