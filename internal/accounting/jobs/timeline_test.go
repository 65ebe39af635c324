package jobs_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

func TestTimelinePhases(t *testing.T) {
	dependent := finished("j", 2, 0, 30, 90)
	dependent.Eligible = minute(20)
	suspended := finished("j", 2, 0, 30, 90)
	suspended.Elapsed = 45 * fleet.Minute
	slowToStart := finished("j", 2, 0, 30, 90)
	slowToStart.Source = fleet.SourcePodList
	slowToStart.Running = minute(40)

	tests := []struct {
		name     string
		attempts []*fleet.Attempt
		want     []string // each phase, its seconds, its GPUs and its reason
		cost     string
	}{{
		name:     "a wait and a run",
		attempts: []*fleet.Attempt{finished("j", 2, 0, 30, 90)},
		want:     []string{"pending 1800 0 null", "running 3600 2 null"},
		cost:     "6.00",
	}, {
		name:     "a dependency is not the queue",
		attempts: []*fleet.Attempt{dependent},
		want:     []string{"waiting 1200 0 null", "pending 600 0 null", "running 3600 2 null"},
		cost:     "6.00",
	}, {
		name:     "suspended time comes last and is free",
		attempts: []*fleet.Attempt{suspended},
		want:     []string{"pending 1800 0 null", "running 2700 2 null", "suspended 900 0 null"},
		cost:     "4.50",
	}, {
		name:     "starting is billed",
		attempts: []*fleet.Attempt{slowToStart},
		want:     []string{"pending 1800 0 null", "starting 600 2 null", "running 3000 2 null"},
		cost:     "6.00",
	}, {
		name:     "a job that was requeued",
		attempts: []*fleet.Attempt{finished("j", 1, 0, 0, 20), finished("j", 1, 30, 40, 60)},
		want: []string{
			"running 1200 1 null", "between attempts 600 0 null", "pending 600 0 null", "running 1200 1 null",
		},
		cost: "2.00",
	}, {
		name: "a wait is cut where its reason changes",
		attempts: []*fleet.Attempt{withReasons(queued("j", 1, 0),
			fleet.WaitReason{Since: minute(0), Code: "Priority"},
			fleet.WaitReason{Since: minute(100), Code: "Resources"},
		)},
		want: []string{"pending 6000 0 Priority", "pending 1200 0 Resources"},
		cost: "0.00",
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			list, err := jobs.ListTimelines(settle(test.attempts...), pricedQuery(t), "j")
			if err != nil || len(list.Jobs) != 1 {
				t.Fatalf("got %+v, %v", list, err)
			}
			var got []string
			for _, p := range list.Jobs[0].Phases {
				got = append(got, fmt.Sprintf("%s %s %s %s", p.Name, p.Seconds, p.GPUs, orNull(p.Reason)))
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
			if cost := orNull(list.Jobs[0].Cost); cost != test.cost {
				t.Errorf("it cost %s, want %s", cost, test.cost)
			}
		})
	}
}

func TestFindHidesOtherAccountsJobs(t *testing.T) {
	f := settle(finished("7", 1, 0, 0, 60))
	for account, want := range map[string]int{"Vision": 1, "speech": 0} {
		q := ledger.NewQuery()
		q.Scope = fleet.Accounts(account)
		if got := len(jobs.Find(f, q, "7")); got != want {
			t.Errorf("a reader of %s finds %d jobs, want %d", account, got, want)
		}
	}
}

// answersTo returns the timeline of the job "j". It also returns that, the statement and the queues as JSON.
func answersTo(t *testing.T, events []fleet.Event) (jobs.Timeline, string) {
	t.Helper()
	var records fleet.Records
	for _, event := range events {
		if err := records.Add(event, nil); err != nil {
			t.Fatal(err)
		}
	}
	f := fleet.Settle(records)
	query := ledger.NewQuery()
	timelines, errTimelines := jobs.ListTimelines(f, query, "j")
	statement, errStatement := ledger.Draw(f, query)
	queues, errQueues := jobs.ListQueues(f, query)
	text, err := json.Marshal([]any{timelines, statement, queues})
	if err != nil || errTimelines != nil || errStatement != nil || errQueues != nil || len(timelines.Jobs) != 1 {
		t.Fatal(err, errTimelines, errStatement, errQueues, string(text))
	}
	return timelines.Jobs[0], string(text)
}

// randomPoint returns a point of one of some attempts. Its time is off by up to four points either way.
func randomPoint(random *rand.Rand, attempts int) fleet.Event {
	const tick = 37*fleet.Minute + 1
	attempt := random.IntN(attempts)
	point := 1 + random.IntN(8)
	skew := random.IntN(9) - 4
	at := midnight.Add(fleet.Millis(8*attempt+point+skew) * tick)
	return fleet.Event{Kind: fleet.KindPoint, ID: "j", Point: &fleet.PointEvent{
		Attempt: attempt,
		Point:   fmt.Sprint("T", point),
		Time:    at.Format(time.UTC),
		Account: fmt.Sprint("a", random.IntN(2)),
		GPUs:    []fleet.DeviceEvent{{Count: fmt.Sprint(1 + random.IntN(2))}},
	}}
}

func TestPointsOutOfOrderRepeatedOrSkewed(t *testing.T) {
	negative := regexp.MustCompile(`.{40}"-\d+`)
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 3))
		var events []fleet.Event
		for range 1 + random.IntN(20) {
			events = append(events, randomPoint(random, 1+int(seed%3)))
		}
		timeline, want := answersTo(t, events)
		if found := negative.FindString(want); found != "" {
			t.Fatalf("seed %d: %s", seed, found)
		}
		for i := 1; i < len(timeline.Phases); i++ {
			if timeline.Phases[i].From != timeline.Phases[i-1].To {
				t.Fatalf("seed %d: %+v", seed, timeline.Phases)
			}
		}
		events = append(events, events[:random.IntN(len(events))]...)
		random.Shuffle(len(events), func(i, j int) { events[i], events[j] = events[j], events[i] })
		if _, got := answersTo(t, events); got != want {
			t.Fatalf("seed %d:\n got %s\nwant %s", seed, got, want)
		}
	}
}
