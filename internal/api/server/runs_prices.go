package server

import (
	"context"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/runs"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// pricesOf prices a run as its job is, or else by its model. It does not wait for the records.
func (s *Server) pricesOf(ctx context.Context, part runs.Part, model string) (options diagnose.Options) {
	text, _ := s.Books.Prices(ctx) // with none, it is unpriced
	if text == nil {
		return options
	}
	book, _ := pricing.ParseStored("prices", text, s.Zone)
	options.PriceBy(book, model)

	now := s.records.last.Load()
	if book == nil || now == nil {
		return options
	}
	attempts := s.placed.jobsOf(now, []runs.Part{part})[0]
	if attempts == nil {
		return options
	}
	charges, byModel := slices.Collect(ledger.Charges(now.fleet.Only(attempts), book, fleet.MinTime)), options.Rate
	options.Rate = func(at fleet.Time) *big.Rat {
		if rate := meanRate(charges, at); rate != nil {
			return rate
		}
		return byModel(at)
	}
	return options
}

// meanRate is what a job paid for a GPU or slice, at a time or else when it last held any before.
func meanRate(charges []ledger.Charge, at fleet.Time) *big.Rat {
	latest := fleet.NoTime
	for _, c := range charges {
		if c.From <= at {
			latest = max(latest, min(at, c.To-1))
		}
	}
	total, units := new(big.Rat), fleet.Share(0)
	for _, c := range charges {
		if c.Contains(latest) && c.PerHour != nil {
			total, units = total.Add(total, c.PerHour), units+c.Units
		}
	}
	if units == 0 {
		return nil
	}
	return total.Mul(total, big.NewRat(int64(fleet.OneGPU), int64(units)))
}
