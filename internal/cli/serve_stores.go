package cli

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/clickhouse"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/postgres"
)

// checkStores returns the books' database, or nil if they have none.
func checkStores(named config.Basics) (database *postgres.Database, err error) {
	if named.SamplesURL != "" {
		err = clickhouse.CheckURL(named.SamplesURL)
	}
	if named.BooksURL != "" && err == nil {
		database, err = postgres.At(named.BooksURL)
	}
	return database, usage(err)
}

// openedSamples is a sample store, with what only some engines have.
type openedSamples struct {
	store.Samples // nil in a build that has none
	// identity is empty for the store that lies beside its books.
	identity string
	// owning, unless it is nil, ends when another server has taken the store.
	owning context.Context
}

func (s *settings) openSamples(ctx context.Context, options store.SampleOptions) (openedSamples, error) {
	options.Limits, options.QueryLimits = s.Samples.Limits, s.Samples.QueryLimits
	if s.SamplesURL != "" {
		samples, err := clickhouse.Open(ctx, s.SamplesURL, options)
		if err != nil {
			return openedSamples{}, err
		}
		return openedSamples{samples, samples.Identity(), samples.Owning()}, nil
	}
	samples, err := columnar.Open(ctx, columnar.In(s.Data), options)
	if errors.Is(err, store.ErrNoSamples) && len(s.Samples.Targets) == 0 {
		return openedSamples{}, nil
	} else if err != nil {
		return openedSamples{}, err
	}
	opened := openedSamples{Samples: samples}
	if s.BooksURL != "" {
		if opened.identity, err = samples.Identity(); err != nil {
			return openedSamples{}, errors.Join(err, samples.Close())
		}
	}
	return opened, nil
}

// applyRetention does nothing if the setting is in force, so that a restart does
// not cut a backfill's grace short.
func (s *settings) applyRetention(ctx context.Context, samples store.Samples) error {
	catalog, err := samples.Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return err
	}
	if raw, hourly := s.Samples.Retention.Raw, s.Samples.Retention.Hourly; raw != nil && *raw != catalog.Default.Raw || hourly != nil && *hourly != catalog.Default.Hourly {
		return samples.SetRetention(ctx, "", s.Samples.Retention)
	}
	return nil
}

// currentSamples is the sample store for the forwarder, which goes on while a server stands by.
type currentSamples struct{ atomic.Pointer[store.Samples] }

func (c *currentSamples) retentions(ctx context.Context) (map[string]sample.Retention, error) {
	samples, retentions := c.Load(), map[string]sample.Retention{}
	if samples == nil {
		return retentions, nil
	}
	catalog, err := (*samples).Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return nil, err
	}
	for _, t := range catalog.Tables {
		retentions[t.Name] = t.Retention.Raw
	}
	return retentions, nil
}
