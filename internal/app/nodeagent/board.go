package nodeagent

import (
	"context"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
)

// BoardSource returns the GPUs as they are now.
type BoardSource func(context.Context) (*activity.Board, error)

// LocalBoard returns a source that samples this machine once at each call, and needs no server.
func LocalBoard(ctx context.Context, options agent.Options, book *pricing.Book) (BoardSource, error) {
	live := &activity.Live{Rules: activity.DefaultRules}
	options.Sink = func(_ context.Context, rows []sample.Row) error {
		live.Add(rows, fleet.At(time.Now()))
		return nil
	}
	sampler, err := agent.New(ctx, options)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (*activity.Board, error) {
		sampler.Once(ctx)
		faults := fleet.Settle(fleet.Records{Faults: sampler.Faults()})
		return live.Board("", fleet.At(time.Now()), activity.BoardContext{Records: faults, Prices: book}), nil
	}, nil
}
