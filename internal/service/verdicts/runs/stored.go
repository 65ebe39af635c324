package runs

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// The books have two records for each name. Their JSON is stored.
type (
	// storedState has what is needed to go on with the runs of a name. It is kept for keepState.
	storedState struct {
		Parts []*part `json:"parts"`
	}
	// storedReports has the last report of each run of a name. It is kept for good.
	storedReports struct {
		Runs []*Run `json:"runs"`
	}
)

// The records are written with their types, and read as bytes since they may be in an older form (see upgrade.go).
var (
	stateRecords     = store.Collection[storedState]{Kind: store.KindRunStates}
	rawStateRecords  = store.Collection[[]byte]{Kind: store.KindRunStates}
	reportRecords    = store.Collection[storedReports]{Kind: store.KindRunReports}
	rawReportRecords = store.Collection[[]byte]{Kind: store.KindRunReports}
)

// recordKey returns the key of a name's records. It ends with the only slash in it, so it is no other key's prefix.
func recordKey(name string) string { return url.PathEscape(name) + "/" }

// load reads an entry from the books, unless that was done already. The caller holds its mutex.
func (r *Registry) load(ctx context.Context, e *entry) error {
	if e.isLoaded {
		return nil
	}
	parts, err := r.readParts(ctx, e.name)
	if err != nil {
		return err
	}
	reports, err := r.readReports(ctx, recordKey(e.name))
	if err != nil {
		return err
	}

	// The runs that still have their parts are judged again from those. The others live on as reports.
	var expired []*Run
	for _, run := range slices.Concat(reports...) {
		if !run.Kept || len(parts) == 0 {
			run.Kept = false
			expired = append(expired, run)
		}
	}
	e.parts = parts
	e.expired = expired
	e.isLoaded = true
	return nil
}

func (r *Registry) readParts(ctx context.Context, name string) ([]*part, error) {
	bodies, err := rawStateRecords.WithPrefix(ctx, r.Books, recordKey(name))
	if err != nil || len(bodies) == 0 {
		return nil, err
	}
	var state storedState
	if err := json.Unmarshal(bodies[0], &state); err != nil {
		return nil, err
	}
	if state.Parts == nil {
		return upgradeState(bodies[0], r.Rules)
	}

	for _, p := range state.Parts {
		p.sums, err = diagnose.Load(p.EncodedSums, r.Rules)
		if err != nil {
			return nil, err
		}
		p.replayFrom = fleet.Forever
	}
	return state.Parts, nil
}

// readAllReports returns a list for each name, with its runs as they were saved.
func (r *Registry) readAllReports(ctx context.Context) ([][]*Run, error) {
	return r.readReports(ctx, "")
}

func (r *Registry) readReports(ctx context.Context, keyPrefix string) ([][]*Run, error) {
	bodies, err := rawReportRecords.WithPrefix(ctx, r.Books, keyPrefix)
	if err != nil {
		return nil, err
	}
	all := make([][]*Run, len(bodies))
	for i, body := range bodies {
		all[i], err = decodeReports(body)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func decodeReports(body []byte) ([]*Run, error) {
	var reports storedReports
	if err := json.Unmarshal(body, &reports); err != nil {
		return nil, err
	}
	if reports.Runs == nil {
		return upgradeReport(body)
	}
	return reports.Runs, nil
}

// save stores an entry's parts, and its runs as they were just judged. The caller holds its mutex.
func (r *Registry) save(ctx context.Context, e *entry, runs []*Run) error {
	for _, run := range runs {
		for _, p := range run.liveParts {
			p.Replay = r.Samples != nil && run.isRunning() && r.since(p.Heard) <= silentAfter
			p.replayFrom = fleet.Forever // No line is safe until the books have the new value of Replay.
			if err := p.encodeSums(); err != nil {
				return err
			}
		}
	}
	if err := r.writeParts(ctx, e.name, e.parts); err != nil {
		return err
	}
	if err := r.writeReports(ctx, e.name, runs, e.expired); err != nil {
		return err
	}

	e.linesSaved = e.linesAdded
	for _, p := range e.parts {
		if p.Replay {
			p.replayFrom = p.Latest.Add(-replayMargin)
		}
	}
	return nil
}

// encodeSums brings EncodedSums up to date.
func (p *part) encodeSums() error {
	if !p.sumsChanged {
		return nil
	}
	encoded, err := p.sums.Save()
	if err != nil {
		return err
	}
	p.EncodedSums = encoded
	p.sumsChanged = false
	return nil
}

func (r *Registry) writeParts(ctx context.Context, name string, parts []*part) error {
	if len(parts) == 0 {
		return stateRecords.Delete(ctx, r.Books, recordKey(name))
	}
	return stateRecords.Put(ctx, r.Books, recordKey(name), storedState{Parts: parts})
}

func (r *Registry) writeReports(ctx context.Context, name string, current, expired []*Run) error {
	return reportRecords.Put(ctx, r.Books, recordKey(name), storedReports{Runs: r.withExpired(current, expired)})
}
