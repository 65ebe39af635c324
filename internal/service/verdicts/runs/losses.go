package runs

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// recordEvery is how often a loss that only grows is recorded again. Readers get the rest from Registry.UnrecordedLosses.
const recordEvery = 5 * fleet.Minute

// lossDigest identifies one version of an attempt's losses. Its JSON is stored.
type lossDigest struct {
	// Causes is a hash of who is to blame, and Whole is a hash of everything but the time of observation.
	Causes uint64 `json:"causes"`
	Whole  uint64 `json:"whole"`
	// At is when that version was observed.
	At fleet.Time `json:"at"`
}

func digestOf(losses fleet.Losses) lossDigest {
	causes := fnv.New64a()
	for _, loss := range losses.List {
		fmt.Fprint(causes, loss.Cause, loss.Culprits, loss.Ongoing)
	}

	undated := losses
	undated.Observed = 0
	whole := fnv.New64a()
	fmt.Fprint(whole, undated.Fingerprint())

	return lossDigest{Causes: causes.Sum64(), Whole: whole.Sum64(), At: losses.Observed}
}

// lossUpdate is a version of a part's losses that the books do not have.
type lossUpdate struct {
	part   *part
	losses fleet.Losses
	// recorded describes the version that the books have, and is zero if they have none.
	digest, recorded lossDigest
}

// mayWait reports whether the losses have only grown since they were recorded, which was not long ago.
func (u *lossUpdate) mayWait() bool {
	return u.digest.Causes == u.recorded.Causes && u.digest.At.Sub(u.recorded.At) < recordEvery
}

// lossUpdates returns the losses of a run's parts that differ from those in the books, as observed now.
// The caller holds the mutex of the run's entry.
func (r *Registry) lossUpdates(run *Run) []lossUpdate {
	var updates []lossUpdate
	for i, losses := range run.Losses() {
		p := run.liveParts[i]
		hasNothingToTell := p.Recorded == nil && len(losses.List) == 0 && !losses.Saved.Known()
		if hasNothingToTell {
			continue
		}

		var recorded lossDigest
		if p.Recorded != nil {
			recorded = *p.Recorded
		}
		// The latest observation counts, so each must be later than the one before, whatever the clock does.
		losses.Observed = max(fleet.At(r.Now()), recorded.At+1)
		losses.Origin = p.Origin
		losses.Job = p.mainJob()
		if !run.isRunning() {
			losses.List = asEnded(losses.List)
		}

		if digest := digestOf(losses); digest.Whole != recorded.Whole {
			updates = append(updates, lossUpdate{part: p, losses: losses, digest: digest, recorded: recorded})
		}
	}
	return updates
}

// mainJob returns the job that a part's losses are booked to. That is its first, since the job in its sums is that
// of whichever pod spoke last.
func (p *part) mainJob() string {
	if p.Origin != "" && len(p.Jobs) > 0 {
		return p.Jobs[0]
	}
	return p.sums.Job
}

// asEnded returns a copy of some losses in which none is ongoing.
func asEnded(losses []fleet.Loss) []fleet.Loss {
	ended := slices.Clone(losses)
	for i := range ended {
		ended[i].Ongoing = false
	}
	return ended
}

// recordLosses stores a run's new losses. Unless all are wanted, it leaves those of a running run that may wait.
func (r *Registry) recordLosses(ctx context.Context, run *Run, all bool) error {
	updates := r.lossUpdates(run)
	if !all && run.isRunning() {
		updates = slices.DeleteFunc(updates, func(u lossUpdate) bool { return u.mayWait() })
	}
	if len(updates) == 0 {
		return nil
	}

	losses := make([]fleet.Losses, len(updates))
	for i, u := range updates {
		losses[i] = u.losses
	}
	if err := r.Record(ctx, losses); err != nil {
		return err
	}
	for _, u := range updates {
		u.part.Recorded = new(u.digest)
	}
	return nil
}

// UnrecordedLosses returns the losses of live runs that are newer than those in the books.
func (r *Registry) UnrecordedLosses(ctx context.Context) []fleet.Losses {
	_ = r.ensureRecovered(ctx) // Tick reports the error.
	var losses []fleet.Losses
	for _, e := range r.entries() {
		losses = append(losses, r.unrecordedLosses(ctx, e)...)
	}
	return losses
}

func (r *Registry) unrecordedLosses(ctx context.Context, e *entry) []fleet.Losses {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if !e.isLoaded {
		return nil
	}
	var losses []fleet.Losses
	for _, run := range r.currentRuns(ctx, e) {
		for _, u := range r.lossUpdates(run) {
			losses = append(losses, u.losses)
		}
	}
	return losses
}
