// Package runs keeps the training runs of a server: live ones in memory, and all in the books.
package runs

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Options configure a Registry.
type Options struct {
	Books store.Books
	// Samples has the table of steps. It is nil in a build with no sample store.
	Samples store.Samples
	Rules   diagnose.Rules
	Zone    *time.Location
	Now     func() time.Time
	Log     *slog.Logger
	// Accounts returns that of each part's jobs, or "" if it is not known.
	Accounts func([]Part) []string
	// Prices returns those of a part's job, or else of a model.
	Prices func(ctx context.Context, part Part, model string) diagnose.Options
	// Explain adds what agents saw of the culprits.
	Explain func(context.Context, *diagnose.Report)
	// Announce is told when a verdict has changed.
	Announce func(context.Context, *diagnose.Standing) error
	// Record keeps what attempts have lost.
	Record func(context.Context, []fleet.Losses) error
}

const (
	// A run that sends nothing is silent after silentAfter, and leaves memory after forgetAfter.
	silentAfter = 30 * time.Second
	forgetAfter = 5 * time.Minute
	maxLive     = 5000
	maxBytes    = 1 << 30
)

// ErrFull says that the live runs take all the memory that they may.
var ErrFull = errors.New("there are more live runs, or more steps waiting for their other ranks, than the server holds; try again later")

// Registry is safe for concurrent use.
type Registry struct {
	Options
	bytes atomic.Int64
	mutex sync.Mutex
	live  map[string]*entry
	swept time.Time // only Tick uses it, and not with last

	recovering sync.Mutex
	recovered  atomic.Bool
}

// entry is all the runs of one name.
type entry struct {
	name    string
	writers int          // guarded by the registry's mutex
	files   atomic.Int32 // those of them that have many lines
	latest  atomic.Pointer[[]*Run]

	mutex sync.Mutex
	parts []*part
	// past are the last reports of the runs whose parts were dropped for their age.
	past []*Run
	// judged is set while latest covers every line.
	loaded, unsaved, judged bool
	// added counts the lines, of which the books have the first saved.
	added, saved int64
	size         int64
	// restUntil keeps judging and saving to a small part of the server's time.
	restUntil time.Time
}

// New returns one with no live runs. Those in the books are loaded when they are next heard of.
func New(options Options) *Registry { return &Registry{Options: options, live: map[string]*entry{}} }

func (r *Registry) entries() []*entry {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Collect(maps.Values(r.live))
}

// hold returns the entry of a name, which stays in memory until it is released.
func (r *Registry) hold(name string) (*entry, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.live[name] == nil {
		if len(r.live) >= maxLive {
			return nil, ErrFull
		}
		r.live[name] = &entry{name: name}
	}
	r.live[name].writers++
	return r.live[name], nil
}

func (r *Registry) release(e *entry) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	e.writers--
}

// Tick does what is due. With last, it saves all; without, it is for one goroutine only.
func (r *Registry) Tick(ctx context.Context, last bool) {
	var err error
	how := atLast
	if !last {
		how = whenDue
		err = r.recover(ctx)
	}
	for _, e := range r.entries() {
		e.mutex.Lock()
		err = errors.Join(err, r.tend(ctx, e, how))
		e.mutex.Unlock()
		r.forget(e)
	}
	if now := r.Now(); !last && now.Sub(r.swept) > time.Hour {
		r.swept = now
		err = errors.Join(err, r.sweep(ctx))
	}
	if err != nil && ctx.Err() == nil {
		r.Log.Error("training runs were not saved; it is tried again", "error", err)
	}
}

func (r *Registry) forget(e *entry) {
	if !e.mutex.TryLock() {
		return
	}
	defer e.mutex.Unlock()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	isRecent := func(p *part) bool { return r.Now().Sub(p.Heard) <= forgetAfter }
	if e.writers == 0 && !e.unsaved && !slices.ContainsFunc(e.parts, isRecent) && r.live[e.name] == e {
		delete(r.live, e.name)
		r.bytes.Add(-e.size)
	}
}

// urgency says when an entry is to be saved.
type urgency int

const (
	whenDue urgency = iota
	atOnce
	atLast // with all its losses, however little they have grown
)

// tend judges the runs of an entry, tells what is new of them, and saves them. The caller holds its mutex.
func (r *Registry) tend(ctx context.Context, e *entry, how urgency) error {
	began := time.Now()
	if !e.loaded || len(e.parts) == 0 || how == whenDue && began.Before(e.restUntil) {
		return nil
	}
	groups := r.groupsOf(e.parts)
	if how == whenDue && !e.unsaved && r.isCurrent(e, groups) {
		return nil
	}

	// A file that is under way may yet bring other ranks' lines for the same steps.
	if e.files.Load() == 0 || e.size > maxBytes/2 {
		r.settle(groups)
	}
	r.resize(e)
	runs := r.judgeAll(ctx, e, groups)
	e.unsaved = true // until it is, whatever fails below

	for i, run := range runs {
		if err := r.recordLosses(ctx, run, how == atLast); err != nil {
			return err
		}
		latest := groups[i].last()
		if mark := markOf(&run.Standing); mark != latest.Announced {
			explained := run.Standing // others may be reading the original
			r.Explain(ctx, &explained.Report)
			if err := r.Announce(ctx, &explained); err != nil {
				return err
			}
			latest.Announced = mark
			runs = slices.Clone(runs)
			runs[i] = &Run{Standing: explained, Parts: run.Parts, Kept: true, parts: run.parts, Monitor: run.Monitor}
			e.latest.Store(new(runs))
		}
	}
	if err := r.save(ctx, e, runs); err != nil {
		return err
	}
	e.unsaved = false
	e.restUntil = began.Add(max(20*time.Since(began), time.Second/2))
	return nil
}

// settle sums up the steps that every rank is past, and all those of attempts that are long over.
func (r *Registry) settle(groups []group) {
	for _, g := range groups {
		for i, p := range g.parts {
			// With no account, the later attempts may turn out to be another run's.
			isOver := i < len(g.parts)-2 && (g.account != "" || r.Now().Sub(p.Heard) > silentAfter)
			before := p.sums.Size()
			if isOver {
				p.sums.SettleAll()
			} else {
				p.sums.Settle()
			}
			p.changed = p.changed || p.sums.Size() != before
		}
	}
}

func (r *Registry) resize(e *entry) {
	var size int64
	for _, p := range e.parts {
		size += int64(p.sums.Size())
	}
	r.bytes.Add(size - e.size)
	e.size = size
}
