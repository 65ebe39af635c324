package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/model/fleet"
)

type (
	invoicesInput struct {
		Month    string   `query:"month" doc:"YYYY-MM, this or last. Default: the last that was closed, or else this."`
		Accounts []string `query:"account,explode"`
		Format   string   `query:"format" default:"json" enum:"json,csv,html,table"`
		Spread   string   `query:"spread" enum:"true,false" doc:"Whether drafts include the cost of unallocated GPUs. Default: as in the period before."`
		Paging
	}
)

func (s *Server) addInvoices(api huma.API) {
	schema := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[billing.InvoiceList](), true, "")
	huma.Register(api, huma.Operation{
		OperationID: "list-invoices", Method: http.MethodGet, Path: "/api/v1/invoices", Security: needsToken,
		Summary: "What each account owes for a month: as it was closed, or else as a draft",
		Responses: map[string]*huma.Response{"200": {Content: map[string]*huma.MediaType{
			"application/json": {Schema: schema}, "text/csv": {}, "text/html": {}, "text/plain": {},
		}}},
	}, s.invoices)
}

// adjustments returns those that a period was closed with or, if it is open, has so far.
func (s *Server) adjustments(ctx context.Context, books billing.Books, p *billing.Period) (_ []ledger.Adjustment, warnings []string, _ error) {
	if c := books.Closed(p.Month); c != nil {
		return c.Adjustments(), nil, nil
	} else if p.Month < books.Next() {
		return []ledger.Adjustment{}, nil, nil // it is from before the books began
	}
	return books.Adjust(p, s.facts(ctx, &s.periods.pasts), nil, s.now())
}

// addBilling gives the statement of a whole period, as it is billed, its adjustments.
func (s *Server) addBilling(ctx context.Context, statement *ledger.Statement, w *work, in *Selection) error {
	q, books, c := &w.query, s.periods.current(), w.closing
	accounts, filtered := q.Where[ledger.Account]
	if in.Rate+in.Prices != "" || in.UntilSeen || statement.Currency == nil || len(q.Where) > 1 || len(q.Where) == 1 && !filtered || !q.Window.From.Known() {
		return nil
	}
	p, err := s.period(ctx, books, q.Window.From.In(q.Zone).Format(billing.MonthLayout), q.Zone.String())
	if err != nil || p.Span() != q.Window {
		if err == nil && in.Month != "" {
			w.warnings = append(w.warnings, fmt.Sprintf("Periods are billed in the zone %s; ask in that to see their adjustments.", p.Terms.Zone))
		}
		return nil // no period has such a window
	} else if c == nil && books.Closed(p.Month) != nil || c != nil && (q.Spread != c.Terms.Spread || q.Unallocated) {
		return nil
	}
	adjustments, warnings, err := s.adjustments(ctx, books, p)
	if err != nil {
		return err
	} else if q.Scope.All() {
		w.warnings = append(w.warnings, warnings...)
	}
	adjustments = slices.DeleteFunc(adjustments, func(a ledger.Adjustment) bool { return !billing.Kept(a.Account, q.Scope, accounts) })
	b := &ledger.Billing{Period: p.Month, Adjustments: adjustments, Invoices: []ledger.InvoiceSum{}, Due: billing.Due(q.Prices.Currency, statement.Total.Cost, adjustments)}
	if statement.Billing = b; c == nil {
		return nil
	}
	b.Closed, b.Digest = true, &c.Digest
	for _, invoice := range c.Invoices {
		if billing.Kept(invoice.Account, q.Scope, accounts) {
			b.Invoices = append(b.Invoices, ledger.InvoiceSum{ID: invoice.ID, Account: invoice.Account, Usage: invoice.Usage, Due: invoice.Due})
		}
	}
	if closed := c.Statement.Total.CostPrecise; !filtered && q.Scope.All() && textOf(closed) != textOf(statement.Total.CostPrecise) {
		w.warnings = append(w.warnings, fmt.Sprintf("%s was closed at %s, and its invoices stand. `gputally verify` shows what differs now.", c.Month, textOf(closed)))
	}
	return nil
}

func (s *Server) invoices(ctx context.Context, in *invoicesInput) (*fileOutput, error) {
	books := s.periods.current()
	if last := books.Last(); last != nil {
		in.Month = cmp.Or(in.Month, last.Month)
	}
	p, err := s.period(ctx, books, in.Month, "")
	if err != nil {
		return nil, err
	}
	if in.Spread != "" {
		p.Terms.Spread = in.Spread == "true"
	}
	list, err := s.invoiceList(ctx, books, p)
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	if !scopeOf(ctx).All() {
		list.Doubts, list.Draft, list.Obstacle, list.Remarks = []string{}, nil, nil, []string{}
	}
	list.Keep(scopeOf(ctx), in.Accounts)
	list.Invoices, list.Count = pageOf(list.Invoices, in.Offset, in.Limit)

	var body bytes.Buffer
	format, err := export.WriteInvoices(&body, in.Format, list)
	if err != nil {
		return nil, s.failure(ctx, "writing the invoices", err)
	}
	name := []string{"invoices", p.Month}
	if len(in.Accounts) == 1 {
		name = []string{"invoice", p.Month, in.Accounts[0]}
	}
	if !list.Closed {
		name = append(name, "draft")
	}
	return s.download(format, name, body.Bytes()), nil
}

// invoiceList is of all accounts.
func (s *Server) invoiceList(ctx context.Context, books billing.Books, p *billing.Period) (*billing.InvoiceList, error) {
	if c := books.Closed(p.Month); c != nil {
		list := billing.NewInvoiceList(&c.Period, c.Bill, s.notices())
		list.Closed = true
		list.ClosedAt = new(c.At.Format(c.Location()))
		list.Digest = &c.Digest
		list.Doubts = append(list.Doubts, c.Doubts...)
		list.Remarks = append(list.Remarks, c.Notes...)
		return list, nil
	}
	bill, doubts, err := s.draft(ctx, books, p)
	if err != nil {
		return nil, err
	}
	list := billing.NewInvoiceList(p, bill, s.notices())
	list.Doubts = doubts
	if p.To <= s.now() {
		list.Draft = new(bill.Draft())
	}
	if obstacle := s.obstacleToClosing(books, p); obstacle != "" {
		list.Obstacle = &obstacle
	}
	return list, nil
}

// draft returns the bill that closing a period would come to and, if the period is over, the doubts about it.
func (s *Server) draft(ctx context.Context, books billing.Books, p *billing.Period) (_ billing.Bill, doubts []string, _ error) {
	w := &work{query: ledger.NewQuery()}
	w.query.Window = p.Span()
	if err := s.fillLive(ctx, w, withUsage); err != nil {
		return billing.Bill{}, nil, err
	}
	adjustments, warnings, err := s.adjustments(ctx, books, p)
	if err != nil {
		return billing.Bill{}, nil, err
	}
	bill, err := billing.Draw(w.fleet, p, w.query.Usage, adjustments, s.now())
	if err != nil {
		return bill, nil, err
	}
	bill.Statement.Warnings = slices.Concat(w.warnings, bill.Statement.Warnings, warnings)
	if p.To > s.now() {
		return bill, []string{}, nil
	}
	now, errRecords := s.records.latest(ctx)
	notes, errNotes := s.Books.Notes(ctx, fleet.AllAccounts())
	if err := errors.Join(errRecords, errNotes); err != nil {
		return bill, nil, err
	}
	return bill, append(doubtsAbout(p, bill, books, now, notes), warnings...), nil
}
