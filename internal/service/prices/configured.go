package prices

import (
	"bytes"
	"context"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/store"
)

// ByConfiguration is the author of the prices and budgets that a config file or a flag gives.
const ByConfiguration = "the configuration"

// lastConfigured is the text of the book that the configuration gave last.
var lastConfigured = store.Single[[]byte]{Kind: store.KindAppliedPrices}

// Configure puts the configuration's book in force, but only if the configuration has changed. A book
// that was imported since therefore outlasts a restart.
func (s *Service) Configure(ctx context.Context, text []byte) error {
	isUnchanged, err := s.wasConfiguredBefore(ctx, text)
	if err != nil {
		return err
	}
	current, err := s.Text(ctx)
	if err != nil {
		return err
	}

	switch {
	case bytes.Equal(current, text):
	case isUnchanged:
		s.options.Log.Info("the prices that were set since the configuration last changed stay in force; " +
			"`gputally prices versions` lists them")
	default:
		if err := s.setConfigured(ctx, text); err != nil {
			return err
		}
	}
	return lastConfigured.Set(ctx, s.options.Store, text)
}

func (s *Service) setConfigured(ctx context.Context, text []byte) error {
	if _, err := pricing.Parse("the configured prices", text, s.options.Clock.Zone); err != nil {
		return err
	}
	who := access.Local(ByConfiguration, access.ByMachine)
	return s.options.Audit.Do(ctx, who, "set prices", Describe(text), func() error {
		return s.set(ctx, Change{Text: text, By: ByConfiguration})
	})
}

func (s *Service) wasConfiguredBefore(ctx context.Context, text []byte) (bool, error) {
	last, isRecorded, err := lastConfigured.Get(ctx, s.options.Store)
	if err != nil {
		return false, err
	}
	if isRecorded {
		return bytes.Equal(last, text), nil
	}
	// A version with no author is from before the setting was recorded, and may have been this one.
	versions, err := s.Versions(ctx)
	return slices.ContainsFunc(versions, func(version Version) bool {
		return version.Author == nil && bytes.Equal(version.Text, text)
	}), err
}
