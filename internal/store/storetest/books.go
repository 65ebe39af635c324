// Package storetest is the suite that every engine of the store must pass.
package storetest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// Opener opens the books kept in a folder, or under a name made from it.
type Opener func(t *testing.T, dir string) store.Books

// Books runs the suite for store.Books.
func Books(t *testing.T, open Opener) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, store.Books){
		"replay": testReplay, "scope": testScope, "all or nothing": testAtomic,
		"concurrent writers": testConcurrent, "notes": testNotes, "activity": testActivity, "states": testStates, "filings": testFilings,
		"odd names": testOddNames, "long log": testLongLog, "sources": testSources, "future sightings": testFutureSighting,
	} {
		t.Run(name, func(t *testing.T) {
			books := open(t, t.TempDir())
			test(t, books)
			check(t, books.Close())
		})
	}
	t.Run("reopening", func(t *testing.T) { testReopen(t, open) })
}

func testStates(t *testing.T, books store.Books) {
	for _, pair := range [][2]string{{"feed/b%", "old"}, {"feed/b%", "2"}, {"feed/a", "1"}, {"feed/c", "gone"}, {"no feed/", "other"}} {
		check(t, books.SetState(t.Context(), pair[0], []byte(pair[1])))
	}
	check(t, books.SetState(t.Context(), "feed/c", nil))
	for prefix, wanted := range map[string]string{"feed/": "[1 2]", "%": "[]"} {
		bodies, err := books.States(t.Context(), prefix)
		check(t, err)
		want(t, fmt.Sprintf("%s", bodies), wanted)
	}
}

func testFilings(t *testing.T, books store.Books) {
	var added []bool
	for _, pair := range [][2]string{{"period/b%", "2"}, {"period/b%", "changed"}, {"period/a", "1"}, {"entry/a", "other"}} {
		isNew, err := books.File(t.Context(), pair[0], []byte(pair[1]))
		check(t, err)
		added = append(added, isNew)
	}
	want(t, added, []bool{true, false, true, true})
	for prefix, wanted := range map[string]string{"period/": "period/a=1 period/b%=2 ", "%": ""} {
		var filed string
		check(t, books.Filed(t.Context(), prefix, func(name string, body []byte) error { filed += name + "=" + string(body) + " "; return nil }))
		want(t, filed, wanted)
	}
}

// Names are users' text, of any bytes and far longer than an index entry.
func testOddNames(t *testing.T, books store.Books) {
	name := `\x41'é` + "\xff"
	for i := 0; len(name) < 20_000; i++ {
		name += fmt.Sprintf("%x", sha256.Sum256([]byte{byte(i), byte(i >> 8)}))
	}
	ctx, hour := t.Context(), hourOf(name, 1, "user x")
	check(t, books.MarkDirty(ctx, []activity.NodeHour{hour.NodeHour}))
	marks, err := books.Dirty(ctx)
	check(t, errors.Join(err, books.SaveActivity(ctx, []activity.Hour{hour}, marks), books.SetState(ctx, name+"1", []byte("kept")), books.SetState(ctx, name[:300]+"!", []byte("other"))))
	watched, errWatched := books.WatchedNodes(ctx, fleet.AllAccounts())
	bodies, errStates := books.States(ctx, name)
	left, errDirty := books.Dirty(ctx)
	check(t, errors.Join(errWatched, errStates, errDirty))
	want(t, []any{marks[0].Node == name, slices.Equal(watched, []string{name}), len(left), fmt.Sprintf("%s", bodies)}, []any{true, true, 0, "[kept]"})
	want(t, add(t, books, job(name, name, 1), job(name, name, 1)), store.Appended{Added: 1, Known: 1})
}

// The log is longer than an engine's batches and pages, and repeats reach across them.
func testLongLog(t *testing.T, books store.Books) {
	const jobs = 10_500
	var events []fleet.Event
	for i := range 3 * jobs {
		events = append(events, job(fmt.Sprint(i%jobs), "a", [...]int{2, 1, 3}[i/jobs]))
	}
	want(t, add(t, books, events...), store.Appended{Added: jobs, Known: 2 * jobs})
	log, _ := entries(t, books, fleet.AllAccounts(), 0)
	want(t, len(log), 2*jobs)
	source := sender
	source.Number = 1
	want(t, log[2*jobs-1], store.Entry{Position: 2 * jobs, Version: jobs, Event: events[3*jobs-1], Source: source})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T any](t *testing.T, got, wanted T) {
	t.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func job(id, account string, observedDay int) fleet.Event {
	return fleet.Event{
		Kind: fleet.KindJob, ID: id, Observed: fmt.Sprintf("2026-11-%02dT00:00:00Z", observedDay),
		Job: &fleet.JobEvent{Account: account, Name: "'; DROP TABLE events; --\x00\n"},
	}
}

var node = fleet.Event{Kind: fleet.KindNode, ID: "n1", Node: &fleet.NodeEvent{}}

// sender delivers its events after the last day on which they were observed.
var sender = store.Source{Sender: "token a", Received: fleet.At(time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC))}

func add(t *testing.T, books store.Books, events ...fleet.Event) store.Appended {
	t.Helper()
	appended, err := books.Append(t.Context(), slices.Values(events), sender, nil)
	check(t, err)
	return store.Appended{Added: appended.Added, Known: appended.Known}
}

func entries(t *testing.T, books store.Books, scope fleet.Scope, after int64) (all []store.Entry, events []fleet.Event) {
	t.Helper()
	check(t, books.Events(t.Context(), scope, after, func(entry store.Entry) error {
		all, events = append(all, entry), append(events, entry.Event)
		return nil
	}))
	return all, events
}

func testReplay(t *testing.T, books store.Books) {
	want(t, add(t, books, job("1", "a", 2), node, job("1", "a", 2)), store.Appended{Added: 2, Known: 1})
	want(t, add(t, books, node, job("1", "a", 1), job("1", "a", 3), job("1", "b", 2)), store.Appended{Added: 1, Known: 3})
	log, events := entries(t, books, fleet.AllAccounts(), 0)
	want(t, events, []fleet.Event{job("1", "a", 2), node, job("1", "a", 3), job("1", "b", 2)})
	want(t, []bool{log[2].Version == log[0].Version, log[3].Version == log[0].Version}, []bool{true, false})
	_, rest := entries(t, books, fleet.AllAccounts(), log[1].Position)
	want(t, rest, events[2:])
}

func testSources(t *testing.T, books store.Books) {
	add(t, books, job("1", "a", 1))
	add(t, books, job("1", "a", 1)) // nothing is new, so it is no source
	importer := store.Source{Sender: "user '; --", Received: sender.Received + 1, File: "jobs.txt"}
	_, err := books.Append(t.Context(), slices.Values([]fleet.Event{job("1", "b", 2), job("2", "b", 2)}), importer, nil)
	check(t, err)

	log, _ := entries(t, books, fleet.AllAccounts(), 0)
	first := sender
	first.Number, importer.Number = 1, 2
	want(t, []store.Source{log[0].Source, log[1].Source, log[2].Source}, []store.Source{first, importer, importer})

	// An import may be withdrawn, so its events neither stand for others nor are left to others.
	for _, from := range []store.Source{importer, sender} {
		appended, err := books.Append(t.Context(), slices.Values([]fleet.Event{job("1", "a", 1), job("2", "b", 2), job("2", "b", 2)}), from, nil)
		check(t, err)
		log, _ = entries(t, books, fleet.AllAccounts(), 0)
		want(t, []int64{appended.Source, int64(appended.Known)}, []int64{log[len(log)-1].Source.Number, 3})
	}
	want(t, len(log), 3+2+1)

	versions, err := books.Versions(t.Context(), []string{"1", "unknown"})
	check(t, err)
	var accounts []string
	for _, version := range versions {
		accounts = append(accounts, version.Job.Account)
	}
	want(t, slices.Sorted(slices.Values(accounts)), []string{"a", "b"})
}

func testFutureSighting(t *testing.T, books store.Books) {
	future := job("1", "a", 1)
	future.Observed = "2199-01-01T00:00:00Z"
	add(t, books, future)
	add(t, books, job("1", "a", 2))
	_, events := entries(t, books, fleet.AllAccounts(), 0)
	want(t, events, []fleet.Event{future, job("1", "a", 2)})
}

func testScope(t *testing.T, books store.Books) {
	add(t, books, job("1", "Vision", 1), job("2", "nlp", 1), job("3", "", 1), node)
	_, seen := entries(t, books, fleet.Accounts("VISION", "x' OR 1=1"), 0)
	want(t, seen, []fleet.Event{job("1", "Vision", 1)})
	_, seen = entries(t, books, fleet.Scope{}, 0)
	want(t, len(seen), 0)
}

func testAtomic(t *testing.T, books store.Books) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := books.Append(ctx, func(yield func(fleet.Event) bool) {
		if yield(job("1", "a", 1)) {
			cancel()
			yield(job("2", "a", 1))
		}
	}, sender, nil)
	want(t, err != nil, true)
	want(t, add(t, books, job("1", "a", 1)), store.Appended{Added: 1})
}

func testConcurrent(t *testing.T, books store.Books) {
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for id := range 20 {
				if _, err := books.Append(t.Context(), slices.Values([]fleet.Event{job(fmt.Sprint(id), "a", 1)}), sender, nil); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	log, _ := entries(t, books, fleet.AllAccounts(), 0)
	want(t, len(log), 20)
}

func testNotes(t *testing.T, books store.Books) {
	notes := []store.Note{
		{File: "jobs.txt", Covers: fleet.Span{From: 0, To: 10}, Warnings: []string{"october"}},
		{File: "jobs.txt", Covers: fleet.Span{From: 10, To: 20}, Warnings: []string{"november"}},
		{File: "jobs.txt", Covers: fleet.Span{From: 10, To: 25}},
	}
	for i := range notes {
		_, err := books.Append(t.Context(), fleet.Records{}.Events, sender, &notes[i])
		check(t, err)
	}
	kept, err := books.Notes(t.Context(), fleet.AllAccounts())
	check(t, err)
	want(t, kept, notes[:1])
	kept, err = books.Notes(t.Context(), fleet.Accounts("a"))
	check(t, err)
	want(t, len(kept), 0)
}

func testReopen(t *testing.T, open Opener) {
	dir := t.TempDir()
	books := open(t, dir)
	none, err := books.Prices(t.Context())
	check(t, err)
	want(t, none, nil)
	add(t, books, node)
	for _, text := range []string{"first", "second", "first"} {
		check(t, books.SetPrices(t.Context(), []byte(text)))
	}
	check(t, books.Close())

	books = open(t, dir)
	check(t, books.Ping(t.Context()))
	_, events := entries(t, books, fleet.AllAccounts(), 0)
	want(t, events, []fleet.Event{node})
	current, err := books.Prices(t.Context())
	check(t, err)
	want(t, string(current), "first")
	check(t, books.Close())
}
