package usagecache_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/telemetry/usagecache"
	"github.com/gputally/gputally/internal/store"
)

var (
	firstDay = fleet.StartOfDay(2026, 9, 1, time.UTC)
	allTime  = fleet.Span{From: firstDay, To: firstDay.Add(100 * fleet.Day)}
)

// site is a cache, and the books behind it. Hours of a node must be saved in order.
type site struct {
	store.ActivityReader
	t     *testing.T
	cache *usagecache.Cache
	now   fleet.Time
	hours []activity.Hour
	reads atomic.Int64
	// afterRead, if it is set, is called at the end of each read, and gives its error.
	afterRead func() error
}

func newSite(t *testing.T) *site {
	s := &site{t: t, now: allTime.To}
	s.cache = &usagecache.Cache{Books: s, Rules: activity.DefaultRules, Now: func() fleet.Time { return s.now }}
	return s
}

func (s *site) Activity(
	_ context.Context, _ fleet.Scope, q store.ActivityQuery, visit func(activity.Hour) error,
) error {
	s.reads.Add(1)
	for _, hour := range s.hours {
		if hour.Node != *q.Node || hour.Span().Clip(q.Span).Empty() {
			continue
		}
		if err := visit(hour); err != nil {
			return err
		}
	}
	if s.afterRead != nil {
		return s.afterRead()
	}
	return nil
}

func (s *site) ActivityExtents(context.Context, fleet.Scope) (map[string]fleet.Span, error) {
	extents := map[string]fleet.Span{}
	for _, hour := range s.hours {
		extent, ok := extents[hour.Node]
		if !ok {
			extent.From = hour.Hour
		}
		extent.To = hour.Span().To
		extents[hour.Node] = extent
	}
	return extents, nil
}

// saveBusyHour saves an hour in which a node's one GPU was busy.
func (s *site) saveBusyHour(node string, day, hourOfDay fleet.Millis) {
	at := activity.NodeHour{Node: node, Hour: firstDay.Add(day*fleet.Day + hourOfDay*fleet.Hour)}
	run := activity.Run{Span: at.Span(), State: activity.Busy, FromAgent: true, Holders: "job 1"}
	hour := activity.Hour{NodeHour: at, Devices: activity.Devices{{Runs: []activity.Run{run}}}}
	s.hours = append(s.hours, hour)
	s.cache.Saved([]activity.Hour{hour})
}

func (s *site) daysOf(source usage.Source) map[string]string {
	s.t.Helper()
	byNode := map[string]string{}
	err := source(allTime, func(node string, days []*usage.Day) {
		for _, day := range days {
			byNode[node] += fmt.Sprintf("%+v\n", *day)
		}
	})
	if err != nil {
		s.t.Fatal(err)
	}
	return byNode
}

// wantRight compares the cache's days with those made straight from the hours, and counts its reads.
func (s *site) wantRight(wantReads int64) {
	s.t.Helper()
	s.reads.Store(0)
	got := s.daysOf(s.cache.Source(s.t.Context()))
	want := s.daysOf(usage.SourceOfHours(activity.DefaultRules, s.hours, s.now))
	if len(want) == 0 || !maps.Equal(got, want) {
		s.t.Errorf("the days are %v, want %v", got, want)
	}
	if reads := s.reads.Load(); reads != wantReads {
		s.t.Errorf("%d reads of the books, want %d", reads, wantReads)
	}
}

func TestOnlyTheNodesThatChangedAreReadAgain(t *testing.T) {
	s := newSite(t)
	const nodes = 600 // more than are loaded ahead
	for i := range fleet.Millis(nodes) {
		s.saveBusyHour(fmt.Sprint("gpu", i), 0, i%24)
	}
	s.wantRight(nodes)
	s.wantRight(0)

	s.saveBusyHour("gpu1", 0, 12)
	s.saveBusyHour("new", 3, 12)
	s.wantRight(2)
	s.wantRight(0)
}

func TestALongHistoryIsReadThirtyTwoDaysAtATime(t *testing.T) {
	s := newSite(t)
	for day := range fleet.Millis(70) {
		s.saveBusyHour("gpu", day, 12)
	}
	s.wantRight(3)
	s.wantRight(0)
}

func TestADayIsNotKeptWhileItsLastSampleReachesPastNow(t *testing.T) {
	s := newSite(t)
	s.saveBusyHour("gpu", 0, 12)
	s.now = firstDay.Add(12*fleet.Hour + 20*fleet.Minute)
	s.wantRight(1)
	s.now = firstDay.Add(14 * fleet.Hour)
	s.wantRight(1)
	s.wantRight(0)
}

func TestADayIsNotKeptIfAnHourWasSavedWhileItWasRead(t *testing.T) {
	s := newSite(t)
	s.saveBusyHour("gpu", 0, 12)
	s.afterRead = func() error {
		s.saveBusyHour("gpu", 0, 15)
		return nil
	}
	s.daysOf(s.cache.Source(t.Context()))
	s.afterRead = nil
	s.wantRight(1)
}

func TestAFailedReadIsReportedAndNotKept(t *testing.T) {
	s := newSite(t)
	s.saveBusyHour("gpu", 0, 12)
	s.afterRead = func() error { return store.ErrUnavailable }
	err := s.cache.Source(t.Context())(allTime, func(string, []*usage.Day) { t.Error("a node was visited") })
	if !errors.Is(err, store.ErrUnavailable) {
		t.Error(err)
	}
	s.afterRead = nil
	s.wantRight(1)
}
