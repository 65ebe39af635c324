package runs

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// Batch is the lines of one request. It must be closed.
type Batch struct {
	// NotInTable must be set if some of the lines did not get into the table of steps.
	NotInTable bool
	// IsImport must be set before the first line if the lines are those of a file.
	IsImport bool

	registry *Registry
	held     map[string]*heldEntry
	lines    int
}

// heldEntry is an entry to which a batch has added lines.
type heldEntry struct {
	*entry
	// countsAsFile is set if the batch is counted in the entry's openFiles.
	countsAsFile bool
	// lastLine is the entry's linesAdded after the batch's last step or exit.
	lastLine int64
	// isAtRisk is set if recovery from a crash would not find one of those lines.
	isAtRisk bool
}

// fileLines is more lines than a hook sends at a time.
const fileLines = 1024

// Refusal is the error for a line that a run cannot take. Any other error of Add is the server's fault.
type Refusal struct{ error }

// Begin starts a batch.
func (r *Registry) Begin() *Batch {
	return &Batch{registry: r, held: map[string]*heldEntry{}}
}

// Add takes a line that has passed its Check and has a time. It returns the origin of the line's part.
func (b *Batch) Add(ctx context.Context, line *step.Line) (origin string, _ error) {
	r := b.registry
	now := r.Now()
	at := fleet.Time(line.Time)
	// A rank's times are compared only with each other, so its clock may be further off than a scheduler's.
	if at > fleet.At(now).Add(fleet.Day) {
		return "", Refusal{fleet.FutureError{Field: "ts_ms", Time: at}}
	}

	e, err := b.hold(ctx, line.Run)
	if err != nil {
		return "", err
	}
	e.mutex.Lock()
	defer e.mutex.Unlock()

	b.countLine(e)
	if r.bytes.Load() > maxBytes {
		return "", ErrFull
	}
	if err := r.load(ctx, e.entry); err != nil {
		return "", err
	}

	p, err := r.partFor(e.entry, line)
	if err != nil {
		return "", Refusal{err}
	}
	if err := p.add(line); err != nil {
		return "", Refusal{err}
	}
	if b.IsImport {
		p.sums.ExpectFiles()
	}
	p.Heard = now
	e.needsSave = true
	e.isJudged = false
	e.linesAdded++

	// A heartbeat is in no table, but it need not be saved either, since the next one takes its place.
	if line.Kind != step.Heartbeat {
		e.lastLine = e.linesAdded
		e.isAtRisk = e.isAtRisk || at < p.replayFrom
	}
	return p.Origin, nil
}

// hold returns the entry of a name, and keeps it in memory until the batch is closed.
func (b *Batch) hold(ctx context.Context, name string) (*heldEntry, error) {
	if held := b.held[name]; held != nil {
		return held, nil
	}
	if err := b.registry.ensureRecovered(ctx); err != nil {
		return nil, err
	}
	e, err := b.registry.hold(name)
	if err != nil {
		return nil, err
	}
	b.held[name] = &heldEntry{entry: e}
	return b.held[name], nil
}

// countLine notices when the batch is so long that it must be a file, and then keeps the entry's size up to date.
func (b *Batch) countLine(e *heldEntry) {
	b.lines++
	if b.lines%fileLines != 0 || !e.isLoaded {
		return
	}
	b.registry.updateSize(e.entry)
	if !e.countsAsFile {
		e.countsAsFile = true
		e.openFiles.Add(1)
	}
}

// partFor returns the part of an entry that a line belongs to, and adds one if the line begins it.
func (r *Registry) partFor(e *entry, line *step.Line) (*part, error) {
	if p := r.findPart(e.parts, line); p != nil {
		return p, nil
	}

	p := newPart(line, r.Rules)
	parts := append(e.parts, p) //nolint:gocritic // It becomes e.parts unless it is too long.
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
// steps has them. It also flushes the batch's runs that are due.
func (b *Batch) Close(ctx context.Context) error {
	for _, e := range b.held {
		if e.countsAsFile {
			e.openFiles.Add(-1)
		}
	}

	var err error
	for _, e := range b.held {
		err = errors.Join(err, b.flush(ctx, e))
		b.registry.release(e.entry)
	}
	clear(b.held)
	return err
}

func (b *Batch) flush(ctx context.Context, e *heldEntry) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()

	// Another batch may have saved these lines while this one waited for the mutex.
	isSaved := e.linesSaved >= e.lastLine
	if (e.isAtRisk || b.NotInTable) && !isSaved {
		return b.registry.flush(ctx, e.entry, atOnce)
	}
	return b.registry.flush(ctx, e.entry, whenDue)
}
