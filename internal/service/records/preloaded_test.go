package records

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/clock"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// countingBooks counts the entries that are read.
type countingBooks struct {
	store.Books
	read int
}

func (b *countingBooks) Events(ctx context.Context, scope fleet.Scope, after int64, visit func(store.Entry) error) error {
	return b.Books.Events(ctx, scope, after, func(e store.Entry) error {
		b.read++
		return visit(e)
	})
}

func booksOfJobs(t *testing.T, prefix string, count int) *countingBooks {
	books, err := sqlite.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = books.Close() })
	var events []fleet.Event
	for i := range count {
		events = append(events, fleet.Event{Kind: fleet.KindJob, ID: fmt.Sprint(prefix, i), Job: &fleet.JobEvent{
			GPUs: []fleet.DeviceEvent{{Count: "1"}}, Start: "2026-11-01T00:00:00Z", End: "2026-11-01T01:00:00Z",
		}})
	}
	if _, err := books.Append(t.Context(), slices.Values(events), store.Source{}, nil); err != nil {
		t.Fatal(err)
	}
	// The upgrade would read the log too, and add to the count.
	if err := listsUpgraded.Set(t.Context(), books, []byte("done")); err != nil {
		t.Fatal(err)
	}
	return &countingBooks{Books: books}
}

func TestATakeoverReadsOnlyWhatTheStandbyLacks(t *testing.T) {
	for name, c := range map[string]struct {
		prefix      string
		jobs, read  int
		checkpoints []int64
	}{
		"the log has grown":           {"a", 60, 1 + 10, nil},
		"it was restored":             {"a", 40, 40, nil},
		"restored, and written again": {"b", 60, 1 + 60, nil},
		"the recorder is behind":      {"a", 60, 1 + 60, []int64{49}},
	} {
		preloaded := NewPreloaded(booksOfJobs(t, "a", 50), nil)
		if err := preloaded.CatchUp(t.Context(), nil); err != nil {
			t.Fatal(err)
		}
		books := booksOfJobs(t, c.prefix, c.jobs)
		service, err := Open(t.Context(), Options{
			Store:       books,
			Clock:       clock.Clock{Zone: time.UTC, Wall: time.Now},
			Checkpoints: c.checkpoints,
			Preloaded:   preloaded,
		})
		if err != nil {
			t.Fatal(err)
		}
		all, err := service.Fleet(t.Context())
		if err != nil || all.AttemptCount() != c.jobs || books.read != c.read {
			t.Errorf("%s: %d attempts from %d entries: %v", name, all.AttemptCount(), books.read, err)
		}
	}
}
