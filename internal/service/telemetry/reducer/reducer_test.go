//go:build cgo

package reducer_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/telemetry/reducer"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
	"github.com/gputally/gputally/internal/store/storetest"
)

// failingBooks stands for a crash, or a full disk, at one step.
type failingBooks struct {
	store.Books
	marks, saves error
}

func (b *failingBooks) MarkDirty(ctx context.Context, hours []activity.NodeHour) error {
	if b.marks != nil {
		return b.marks
	}
	return b.Books.MarkDirty(ctx, hours)
}

func (b *failingBooks) SaveActivity(ctx context.Context, hours []activity.Hour, clean []activity.NodeHour) error {
	if b.saves != nil {
		return b.saves
	}
	return b.Books.SaveActivity(ctx, hours, clean)
}

type stores struct {
	*storetest.SampleStore
	books *failingBooks
}

func open(t *testing.T) stores {
	books, err := sqlite.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = books.Close() })
	s := stores{books: &failingBooks{Books: books}}
	openReducer := func(t *testing.T, dir string, now func() time.Time, _ sample.Limits) store.Samples {
		log := slog.New(slog.DiscardHandler)
		samples, err := columnar.Open(t.Context(), dir, store.SampleOptions{Now: now, Log: log})
		if err != nil {
			t.Fatal(err)
		}
		options := reducer.Options{Books: s.books, Samples: samples, Rules: activity.DefaultRules, Now: now, Log: log}
		r, err := reducer.New(t.Context(), options)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	s.SampleStore = storetest.NewSampleStore(t, openReducer, sample.Limits{})
	return s
}

// lines has a sample every ten seconds, between two times that count from five hours ago.
func lines(node string, percent, from, to int) (all []string) {
	const line = "gpu_readings,node=%s,uuid=a utilization_percent=%d,period_seconds=10 %d"
	for s := from; s < to; s += 10 {
		all = append(all, fmt.Sprintf(line, node, percent, storetest.Noon-5*3600+s))
	}
	return all
}

func (s stores) catchUp() {
	s.T.Helper()
	everyHour := func(activity.NodeHour, bool) bool { return true }
	left, err := s.Samples.(*reducer.Reducer).CatchUp(s.T.Context(), time.Hour, everyHour)
	if left > 0 || err != nil {
		s.T.Error(left, err)
	}
}

func (s stores) want(active, idle string, dirty int) {
	s.T.Helper()
	nodes := map[string]*activity.Devices{}
	all := fleet.Span{From: fleet.NoTime, To: fleet.Forever}
	query := store.ActivityQuery{Span: all}
	s.Must(s.books.Activity(s.T.Context(), fleet.AllAccounts(), query, func(hour activity.Hour) error {
		if nodes[hour.Node] == nil {
			nodes[hour.Node] = new(activity.Devices)
		}
		nodes[hour.Node].Append(hour.Devices)
		return nil
	}))
	tally := activity.SummaryBuilder{Rules: activity.DefaultRules, Window: all, Now: fleet.MaxTime}
	for node, devices := range nodes {
		tally.Add(node, *devices)
	}
	marks, err := s.books.Dirty(s.T.Context())
	total := tally.Summary(0, func(fleet.Time) string { return "" }).Total
	if total.Active != active || total.Idle != idle || len(marks) != dirty || err != nil {
		s.T.Errorf("%+v with marks %v (%v), want %s active, %s idle and %d marks",
			total, marks, err, active, idle, dirty)
	}
}

func TestMarksOutliveARestart(t *testing.T) {
	s := open(t)
	s.Put(lines("n", 0, 0, 3600)...)
	s.Reopen()
	s.want("0", "0", 2) // The last sample holds into the next hour.
	s.catchUp()
	s.want("0", "3620", 0)

	s.Must(s.Compact(t.Context()))
	s.Put(lines("n", 90, 1000, 2000)...) // a correction, of rows that are in files
	s.catchUp()
	s.want("1000", "2620", 0)
}

func TestNothingIsStoredWithoutItsMark(t *testing.T) {
	s := open(t)
	s.books.marks = errors.New("full")
	row := sample.Row{
		Table:  "gpu_readings",
		Fields: []sample.Field{{Key: "power_watts", Value: sample.FloatValue(1)}},
		Time:   storetest.Noon * int64(time.Second),
	}
	if _, _, err := s.Write(t.Context(), []sample.Row{row}); err == nil {
		t.Error("the write passed")
	}
	s.Want("SELECT count(*) FROM (SHOW TABLES) WHERE name = 'gpu_readings'", "[[0]]")
	s.books.marks = nil
	_, _, err := s.Write(t.Context(), []sample.Row{row})
	s.Must(err)
	s.want("0", "0", 1)
}

func TestActivityOutlivesTheSamples(t *testing.T) {
	s := open(t)
	s.Put(lines("n", 0, 0, 1800)...)
	s.books.saves = errors.New("full")
	if err := s.SetRetention(t.Context(), "", store.RetentionChange{Raw: new(sample.Retention(1))}); err == nil {
		t.Error("samples expired that were not reduced")
	}
	s.Want("SELECT count(*) FROM gpu_readings", "[[180]]")

	s.books.saves = nil
	s.Retain("", 1)
	s.Want("SELECT count(*) FROM gpu_readings", "[[0]]")
	s.want("0", "1820", 0)

	// A late part of that hour adds to it, though the rest is gone.
	s.Put(lines("n", 90, 1800, 2400)...)
	s.Must(s.Drop(t.Context(), "gpu_readings"))
	s.want("620", "1800", 0)
}

func TestNoWriteIsMissedByAPassBesideIt(t *testing.T) {
	s := open(t)
	var writers, passes sync.WaitGroup
	for node := range 4 {
		writers.Go(func() {
			for from := 0; from < 7200; from += 200 {
				s.Put(lines(fmt.Sprint(node), 50, from, from+200)...)
			}
		})
	}
	writing, stop := context.WithCancel(t.Context())
	for range 2 {
		passes.Go(func() {
			for writing.Err() == nil {
				s.catchUp()
			}
		})
	}
	writers.Wait()
	stop()
	passes.Wait()
	s.Reopen()
	s.catchUp()
	s.want(fmt.Sprint(4*7220), "0", 0)
}
