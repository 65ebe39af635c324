package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/accounts"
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
	rules       accounts.Rules
	now         func() fleet.Time
	unscheduled unscheduled
	last        atomic.Pointer[snapshot]

	mutex    sync.Mutex
	position int64
	version  int64
	all      fleet.Records
	places   []int32 // by version: 1 + its index among the records of its kind
	shared   fleet.Interner
	current  *fleet.Fleet // nil after a change
	// pins are positions, in order, at which the first reading keeps the fleet in pinned.
	pins   []int64
	pinned map[int64]*fleet.Fleet
}

// snapshot is the fleet as of a position in the events.
type snapshot struct {
	fleet    *fleet.Fleet
	position int64
	version  int64 // changes when any answer may
}

// settled returns the fleet as of every write that was acknowledged.
func (r *records) settled(ctx context.Context) (*fleet.Fleet, error) {
	now, err := r.latest(ctx)
	if err != nil {
		return nil, err
	}
	return now.fleet, nil
}

// soon is latest for a caller that can wait only so long, and else does with the
// fleet as it last was. That is nil until the books are loaded.
func (r *records) soon(ctx context.Context, wait time.Duration) *snapshot {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = r.latest(ctx) // the routes that need it report the error
	}()
	select {
	case <-done:
	case <-time.After(wait):
	}
	return r.last.Load()
}

var errAtPin = errors.New("a pin is reached")

func (r *records) latest(ctx context.Context) (*snapshot, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	// These come first, since they vouch for the events before them.
	feeds, err := readFeeds(ctx, r.books)
	if err != nil {
		return nil, err
	}
	for more := true; more; {
		err := r.books.Events(ctx, fleet.AllAccounts(), r.position, r.add)
		if err != nil && !errors.Is(err, errAtPin) {
			return nil, err
		} else if err := r.settle(ctx); err != nil {
			return nil, err
		}
		if more = len(r.pins) > 0; more {
			r.pinned[r.pins[0]], r.pins = r.current, r.pins[1:]
		}
	}
	sameFeed := func(a, b fleet.Feed) bool { return a.Cluster == b.Cluster && a.Seen == b.Seen }
	if last := r.last.Load(); last != nil && !slices.EqualFunc(last.fleet.Feeds, feeds, sameFeed) {
		r.version++
	}
	now := &snapshot{r.current.WithFeeds(feeds, r.now()), r.position, r.version}
	r.last.Store(now)
	return now, nil
}

func (r *records) settle(ctx context.Context) error {
	if r.current != nil && !r.unscheduled.stale() {
		return nil
	}
	derived, err := r.unscheduled.records(ctx, r.all, r.now())
	if err != nil {
		return err
	}
	all := r.all
	all.Attempts, all.Nodes = slices.Clip(all.Attempts), slices.Clip(all.Nodes)
	all.Append(derived)
	r.current, r.version = fleet.Settle(all), r.version+1
	return nil
}

func (r *records) add(entry store.Entry) error {
	if len(r.pins) > 0 && entry.Position > r.pins[0] {
		return errAtPin
	}
	if entry.Event.Kind == fleet.KindVerdict { // it changes no bill
		r.position = entry.Position
		return nil
	}
	if err := r.all.Add(r.rules.Apply(entry.Event), &r.shared); err != nil {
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
	case fleet.KindFault:
		r.all.Faults = keepOnce(r.all.Faults, place)
	case fleet.KindQueue:
		r.all.Queues = keepOnce(r.all.Queues, place)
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
