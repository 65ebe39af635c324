package runs

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// The books have each run's last report for good, and for keepState what is needed to go on with it.
const (
	reportPrefix = "run-report/"
	keepState    = 30 * 24 * time.Hour
)

func reportKey(name string) string { return reportPrefix + url.PathEscape(name) + "/" }
func stateKey(name string) string  { return "run-state/" + url.PathEscape(name) + "/" }

// These two are what the books have under a name. Their JSON is stored.
type (
	storedState struct {
		Parts []*part `json:"parts"`
	}
	storedReports struct {
		Runs []*Run `json:"runs"`
	}
)

// load reads an entry from the books, unless that was done. The caller holds its mutex.
func (r *Registry) load(ctx context.Context, e *entry) error {
	if e.loaded {
		return nil
	}
	states, errStates := r.Books.States(ctx, stateKey(e.name))
	reports, errReports := r.reports(ctx, reportKey(e.name))
	if err := errors.Join(errStates, errReports); err != nil {
		return err
	}

	var parts []*part
	if len(states) > 0 {
		var err error
		if parts, err = r.decodeParts(states[0]); err != nil {
			return err
		}
	}
	e.parts = parts
	e.past = slices.DeleteFunc(slices.Concat(reports...), func(run *Run) bool { return run.Kept && len(parts) > 0 })
	for _, run := range e.past {
		run.Kept = false
	}
	e.loaded = true
	return nil
}

func (r *Registry) decodeParts(body []byte) (_ []*part, err error) {
	var state storedState
	if err := json.Unmarshal(body, &state); err != nil {
		return nil, err
	}
	if state.Parts == nil {
		return r.upgradeState(body)
	}
	for _, p := range state.Parts {
		if p.sums, err = diagnose.Load(p.Saved, r.Rules); err != nil {
			return nil, err
		}
		p.replayFrom = fleet.Forever
	}
	return state.Parts, nil
}

// reports returns the runs of each name that starts with a prefix, as they were saved.
func (r *Registry) reports(ctx context.Context, prefix string) (all [][]*Run, _ error) {
	bodies, err := r.Books.States(ctx, prefix)
	for _, body := range bodies {
		var reports storedReports
		err := json.Unmarshal(body, &reports)
		if err == nil && reports.Runs == nil {
			reports.Runs, err = upgradeReport(body)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, reports.Runs)
	}
	return all, err
}

// save needs the entry's mutex, and its runs as they are now.
func (r *Registry) save(ctx context.Context, e *entry, runs []*Run) (err error) {
	for _, run := range runs {
		for _, p := range run.parts {
			p.Replay = r.Samples != nil && run.State == diagnose.Running && r.Now().Sub(p.Heard) <= silentAfter
			p.replayFrom = fleet.Forever // until the books say so too
			if p.changed {
				if p.Saved, err = p.sums.Save(); err != nil {
					return err
				}
				p.changed = false
			}
		}
	}
	if err := r.saveParts(ctx, e.name, e.parts); err != nil {
		return err
	}
	if err := r.saveJSON(ctx, reportKey(e.name), storedReports{r.withPast(runs, e.past)}); err != nil {
		return err
	}

	e.saved = e.added
	for _, p := range e.parts {
		if p.Replay {
			p.replayFrom = p.Latest.Add(-replayMargin)
		}
	}
	return nil
}

func (r *Registry) saveParts(ctx context.Context, name string, parts []*part) error {
	if len(parts) == 0 {
		return r.Books.SetState(ctx, stateKey(name), nil)
	}
	return r.saveJSON(ctx, stateKey(name), storedState{parts})
}

func (r *Registry) saveJSON(ctx context.Context, key string, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return r.Books.SetState(ctx, key, body)
}

// sweep keeps only the reports of the runs that have not been heard for keepState.
func (r *Registry) sweep(ctx context.Context) error {
	stored, err := r.reports(ctx, reportPrefix)
	if err != nil {
		return err
	}
	for _, named := range stored {
		if slices.ContainsFunc(named, r.isOld) {
			if err := r.withEntry(ctx, named[0].Run, func(e *entry) error { return r.dropOld(ctx, e) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Registry) isOld(run *Run) bool { return run.Kept && r.Now().Sub(run.heard()) > keepState }

// withEntry does work on an entry that is loaded, under its mutex.
func (r *Registry) withEntry(ctx context.Context, name string, work func(*entry) error) error {
	e, err := r.hold(name)
	if err != nil {
		return err
	}
	defer r.forget(e)
	defer r.release(e)
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if err := r.load(ctx, e); err != nil {
		return err
	}
	return work(e)
}

// dropOld saves the reports first, so that a crash loses none.
func (r *Registry) dropOld(ctx context.Context, e *entry) error {
	var kept []*Run
	var parts []*part
	past := slices.Clone(e.past)
	for _, g := range r.groupsOf(e.parts) {
		run := r.judge(ctx, g, nil)
		if r.isOld(run) {
			run.Kept, run.parts, run.Monitor = false, nil, nil
			past = append(past, run)
		} else {
			kept = append(kept, run)
			parts = append(parts, g.parts...)
		}
	}
	if err := r.saveJSON(ctx, reportKey(e.name), storedReports{r.withPast(kept, past)}); err != nil {
		return err
	}
	e.parts, e.past = parts, past
	e.latest.Store(&kept)
	r.resize(e)
	return r.save(ctx, e, kept)
}
