package runs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Batch is the lines of one request. It must be closed.
type Batch struct {
	registry *Registry
	entries  map[string]*heldEntry
	lines    int
	// NotInTable is to be set if some of the lines did not get into the table of steps.
	NotInTable bool
	// IsImport is to be set before the first line, if they are those of a file.
	IsImport bool
}

type heldEntry struct {
	*entry
	isFile bool
	// last is the entry's count of lines after this batch's last step or exit.
	last int64
	// atRisk is set if a crash would lose one of those.
	atRisk bool
}

// fileLines are more than a hook sends at a time.
const fileLines = 1024

// Begin starts a batch.
func (r *Registry) Begin() *Batch { return &Batch{registry: r, entries: map[string]*heldEntry{}} }

func (b *Batch) entry(ctx context.Context, name string) (*heldEntry, error) {
	if held := b.entries[name]; held != nil {
		return held, nil
	}
	if err := b.registry.recover(ctx); err != nil {
		return nil, err
	}
	e, err := b.registry.hold(name)
	if err != nil {
		return nil, err
	}
	b.entries[name] = &heldEntry{entry: e}
	return b.entries[name], nil
}

// Refusal is a line that a run cannot take. Any other error of Add is the server's.
type Refusal struct{ error }

// Add takes a line that has passed its Check and has a time. It returns the origin of the line's part.
func (b *Batch) Add(ctx context.Context, l *step.Line) (origin string, _ error) {
	r := b.registry
	now := r.Now()
	// A rank's clock matters only beside itself, so it may be further off than a scheduler's.
	if at := fleet.Time(l.Time); at > fleet.At(now).Add(fleet.Day) {
		return "", Refusal{fleet.FutureError{Field: "ts_ms", Time: at}}
	}
	e, err := b.entry(ctx, l.Run)
	if err != nil {
		return "", err
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()

	b.lines++
	if b.lines%fileLines == 0 && e.loaded {
		r.resize(e.entry)
		if !e.isFile {
			e.isFile = true
			e.files.Add(1)
		}
	}
	if r.bytes.Load() > maxBytes {
		return "", ErrFull
	}
	if err := r.load(ctx, e.entry); err != nil {
		return "", err
	}

	p := r.partFor(e.parts, l)
	if p == nil {
		if p, err = r.beginPart(e.entry, l); err != nil {
			return "", Refusal{err}
		}
	}
	if err := p.add(l); err != nil {
		return "", Refusal{err}
	}
	if b.IsImport {
		p.sums.ExpectFiles()
	}
	p.Heard = now
	e.unsaved, e.judged = true, false
	e.added++
	// A heartbeat is in no table, and the next one takes its place.
	if l.Kind != step.Beat {
		e.last = e.added
		e.atRisk = e.atRisk || fleet.Time(l.Time) < p.replayFrom
	}
	return p.Origin, nil
}

func (r *Registry) beginPart(e *entry, l *step.Line) (*part, error) {
	p := &part{Part: partOf(l), sums: &diagnose.Run{Name: l.Run, Rules: r.Rules}, replayFrom: fleet.Forever}
	parts := append(e.parts, p) //nolint:gocritic // it becomes e.parts unless it is too long
	if len(parts) > maxPartsOfAName {
		return nil, fmt.Errorf("the runs of one name may have at most %d attempts in all", maxPartsOfAName)
	}
	if len(parts) > maxAttempts {
		for _, g := range r.groupsOf(parts) {
			if len(g.parts) > maxAttempts && slices.Contains(g.parts, p) {
				return nil, fmt.Errorf("a run may have at most %d attempts", maxAttempts)
			}
		}
	}
	e.parts = parts
	return p, nil
}

// Close returns once a crash would lose none of the batch's steps, provided that the table of
// steps has them. It also judges and saves the runs that are due for it.
func (b *Batch) Close(ctx context.Context) (err error) {
	r := b.registry
	for _, e := range b.entries {
		if e.isFile {
			e.files.Add(-1)
		}
	}
	for _, e := range b.entries {
		e.mutex.Lock()
		how := whenDue
		// Batches that wait for the mutex share one save.
		if (e.atRisk || b.NotInTable) && e.saved < e.last {
			how = atOnce
		}
		err = errors.Join(err, r.tend(ctx, e.entry, how))
		e.mutex.Unlock()
		r.release(e.entry)
	}
	clear(b.entries)
	return err
}
