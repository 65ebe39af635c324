package ingest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/updates/bus"
	"github.com/gputally/gputally/internal/store"
)

// fakeStore is busy until a time, and then takes every row but those of the table "refused".
type fakeStore struct {
	store.Samples
	busyUntil time.Time
}

func (s *fakeStore) Write(_ context.Context, rows []sample.Row) (taken []sample.Row, _ []sample.Rejection, _ error) {
	if time.Now().Before(s.busyUntil) {
		return nil, nil, store.ErrBusy
	}
	var rejected []sample.Rejection
	for _, row := range rows {
		if row.Table == "refused" {
			rejected = append(rejected, sample.Rejectf(row.Line, sample.TooManyTables, "no room"))
		} else {
			taken = append(taken, row)
		}
	}
	return taken, rejected, nil
}

func newIntake(samples *fakeStore, events *bus.Bus) *ingest.Intake {
	return ingest.New(samples, nil, events, time.Now, prometheus.NewRegistry())
}

func newRow(table, node string, second int64, watts float64) *sample.Row {
	return &sample.Row{
		Table:  table,
		Tags:   []sample.Tag{{Key: "node", Value: node}},
		Fields: []sample.Field{{Key: "watts", Value: sample.FloatValue(watts)}},
		Time:   time.Unix(1_790_000_000+second, 0).UnixNano(),
	}
}

func writeRows(write *ingest.Write, rows ...*sample.Row) error {
	for _, row := range rows {
		if err := write.Add(row); err != nil {
			return err
		}
	}
	return write.Flush()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWritesShareOneBudget(t *testing.T) {
	intake := newIntake(new(fakeStore), new(bus.Bus))
	first := intake.Begin(t.Context(), ingest.Influx)
	second := intake.Begin(t.Context(), ingest.Influx)
	defer second.Close()
	must(t, first.Reserve(ingest.Budget-10))
	if err := second.Reserve(11); !errors.Is(err, store.ErrBusy) {
		t.Errorf("a write over the budget got %v", err)
	}
	must(t, second.Reserve(10))
	first.Close()
	must(t, second.Reserve(ingest.Budget-10))
}

func TestWhichWritesWaitForABusyStore(t *testing.T) {
	for name, c := range map[string]struct {
		protocol       string
		isPartlyStored bool
		busyFor        time.Duration
		wantWait       time.Duration
		wantErr        error
	}{
		"a new request does not": {protocol: ingest.Influx, busyFor: time.Second, wantErr: store.ErrBusy},
		"one that has begun does": {
			protocol: ingest.Influx, isPartlyStored: true, busyFor: time.Second, wantWait: time.Second,
		},
		"a file does": {protocol: ingest.File, busyFor: time.Second, wantWait: time.Second},
		"for a minute at most": {
			protocol: ingest.File, busyFor: time.Hour, wantWait: time.Minute, wantErr: store.ErrBusy,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				samples := new(fakeStore)
				write := newIntake(samples, new(bus.Bus)).Begin(t.Context(), c.protocol)
				defer write.Close()
				if c.isPartlyStored {
					must(t, writeRows(write, newRow("t", "a", 0, 1)))
				}
				began := time.Now()
				samples.busyUntil = began.Add(c.busyFor)
				err := writeRows(write, newRow("t", "a", 1, 1))
				waited := time.Since(began)
				if !errors.Is(err, c.wantErr) || !errors.Is(write.Failure, c.wantErr) || waited != c.wantWait {
					t.Errorf("%v after %s, want %v after %s", err, waited, c.wantErr, c.wantWait)
				}
			})
		})
	}
}

func TestTheFirstTwentyRejectionsAreKeptInOrderOfLine(t *testing.T) {
	intake := newIntake(new(fakeStore), new(bus.Bus))
	write := intake.Begin(t.Context(), ingest.Influx)
	defer write.Close()
	refusedLater := newRow("refused", "a", 0, 1)
	refusedLater.Line = 1
	must(t, write.Add(refusedLater))
	for line := 2; line <= 25; line++ {
		write.Reject(sample.Rejectf(line, sample.Causes[0], "unreadable"))
	}
	must(t, writeRows(write, newRow("t", "a", 0, 1)))

	if len(write.Rejections) != 20 {
		t.Fatalf("%d rejections are kept", len(write.Rejections))
	}
	for i, rejection := range write.Rejections {
		if rejection.Line != i+1 {
			t.Errorf("rejection %d is of line %d", i, rejection.Line)
		}
	}
	summary := write.Summary()
	if !strings.HasPrefix(summary, "partial write: 1 row stored, dropped=25: ") ||
		!strings.HasSuffix(summary, "; and 5 more rows") {
		t.Error(summary)
	}
	if refusals := intake.Refusals(); len(refusals) != 1 || refusals[0].Cause != sample.TooManyTables {
		t.Errorf("the refusals are %+v", refusals)
	}
}

func TestTheSnapshotHasTheLatestRowsForTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		intake := newIntake(new(fakeStore), new(bus.Bus))
		write := intake.Begin(t.Context(), ingest.Influx)
		defer write.Close()
		wantWatts := func(table string, want ...int) {
			t.Helper()
			latest := intake.Live().Tables(table)[0].Latest
			text := fmt.Sprintf("%s", latest)
			for _, watts := range want {
				if len(latest) != len(want) || !strings.Contains(text, fmt.Sprintf(`"watts":%d`, watts)) {
					t.Errorf("%s has %s, want the watts %v", table, text, want)
				}
			}
		}

		for _, table := range []string{"tf_gpu_usage", "custom"} {
			must(t, writeRows(write,
				newRow(table, "a", 9, 100), newRow(table, "a", 5, 200), newRow(table, "b", 7, 300)))
		}
		wantWatts("tf_gpu_usage", 100, 300) // one for each series
		wantWatts("custom", 100)

		time.Sleep(6 * time.Minute)
		must(t, writeRows(write, newRow("tf_gpu_usage", "a", 9, 400), newRow("tf_gpu_usage", "a", 9, 500)))
		wantWatts("tf_gpu_usage", 500, 300)

		time.Sleep(6 * time.Minute)
		wantWatts("tf_gpu_usage", 500)
		if tables := intake.Live().Tables(); len(tables) != 1 || tables[0].Rows != 5 {
			t.Errorf("%+v, want one table of 5 rows", tables)
		}
	})
}

func TestStoredRowsReachTheReadersOfTheirTable(t *testing.T) {
	events := new(bus.Bus)
	reader, err := events.Subscribe("wanted")
	must(t, err)
	write := newIntake(new(fakeStore), events).Begin(t.Context(), ingest.Influx)
	defer write.Close()
	must(t, writeRows(write, newRow("other", "a", 0, 1)))
	must(t, writeRows(write, newRow("wanted", "a", 0, 250)))

	message, err := reader.Next(t.Context())
	must(t, err)
	text := string(message)
	if !strings.HasPrefix(text, `{"kind":"samples","table":"wanted","rows":[{`) ||
		!strings.Contains(text, `"watts":250`) {
		t.Error(text)
	}
}
