package runs

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
)

// replayMargin is how far before a part's latest saved line the table of steps is read, for ranks that lag.
const replayMargin = 2 * fleet.Minute

// ensureRecovered brings the runs that were running at the last save up to date from the table of steps, unless
// that was done already. Until it has succeeded, nothing else may use the runs.
func (r *Registry) ensureRecovered(ctx context.Context) error {
	if r.isRecovered.Load() {
		return nil
	}
	r.recoveryMutex.Lock()
	defer r.recoveryMutex.Unlock()
	if !r.isRecovered.Load() && r.Samples != nil {
		if err := r.recoverRuns(ctx); err != nil {
			return err
		}
	}
	r.isRecovered.Store(true)
	return nil
}

func (r *Registry) recoverRuns(ctx context.Context) error {
	entries, err := r.loadInterrupted(ctx)
	if err != nil {
		return err
	}

	err = r.replay(ctx, entries)
	if errors.As(err, new(store.Damage)) {
		// Trying again would not help, and would keep every run out of use.
		r.Log.Error("the verdicts of runs lack some steps from before the restart", "error", err)
	} else if err != nil {
		return err
	}

	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, e := range entries {
		e.needsSave = true
		r.byName[e.name] = e
	}
	return nil
}

// loadInterrupted returns the entries with parts that may have had more lines after their last save.
func (r *Registry) loadInterrupted(ctx context.Context) ([]*entry, error) {
	stored, err := r.readAllReports(ctx)
	if err != nil {
		return nil, err
	}
	var entries []*entry
	for _, reports := range stored {
		if !slices.ContainsFunc(reports, (*Run).isRunning) {
			continue
		}
		e := &entry{name: reports[0].Run}
		if err := r.load(ctx, e); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(e.parts, func(p *part) bool { return p.Replay }) {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// partKey is how the tags of a row of the table name its part.
type partKey struct{ run, origin, attempt string }

func partKeyOf(tags []sample.Tag) partKey {
	return partKey{
		run:     sample.TagOf(tags, runTag),
		origin:  sample.TagOf(tags, originTag),
		attempt: sample.TagOf(tags, attemptTag),
	}
}

// replay adds the rows of the table of steps to the parts that are marked for it. A step that a part already has
// counts only once.
func (r *Registry) replay(ctx context.Context, entries []*entry) error {
	if len(entries) == 0 {
		return nil
	}

	type target struct {
		part *part
		from int64 // in the table's nanoseconds
	}
	targets := map[partKey]*target{}
	scan := store.Scan{
		Table:  sample.StepsTable,
		Fields: lineColumns(),
		From:   sample.MaxTime,
		To:     sample.MaxTime,
		Series: func(tags []sample.Tag) bool { return targets[partKeyOf(tags)] != nil },
	}
	for _, e := range entries {
		for _, p := range e.parts {
			if !p.Replay {
				continue
			}
			key := partKey{run: e.name, origin: p.Origin, attempt: strconv.FormatInt(p.Attempt, 10)}
			from := int64(p.Latest.Add(-replayMargin)) * sample.Millisecond
			targets[key] = &target{part: p, from: from}
			scan.From = min(scan.From, from)
		}
	}

	return r.Samples.Scan(ctx, fleet.AllAccounts(), scan, func(row *sample.Row) error {
		t := targets[partKeyOf(row.Tags)]
		if t == nil || row.Time < t.from {
			return nil
		}
		line, err := lineOf(row)
		if err != nil {
			return nil //nolint:nilerr // Any shipper can write to the table, and such a row is not a step.
		}
		return t.part.add(line)
	})
}
