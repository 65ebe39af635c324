package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/forward"
	"github.com/gputally/gputally/internal/sample"
	"github.com/gputally/gputally/internal/server"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar"
)

// open gives a server its sample store and forwarder, and returns how to close them.
func (s *sampleSettings) open(ctx context.Context, data string, options *server.Options) (func() error, error) {
	samples, err := columnar.Open(ctx, filepath.Join(data, "samples"), columnar.Options{
		Limits: s.limits, QueryLimits: s.queryLimits, Now: options.Now, Log: options.Log,
	})
	if errors.Is(err, store.ErrNoSamples) && len(s.targets) == 0 {
		return func() error { return nil }, nil
	} else if err != nil {
		return nil, err
	}
	options.Forwarder, err = forward.Start(ctx, filepath.Join(data, "forward"), s.targets, retentionsOf(samples), options.Log)
	if err != nil {
		return nil, errors.Join(err, samples.Close())
	}
	options.Samples = samples
	return func() error { return errors.Join(options.Forwarder.Close(), samples.Close()) }, nil
}

// applyRetention does nothing if the setting is in force, so that a restart does
// not cut a backfill's grace short.
func (s *sampleSettings) applyRetention(ctx context.Context, samples store.Samples) error {
	catalog, err := samples.Tables(ctx, fleet.AllAccounts())
	if err != nil {
		return err
	}
	if raw, hourly := s.retention.Raw, s.retention.Hourly; raw != nil && *raw != catalog.Default.Raw || hourly != nil && *hourly != catalog.Default.Hourly {
		return samples.SetRetention(ctx, "", s.retention)
	}
	return nil
}

func retentionsOf(samples store.Samples) forward.Retentions {
	return func(ctx context.Context) (map[string]sample.Retention, error) {
		catalog, err := samples.Tables(ctx, fleet.AllAccounts())
		if err != nil {
			return nil, err
		}
		retentions := map[string]sample.Retention{}
		for _, t := range catalog.Tables {
			retentions[t.Name] = t.Retention.Raw
		}
		return retentions, nil
	}
}
