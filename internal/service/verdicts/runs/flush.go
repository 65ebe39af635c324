package runs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/training/diagnose"
)

// urgency says when an entry is to be flushed.
type urgency int

const (
	// whenDue flushes it if something has changed, and the last flush was not too recent.
	whenDue urgency = iota
	atOnce
	// withAllLosses is atOnce, and also records the losses that have only grown a little.
	withAllLosses
)

// Flushes of an entry start at least minFlushInterval apart, and flushIntervalFactor times as far apart as the
// last one took. That keeps even a very large run to a small part of the server's time.
const (
	minFlushInterval    = time.Second / 2
	flushIntervalFactor = 20
)

func (r *Registry) flushAll(ctx context.Context, when urgency) error {
	var err error
	for _, e := range r.entries() {
		e.mutex.Lock()
		err = errors.Join(err, r.flush(ctx, e, when))
		e.mutex.Unlock()
		r.forgetIfIdle(e)
	}
	return err
}

// flush judges the runs of an entry, records their losses, announces new verdicts, and saves them.
// The caller holds the entry's mutex.
func (r *Registry) flush(ctx context.Context, e *entry, when urgency) error {
	// This measures the server's own work, so it uses the real clock and not r.Now.
	began := time.Now()
	if !e.isLoaded || len(e.parts) == 0 {
		return nil
	}
	if when == whenDue && began.Before(e.nextFlush) {
		return nil
	}
	groups := r.groupsOf(e.parts)
	if when == whenDue && !e.needsSave && r.latestMatches(e, groups) {
		return nil
	}

	// A file that is still being read may bring other ranks' lines for the same steps, so the steps stay open
	// for as long as memory allows.
	if e.openFiles.Load() == 0 || e.size > maxBytes/2 {
		r.settle(groups)
	}
	r.updateSize(e)
	runs := r.judgeEntry(ctx, e, groups)

	// If anything below fails, the next flush tries again.
	e.needsSave = true
	for i, run := range runs {
		if err := r.recordLosses(ctx, run, when == withAllLosses); err != nil {
			return err
		}
		if run.isAnnounced() {
			continue
		}
		explained, err := r.announce(ctx, run)
		if err != nil {
			return err
		}
		// Readers may be using the slice that was published, so it is replaced and not changed.
		runs = slices.Clone(runs)
		runs[i] = explained
		e.latest.Store(new(runs))
	}
	if err := r.save(ctx, e, runs); err != nil {
		return err
	}

	e.needsSave = false
	e.nextFlush = began.Add(max(flushIntervalFactor*time.Since(began), minFlushInterval))
	return nil
}

// settle sums up the steps that every rank is past, and all the steps of attempts that are long over.
func (r *Registry) settle(groups []group) {
	for _, g := range groups {
		for i, p := range g.parts {
			hasTwoSuccessors := i < len(g.parts)-2
			// With no account, the later attempts may turn out to be another run's, so the part must be silent too.
			isOver := hasTwoSuccessors && (g.account != "" || r.since(p.Heard) > silentAfter)

			sizeBefore := p.sums.Size()
			if isOver {
				p.sums.SettleAll()
			} else {
				p.sums.Settle()
			}
			if p.sums.Size() != sizeBefore {
				p.sumsChanged = true
			}
		}
	}
}

// verdictKey returns what has to change for a verdict to be announced again. It is stored.
func (run *Run) verdictKey() string {
	return fmt.Sprint(run.Attempt, run.Verdict, run.Culprits, run.State == diagnose.Finished)
}

func (run *Run) latestLivePart() *part { return run.liveParts[len(run.liveParts)-1] }

func (run *Run) isAnnounced() bool { return run.latestLivePart().Announced == run.verdictKey() }

// announce tells of a run's verdict, with what the agents saw. It returns a copy of the run with that explanation,
// since others may be reading the original.
func (r *Registry) announce(ctx context.Context, run *Run) (*Run, error) {
	explained := *run
	r.Explain(ctx, &explained.Report)
	if err := r.Announce(ctx, &explained.Standing); err != nil {
		return nil, err
	}
	run.latestLivePart().Announced = run.verdictKey()
	return &explained, nil
}
