package server

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// records follows the books in memory, so that a statement is drawn up from the
// same structure, by the same code, as one from files.
//
// It reads every account. A correction can move a job between accounts, and
// shared cost is spread before any filter, so the ledger applies a reader's scope.
type records struct {
	now         func() fleet.Time
	unscheduled unscheduled
	last        atomic.Pointer[snapshot]

	mutex sync.Mutex
	replica
	version int64
	derived fleet.Records
	current *fleet.Fleet
	// pins are positions, in order, at which the first reading keeps the fleet in pinned.
	pins   []int64
	pinned map[int64]*fleet.Fleet
}

// snapshot is the fleet as of a position in the events.
type snapshot struct {
	fleet    *fleet.Fleet
	position int64
	version  int64 // changes when any job or node may have
	// derived are the records in it that are made of processes, and are in no event.
	derived fleet.Records

	imports     []importedFile
	withdrawals map[int64]withdrawal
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

func (r *records) latest(ctx context.Context) (*snapshot, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	// These come first, since they vouch for the events before them.
	feeds, err := readFeeds(ctx, r.books, r.now())
	if err != nil {
		return nil, err
	}
	for more := true; more; {
		upTo := int64(math.MaxInt64)
		if len(r.pins) > 0 {
			upTo = r.pins[0]
		}
		if err := r.follow(ctx, upTo); err != nil {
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
	now := &snapshot{r.current.WithFeeds(feeds, r.now()), r.position, r.version, r.derived, slices.Clip(r.imports), r.withdrawals}
	r.last.Store(now)
	return now, nil
}

func (r *records) settle(ctx context.Context) error {
	if r.current != nil && !r.changed && !r.unscheduled.stale() {
		r.current = r.current.WithLosses(r.all.Losses[len(r.current.Losses):])
	} else {
		settled := r.settledWith(fleet.Records{})
		derived, err := r.unscheduled.records(ctx, settled, r.now())
		if err != nil {
			return err
		}
		if len(derived.Attempts)+len(derived.Nodes) > 0 {
			settled = r.settledWith(derived)
		}
		r.current = settled
		r.derived = derived
		r.version++
		r.changed = false
	}
	r.all.Losses = slices.Clip(r.current.Losses) // without those that were superseded
	return nil
}
