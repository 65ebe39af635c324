package server

import (
	"context"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/store"
)

// verify trusts nothing that is in memory.
func (s *Server) verify(ctx context.Context, in *verifyInput) (*verifyOutput, error) {
	books, err := readBilling(ctx, s.Books)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	p, err := s.period(ctx, books, in.Month, "")
	if err != nil {
		return nil, err
	} else if in.Month != "" && books.Closed(p.Month) == nil {
		return nil, huma.Error404NotFound(p.Month + " is not closed")
	}
	all := s.verifyClosings(ctx, books, func(month string) bool { return in.Month == "" || month == p.Month })
	if err := s.Books.Ping(ctx); err != nil && !all.OK { // what could not be read does not differ
		return nil, s.failure(ctx, "reading the books", err)
	}
	return &verifyOutput{*all}, ctx.Err()
}

func (s *Server) verifyClosings(ctx context.Context, books billing.Books, wanted func(month string) bool) *Verifications {
	all, facts := &Verifications{OK: true, Periods: []billing.Verification{}}, s.facts(ctx, new(pasts))
	for _, c := range books.Closings {
		if wanted(c.Month) {
			v := books.Verify(c, facts, pinnedUsage(ctx, s.Books, c))
			all.OK, all.Periods = all.OK && v.OK, append(all.Periods, v)
		}
	}
	return all
}

// VerifyBooks checks every closed period of books that no server has.
func VerifyBooks(ctx context.Context, in store.Books) (*Verifications, error) {
	books, err := readBilling(ctx, in)
	if err != nil {
		return nil, err
	}
	s := &Server{Options: Options{Books: in}}
	return s.verifyClosings(ctx, books, func(string) bool { return true }), ctx.Err()
}

// ClosedDigests returns that of each closed month.
func ClosedDigests(ctx context.Context, in store.Books) (map[string]string, error) {
	books, err := readBilling(ctx, in)
	if err != nil {
		return nil, err
	}
	digests := map[string]string{}
	for _, c := range books.Closings {
		digests[c.Month] = c.Digest
	}
	return digests, nil
}
