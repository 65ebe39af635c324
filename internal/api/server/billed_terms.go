package server

import (
	"context"
	"fmt"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// applyBilledTerms makes a query that is not within one closed month agree with the invoices. Closed
// months keep their prices, and the open ones spread unallocated cost if the last closing did.
func (s *Server) applyBilledTerms(w *work, in *Selection, request ledger.Request) {
	q, books := &w.query, s.periods.current()
	last := books.Last()
	if last == nil || in.Rate+in.Prices != "" || q.Prices == nil {
		return
	}
	if q.Window.To > last.To && !q.Unallocated {
		q.Spread = q.Spread || last.Terms.Spread
	}
	for _, c := range books.Closings {
		if request.Live || c.Span().Clip(q.Window).Empty() {
			continue
		}
		closed, _ := c.Query(c.At) // it has been read before; with no prices, the month is unpriced
		q.Prices = q.Prices.During(c.Span(), closed.Prices)
		w.overlapped = append(w.overlapped, c)
	}
}

// drawStatement takes each closed month of a wider window as it was closed, and the rest as it is known now.
func (s *Server) drawStatement(ctx context.Context, w *work, request ledger.Request) (*ledger.Statement, error) {
	if len(w.overlapped) == 0 {
		return ledger.Draw(w.fleet, w.query)
	}
	open := func(span fleet.Span) ledger.Segment {
		q := w.query
		q.Window = span.Clip(q.Window)
		return ledger.Segment{Fleet: w.fleet, Query: q}
	}
	before := open(fleet.Span{From: fleet.NoTime, To: w.overlapped[0].From})
	before.Query.Spread = request.Spread
	segments := []ledger.Segment{before}
	for _, c := range w.overlapped {
		segment, err := s.closedSegment(ctx, w, c, request)
		if err != nil {
			return nil, err
		}
		segments = append(segments, segment)
	}
	segments = append(segments, open(fleet.Span{From: w.overlapped[len(w.overlapped)-1].To, To: fleet.Forever}))
	return ledger.DrawSegments(w.fleet, w.query, segments)
}

func (s *Server) closedSegment(ctx context.Context, w *work, c *billing.Closing, request ledger.Request) (ledger.Segment, error) {
	closed, err := c.Query(c.At)
	if err != nil {
		return ledger.Segment{}, err
	}
	q := w.query
	q.Window = c.Span().Clip(q.Window)
	q.OpenUntil = closed.OpenUntil
	q.Now = c.At
	q.Spread = request.Spread || closed.Spread && !q.Unallocated
	q.Usage = pinnedUsage(ctx, s.Books, c)
	if currency := closed.Prices.Currency.Code; currency == q.Prices.Currency.Code {
		q.Prices = closed.Prices
	} else {
		w.warnings = append(w.warnings, fmt.Sprintf("%s was billed in %s, so it is unpriced here. Ask for that month alone.", c.Month, currency))
	}

	// Reading the log again takes far longer than finding out that nothing of the month has changed.
	isUnchanged, err := c.IsBorneOutBy(w.fleet)
	if err != nil || isUnchanged && spellRules(c.Terms.Accounts) == spellRules(s.Accounts) {
		return ledger.Segment{Fleet: w.fleet, Query: q}, err
	}
	pinned, err := s.facts(ctx, &s.periods.pasts)(c, c.Terms.Accounts)
	return ledger.Segment{Fleet: pinned, Query: q}, err
}
