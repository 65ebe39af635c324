package serve

import (
	"context"
	"errors"
	"time"

	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/telemetry/reducer"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/postgres"
)

// CheckStores checks the URLs of the stores. It returns the books' database, or nil if they have none.
func CheckStores(named config.Basics) (*postgres.Database, error) {
	if named.SamplesURL != "" {
		if err := clickhouse.CheckURL(named.SamplesURL); err != nil {
			return nil, errs.Wrap(errs.Malformed, err)
		}
	}
	if named.BooksURL == "" {
		return nil, nil
	}
	database, err := postgres.ParseURL(named.BooksURL)
	return database, errs.Wrap(errs.Malformed, err)
}

// sampleEngine is a sample store, with what only some engines have.
type sampleEngine struct {
	// Samples is nil in a build that has no embedded store.
	store.Samples
	// identity tells one store from another. It is empty for the store that lies beside its books.
	identity string
	// owning, unless it is nil, ends when another server has taken the store.
	owning context.Context
}

// openSamples opens the sample store for one term. It returns nil if there is none, and calls resign if
// another server takes it over.
func (p *Process) openSamples(
	ctx context.Context, books store.Books, resign context.CancelCauseFunc,
) (_ store.Samples, closeSamples func() error, _ error) {
	engine, err := p.openEngine(ctx)
	if err != nil {
		return nil, nil, err
	}
	if engine.Samples == nil {
		p.log.Warn(store.ErrNoSamples.Error())
		return nil, func() error { return nil }, nil
	}
	if err := reducer.Pair(ctx, books, engine.identity, p.log); err != nil {
		return nil, nil, errors.Join(err, engine.Close())
	}

	samples := engine.Samples
	stopWatching := func() bool { return false }
	if p.database != nil {
		samples = store.Fenced(engine.Samples, books)
		if engine.owning != nil {
			stopWatching = context.AfterFunc(engine.owning, func() { resign(context.Cause(engine.owning)) })
		}
	}
	p.samples.Store(&samples)
	return samples, func() error {
		p.samples.Store(nil)
		stopWatching()
		return engine.Close()
	}, nil
}

func (p *Process) openEngine(ctx context.Context) (sampleEngine, error) {
	options := store.SampleOptions{Limits: p.Samples.Limits, QueryLimits: p.Samples.QueryLimits, Now: time.Now, Log: p.log}
	if p.SamplesURL != "" {
		shards, err := clickhouse.Open(ctx, p.SamplesURL, options)
		if err != nil {
			return sampleEngine{}, err
		}
		return sampleEngine{Samples: shards, identity: shards.Identity(), owning: shards.Owning()}, nil
	}

	embedded, err := columnar.Open(ctx, columnar.DirIn(p.Data), options)
	// The static build serves without samples, unless it is meant to forward them.
	if errors.Is(err, store.ErrNoSamples) && len(p.Samples.Targets) == 0 {
		return sampleEngine{}, nil
	}
	if err != nil {
		return sampleEngine{}, err
	}
	if p.database == nil {
		return sampleEngine{Samples: embedded}, nil
	}
	identity, err := embedded.Identity()
	if err != nil {
		return sampleEngine{}, errors.Join(err, embedded.Close())
	}
	return sampleEngine{Samples: embedded, identity: identity}, nil
}

// applyRetention does nothing if the setting is in force already, so that a restart does not cut short
// the time that a backfill is given before it expires.
func (p *Process) applyRetention(ctx context.Context, samples store.Samples) error {
	catalog, err := samples.Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return err
	}
	wanted := p.Samples.Retention
	rawDiffers := wanted.Raw != nil && *wanted.Raw != catalog.Default.Raw
	hourlyDiffers := wanted.Hourly != nil && *wanted.Hourly != catalog.Default.Hourly
	if !rawDiffers && !hourlyDiffers {
		return nil
	}
	return samples.SetRetention(ctx, "", wanted)
}

// retentions tells the forwarder how long each table keeps its rows. A standby knows of none.
func (p *Process) retentions(ctx context.Context) (map[string]sample.Retention, error) {
	retentions := map[string]sample.Retention{}
	samples := p.samples.Load()
	if samples == nil {
		return retentions, nil
	}
	catalog, err := (*samples).Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return nil, err
	}
	for _, table := range catalog.Tables {
		retentions[table.Name] = table.Retention.Raw
	}
	return retentions, nil
}
