package storetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// job returns an event that was observed on a day of November 2026.
func job(id, account string, observedDay int) fleet.Event {
	return fleet.Event{
		Kind:     fleet.KindJob,
		ID:       id,
		Observed: fmt.Sprintf("2026-11-%02dT00:00:00Z", observedDay),
		Job:      &fleet.JobEvent{Account: account, Name: "'; DROP TABLE events; --\x00\n"},
	}
}

var node = fleet.Event{Kind: fleet.KindNode, ID: "n1", Node: &fleet.NodeEvent{}}

// sender delivers its events after the last day on which they were observed.
var sender = store.Source{Sender: "token a", Received: fleet.At(time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC))}

func numbered(source store.Source, number int64) store.Source {
	source.Number = number
	return source
}

func appendFrom(t *testing.T, books store.Books, from store.Source, events ...fleet.Event) store.Appended {
	t.Helper()
	appended, err := books.Append(t.Context(), slices.Values(events), from, nil)
	must(t, err)
	return appended
}

// appendEvents appends from sender, and returns only the counts.
func appendEvents(t *testing.T, books store.Books, events ...fleet.Event) store.Appended {
	t.Helper()
	appended := appendFrom(t, books, sender, events...)
	return store.Appended{Added: appended.Added, Known: appended.Known}
}

func readLog(t *testing.T, books store.Books, scope fleet.Scope, after int64) []store.Entry {
	t.Helper()
	var log []store.Entry
	must(t, books.Events(t.Context(), scope, after, func(entry store.Entry) error {
		log = append(log, entry)
		return nil
	}))
	return log
}

func wholeLog(t *testing.T, books store.Books) []store.Entry {
	t.Helper()
	return readLog(t, books, fleet.AllAccounts(), 0)
}

func eventsOf(log []store.Entry) []fleet.Event {
	var events []fleet.Event
	for _, entry := range log {
		events = append(events, entry.Event)
	}
	return events
}

// testReplay checks that an event is logged again only if it has changed, or was observed later.
func testReplay(t *testing.T, books store.Books) {
	first := appendEvents(t, books, job("1", "a", 2), node, job("1", "a", 2))
	want(t, first, store.Appended{Added: 2, Known: 1})
	second := appendEvents(t, books, node, job("1", "a", 1), job("1", "a", 3), job("1", "b", 2))
	want(t, second, store.Appended{Added: 1, Known: 3})

	log := wholeLog(t, books)
	want(t, eventsOf(log), []fleet.Event{job("1", "a", 2), node, job("1", "a", 3), job("1", "b", 2)})
	want(t, log[2].Version, log[0].Version)
	want(t, log[3].Version == log[0].Version, false)
	want(t, eventsOf(readLog(t, books, fleet.AllAccounts(), log[1].Position)), eventsOf(log[2:]))
}

func testSources(t *testing.T, books store.Books) {
	appendEvents(t, books, job("1", "a", 1))
	appendEvents(t, books, job("1", "a", 1)) // This logs nothing, so it gets no source number.
	importer := store.Source{Sender: "user '; --", Received: sender.Received + 1, File: "jobs.txt"}
	appendFrom(t, books, importer, job("1", "b", 2), job("2", "b", 2))
	log := wholeLog(t, books)
	want(t, log[0].Source, numbered(sender, 1))
	want(t, log[1].Source, numbered(importer, 2))
	want(t, log[2].Source, numbered(importer, 2))

	// An import may be withdrawn, so both of its events are logged again for a second import. For the sender,
	// only the one that nothing but imports has delivered is.
	for _, from := range []store.Source{importer, sender} {
		appended := appendFrom(t, books, from, job("1", "a", 1), job("2", "b", 2), job("2", "b", 2))
		log = wholeLog(t, books)
		want(t, appended.Known, 3)
		want(t, appended.Source, log[len(log)-1].Source.Number)
	}
	want(t, len(log), 3+2+1)

	versions, err := books.Versions(t.Context(), []string{"1", "unknown"})
	must(t, err)
	var accounts []string
	for _, version := range versions {
		accounts = append(accounts, version.Job.Account)
	}
	slices.Sort(accounts)
	want(t, accounts, []string{"a", "b"})
}

// testFutureObservation checks that a wrong date far in the future does not keep a true observation out.
func testFutureObservation(t *testing.T, books store.Books) {
	future := job("1", "a", 1)
	future.Observed = "2199-01-01T00:00:00Z"
	appendEvents(t, books, future)
	appendEvents(t, books, job("1", "a", 2))
	want(t, eventsOf(wholeLog(t, books)), []fleet.Event{future, job("1", "a", 2)})
}

func testScope(t *testing.T, books store.Books) {
	appendEvents(t, books, job("1", "Vision", 1), job("2", "nlp", 1), job("3", "", 1), node)
	seen := readLog(t, books, fleet.Accounts("VISION", "x' OR 1=1"), 0)
	want(t, eventsOf(seen), []fleet.Event{job("1", "Vision", 1)})
	want(t, len(readLog(t, books, fleet.Scope{}, 0)), 0)
}

func testAtomic(t *testing.T, books store.Books) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelledHalfway := func(yield func(fleet.Event) bool) {
		if yield(job("1", "a", 1)) {
			cancel()
			yield(job("2", "a", 1))
		}
	}
	if _, err := books.Append(ctx, cancelledHalfway, sender, nil); err == nil {
		t.Error("a cancelled Append succeeded")
	}
	want(t, appendEvents(t, books, job("1", "a", 1)), store.Appended{Added: 1})
}

func testConcurrent(t *testing.T, books store.Books) {
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for id := range 20 {
				events := slices.Values([]fleet.Event{job(fmt.Sprint(id), "a", 1)})
				if _, err := books.Append(t.Context(), events, sender, nil); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	want(t, len(wholeLog(t, books)), 20)
}

// testLongLog makes the log longer than an engine's batches and pages, with repeats that reach across them.
func testLongLog(t *testing.T, books store.Books) {
	const jobs = 10_500
	var events []fleet.Event
	for _, observedDay := range []int{2, 1, 3} {
		for id := range jobs {
			events = append(events, job(fmt.Sprint(id), "a", observedDay))
		}
	}
	want(t, appendEvents(t, books, events...), store.Appended{Added: jobs, Known: 2 * jobs})
	log := wholeLog(t, books)
	want(t, len(log), 2*jobs)
	want(t, log[2*jobs-1], store.Entry{
		Position: 2 * jobs,
		Version:  jobs,
		Event:    events[3*jobs-1],
		Source:   numbered(sender, 1),
	})
}

func testNotes(t *testing.T, books store.Books) {
	notes := []store.Note{
		{File: "jobs.txt", Covers: fleet.Span{From: 0, To: 10}, Warnings: []string{"october"}},
		{File: "jobs.txt", Covers: fleet.Span{From: 10, To: 20}, Warnings: []string{"november"}},
		{File: "jobs.txt", Covers: fleet.Span{From: 10, To: 25}}, // This replaces the one before.
	}
	for i := range notes {
		_, err := books.Append(t.Context(), fleet.Records{}.Events, sender, &notes[i])
		must(t, err)
	}
	kept, err := books.Notes(t.Context(), fleet.AllAccounts())
	must(t, err)
	want(t, kept, notes[:1])
	kept, err = books.Notes(t.Context(), fleet.Accounts("a"))
	must(t, err)
	want(t, len(kept), 0)
}
