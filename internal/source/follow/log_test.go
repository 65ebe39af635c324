package follow_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
)

var errAway = errors.New("the server is away")

// link is a follow.Link that fails a number of times, and then keeps what it is sent.
type link struct {
	resumed  fleet.Records
	failures int
	sent     []fleet.Event
	requests int
}

func (l *link) fail() bool {
	l.failures--
	return l.failures >= 0
}

func (l *link) Resume(context.Context, string) (fleet.Records, error) {
	if l.fail() {
		return fleet.Records{}, errAway
	}
	return l.resumed, nil
}

func (l *link) Send(_ context.Context, events []fleet.Event) error {
	if l.fail() {
		return errAway
	}
	l.requests++
	l.sent = append(l.sent, events...)
	return nil
}

func options(books *link) follow.Options {
	return follow.Options{
		Cluster: "c",
		Period:  time.Minute,
		Link:    books,
		Log:     slog.New(slog.DiscardHandler),
		Now:     time.Now,
	}
}

// withLog runs a test on a fake clock.
func withLog(t *testing.T, test func(*testing.T, *follow.Log, *link)) {
	synctest.Test(t, func(t *testing.T) {
		books := new(link)
		log, err := follow.Open(t.Context(), options(books), "slurm")
		if err != nil {
			t.Fatal(err)
		}
		test(t, log, books)
	})
}

func running(id string, start fleet.Time) *fleet.Attempt {
	a := fleet.NewAttempt()
	a.ID = id
	a.Submit = start
	a.Start = start
	a.Owner = &fleet.Owner{Cluster: "c"}
	a.Class = &fleet.Class{Source: fleet.SourceSlurm}
	a.Grant = &fleet.Grant{Devices: []fleet.Device{{Count: fleet.OneGPU}}}
	a.History = fleet.NewSchedulingHistory()
	return &a
}

// expectFlush flushes the log, and checks the ids of the events that this sends.
func expectFlush(t *testing.T, log *follow.Log, books *link, want ...string) {
	t.Helper()
	books.sent = nil
	if err := log.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, event := range books.sent {
		got = append(got, event.ID)
	}
	if !slices.Equal(got, want) {
		t.Errorf("sent %q, want %q", got, want)
	}
}

func TestOpenWaitsForTheBooksAndChecksTheScheduler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		books := &link{failures: 3, resumed: fleet.Records{Feeds: []fleet.Feed{{Scheduler: "slurm", Seen: 5000}}}}
		log, err := follow.Open(t.Context(), options(books), "slurm")
		if err != nil || log.Seen() != 5000 {
			t.Fatal(log, err)
		}
		if _, err := follow.Open(t.Context(), options(books), "kubernetes"); err == nil {
			t.Error("a Slurm cluster's name was given to another scheduler")
		}
	})
}

func TestOnlyNewsIsSent(t *testing.T) {
	withLog(t, func(t *testing.T, log *follow.Log, books *link) {
		start := log.Time().Add(-fleet.Hour)
		log.Put(running("1", start))
		log.Put(running("1", start))
		expectFlush(t, log, books, "1")

		finished := running("1", start)
		finished.Status = fleet.Final
		finished.End = log.Time()
		log.Put(finished)
		log.Put(running("1", start)) // A stale version must not open it again.
		expectFlush(t, log, books, "1")
		if live := slices.Collect(log.Live()); len(live) > 0 || finished.Observed <= log.Time() {
			t.Errorf("%d attempts are live, and the last version was observed at %v", len(live), finished.Observed)
		}
	})
}

func TestALostAttemptIsNotBilledWhileItWasSuspended(t *testing.T) {
	withLog(t, func(t *testing.T, log *follow.Log, _ *link) {
		open := running("1", log.Time().Add(-fleet.Hour))
		open.History.Paused = 20 * fleet.Minute
		log.Put(open)
		log.CloseVanished(open, log.Time())
		lost := log.Previous(follow.KeyOf(open))
		if lost.Status != fleet.Estimated || lost.State != fleet.Vanished || lost.Elapsed != 40*fleet.Minute {
			t.Errorf("%+v", lost)
		}
		if open.Status != fleet.Open || open.State != "" {
			t.Error("the earlier version was changed")
		}
	})
}

func TestFlushSendsInBatchesAndAgainAfterAFailure(t *testing.T) {
	withLog(t, func(t *testing.T, log *follow.Log, books *link) {
		var ids []string
		for i := range 1001 {
			ids = append(ids, fmt.Sprint(i))
			log.Put(running(ids[i], log.Time()))
		}
		books.failures = 1
		if err := log.Flush(t.Context()); !errors.Is(err, errAway) {
			t.Fatal(err)
		}
		expectFlush(t, log, books, ids...)
		expectFlush(t, log, books)
		if books.requests != 3 {
			t.Errorf("%d requests", books.requests)
		}
	})
}

func TestAnEventFromTheFutureWaitsForItsTime(t *testing.T) {
	withLog(t, func(t *testing.T, log *follow.Log, books *link) {
		log.Put(running("future", log.Time().Add(3*fleet.Day)))
		log.Put(running("present", log.Time()))
		expectFlush(t, log, books, "present")
		log.Report(t.Context(), log.Time(), nil, nil)
		warnings := books.sent[len(books.sent)-1].Feed.Warnings
		if len(warnings) != 1 || !strings.Contains(warnings[0], "job future") {
			t.Errorf("%q", warnings)
		}
		time.Sleep(4 * 24 * time.Hour)
		expectFlush(t, log, books, "future")
	})
}

func TestSeenAdvancesOnlyWhenAllIsWell(t *testing.T) {
	withLog(t, func(t *testing.T, log *follow.Log, books *link) {
		first := log.Time()
		log.Report(t.Context(), first, nil, []string{"b", "a", "b"})
		time.Sleep(time.Minute)
		log.Report(t.Context(), log.Time(), errors.New("no answer"), nil)
		books.failures = 1
		log.Report(t.Context(), log.Time(), nil, nil)
		if log.Seen() != first || len(books.sent) != 2 {
			t.Fatalf("seen up to %v after %d feeds", log.Seen(), len(books.sent))
		}
		if !slices.Equal(books.sent[0].Feed.Warnings, []string{"a", "b"}) || books.sent[1].Feed.Error != "no answer" {
			t.Errorf("%+v, %+v", books.sent[0].Feed, books.sent[1].Feed)
		}
	})
}

func TestRetireEndsEverything(t *testing.T) {
	withLog(t, func(t *testing.T, log *follow.Log, books *link) {
		node := fleet.NewNode("n")
		node.From = log.Time()
		node.Devices = []fleet.Device{{Count: fleet.OneGPU}}
		for range 2 {
			log.PutNode(node)
			log.PutQueues("partition", map[string]fleet.QueueEvent{"q": {State: "UP"}})
		}
		log.Put(running("1", log.Time()))
		time.Sleep(time.Hour)
		seen := log.Time()
		log.Report(t.Context(), seen, nil, nil)
		time.Sleep(time.Hour)
		if err := log.Retire(t.Context()); err != nil {
			t.Fatal(err)
		}

		var records fleet.Records
		for _, event := range books.sent {
			if err := records.Add(event, new(fleet.Interner)); err != nil {
				t.Fatal(err)
			}
		}
		if len(records.Attempts) != 2 || len(records.Nodes) != 2 || len(records.Queues) != 2 {
			t.Fatalf("want two versions of each, got %+v", records)
		}
		if records.Attempts[1].End != seen || records.Nodes[1].To != seen || !records.Queues[1].Removed {
			t.Errorf("%+v\n%+v\n%+v", records.Attempts[1], records.Nodes[1], records.Queues[1])
		}
	})
}
