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
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// SampleScanner is the part of store.Samples that a Registry needs.
type SampleScanner interface {
	Scan(ctx context.Context, scope fleet.Scope, scan store.Scan, visit func(*sample.Row) error) error
}

// Options configure a Registry.
type Options struct {
	// Books keep the runs' sums and reports.
	Books store.States
	// Samples has the table of steps. It is nil in a build with no sample store.
	Samples SampleScanner
	Rules   diagnose.Rules
	Zone    *time.Location
	Now     func() time.Time
	Log     *slog.Logger
	// Accounts returns the account of each part's jobs, or "" where it is not known.
	Accounts func([]Part) []string
	// Prices returns options with the prices of a part's job, or else with those of a GPU model.
	Prices func(ctx context.Context, part Part, model string) diagnose.Options
	// Explain adds to a report what agents saw of the culprits.
	Explain func(context.Context, *diagnose.Report)
	// Announce is called when a run's verdict has changed.
	Announce func(context.Context, *diagnose.Standing) error
	// Record stores what attempts have lost.
	Record func(context.Context, []fleet.Losses) error
}

const (
	// A run that sends nothing is silent after silentAfter, and leaves memory after forgetAfter.
	silentAfter = 30 * time.Second
	forgetAfter = 5 * time.Minute
	// These bound the entries in memory.
	maxEntries = 5000
	maxBytes   = 1 << 30
	// sweepEvery is how often the sums of old runs are dropped from the books.
	sweepEvery = time.Hour
)

// ErrFull says that the live runs take all the memory that they may.
var ErrFull = errors.New(
	"there are more live runs, or more steps waiting for their other ranks, than the server holds; try again later")

// Registry keeps the training runs of a server. It is safe for concurrent use.
type Registry struct {
	Options
	// bytes is the sum of the entries' sizes.
	bytes atomic.Int64

	mutex  sync.Mutex
	byName map[string]*entry

	// lastSweep needs no lock, since only the one goroutine that ticks uses it.
	lastSweep time.Time

	recoveryMutex sync.Mutex
	isRecovered   atomic.Bool
}

// entry is all the runs of one name.
type entry struct {
	name string
	// holders counts the users that keep the entry in memory. The registry's mutex guards it.
	holders int
	// openFiles counts the open batches that have so many lines that they must be files.
	openFiles atomic.Int32
	// latest has the runs as they were last judged, for readers that must not wait for the mutex.
	latest atomic.Pointer[[]*Run]

	// mutex guards the rest.
	mutex sync.Mutex
	// isLoaded is set once parts and expired have been read from the books.
	isLoaded bool
	parts    []*part
	// expired has the last reports of the runs whose parts were dropped for their age.
	expired []*Run
	// isJudged is set while latest covers every line.
	isJudged bool
	// needsSave is set while the books lack something.
	needsSave bool
	// linesAdded counts the lines so far, and linesSaved is that count at the last save.
	linesAdded, linesSaved int64
	// size estimates the bytes of memory that the parts take.
	size int64
	// nextFlush is the earliest time for a flush that is not urgent.
	nextFlush time.Time
}

// New returns a registry with no runs in memory. Those in the books are loaded when they are next heard of.
func New(options Options) *Registry {
	return &Registry{Options: options, byName: map[string]*entry{}}
}

// Tick flushes the runs that are due, and does the housekeeping. Only one goroutine may call it in that way.
// With saveAll, it only flushes every run, whether due or not, and any goroutine may call it.
func (r *Registry) Tick(ctx context.Context, saveAll bool) {
	var err error
	if saveAll {
		err = r.flushAll(ctx, withAllLosses)
	} else {
		errRecovery := r.ensureRecovered(ctx)
		errFlush := r.flushAll(ctx, whenDue)
		errSweep := r.sweepWhenDue(ctx)
		err = errors.Join(errRecovery, errFlush, errSweep)
	}
	if err != nil && ctx.Err() == nil {
		r.Log.Error("training runs were not saved; it is tried again", "error", err)
	}
}

func (r *Registry) entries() []*entry {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Collect(maps.Values(r.byName))
}

// hold returns the entry of a name, which stays in memory until it is released.
func (r *Registry) hold(name string) (*entry, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	e := r.byName[name]
	if e == nil {
		if len(r.byName) >= maxEntries {
			return nil, ErrFull
		}
		e = &entry{name: name}
		r.byName[name] = e
	}
	e.holders++
	return e, nil
}

func (r *Registry) release(e *entry) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	e.holders--
}

// forgetIfIdle drops an entry from memory if it is saved, unused, and has not been heard for forgetAfter.
func (r *Registry) forgetIfIdle(e *entry) {
	if !e.mutex.TryLock() {
		return
	}
	defer e.mutex.Unlock()
	r.mutex.Lock()
	defer r.mutex.Unlock()

	isRecent := func(p *part) bool { return r.since(p.Heard) <= forgetAfter }
	isIdle := e.holders == 0 && !e.needsSave && !slices.ContainsFunc(e.parts, isRecent)
	if isIdle && r.byName[e.name] == e {
		delete(r.byName, e.name)
		r.bytes.Add(-e.size)
	}
}

// updateSize measures an entry again. The caller holds its mutex.
func (r *Registry) updateSize(e *entry) {
	var size int64
	for _, p := range e.parts {
		size += int64(p.sums.Size())
	}
	r.bytes.Add(size - e.size)
	e.size = size
}

func (r *Registry) since(t time.Time) time.Duration { return r.Now().Sub(t) }
