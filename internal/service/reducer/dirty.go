// Package reducer keeps the activity in the books in step with the samples of GPUs.
//
// No transaction spans the two stores. A write first marks its hours dirty in the
// books, a mark is cleared in the transaction that saves the hour's activity, and
// nothing expires from a dirty hour. So a crash at any point only repeats work.
package reducer

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// Options configure a Reducer.
type Options struct {
	Books   store.Books
	Samples store.Samples
	Rules   activity.Rules
	Now     func() time.Time
	Log     *slog.Logger
	// Saved, if it is set, is told of hours once they are in the books.
	Saved func([]activity.Hour)
}

// Reducer is a store.Samples that notes what is written to it.
type Reducer struct {
	store.Samples
	options Options
	Live    *activity.Live

	// Locks are taken in this order: turn, marking, mutex.
	turn    chan struct{} // held for a pass
	batch   int           // node-hours in a pass
	marking sync.Mutex    // held while marks change in the books
	mutex   sync.Mutex
	hours   map[activity.NodeHour]*dirtyHour
	writes  int64 // counts the beginnings and ends of writes
}

type dirtyHour struct {
	marked  bool // in the books
	byAgent bool // may be
	writers int
	// written and reduced are values of Reducer.writes: at its last write, and at the
	// start of its last pass.
	written, reduced int64
	// staleSince is when the first write after that pass came.
	staleSince, writtenAt time.Time
}

func (h *dirtyHour) stale() bool { return h.written > h.reduced }

// maxDirty is over a year of a hundred nodes. Past it, writes wait for the reduction.
const maxDirty = 1_000_000

// New picks up the marks that are in the books.
func New(ctx context.Context, options Options) (*Reducer, error) {
	r := &Reducer{
		Samples: options.Samples, options: options, Live: &activity.Live{Rules: options.Rules},
		turn: make(chan struct{}, 1), batch: maxBatch, hours: map[activity.NodeHour]*dirtyHour{}, writes: 1,
	}
	marks, err := options.Books.Dirty(ctx)
	for _, at := range marks {
		r.hours[at] = &dirtyHour{marked: true, byAgent: true, written: 1}
	}
	if err == nil {
		options.Samples.BeforeDeleting(r.beforeDeleting)
	}
	return r, err
}

// Write implements store.Samples.
func (r *Reducer) Write(ctx context.Context, rows []sample.Row) ([]sample.Row, []sample.Rejection, error) {
	if touched := activity.Touched(rows); len(touched) > 0 {
		hours, unmarked, err := r.begin(touched)
		if err != nil {
			return nil, nil, err
		}
		defer r.end(hours)
		if len(unmarked) > 0 {
			if err := r.mark(ctx, unmarked); err != nil {
				return nil, nil, err
			}
		}
	}
	taken, rejected, err := r.Samples.Write(ctx, rows)
	r.Live.Add(taken, fleet.At(r.options.Now()))
	return taken, rejected, err
}

func (r *Reducer) begin(touched map[activity.NodeHour]bool) (hours []*dirtyHour, unmarked []activity.NodeHour, _ error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(r.hours) >= maxDirty {
		return nil, nil, store.ErrBusy
	}
	for at, byAgent := range touched {
		h := r.hours[at]
		if h == nil {
			h, at.Node = new(dirtyHour), strings.Clone(at.Node)
			r.hours[at] = h
		}
		h.byAgent = h.byAgent || byAgent
		if h.writers++; !h.marked {
			unmarked = append(unmarked, at)
		}
		hours = append(hours, h)
	}
	r.touch(hours)
	return hours, unmarked, nil
}

func (r *Reducer) touch(hours []*dirtyHour) {
	r.writes++
	now := r.options.Now()
	for _, h := range hours {
		if !h.stale() {
			h.staleSince = now
		}
		h.written, h.writtenAt = r.writes, now
	}
}

// end touches the hours again, since a pass may have run before the rows were there.
func (r *Reducer) end(hours []*dirtyHour) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, h := range hours {
		h.writers--
	}
	r.touch(hours)
}

func (r *Reducer) mark(ctx context.Context, hours []activity.NodeHour) error {
	r.marking.Lock()
	defer r.marking.Unlock()
	if err := r.options.Books.MarkDirty(ctx, hours); err != nil {
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, at := range hours {
		r.hours[at].marked = true // it has a writer, so it is there
	}
	return nil
}

// save clears the marks of the hours that nothing was written to since the pass began.
// That of an hour which is still being filled stays, to spare its writers a commit.
func (r *Reducer) save(ctx context.Context, hours []activity.Hour, began int64) error {
	r.marking.Lock()
	defer r.marking.Unlock()
	var clean []activity.NodeHour
	r.mutex.Lock()
	for _, hour := range hours {
		if h := r.hours[hour.NodeHour]; h.written <= began && h.writers == 0 && !r.filling(hour.NodeHour) {
			clean, h.marked = append(clean, hour.NodeHour), false
		}
	}
	r.mutex.Unlock()
	if err := r.options.Books.SaveActivity(ctx, hours, clean); err != nil {
		return err
	}
	if r.options.Saved != nil {
		r.options.Saved(hours)
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, hour := range hours {
		h := r.hours[hour.NodeHour]
		if h.reduced, h.staleSince = began, r.options.Now(); !h.marked && !h.stale() && h.writers == 0 {
			delete(r.hours, hour.NodeHour)
		}
	}
	return nil
}

func (r *Reducer) filling(at activity.NodeHour) bool {
	now := fleet.At(r.options.Now())
	return at.Hour >= activity.HourOf(now) && at.Hour <= now.Add(activity.Reach)
}

// NodesIn counts those that have samples of an hour which is still being filled.
func (r *Reducer) NodesIn(hour fleet.Time) (count int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for at := range r.hours {
		if at.Hour == hour {
			count++
		}
	}
	return count
}

// Backlog counts the node-hours with samples that are not yet in their activity.
func (r *Reducer) Backlog() (count int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, h := range r.hours {
		if h.stale() {
			count++
		}
	}
	return count
}
