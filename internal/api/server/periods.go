package server

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/literal"
)

// periods has what is filed in the books about billing.
type periods struct {
	filing sync.Mutex // held from checking the books to having added to them
	mutex  sync.Mutex
	books  billing.Books
	pasts  pasts
}

func (p *periods) current() billing.Books {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return billing.Books{Closings: slices.Clip(p.books.Closings), Entries: slices.Clip(p.books.Entries)}
}

const periodPrefix, entryPrefix = "period/", "entry/"

func readBilling(ctx context.Context, books store.Books) (b billing.Books, _ error) {
	named := func(name string, err error) error {
		if err != nil {
			return fmt.Errorf("%s is damaged: %w", name, err)
		}
		return nil
	}
	errClosings := books.Filed(ctx, periodPrefix, func(name string, body []byte) error {
		c, err := billing.Unseal(body)
		b.Closings = append(b.Closings, c)
		return named(name, err)
	})
	errEntries := books.Filed(ctx, entryPrefix, func(name string, body []byte) error {
		b.Entries = append(b.Entries, billing.Entry{})
		return named(name, json.Unmarshal(body, &b.Entries[len(b.Entries)-1]))
	})
	return b, errors.Join(errClosings, errEntries)
}

// file makes after the current books, once body is in the store. A client that goes away does
// not leave it in doubt whether it is.
func (s *Server) file(ctx context.Context, name string, body []byte, after billing.Books) error {
	added, err := s.Books.File(context.WithoutCancel(ctx), name, body)
	if err == nil && !added {
		err = fmt.Errorf("the books have %s already; restart the server", name)
	}
	if err == nil {
		s.periods.mutex.Lock()
		defer s.periods.mutex.Unlock()
		s.periods.books = after
	}
	return err
}

// PeriodList is the closed periods, earliest first.
type PeriodList struct {
	Periods []billing.ClosedPeriod `json:"periods"`
	Count   int                    `json:"period_count" doc:"Before offset and limit."`
	Next    *string                `json:"next" doc:"The month to close next, which gets the adjustments. Null if none is closed."`
}

// Verifications say whether closed periods are as they were closed.
type Verifications struct {
	OK      bool                   `json:"ok"`
	Periods []billing.Verification `json:"periods"`
}

// NewClosing asks for a month to be closed.
type NewClosing struct {
	Month  string `json:"month" doc:"YYYY-MM or last."`
	Zone   string `json:"tz,omitempty" doc:"Default: that of the period before, or else the server's."`
	Spread *bool  `json:"spread,omitempty" doc:"Bill the cost of unallocated GPUs too. Default: as in the period before."`
	Force  bool   `json:"force,omitempty" doc:"Close it in spite of doubts that could change the money."`
	Draft  string `json:"draft,omitempty" doc:"That of the invoices which were looked at. If they have changed since, it is not closed."`
	Signature
}

type (
	periodsOutput struct{ Body PeriodList }
	closeInput    struct{ Body NewClosing }
	closeOutput   struct{ Body billing.ClosedPeriod }
	verifyInput   struct {
		Month string `query:"month" doc:"YYYY-MM or last. Default: all."`
	}
	verifyOutput struct{ Body Verifications }
)

func (s *Server) addPeriods(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-periods", Method: http.MethodGet, Path: "/api/v1/periods", Security: needsToken, Summary: "The closed periods, with their prices and digests",
	}, s.listPeriods)
	huma.Register(api, huma.Operation{
		OperationID: "close-period", Method: http.MethodPost, Path: "/api/v1/periods", Security: needsToken,
		Summary: "Close a month for good", Description: "Closing one that is closed changes nothing.",
	}, s.closePeriod)
	huma.Register(api, huma.Operation{
		OperationID: "verify-periods", Method: http.MethodGet, Path: "/api/v1/periods/verify", Security: needsToken,
		Summary: "Work closed periods out again from the stored records, and compare",
	}, s.verify)
	huma.Register(api, huma.Operation{
		OperationID: "adjust", Method: http.MethodPost, Path: "/api/v1/adjustments", Security: needsToken,
		Summary: "File a credit or a charge, or new prices for a closed period",
	}, s.adjust)
}

func (s *Server) listPeriods(_ context.Context, in *Paging) (*periodsOutput, error) {
	books, list := s.periods.current(), PeriodList{Periods: []billing.ClosedPeriod{}}
	for _, c := range books.Closings {
		list.Periods, list.Next = append(list.Periods, c.Summary()), new(books.Next())
	}
	list.Periods, list.Count = pageOf(list.Periods, in.Offset, in.Limit)
	return &periodsOutput{list}, nil
}

// period returns a month under today's terms. Its errors are ready for the client.
func (s *Server) period(ctx context.Context, books billing.Books, month, zoneName string) (*billing.Period, error) {
	prices, err := s.Books.Prices(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the prices", err)
	}
	terms := billing.Terms{Zone: cmp.Or(zoneName, s.Zone.String()), Prices: string(prices), Accounts: s.Accounts, Findings: s.Findings, CreditFaults: s.CreditFaults, Edition: billing.Edition}
	if last := books.Last(); last != nil {
		terms.Zone, terms.Spread = last.Terms.Zone, last.Terms.Spread
	}
	zone, err := literal.Zone(terms.Zone)
	var q ledger.Query
	if err == nil {
		q, err = ledger.Request{Month: cmp.Or(month, "this")}.Query(zone, 0, s.now())
	}
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	terms.Zone = zone.String()
	return &billing.Period{Month: q.Window.From.In(zone).Format(billing.MonthLayout), From: q.Window.From, To: q.Window.To, Terms: terms}, nil
}

func (s *Server) closePeriod(ctx context.Context, in *closeInput) (*closeOutput, error) {
	s.periods.filing.Lock()
	defer s.periods.filing.Unlock()
	books, asked := s.periods.current(), in.Body
	p, err := s.period(ctx, books, asked.Month, asked.Zone)
	if err != nil {
		return nil, err
	} else if c := books.Closed(p.Month); c != nil {
		return &closeOutput{c.Summary()}, nil
	}
	if obstacle := s.obstacleToClosing(books, p); obstacle != "" {
		return nil, huma.Error409Conflict(obstacle)
	}
	if zone, _ := literal.Zone(cmp.Or(asked.Zone, p.Terms.Zone)); zone == nil || zone.String() != p.Terms.Zone {
		return nil, huma.Error409Conflict("the months before were closed in the zone " + p.Terms.Zone + ", and another would leave hours out or bill them twice")
	}
	signed := asked.of(ctx)
	p.Terms.Spread = *cmp.Or(asked.Spread, &p.Terms.Spread)
	c := &billing.Closing{Period: *p, By: signed.By, Reason: signed.Reason}
	doubts, err := s.pinAndWork(ctx, books, c)
	if err == nil && len(doubts) > 0 && !asked.Force {
		return nil, huma.Error409Conflict(fmt.Sprintf("%s is not closed. %s Put that right, or close it with --force", p.Month, strings.Join(doubts, " ")))
	}
	if err == nil && asked.Draft != "" && asked.Draft != c.Draft() {
		return nil, huma.Error409Conflict(p.Month + " is not closed, because its invoices are no longer those of that draft; look at them again")
	}
	c.Doubts = doubts
	var sealed []byte
	if err == nil {
		sealed, err = c.Seal()
	}
	if err == nil {
		err = s.file(ctx, periodPrefix+c.Month, sealed, billing.Books{Closings: append(books.Closings, c), Entries: books.Entries})
	}
	if err != nil {
		return nil, s.failure(ctx, "closing the period", err)
	}
	noteInAudit(ctx, c.Month+" "+c.Digest)
	return &closeOutput{c.Summary()}, nil
}

// obstacleToClosing returns what no force can pass over, or "".
func (s *Server) obstacleToClosing(books billing.Books, p *billing.Period) string {
	switch {
	case p.To > s.now():
		return p.Month + " is not over"
	case books.Last() != nil && p.Month != books.Next():
		return "months are closed in order, and the next is " + books.Next()
	case p.Terms.Prices == "":
		return "there are no prices; import a price book first"
	}
	return ""
}

// pinAndWork fills c in, and returns the reasons not to close it yet.
func (s *Server) pinAndWork(ctx context.Context, books billing.Books, c *billing.Closing) (doubts []string, _ error) {
	doubts = s.catchUp(ctx, widened(c.Span(), s.Idle.Margin()), func(string, bool) bool { return true })
	s.runs.Tick(ctx, true)
	now, err := s.records.latest(ctx)
	if err != nil {
		return nil, err
	}
	c.At, c.Pins = s.now(), billing.Pins{Position: now.position, Events: slices.Collect(now.derived.Events), Entries: len(books.Entries)}
	for _, feed := range now.fleet.Feeds {
		c.Pins.Events = append(c.Pins.Events, feed.Event())
	}
	if last := books.Last(); last != nil {
		c.Previous = last.Digest
	}
	notes, err := s.Books.Notes(ctx, fleet.AllAccounts())
	if c.Notes = notesOn(c.Span(), notes); err == nil {
		c.Pins.Usage, err = s.pinUsage(ctx, c.Span())
	}
	// It is drawn from the store, as it will be for ever after.
	if err == nil {
		c.Bill, err = books.Work(c, s.facts(ctx, &s.periods.pasts), pinnedUsage(ctx, s.Books, c))
	}
	if err != nil {
		return nil, err
	}
	return append(doubts, doubtsAbout(&c.Period, c.Bill, books, now, notes)...), nil
}
