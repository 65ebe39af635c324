package storetest

import (
	"testing"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// hourOf returns the activity of a node with one GPU, some hours after 1970. An agent saw it if it has holders.
func hourOf(node string, number int, holders string) activity.Hour {
	key := activity.NodeHour{Node: node, Hour: fleet.Time(0).Add(fleet.Millis(number) * fleet.Hour)}
	run := activity.Run{Span: key.Span(), Holders: holders, FromAgent: holders != ""}
	devices := activity.Devices{{Key: activity.Key{UUID: "a"}, Runs: []activity.Run{run}}}
	return activity.Hour{NodeHour: key, Devices: devices}
}

func dirtyHours(t *testing.T, books store.Books) []activity.NodeHour {
	t.Helper()
	marks, err := books.Dirty(t.Context())
	must(t, err)
	return marks
}

func testActivity(t *testing.T, books store.Books) {
	ctx := t.Context()
	allTime := fleet.Span{From: fleet.NoTime, To: fleet.Forever}
	read := func(query store.ActivityQuery) (hours []activity.Hour) {
		must(t, books.Activity(ctx, fleet.AllAccounts(), query, func(hour activity.Hour) error {
			hours = append(hours, hour)
			return nil
		}))
		return hours
	}
	a1 := hourOf("a'", 1, "")
	a2 := hourOf("a'", 2, "")
	b1 := hourOf("b", 1, "user x")

	for range 2 {
		must(t, books.MarkDirty(ctx, []activity.NodeHour{a1.NodeHour, b1.NodeHour}))
	}
	must(t, books.SaveActivity(ctx, []activity.Hour{b1, a2, a1}, []activity.NodeHour{a1.NodeHour}))
	want(t, dirtyHours(t, books), []activity.NodeHour{b1.NodeHour})
	want(t, read(store.ActivityQuery{Span: allTime}), []activity.Hour{a1, a2, b1})
	partOfFirstHour := fleet.Span{From: a1.Hour + 1, To: a2.Hour}
	want(t, read(store.ActivityQuery{Span: partOfFirstHour, Node: &a1.Node}), []activity.Hour{a1})

	watched, err := books.WatchedNodes(ctx, fleet.AllAccounts())
	must(t, err)
	want(t, watched, []string{"b"})
	extents, err := books.ActivityExtents(ctx, fleet.AllAccounts())
	must(t, err)
	want(t, extents, map[string]fleet.Span{"a'": {From: a1.Hour, To: a2.Span().To}, "b": b1.Span()})

	// A sealed hour stays sealed when it is saved again, and an hour with no devices is deleted.
	must(t, books.SealActivity(ctx, a2.Span()))
	a2 = hourOf("a'", 2, "user y")
	must(t, books.SaveActivity(ctx, []activity.Hour{a2, {NodeHour: a1.NodeHour}}, nil))
	want(t, read(store.ActivityQuery{Span: allTime, Sealed: true}), []activity.Hour{a2})
	want(t, read(store.ActivityQuery{Span: allTime}), []activity.Hour{a2, b1})

	wantError(t, books.Activity(ctx, fleet.Accounts("x"), store.ActivityQuery{Span: allTime}, nil), store.ErrScope)
}
