package runs_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/service/verdicts/runs"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// memoryStates is a store.States.
type memoryStates map[string][]byte

func (m memoryStates) States(_ context.Context, prefix string) ([][]byte, error) {
	var bodies [][]byte
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if strings.HasPrefix(name, prefix) {
			bodies = append(bodies, m[name])
		}
	}
	return bodies, nil
}

func (m memoryStates) SetState(_ context.Context, name string, body []byte) error {
	if body == nil {
		delete(m, name)
	} else {
		m[name] = body
	}
	return nil
}

// fixture is a registry with everything around it.
type fixture struct {
	t        *testing.T
	registry *runs.Registry

	now          time.Time
	books        memoryStates
	table        []sample.Row
	accountOfJob map[string]string
	priceOfModel map[string]int64

	announced []string
	recorded  []fleet.Losses
}

var start = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		t:            t,
		now:          start,
		books:        memoryStates{},
		accountOfJob: map[string]string{},
		priceOfModel: map[string]int64{},
	}
	f.restart()
	return f
}

// restart replaces the registry without saving it, as a crash would.
func (f *fixture) restart() {
	f.registry = runs.New(runs.Options{
		Books:    f.books,
		Samples:  f,
		Zone:     time.UTC,
		Now:      func() time.Time { return f.now },
		Log:      slog.New(slog.DiscardHandler),
		Accounts: f.accounts,
		Prices:   f.prices,
		Explain:  func(context.Context, *diagnose.Report) {},
		Announce: func(_ context.Context, s *diagnose.Standing) error {
			f.announced = append(f.announced, s.Verdict+" "+s.State)
			return nil
		},
		Record: func(_ context.Context, losses []fleet.Losses) error {
			f.recorded = append(f.recorded, losses...)
			return nil
		},
	})
}

func (f *fixture) accounts(parts []runs.Part) []string {
	accounts := make([]string, len(parts))
	for i, p := range parts {
		accounts[i] = f.accountOfJob[p.Jobs[0]]
	}
	return accounts
}

func (f *fixture) prices(_ context.Context, _ runs.Part, model string) diagnose.Options {
	price, known := f.priceOfModel[model]
	if !known {
		return diagnose.Options{}
	}
	return diagnose.Options{Rate: func(fleet.Time) *big.Rat { return big.NewRat(price, 1) }}
}

// Scan implements runs.SampleScanner.
func (f *fixture) Scan(_ context.Context, _ fleet.Scope, scan store.Scan, visit func(*sample.Row) error) error {
	for i := range f.table {
		row := &f.table[i]
		if row.Time < scan.From || !scan.Series(row.Tags) {
			continue
		}
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}

// send is one request.
func (f *fixture) send(lines ...step.Line) {
	f.t.Helper()
	batch := f.registry.Begin()
	for i := range lines {
		origin, err := batch.Add(f.t.Context(), &lines[i])
		if err != nil {
			f.t.Fatal(err)
		}
		var row sample.Row
		runs.FillRow(&row, &lines[i], origin)
		f.table = append(f.table, row)
	}
	if err := batch.Close(f.t.Context()); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) list() []*runs.Run {
	f.t.Helper()
	all, err := f.registry.List(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	return all
}

// wantRuns takes the account, the number of steps and the state of each run.
func (f *fixture) wantRuns(want ...string) {
	f.t.Helper()
	var got []string
	for _, run := range f.list() {
		got = append(got, fmt.Sprintf("%s %d %s", run.AccountName(), run.Steps, run.State))
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("got the runs %q, want %q", got, want)
	}
}

// stepsOf returns steps of one second on two ranks, in which rank 0 waits for rank 1 for half of the time.
func stepsOf(job string, first, count int64) []step.Line {
	var lines []step.Line
	for number := first; number < first+count; number++ {
		for rank, wait := range []float64{500, 0} {
			line := step.Line{
				Identity: step.Identity{Run: "a/b", Job: job, World: 2, Model: "H100"},
				Rank:     rank,
				Step:     number,
				Time:     start.UnixMilli() + 1000*(number+1),
			}
			line.Set(step.StepMS, 1000)
			line.Set(step.WaitMS, wait)
			lines = append(lines, line)
		}
	}
	return lines
}

func TestARunFollowsTheAccountOfItsJob(t *testing.T) {
	f := newFixture(t)
	f.accountOfJob["1"] = "physics"
	f.accountOfJob["2"] = "vision"
	f.send(stepsOf("1", 0, 20)...)
	f.send(stepsOf("2", 0, 30)...)
	f.wantRuns("physics 20 running", "vision 30 running")

	f.accountOfJob["2"] = "Physics"
	f.wantRuns("physics 50 running")
}

func TestPodsOfOneJobShareAnAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		jobOfRank    []string
		wantAttempts int
	}{
		"pods of a namespace":    {[]string{"ml/a-0", "ml/a-1"}, 1},
		"pods of two namespaces": {[]string{"ml/a-0", "cv/a-1"}, 2},
		"two Slurm jobs":         {[]string{"41", "42"}, 2},
	} {
		f := newFixture(t)
		lines := stepsOf("", 0, 1)
		for i := range lines {
			lines[i].Job = c.jobOfRank[lines[i].Rank]
		}
		f.send(lines...)
		if got := f.list()[0].Attempts; got != c.wantAttempts {
			t.Errorf("%s: got %d attempts, want %d", name, got, c.wantAttempts)
		}
	}
}

func TestStepsAfterTheLastSaveAreReadBack(t *testing.T) {
	f := newFixture(t)
	f.send(stepsOf("1", 0, 20)...)
	saved := maps.Clone(f.books)
	f.send(stepsOf("1", 20, 10)...)

	f.books = saved
	f.restart()
	f.wantRuns(" 30 running")
}

func TestVerdictsAndLossesAreToldOnce(t *testing.T) {
	f := newFixture(t)
	f.send(stepsOf("1", 0, 20)...)
	f.registry.Tick(t.Context(), true)
	f.restart()
	f.registry.Tick(t.Context(), false)
	if !slices.Equal(f.announced, []string{"rank running"}) || len(f.recorded) != 1 {
		t.Fatalf("got the announcements %q and the losses %+v", f.announced, f.recorded)
	}
	if loss := f.recorded[0].List[0]; loss.Cause != fleet.CauseStraggler || loss.Lost != 20*500 {
		t.Errorf("got %+v, want half of each step lost to a straggler", loss)
	}

	// A loss that only grows stays in memory for a while.
	f.send(stepsOf("1", 20, 10)...)
	unrecorded := f.registry.UnrecordedLosses(t.Context())
	if len(f.recorded) != 1 || len(unrecorded) != 1 || unrecorded[0].List[0].Lost != 30*500 {
		t.Errorf("got %+v in the books and %+v in memory", f.recorded, unrecorded)
	}
}

func TestAnOldRunKeepsOnlyItsReport(t *testing.T) {
	f := newFixture(t)
	wantRecords := func(want ...string) {
		t.Helper()
		if got := slices.Sorted(maps.Keys(f.books)); !slices.Equal(got, want) {
			t.Errorf("got the records %q, want %q", got, want)
		}
	}
	f.send(stepsOf("1", 0, 20)...)
	wantRecords("run-report/a%2Fb/", "run-state/a%2Fb/")

	f.now = start.AddDate(0, 0, 31)
	f.restart()
	f.registry.Tick(t.Context(), false)
	wantRecords("run-report/a%2Fb/")
	f.wantRuns(" 20 silent")
	if live := f.registry.Live(t.Context()); len(live) > 0 {
		t.Errorf("got %d live runs", len(live))
	}

	// A new run of the same owner takes the name over.
	f.send(stepsOf("2", 0, 5)...)
	f.wantRuns(" 5 running")
}

func TestALineFromTheFutureIsRefused(t *testing.T) {
	line := stepsOf("1", 0, 1)[0]
	line.Time = start.AddDate(0, 0, 2).UnixMilli()
	batch := newFixture(t).registry.Begin()
	if _, err := batch.Add(t.Context(), &line); !errors.As(err, new(runs.Refusal)) {
		t.Errorf("got %v, want a refusal", err)
	}
	if err := batch.Close(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestAReportCanBeRepricedAfterItsVerdictWasAnnounced(t *testing.T) {
	f := newFixture(t)
	f.priceOfModel["H100"] = 180
	f.send(stepsOf("1", 0, 20)...)

	// Two GPUs lost ten seconds each, which is 1/180 of a GPU-hour.
	f.priceOfModel["H100"] = 900
	repriced := f.registry.Repriced(t.Context(), f.list()[0], nil)
	if repriced.Cost == nil || *repriced.Cost != "5" {
		t.Errorf("got %q, want a cost of 5", repriced.Summary)
	}
}
