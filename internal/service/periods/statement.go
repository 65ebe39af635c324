package periods

import (
	"context"
	"fmt"
	"slices"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/records"
	"github.com/gputally/gputally/internal/service/reports"
)

// statementDrawing draws one statement so that it agrees with the invoices.
type statementDrawing struct {
	service *Service
	books   billing.Books
	request reports.Request
	basis   *reports.Basis
	// closing is the closed month that the window is inside, if any.
	closing *billing.Closing
	// overlapped are the closed months that a wider window has some of.
	overlapped []*billing.Closing
}

func (d *statementDrawing) warn(format string, args ...any) {
	d.basis.Warnings = append(d.basis.Warnings, fmt.Sprintf(format, args...))
}

func (d *statementDrawing) draw(ctx context.Context) (*ledger.Statement, error) {
	statement, err := d.drawLines(ctx)
	if err != nil {
		return nil, errs.Reading(err)
	}
	if period := d.billedPeriod(ctx, statement); period != nil {
		if err := d.addBilling(ctx, statement, period); err != nil {
			return nil, errs.Reading(err)
		}
	}
	return statement, nil
}

// drawLines takes each closed month of a wider window as it was closed, and the rest as it is known now.
func (d *statementDrawing) drawLines(ctx context.Context) (*ledger.Statement, error) {
	if len(d.overlapped) == 0 {
		return ledger.Draw(d.basis.Fleet, d.basis.Query)
	}
	first := d.overlapped[0]
	last := d.overlapped[len(d.overlapped)-1]

	// The time before the first closing is never billed, so only the request says whether it is spread.
	before := d.openSegment(fleet.Span{From: fleet.NoTime, To: first.From})
	before.Query.Spread = d.request.Spread
	segments := []ledger.Segment{before}
	for _, closing := range d.overlapped {
		segment, err := d.closedSegment(ctx, closing)
		if err != nil {
			return nil, err
		}
		segments = append(segments, segment)
	}
	segments = append(segments, d.openSegment(fleet.Span{From: last.To, To: fleet.Forever}))
	return ledger.DrawSegments(d.basis.Fleet, d.basis.Query, segments)
}

func (d *statementDrawing) openSegment(span fleet.Span) ledger.Segment {
	query := d.basis.Query
	query.Window = span.Clip(query.Window)
	return ledger.Segment{Fleet: d.basis.Fleet, Query: query}
}

func (d *statementDrawing) closedSegment(ctx context.Context, closing *billing.Closing) (ledger.Segment, error) {
	closed, err := closing.Query(closing.At)
	if err != nil {
		return ledger.Segment{}, err
	}
	query := d.basis.Query
	query.Window = closing.Span().Clip(query.Window)
	query.OpenUntil = closed.OpenUntil
	query.Now = closing.At
	query.Spread = d.request.Spread || (closed.Spread && !query.Unallocated)
	query.Usage = pinnedUsage(ctx, d.service.options.Store, closing)
	if currency := closed.Prices.Currency.Code; currency == query.Prices.Currency.Code {
		query.Prices = closed.Prices
	} else {
		d.warn("%s was billed in %s, so it is unpriced here. Ask for that month alone.", closing.Month, currency)
	}

	// Reading the log again takes far longer than finding out that nothing of the month has changed.
	isUnchanged, err := closing.MatchesRecords(d.basis.Fleet)
	if err != nil {
		return ledger.Segment{}, err
	}
	if isUnchanged && records.SameRules(closing.Terms.Accounts, d.service.current.Records.Accounts()) {
		return ledger.Segment{Fleet: d.basis.Fleet, Query: query}, nil
	}
	pinned, err := d.service.history.AsClosed(ctx, closing)
	return ledger.Segment{Fleet: pinned, Query: query}, err
}

// billedPeriod returns the month that the statement is the bill of. It returns nil if the statement is
// not of one whole month on that month's terms, since adjustments would not add up with it then.
func (d *statementDrawing) billedPeriod(ctx context.Context, statement *ledger.Statement) *billing.Period {
	query := d.basis.Query
	if d.request.WhatIf.IsSet() || d.request.UntilSeen || statement.Currency == nil {
		return nil
	}
	if !filtersOnlyByAccount(query) || !query.Window.From.Known() {
		return nil
	}
	period, err := d.service.period(ctx, d.books, MonthOf(query), query.Zone.String())
	if err != nil {
		return nil // No month has such a window.
	}
	if period.Span() != query.Window {
		if d.request.Month != "" {
			d.warn("Periods are billed in the zone %s; ask in that to see their adjustments.", period.Terms.Zone)
		}
		return nil
	}

	isLiveViewOfClosedMonth := d.closing == nil && d.books.Closed(period.Month) != nil
	isOnOtherTerms := d.closing != nil && (query.Spread != d.closing.Terms.Spread || query.Unallocated)
	if isLiveViewOfClosedMonth || isOnOtherTerms {
		return nil
	}
	return period
}

func filtersOnlyByAccount(query ledger.Query) bool {
	for key := range query.Where {
		if key != ledger.Account {
			return false
		}
	}
	return true
}

// addBilling gives the statement its month's adjustments and, if the month is closed, its invoices.
func (d *statementDrawing) addBilling(ctx context.Context, statement *ledger.Statement, period *billing.Period) error {
	query := d.basis.Query
	accounts, isFiltered := query.Where[ledger.Account]
	adjustments, warnings, err := d.service.adjustmentsOf(ctx, d.books, period)
	if err != nil {
		return err
	}
	if query.Scope.All() {
		d.basis.Warnings = append(d.basis.Warnings, warnings...)
	}
	adjustments = slices.DeleteFunc(adjustments, func(adjustment ledger.Adjustment) bool {
		return !billing.IsVisible(adjustment.Account, query.Scope, accounts)
	})
	statement.Billing = &ledger.Billing{
		Period:      period.Month,
		Adjustments: adjustments,
		Invoices:    []ledger.InvoiceSum{},
		Due:         billing.Due(query.Prices.Currency, statement.Total.Cost, adjustments),
	}
	if d.closing == nil {
		return nil
	}

	statement.Billing.Closed = true
	statement.Billing.Digest = &d.closing.Digest
	for _, invoice := range d.closing.Invoices {
		if billing.IsVisible(invoice.Account, query.Scope, accounts) {
			sum := ledger.InvoiceSum{ID: invoice.ID, Account: invoice.Account, Usage: invoice.Usage, Due: invoice.Due}
			statement.Billing.Invoices = append(statement.Billing.Invoices, sum)
		}
	}
	closedCost := textOf(d.closing.Statement.Total.CostPrecise)
	if !isFiltered && query.Scope.All() && closedCost != textOf(statement.Total.CostPrecise) {
		d.warn("%s was closed at %s, and its invoices stand. `gputally verify` shows what differs now.",
			d.closing.Month, closedCost)
	}
	return nil
}
