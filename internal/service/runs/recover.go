package runs

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Saving a large run after every request would take most of a core. So a running run is saved now
// and then, and after a crash the steps that came since are read back from the table of steps.
// A line that would not be found there is saved before it is acknowledged.

// replayMargin is how far before a part's latest saved line the table is read, for ranks that lag.
const replayMargin = 2 * fleet.Minute

// partKey is how a row of the table names its part.
type partKey struct{ run, origin, attempt string }

// recover does that once. Until it has, nothing else may use the runs.
func (r *Registry) recover(ctx context.Context) error {
	if r.recovered.Load() {
		return nil
	}
	r.recovering.Lock()
	defer r.recovering.Unlock()
	if r.recovered.Load() || r.Samples == nil {
		r.recovered.Store(true)
		return nil
	}

	stored, err := r.reports(ctx, reportPrefix)
	if err != nil {
		return err
	}
	var entries []*entry
	parts := map[partKey]*part{}
	for _, named := range stored {
		if !slices.ContainsFunc(named, func(run *Run) bool { return run.State == diagnose.Running }) {
			continue
		}
		e := &entry{name: named[0].Run}
		if err := r.load(ctx, e); err != nil {
			return err
		}
		for _, p := range e.parts {
			if p.Replay {
				parts[partKey{e.name, p.Origin, strconv.FormatInt(p.Attempt, 10)}] = p
				e.unsaved = true
			}
		}
		if e.unsaved {
			entries = append(entries, e)
		}
	}

	err = r.replay(ctx, parts)
	if errors.As(err, new(store.Damage)) {
		r.Log.Error("the verdicts of runs lack some steps from before the restart", "error", err)
	} else if err != nil {
		return err
	}

	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, e := range entries {
		r.live[e.name] = e
	}
	r.recovered.Store(true)
	return nil
}

func (r *Registry) replay(ctx context.Context, parts map[partKey]*part) error {
	if len(parts) == 0 {
		return nil
	}
	from := map[*part]int64{}
	scan := store.Scan{Table: sample.StepsTable, Fields: lineColumns(), From: sample.MaxTime, To: sample.MaxTime}
	for _, p := range parts {
		from[p] = int64(p.Latest.Add(-replayMargin)) * sample.Millisecond
		scan.From = min(scan.From, from[p])
	}
	partWith := func(tags []sample.Tag) *part {
		return parts[partKey{sample.TagOf(tags, "run"), sample.TagOf(tags, "origin"), sample.TagOf(tags, "attempt")}]
	}
	scan.Series = func(tags []sample.Tag) bool { return partWith(tags) != nil }

	return r.Samples.Scan(ctx, fleet.AllAccounts(), scan, func(row *sample.Row) error {
		p := partWith(row.Tags)
		if p == nil || row.Time < from[p] {
			return nil
		}
		l, err := lineOf(row)
		if err != nil {
			return nil //nolint:nilerr // any shipper can write to the table, and such a row is no step
		}
		return p.add(l)
	})
}
