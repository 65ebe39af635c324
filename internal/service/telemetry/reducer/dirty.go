package reducer

import (
	"context"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// maxDirty is over a year of a hundred nodes. Beyond it, writes are refused until hours are reduced.
const maxDirty = 1_000_000

// dirtyHour is the state of a node-hour that has a dirty mark in the books, or is about to get one.
type dirtyHour struct {
	marked       bool // the mark is in the books
	mayBeByAgent bool // an agent may have sent some of its samples
	writers      int  // writes that are under way

	lastWrite int64 // Reducer.sequence when a write last began or ended
	lastPass  int64 // Reducer.sequence when its last finished pass began

	staleSince time.Time // when the first write after that pass came
	writtenAt  time.Time // when the last write came
}

// isStale reports whether the hour may have samples that are not in its saved activity.
func (h *dirtyHour) isStale() bool { return h.lastWrite > h.lastPass }

// beginWrite registers a write to some hours; touched says for each whether an agent sent its rows.
// It returns their states, for endWrite, and the hours that still need a mark in the books.
func (r *Reducer) beginWrite(touched map[activity.NodeHour]bool) ([]*dirtyHour, []activity.NodeHour, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if len(r.hours) >= maxDirty {
		return nil, nil, store.ErrBusy
	}

	var hours []*dirtyHour
	var unmarked []activity.NodeHour
	for at, byAgent := range touched {
		hour := r.hours[at]
		if hour == nil {
			at.Node = strings.Clone(at.Node) // The name points into a batch, which is reused.
			hour = new(dirtyHour)
			r.hours[at] = hour
		}
		hour.mayBeByAgent = hour.mayBeByAgent || byAgent
		hour.writers++
		if !hour.marked {
			unmarked = append(unmarked, at)
		}
		hours = append(hours, hour)
	}
	r.makeStale(hours)
	return hours, unmarked, nil
}

// endWrite makes the hours stale again, because a pass may have run before the rows were stored.
func (r *Reducer) endWrite(hours []*dirtyHour) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, hour := range hours {
		hour.writers--
	}
	r.makeStale(hours)
}

// makeStale notes a write to some hours. The caller holds the mutex.
func (r *Reducer) makeStale(hours []*dirtyHour) {
	r.sequence++
	now := r.options.Now()
	for _, hour := range hours {
		if !hour.isStale() {
			hour.staleSince = now
		}
		hour.lastWrite = r.sequence
		hour.writtenAt = now
	}
}

// markDirty stores the marks of hours that the caller is writing to.
func (r *Reducer) markDirty(ctx context.Context, hours []activity.NodeHour) error {
	if len(hours) == 0 {
		return nil
	}
	r.marking.Lock()
	defer r.marking.Unlock()
	if err := r.options.Books.MarkDirty(ctx, hours); err != nil {
		return err
	}

	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, at := range hours {
		r.hours[at].marked = true // An hour with a writer is never removed from the map.
	}
	return nil
}

// save stores the result of a pass, which began at the sequence number passBegan.
func (r *Reducer) save(ctx context.Context, hours []activity.Hour, passBegan int64) error {
	r.marking.Lock()
	defer r.marking.Unlock()
	clean := r.unmarkClean(hours, passBegan)
	if err := r.options.Books.SaveActivity(ctx, hours, clean); err != nil {
		return err
	}
	if r.options.Saved != nil {
		r.options.Saved(hours)
	}
	r.noteSaved(hours, passBegan)
	return nil
}

// unmarkClean returns the hours that were not written to since the pass began, whose marks can go.
// An hour that is still being filled keeps its mark, which spares its next writer a commit.
func (r *Reducer) unmarkClean(hours []activity.Hour, passBegan int64) []activity.NodeHour {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var clean []activity.NodeHour
	for _, reduced := range hours {
		hour := r.hours[reduced.NodeHour]
		if hour.lastWrite <= passBegan && hour.writers == 0 && !r.isBeingFilled(reduced.NodeHour) {
			hour.marked = false
			clean = append(clean, reduced.NodeHour)
		}
	}
	return clean
}

// noteSaved records a finished pass, and forgets the hours that need nothing more.
func (r *Reducer) noteSaved(hours []activity.Hour, passBegan int64) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, reduced := range hours {
		hour := r.hours[reduced.NodeHour]
		hour.lastPass = passBegan
		hour.staleSince = r.options.Now()
		if !hour.marked && !hour.isStale() && hour.writers == 0 {
			delete(r.hours, reduced.NodeHour)
		}
	}
}

// isBeingFilled reports whether a sample that is taken now would touch the hour.
func (r *Reducer) isBeingFilled(at activity.NodeHour) bool {
	now := fleet.At(r.options.Now())
	return at.Hour >= activity.HourOf(now) && at.Hour <= now.Add(activity.MaxSampleValidity)
}
