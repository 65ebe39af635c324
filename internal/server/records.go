package server

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/store"
)

// records follows the books in memory, so that a statement is drawn up from the
// same structure, by the same code, as one from files.
//
// It reads every account. A correction can move a job between accounts, and
// shared cost is spread before any filter, so the ledger applies a reader's scope.
type records struct {
	books       store.Books
	now         func() fleet.Time
	unscheduled unscheduled
	last        atomic.Pointer[fleet.Fleet]

	mutex    sync.Mutex
	position int64
	version  int64 // counts the changes of current
	all      fleet.Records
	places   []int32 // by version: 1 + its index among the records of its kind
	shared   fleet.Interner
	current  *fleet.Fleet // nil after a change
}

func newRecords(books store.Books, now func() fleet.Time) *records {
	return &records{books: books, now: now, unscheduled: unscheduled{books: books}}
}

// settled returns the fleet as of every write that was acknowledged.
func (r *records) settled(ctx context.Context) (*fleet.Fleet, error) {
	current, _, err := r.settledAt(ctx)
	return current, err
}

// soon is settled for a caller that can wait only so long, and else does with the
// fleet as it last was. That is nil until the books are loaded.
func (r *records) soon(ctx context.Context, wait time.Duration) *fleet.Fleet {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = r.settled(ctx) // the routes that need it report the error
	}()
	select {
	case <-done:
	case <-time.After(wait):
	}
	return r.last.Load()
}

// settledAt also returns a number that changes when the fleet does.
func (r *records) settledAt(ctx context.Context) (*fleet.Fleet, int64, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if err := r.books.Events(ctx, fleet.AllAccounts(), r.position, r.add); err != nil {
		return nil, 0, err
	}
	if r.current == nil || r.unscheduled.stale() {
		derived, err := r.unscheduled.records(ctx, r.all, r.now())
		if err != nil {
			return nil, 0, err
		}
		all := fleet.Records{Attempts: slices.Clip(r.all.Attempts), Nodes: slices.Clip(r.all.Nodes), Faults: r.all.Faults}
		all.Append(derived)
		r.current, r.version = fleet.Settle(all), r.version+1
	}
	r.last.Store(r.current)
	return r.current, r.version, nil
}

func (r *records) add(entry store.Entry) error {
	if err := r.all.Add(entry.Event, &r.shared); err != nil {
		return fmt.Errorf("event at position %d: %w", entry.Position, err)
	}
	for int64(len(r.places)) <= entry.Version {
		r.places = append(r.places, 0)
	}
	switch place := &r.places[entry.Version]; entry.Event.Kind {
	case fleet.KindJob:
		r.all.Attempts = keepOnce(r.all.Attempts, place)
	case fleet.KindNode:
		r.all.Nodes = keepOnce(r.all.Nodes, place)
	default:
		r.all.Faults = keepOnce(r.all.Faults, place)
	}
	r.position, r.current = entry.Position, nil
	return nil
}

// keepOnce moves the last record to the place of its earlier sighting, if it
// has one, so that overlapping imports take no more memory.
func keepOnce[T any](list []T, place *int32) []T {
	last := len(list) - 1
	if *place == 0 {
		*place = int32(len(list))
		return list
	}
	list[*place-1] = list[last]
	return list[:last]
}
