// Package reducer keeps the activity in the books in step with the samples of GPUs.
//
// Activity is stored for each node and hour, and "reducing" an hour means working it out again
// from all its samples. A Reducer wraps the sample store, so that it learns which hours each write
// touches (dirty.go). It then reduces those hours in passes (pass.go): in the background, when a
// reader needs them, and before their samples are deleted.
//
// No transaction spans the two stores, so three rules keep them consistent. A write first marks
// its hours dirty in the books. A mark is cleared in the transaction that saves the hour's
// activity. No sample expires from a dirty hour. A crash at any point therefore only repeats work.
package reducer

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Books is the part of the books that a Reducer needs. The log gets the faults found in samples.
type Books interface {
	store.DirtyHours
	store.Activity
	store.EventLog
}

// Options configure a Reducer.
type Options struct {
	Books   Books
	Samples store.Samples
	Rules   activity.Rules
	Now     func() time.Time
	Log     *slog.Logger
	// Saved, if it is set, is called with hours once they are in the books.
	Saved func([]activity.Hour)
}

// Reducer is a store.Samples that notes what is written to it, and reduces that to activity.
type Reducer struct {
	store.Samples
	options Options
	// Live has the latest readings of each GPU.
	Live *activity.Live

	// Locks are taken in this order: passLock, marking, mutex.

	// passLock is held during a pass. It is a channel so that waiting for it can be cancelled.
	passLock chan struct{}
	// batchSize is the most node-hours in one pass. passLock guards it.
	batchSize int

	// marking is held while dirty marks change in the books.
	marking sync.Mutex

	mutex sync.Mutex
	hours map[activity.NodeHour]*dirtyHour
	// sequence orders writes and passes. It grows when a write begins or ends, and when a pass begins.
	sequence int64
}

// New returns a reducer that starts from the dirty marks in the books.
func New(ctx context.Context, options Options) (*Reducer, error) {
	marks, err := options.Books.Dirty(ctx)
	if err != nil {
		return nil, err
	}
	r := &Reducer{
		Samples:   options.Samples,
		options:   options,
		Live:      &activity.Live{Rules: options.Rules},
		passLock:  make(chan struct{}, 1),
		batchSize: maxBatchSize,
		hours:     map[activity.NodeHour]*dirtyHour{},
		sequence:  1,
	}
	for _, at := range marks {
		r.hours[at] = &dirtyHour{marked: true, mayBeByAgent: true, lastWrite: r.sequence}
	}
	options.Samples.BeforeDeleting(r.beforeDeleting)
	return r, nil
}

// Write implements store.Samples. It marks the rows' hours dirty before it stores the rows.
func (r *Reducer) Write(ctx context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if touched := activity.HoursAffectedByRows(rows); len(touched) > 0 {
		hours, unmarked, err := r.beginWrite(touched)
		if err != nil {
			return nil, nil, err
		}
		defer r.endWrite(hours)
		if err := r.markDirty(ctx, unmarked); err != nil {
			return nil, nil, err
		}
	}
	stored, rejected, err := r.Samples.Write(ctx, rows)
	r.Live.Add(stored, fleet.At(r.options.Now()))
	return stored, rejected, err
}

// NodesIn counts the nodes that have samples in an hour. The hour must be the current one, since
// earlier hours are forgotten once they are reduced.
func (r *Reducer) NodesIn(hour fleet.Time) int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	count := 0
	for at := range r.hours {
		if at.Hour == hour {
			count++
		}
	}
	return count
}

// Backlog counts the node-hours with samples that are not yet in their activity.
func (r *Reducer) Backlog() int {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	count := 0
	for _, hour := range r.hours {
		if hour.isStale() {
			count++
		}
	}
	return count
}
