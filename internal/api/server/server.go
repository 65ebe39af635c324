// Package server is the HTTP API over the books and the samples, and serves the
// dashboard.
package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/recorder"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/service/audit"
	"github.com/gputally/gputally/internal/service/backup"
	"github.com/gputally/gputally/internal/service/bus"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/reducer"
	"github.com/gputally/gputally/internal/service/runs"
	"github.com/gputally/gputally/internal/service/usagecache"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Options configure a Server.
type Options struct {
	Books store.Books
	// Samples is nil in a build that has no sample store.
	Samples   store.Samples
	Forwarder *forward.Forwarder
	// Preloaded, if it is set, was read under the same Accounts.
	Preloaded *Preloaded
	Zone      *time.Location // for requests that name none
	// Idle is zero for the default rules.
	Idle     activity.Rules
	Accounts accounts.Rules
	Training diagnose.Rules
	// Findings is zero for the default rules.
	Findings findings.Rules
	// CreditFaults gives accounts back what faults of hardware and drivers cost their jobs.
	CreditFaults bool
	// Settings are those of the start. Their prices and budgets are not put in force: see SetPrices and SetBudgets.
	Settings
	// Source is nil if there is nothing to reload.
	Source Source
	// NoRecorder leaves the tf_* tables of the ledger to another writer.
	NoRecorder bool
	// NoAlertTimer leaves the rules to calls of CheckAlerts, for a clock that is moved by hand.
	NoAlertTimer bool
	Hardware     recorder.Hardware
	// Provider is nil if nobody signs in.
	Provider *access.Provider
	// Backup is nil if the books are not in the data directory.
	Backup func(context.Context) (*backup.Snapshot, error)
	// Hosts are names, besides loopback ones, under which a proxy serves us.
	Hosts []string
	// Simulated marks every answer as such, and refuses records from outside the process.
	Simulated bool
	Version   string
	Log       *slog.Logger
	Now       func() time.Time
}

// Server answers requests from the books.
type Server struct {
	Options
	records *records
	imports chan struct{} // a slot for each file being read
	reads   chan struct{} // and for each answer from the samples
	uploads atomic.Int64

	settings atomic.Pointer[Settings]
	keys     *access.Keyring
	guesses  access.Guesses
	audit    *audit.Log

	bus *bus.Bus
	// ownBus is for readers who are limited to accounts, so that no mistake in a topic shows them the rest.
	ownBus    *bus.Bus
	intake    *ingest.Intake
	reducer   *reducer.Reducer // nil with no sample store
	registry  *prometheus.Registry
	refused   *prometheus.CounterVec
	totals    totals
	recording recording
	runs      *runs.Registry
	placed    placedJobs
	usage     *usagecache.Cache
	periods   periods

	hasRememberedGPUs atomic.Bool
	// recordingFile is held from comparing a file with the books to having added it to them.
	recordingFile  sync.Mutex
	settingPrices  sync.Mutex
	settingBudgets sync.Mutex
	alerts         *alert.Engine
	checking       sync.Mutex // held while its rules are checked
}

// New returns a server that is not yet listening.
func New(ctx context.Context, options Options) (_ *Server, err error) {
	options.Idle, options.Findings = cmp.Or(options.Idle, activity.DefaultRules), cmp.Or(options.Findings, findings.DefaultRules)
	s := &Server{
		Options: options, imports: make(chan struct{}, maxImports), reads: make(chan struct{}, maxReads),
		bus: new(bus.Bus), ownBus: new(bus.Bus), registry: prometheus.NewRegistry(), audit: &audit.Log{Books: options.Books, Now: options.Now, Copy: options.Log},
	}
	if s.keys, err = access.Open(ctx, s.Books, s.Now); err != nil {
		return nil, fmt.Errorf("reading the books: %w", err)
	}
	s.keys.Configure(s.Access)
	s.settings.Store(&options.Settings)
	s.records = &records{replica: replica{books: s.Books, rules: s.Accounts}, now: s.now, unscheduled: unscheduled{books: s.Books}, pinned: map[int64]*fleet.Fleet{}}
	if s.NoRecorder = s.NoRecorder || s.Samples == nil; !s.NoRecorder {
		if s.recording, err = loadRecording(ctx, s.Books); err != nil {
			return nil, fmt.Errorf("reading the books: %w", err)
		}
		for _, pass := range s.recording.passes() {
			s.records.pins = append(s.records.pins, pass.Position)
		}
	}
	if err := s.upgrade(ctx); err != nil {
		return nil, fmt.Errorf("upgrading the books: %w", err)
	}
	s.records.adopt(ctx, s.Preloaded)
	if s.periods.books, err = readBilling(ctx, s.Books); err != nil {
		return nil, fmt.Errorf("reading the books: %w", err)
	}
	s.usage = &usagecache.Cache{Books: s.Books, Rules: s.Idle, Now: s.now}
	if s.Samples != nil {
		saved := func(hours []activity.Hour) {
			s.usage.Saved(hours)
			s.records.unscheduled.saved(hours)
		}
		s.reducer, err = reducer.New(ctx, reducer.Options{Books: s.Books, Samples: s.Samples, Rules: s.Idle, Now: s.Now, Log: s.Log, Saved: saved})
		if s.Samples = s.reducer; err != nil {
			return nil, fmt.Errorf("reading the books: %w", err)
		}
	}
	s.intake = ingest.New(s.Samples, s.Forwarder, s.bus, s.Now, s.registry)
	s.runs = s.newRuns()
	if err := s.tryRules(ctx, s.Alerts.Rules); err != nil {
		return nil, err
	} else if s.alerts, err = alert.Open(ctx, s.Alerts, s.Books, s.Now, s.Log); err != nil {
		return nil, fmt.Errorf("reading the books: %w", err)
	}
	s.registerMetrics()
	return s, nil
}

// Store keeps rows that this process itself made.
func (s *Server) Store(ctx context.Context, rows []sample.Row) error {
	write := s.intake.Begin(ctx, ingest.Local)
	defer write.Close()
	for i := range rows {
		if err := write.Add(&rows[i]); err != nil {
			return err
		}
	}
	return write.Flush()
}

// work starts what is done in the background until ctx ends.
func (s *Server) work(ctx context.Context, background *sync.WaitGroup) {
	background.Go(func() { s.tendRuns(ctx) })
	background.Go(func() { s.watchAlerts(ctx) })
	background.Go(func() { s.alerts.Deliver(ctx) })
	if s.reducer != nil {
		background.Go(func() { s.reducer.Run(ctx) })
	}
	if !s.NoRecorder {
		background.Go(func() { s.runRecorder(ctx) })
	}
}

// Handler returns every route, behind the guard for a listener that is, or is
// not, on loopback.
func (s *Server) Handler(loopback bool) http.Handler {
	guarded := &guard{s, loopback, s.writeRoutes(), s.routes()}
	if s.Simulated {
		return markSimulated(guarded)
	}
	return guarded
}

// failure logs an error of ours, and words it for the client.
func (s *Server) failure(ctx context.Context, doing string, err error) error {
	switch {
	case errors.As(err, new(access.Forbidden)):
		return huma.Error403Forbidden(err.Error())
	case errors.Is(err, store.ErrUnavailable) || errors.Is(err, store.ErrFull):
		return tryLater(huma.Error503ServiceUnavailable(doing + " failed: " + err.Error()))
	case ctx.Err() == nil:
		s.Log.Error(doing, "error", err)
	}
	return huma.Error500InternalServerError(doing + " failed, and nothing was changed: " + err.Error())
}

// sourceOf says who sent the records of a request. With no request, they are the server's own.
func (s *Server) sourceOf(ctx context.Context) store.Source {
	return store.Source{Sender: cmp.Or(callerOf(ctx).String(), store.TheServer), Received: s.now()}
}

func (s *Server) now() fleet.Time { return fleet.At(s.Now()) }
