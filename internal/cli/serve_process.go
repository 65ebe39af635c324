package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/delivery/outbox"
	"github.com/gputally/gputally/internal/service/backup"
	"github.com/gputally/gputally/internal/service/reducer"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/postgres"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// serving is what a server's process keeps from one term as the leader to the next. With
// embedded books it has one term.
type serving struct {
	*settings
	options        server.Options // but for the stores, and what can be reloaded
	reloader       *reloader      // nil in a demo
	demo           *sim.Demo
	database       *postgres.Database // nil if the books are in the data directory
	tls            *tls.Config
	noAgent        bool
	stderr         io.Writer
	listener       net.Listener
	ownGPUs        agent.Options
	startFollowing func(context.Context, follow.Link) (stop func())
	current        currentSamples
	leading        atomic.Pointer[server.Server]
	hasLed         bool
}

func (p *serving) scheme() string {
	return map[bool]string{true: "http://", false: "https://"}[p.tls == nil]
}

func (p *serving) run(ctx context.Context) (err error) {
	database := p.database
	if p.reloader != nil {
		p.options.Source = p.reloader
		defer p.reloadOnHangUp(ctx)()
	}
	var books *sqlite.Books
	var directory io.Closer
	var front *server.Front
	if database == nil {
		front = server.Loading(p.listener, p.options.Log)
		defer front.Close()
		books, err = sqlite.Open(ctx, p.Data)
		directory = books
	} else {
		directory, err = sqlite.Reserve(p.Data)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, directory.Close()) }()
	if err := backup.RemoveLeftovers(p.Data); err != nil {
		p.options.Log.Warn("what a backup left behind was not removed", "error", err)
	}
	if p.options.Forwarder, err = forward.Start(ctx, filepath.Join(p.Data, "forward"), p.Samples.Targets, p.current.retentions, p.options.Log); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.options.Forwarder.Close()) }()
	go curbCollector(ctx)
	if database != nil {
		return p.standBy(ctx, database)
	}
	p.options.Backup = func(ctx context.Context) (*backup.Snapshot, error) {
		return backup.Take(ctx, p.Data, version(), p.SamplesURL == "")
	}
	return p.lead(ctx, context.WithoutCancel(ctx), books, func(ctx, _ context.Context, api *server.Server) error {
		tell(p.stderr, p.options.Log, "gputally is serving %s%s from %s", p.scheme(), p.listener.Addr(), p.Data)
		return front.Lead(ctx, context.WithoutCancel(ctx), api)
	})
}

// lead serves until the process's ctx ends, or the term does.
func (p *serving) lead(process, term context.Context, books store.Books, answer func(ctx, term context.Context, _ *server.Server) error) (err error) {
	term, resign := context.WithCancelCause(term)
	defer resign(nil)
	ctx, cancel := context.WithCancel(process)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	options := p.options
	samples, err := p.openSamples(ctx, store.SampleOptions{Now: options.Now, Log: options.Log})
	if options.Books = books; err != nil {
		return err
	} else if samples.Samples == nil {
		options.Log.Warn(store.ErrNoSamples.Error())
	} else {
		defer func() { err = errors.Join(err, samples.Close()) }()
		if err := reducer.Pair(ctx, books, samples.identity, options.Log); err != nil {
			return err
		}
		if options.Samples = samples.Samples; p.BooksURL != "" {
			options.Samples = store.Fenced(samples.Samples, books)
		}
		if samples.owning != nil && p.BooksURL != "" {
			defer context.AfterFunc(samples.owning, func() { resign(context.Cause(samples.owning)) })()
		}
		p.current.Store(&options.Samples)
		defer p.current.Store(nil)
	}
	api, err := p.begin(ctx, options)
	if err != nil {
		return err
	}
	p.leading.Store(api)
	defer p.leading.Store(nil)
	if options.Samples != nil && !p.noAgent {
		stopWatching, errWatch := watchOwnGPUs(ctx, p.ownGPUs, filepath.Join(p.Data, "local"), api)
		if errWatch != nil {
			return errWatch
		}
		defer func() { err = errors.Join(err, stopWatching()) }()
	}
	if p.demo != nil {
		stopDemo, err := startDemo(ctx, p.demo, api, p.stderr)
		if err != nil {
			return err
		}
		defer stopDemo()
	}
	defer p.startFollowing(ctx, api)()
	return answer(process, term, api)
}

// begin applies the prices, the budgets and the retention in a process's first term, as at any start.
func (p *serving) begin(ctx context.Context, options server.Options) (*server.Server, error) {
	if options.Settings = p.reloadable(); p.reloader != nil {
		options.Settings = p.reloader.current()
	}
	api, err := server.New(ctx, options)
	if err == nil && options.PriceBook != nil && !p.hasLed {
		err = api.SetPrices(ctx, options.PriceBook)
	}
	if err == nil && !p.hasLed {
		err = api.SetBudgets(ctx, options.Budgets)
	}
	if err == nil && options.Samples != nil && !p.hasLed { // only now is what expires reduced first
		err = p.applyRetention(ctx, options.Samples)
	}
	p.hasLed = p.hasLed || err == nil
	return api, err
}

// standbyPeriod is how often a standby asks for the lock, and reads new events.
const standbyPeriod = time.Second

// standBy leads whenever it can. It gives up only on what trying again does not mend.
func (p *serving) standBy(ctx context.Context, database *postgres.Database) error {
	log := p.options.Log
	events, hangUp, err := database.Follow(ctx)
	if err != nil {
		return err
	}
	defer hangUp()
	front := server.StandBy(p.listener, log)
	defer front.Close()
	tell(p.stderr, log, "gputally is serving %s%s from %s, when it leads", p.scheme(), p.listener.Addr(), database)
	for told := ""; ctx.Err() == nil; {
		p.options.Preloaded = server.NewPreloaded(events, p.Accounts)
		books, err := awaitTurn(ctx, database, p.options.Preloaded, log)
		if books == nil {
			return err
		}
		err = p.lead(ctx, books.Leading(), books, func(ctx, term context.Context, api *server.Server) error {
			log.Info("this server leads")
			told = ""
			return front.Lead(ctx, term, api)
		})
		passing := p.hasLed || books.Leading().Err() != nil || errors.Is(err, store.ErrUnavailable)
		if _ = books.Close(); ctx.Err() != nil { // the lock goes with its session, whatever happens
			return nil
		} else if !passing {
			return err
		} else if why := fmt.Sprint(err); why != told {
			log.Warn("this server does not lead", "because", why)
			told = why
		}
		follow.Sleep(ctx, 2*standbyPeriod) // so that another may try
	}
	return nil
}

// awaitTurn returns no books if ctx ends, or the database refuses us.
func awaitTurn(ctx context.Context, database *postgres.Database, preloaded *server.Preloaded, log *slog.Logger) (*postgres.Books, error) {
	var reading sync.WaitGroup
	defer reading.Wait()
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	reading.Go(func() {
		for follow.Sleep(waiting, standbyPeriod) {
			_ = preloaded.CatchUp(waiting) // what is missed is read after the takeover, which reports errors
		}
	})
	for told, pause := "", time.Duration(0); follow.Sleep(ctx, pause); pause = standbyPeriod {
		books, err := database.Lead(ctx)
		if err == nil || errors.As(err, new(postgres.Refusal)) {
			return books, err
		} else if err.Error() != told && ctx.Err() == nil {
			log.Info("standing by", "because", err)
			told = err.Error()
		}
	}
	return nil, nil
}

// watchOwnGPUs runs an agent inside the server, and returns how to stop it.
func watchOwnGPUs(ctx context.Context, options agent.Options, dir string, api *server.Server) (func() error, error) {
	events, err := outbox.Start(ctx, dir, api.Send, options.Log)
	if err != nil {
		return nil, err
	}
	options.Sink, options.Journal, options.OnlyWithGPUs = api.Store, events, true
	own, err := agent.New(ctx, options)
	if err != nil {
		return nil, errors.Join(err, events.Close())
	}
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { own.Run(ctx) })
	return func() error {
		stop()
		running.Wait()
		return events.Close()
	}, nil
}
