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

func (b *countingBooks) Events(
	ctx context.Context, scope fleet.Scope, after int64, visit func(store.Entry) error,
) error {
	return b.Books.Events(ctx, scope, after, func(e store.Entry) error {
		b.read++
		return visit(e)
	})
}

// booksOfJobs returns books that hold count jobs, whose ids start with prefix.
func booksOfJobs(t *testing.T, prefix string, count int) *countingBooks {
	books, err := sqlite.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = books.Close() })
	var events []fleet.Event
	for i := range count {
		job := &fleet.JobEvent{
			GPUs:  []fleet.DeviceEvent{{Count: "1"}},
			Start: "2026-11-01T00:00:00Z",
			End:   "2026-11-01T01:00:00Z",
		}
		events = append(events, fleet.Event{Kind: fleet.KindJob, ID: fmt.Sprint(prefix, i), Job: job})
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

// The standby has read 50 jobs. When it takes over, it rereads the last of them to check that the log is still the
// same one, and then reads either the rest of the log or all of it.
func TestATakeoverReadsOnlyWhatTheStandbyLacks(t *testing.T) {
	for name, c := range map[string]struct {
		prefix      string
		jobs        int
		checkpoints []int64
		wantRead    int
	}{
		"the log has grown":           {prefix: "a", jobs: 60, wantRead: 1 + 10},
		"it was restored":             {prefix: "a", jobs: 40, wantRead: 40},
		"restored, and written again": {prefix: "b", jobs: 60, wantRead: 1 + 60},
		"the recorder is behind":      {prefix: "a", jobs: 60, checkpoints: []int64{49}, wantRead: 1 + 60},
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
		if err != nil || all.AttemptCount() != c.jobs || books.read != c.wantRead {
			t.Errorf("%s: %d attempts from %d entries: %v", name, all.AttemptCount(), books.read, err)
		}
	}
}
