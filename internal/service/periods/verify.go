package periods

import (
	"context"
	"slices"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/store"
)

// StoredHistory is what verifying reads: the closed months, and the log that they were drawn from.
type StoredHistory interface {
	store.Archive
	store.EventReader
}

// Verify works a closed month out again from the stored records, or all of them if month is "".
// It trusts nothing that is in memory.
func (s *Service) Verify(ctx context.Context, month string) ([]billing.Verification, error) {
	books, err := readBooks(ctx, s.options.Store)
	if err != nil {
		return nil, errs.Reading(err)
	}
	closings := books.Closings
	if month != "" {
		period, err := s.period(ctx, books, month, "")
		if err != nil {
			return nil, err
		}
		closing := books.Closed(period.Month)
		if closing == nil {
			return nil, errs.New(errs.NotFound, "%s is not closed", period.Month)
		}
		closings = []*billing.Closing{closing}
	}

	results := verify(ctx, s.options.Store, s.current.Records.NewHistory(), books, closings)
	// A month that could not be read because the database is away must not be reported as differing.
	if err := s.options.Store.Ping(ctx); err != nil && !AllOK(results) {
		return nil, errs.Reading(err)
	}
	return results, ctx.Err()
}

// VerifyAll checks every closed month of books that no server has open.
func VerifyAll(ctx context.Context, stored StoredHistory) ([]billing.Verification, error) {
	books, err := readBooks(ctx, stored)
	if err != nil {
		return nil, err
	}
	return verify(ctx, stored, records.NewHistory(stored), books, books.Closings), ctx.Err()
}

func verify(
	ctx context.Context, archive store.Archive, history *records.History, books billing.Books, closings []*billing.Closing,
) []billing.Verification {
	results := []billing.Verification{}
	for _, closing := range closings {
		results = append(results, books.Verify(closing, history.Facts(ctx), pinnedUsage(ctx, archive, closing)))
	}
	return results
}

// AllOK reports whether every month is as it was closed.
func AllOK(results []billing.Verification) bool {
	return !slices.ContainsFunc(results, func(result billing.Verification) bool { return !result.OK })
}

// Digests returns the digest of each closed month.
func Digests(ctx context.Context, archive store.Archive) (map[string]string, error) {
	books, err := readBooks(ctx, archive)
	if err != nil {
		return nil, err
	}
	digests := map[string]string{}
	for _, closing := range books.Closings {
		digests[closing.Month] = closing.Digest
	}
	return digests, nil
}
