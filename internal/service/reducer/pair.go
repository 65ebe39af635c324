package reducer

import (
	"context"
	"log/slog"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

const pairState = "paired-samples"

// Pair notes which sample store the books' activity is made from; "" is the one beside them. If it
// was another, all activity is sealed: worked out again from this one's samples, it would be lost.
func Pair(ctx context.Context, books store.Books, identity string, log *slog.Logger) error {
	noted, err := books.States(ctx, pairState)
	if err != nil || len(noted) == 0 && identity == "" || len(noted) > 0 && string(noted[0]) == identity {
		return err
	}
	extents, err := books.ActivityExtents(ctx, fleet.AllAccounts())
	if err == nil && len(extents) > 0 {
		log.Warn("the books were last used with another sample store; their activity stays, but SQL sees only this store's samples")
		err = books.SealActivity(ctx, fleet.Span{From: fleet.NoTime, To: fleet.Forever})
	}
	if err != nil {
		return err
	}
	return Moved(ctx, books, identity)
}

// Moved notes that a sample store has all the samples of the one before it.
func Moved(ctx context.Context, books store.Books, identity string) error {
	if identity == "" {
		return books.SetState(ctx, pairState, nil)
	}
	return books.SetState(ctx, pairState, []byte(identity))
}
