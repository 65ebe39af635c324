package reducer

import (
	"context"
	"log/slog"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
)

// pairedSamples is the identity of the sample store that the books' activity was made from. It is
// absent for the store in the books' own data directory, whose identity is "".
var pairedSamples = store.Single[[]byte]{Kind: store.KindPairedSamples}

// PairingBooks is the part of the books that Pair needs.
type PairingBooks interface {
	store.States
	store.Activity
}

// Pair records which sample store the books are used with. If they were last used with another,
// it seals all activity: working it out again from this store's samples would lose it.
func Pair(ctx context.Context, books PairingBooks, identity string, log *slog.Logger) error {
	previous, _, err := pairedSamples.Get(ctx, books)
	if err != nil {
		return err
	}
	if string(previous) == identity {
		return nil
	}

	extents, err := books.ActivityExtents(ctx, fleet.AllAccounts())
	if err != nil {
		return err
	}
	if len(extents) > 0 {
		log.Warn("the books were last used with another sample store; " +
			"their activity stays, but SQL sees only this store's samples")
		if err := books.SealActivity(ctx, fleet.Span{From: fleet.NoTime, To: fleet.Forever}); err != nil {
			return err
		}
	}
	return PairWithoutSealing(ctx, books, identity)
}

// PairWithoutSealing pairs the books with a sample store that has all the samples of the previous one, so
// nothing is sealed.
func PairWithoutSealing(ctx context.Context, books store.States, identity string) error {
	if identity == "" {
		return pairedSamples.Delete(ctx, books)
	}
	return pairedSamples.Set(ctx, books, []byte(identity))
}
