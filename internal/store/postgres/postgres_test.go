//go:build integration

package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/postgres/pgtest"
	"github.com/gputally/gputally/internal/store/sqlite"
	"github.com/gputally/gputally/internal/store/stored"
	"github.com/gputally/gputally/internal/store/storetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func at(t *testing.T, url string) *Database {
	d, err := ParseURL(url)
	check(t, err)
	return d
}

// soon waits for the lock, which PostgreSQL frees a moment after a session is closed.
func soon(t *testing.T, take func(context.Context) (*Books, error)) (*Books, error) {
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		books, err := take(t.Context())
		if err == nil {
			t.Cleanup(func() { check(t, books.Close()) })
		}
		if !errors.Is(err, ErrStandby) || time.Now().After(deadline) {
			return books, err
		}
	}
}

func lead(t *testing.T, d *Database) *Books {
	t.Helper()
	books, err := soon(t, d.Lead)
	check(t, err)
	return books
}

func wantRefusal(t *testing.T, take func(context.Context) (*Books, error), text string) {
	t.Helper()
	_, err := soon(t, take)
	isRefusal := errors.As(err, new(Refusal))
	if !isRefusal || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), pgtest.Password) {
		t.Errorf("%v, want the refusal %q", err, text)
	}
}

func jobs(from, to int) (events []fleet.Event) {
	for id := from; id < to; id++ {
		job := &fleet.JobEvent{Name: strings.Repeat("x", 2000)}
		events = append(events, fleet.Event{Kind: fleet.KindJob, ID: fmt.Sprint(id), Job: job})
	}
	return events
}

func count(t *testing.T, books *Books) int64 {
	events, err := books.Count(t.Context(), stored.Events)
	check(t, err)
	return events
}

func TestOnARealServer(t *testing.T) {
	server := pgtest.Start(t)
	t.Run("conformance", func(t *testing.T) {
		urls := map[string]string{}
		storetest.Books(t, func(t *testing.T, dir string) store.Books {
			if urls[dir] == "" {
				urls[dir] = server.URL(server.NewDatabase())
			}
			return lead(t, at(t, urls[dir]))
		})
	})
	for name, test := range map[string]func(*testing.T, *pgtest.Server, string){
		"a deposed leader writes nothing": testFence,
		"refusals":                        testRefusals,
		"upgrades":                        testUpgrades,
		"copy":                            testCopy,
	} {
		t.Run(name, func(t *testing.T) { test(t, server, server.NewDatabase()) })
	}
}

func testFence(t *testing.T, server *pgtest.Server, database string) {
	d := at(t, server.URL(database))
	ctx := t.Context()
	first := lead(t, d)
	if _, err := d.Lead(ctx); !errors.Is(err, ErrStandby) {
		t.Fatal("beside a leader:", err)
	}
	depose := func() {
		server.Exec(database, `SELECT pg_terminate_backend(pid, 5000) FROM pg_locks
			WHERE locktype = 'advisory' AND objid = 0`)
	}
	var second *Books
	_, err := first.Append(ctx, func(yield func(fleet.Event) bool) {
		_ = yield(jobs(0, 1)[0])
		depose()
		second = lead(t, d)
	}, store.Source{}, nil)
	if err == nil || count(t, second) != 0 {
		t.Errorf("a write that was open when its term ended gave %v, and left %d events", err, count(t, second))
	}

	// These have not yet noticed: one has a successor, and one has none.
	for _, succeeded := range []bool{true, false} {
		unaware := &Books{pool: second.pool, writeSlots: second.writeSlots, term: second.term}
		unaware.leading, unaware.endTerm = context.WithCancelCause(ctx)
		if succeeded {
			unaware.term--
		} else {
			depose()
		}
		err := unaware.SetState(ctx, "x", []byte("stale"))
		if !errors.Is(err, ErrDeposed) || unaware.Leading().Err() == nil {
			t.Errorf("with a successor %v: %v", succeeded, err)
		}
	}
	<-second.Leading().Done()
	if bodies, err := lead(t, d).States(ctx, "x"); len(bodies) > 0 || err != nil {
		t.Errorf("%s %v", bodies, err)
	}
}

func testRefusals(t *testing.T, server *pgtest.Server, database string) {
	url := server.URL(database)
	wantRefusal(t, at(t, strings.Replace(url, pgtest.Password, "wrong", 1)).Lead, "password authentication failed")
	wantRefusal(t, at(t, url+"x").Lead, "does not exist")
	wantRefusal(t, at(t, server.URL("postgres")).Lead, "permission denied")
	for _, bad := range []string{
		url + "?sslmode=what",
		strings.Replace(url, "@", "%zz@", 1),
		"host=x password=" + pgtest.Password,
	} {
		if _, err := ParseURL(bad); err == nil || strings.Contains(err.Error(), pgtest.Password) {
			t.Errorf("%s: %v", bad, err)
		}
	}
}

func testUpgrades(t *testing.T, server *pgtest.Server, database string) {
	with := func(later ...string) *Database {
		d := at(t, server.URL(database))
		d.migrations = append(d.migrations, later...)
		return d
	}
	books := lead(t, with())
	check(t, errors.Join(books.SetPrices(t.Context(), []byte("a")), books.Close()))
	const grow = `UPDATE price_books SET text = text || 'b'`
	wantRefusal(t, with(grow, "no such statement").Lead, "upgrading to format")
	for range 2 {
		books = lead(t, with(grow))
		if text, err := books.Prices(t.Context()); string(text) != "ab" {
			t.Errorf("%s %v", text, err)
		}
		wantRefusal(t, with().Lead, "use a newer gputally")
		check(t, books.Close())
	}
}

func testCopy(t *testing.T, server *pgtest.Server, database string) {
	d := at(t, server.URL(database))
	ctx := t.Context()
	source, err := sqlite.Open(ctx, t.TempDir())
	check(t, err)
	defer source.Close()
	const all = 5000
	note := &store.Note{File: "a", Warnings: []string{"b"}}
	_, err = source.Append(ctx, slices.Values(jobs(0, all)), store.Source{Sender: "token a"}, note)
	check(t, errors.Join(err, source.SetState(ctx, "b", []byte("old")), source.MarkDirty(ctx, []activity.NodeHour{{}})))

	target, err := d.Receive(ctx)
	check(t, err)
	cut, stop := context.WithCancel(ctx)
	var first int64
	err = target.Copy(cut, source, stored.Versions, func(done, _ int64) {
		first = done
		stop()
	})
	if err == nil || first == 0 || first == all {
		t.Fatalf("after %d rows: %v", first, err)
	}
	copyAll := func() (resumedAt int64) {
		for _, table := range stored.Tables {
			check(t, target.Copy(ctx, source, table, func(done, _ int64) {
				if resumedAt == 0 {
					resumedAt = done
				}
			}))
		}
		return resumedAt
	}
	check(t, target.Close())
	wantRefusal(t, d.Lead, "has not finished")
	target, err = soon(t, d.Receive)
	check(t, err)
	if resumedAt := copyAll(); resumedAt <= first {
		t.Errorf("it began again: %d rows after %d", resumedAt, first)
	}
	// The embedded server runs once more.
	check(t, errors.Join(source.SetState(ctx, "b", []byte("new")), source.SetState(ctx, "a", []byte{})))
	copyAll()
	check(t, errors.Join(target.Received(ctx), target.Close()))

	books := lead(t, d)
	bodies, errStates := books.States(ctx, "")
	appended, err := books.Append(ctx, slices.Values(jobs(all-1, all+1)), store.Source{}, nil)
	check(t, errors.Join(err, errStates))
	want := store.Appended{Added: 1, Known: 1, Source: 2}
	if fmt.Sprintf("%q", bodies) != `["" "new"]` || appended != want || count(t, books) != all+1 {
		t.Errorf("%q, %+v", bodies, appended)
	}
	check(t, books.Close())
	wantRefusal(t, d.Receive, "would be overwritten")
}
