package storetest

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

func hourOf(node string, number int, holders string) activity.Hour {
	at := activity.NodeHour{Node: node, Hour: fleet.Time(0).Add(fleet.Millis(number) * fleet.Hour)}
	return activity.Hour{NodeHour: at, Devices: activity.Devices{{Key: activity.Key{UUID: "a"}, Runs: []activity.Run{{Span: at.Span(), Holders: holders, Watched: holders != ""}}}}}
}

func testActivity(t *testing.T, books store.Books) {
	ctx, all := t.Context(), fleet.Span{From: fleet.NoTime, To: fleet.Forever}
	read := func(query store.ActivityQuery) (hours []activity.Hour) {
		check(t, books.Activity(ctx, fleet.AllAccounts(), query, func(hour activity.Hour) error { hours = append(hours, hour); return nil }))
		return hours
	}
	a1, a2, b1 := hourOf("a'", 1, ""), hourOf("a'", 2, ""), hourOf("b", 1, "user x")
	for range 2 {
		check(t, books.MarkDirty(ctx, []activity.NodeHour{a1.NodeHour, b1.NodeHour}))
	}
	check(t, books.SaveActivity(ctx, []activity.Hour{b1, a2, a1}, []activity.NodeHour{a1.NodeHour}))
	marks, err := books.Dirty(ctx)
	check(t, err)
	want(t, marks, []activity.NodeHour{b1.NodeHour})
	want(t, read(store.ActivityQuery{Span: all}), []activity.Hour{a1, a2, b1})
	want(t, read(store.ActivityQuery{Span: fleet.Span{From: a1.Hour + 1, To: a2.Hour}, Node: &a1.Node}), []activity.Hour{a1})
	watched, err := books.WatchedNodes(ctx, fleet.AllAccounts())
	check(t, err)
	want(t, watched, []string{"b"})
	extents, err := books.ActivityExtents(ctx, fleet.AllAccounts())
	check(t, err)
	want(t, extents, map[string]fleet.Span{"a'": {From: a1.Hour, To: a2.Span().To}, "b": b1.Span()})

	check(t, books.SealActivity(ctx, a2.Span()))
	a2 = hourOf("a'", 2, "user y")
	check(t, books.SaveActivity(ctx, []activity.Hour{a2, {NodeHour: a1.NodeHour}}, nil))
	want(t, read(store.ActivityQuery{Span: all, Sealed: true}), []activity.Hour{a2})
	want(t, read(store.ActivityQuery{Span: all}), []activity.Hour{a2, b1})
	want(t, errors.Is(books.Activity(ctx, fleet.Accounts("x"), store.ActivityQuery{Span: all}, nil), store.ErrScope), true)
}

func testScan(s *SampleStore) {
	put := func(value, second int) { s.Put(fmt.Sprintf("t,k=a wanted=%d,other=0 %d", value, Noon+second)) }
	for second := range 3 {
		put(1, second)
	}
	s.Must(s.Compact(s.T.Context()))
	put(2, 1)
	put(2, 2)
	last := map[string]float64{}
	scan := store.Scan{Table: "t", Fields: []string{"wanted"}, From: Noon * int64(time.Second), To: (Noon + 2) * int64(time.Second)}
	s.Must(s.Scan(s.T.Context(), fleet.AllAccounts(), scan, func(row *sample.Row) error {
		for _, f := range row.Fields {
			if f.Key == "wanted" {
				last[fmt.Sprint(row.Tags, row.Time/int64(time.Second)-Noon)] = f.Float()
			}
		}
		return nil
	}))
	want(s.T, last, map[string]float64{"[{k a}] 0": 1, "[{k a}] 1": 2})

	for _, compact := range []bool{true, false} {
		for k := range 30 {
			s.Put(fmt.Sprintf("t,k=%d wanted=%d %d", k, k, Noon+map[bool]int{false: 1}[compact]))
		}
		if compact {
			s.Must(s.Compact(s.T.Context()))
		}
	}
	var sum float64
	scan.Series = func(tags []sample.Tag) bool { return strings.HasSuffix(tags[0].Value, "7") }
	s.Must(s.Scan(s.T.Context(), fleet.AllAccounts(), scan, func(row *sample.Row) error {
		sum += row.Fields[0].Float()
		return nil
	}))
	want(s.T, sum, 2.0*(7+17+27))
	want(s.T, errors.Is(s.Scan(s.T.Context(), fleet.Accounts("x"), scan, nil), store.ErrScope), true)
}
