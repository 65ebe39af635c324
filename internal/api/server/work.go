package server

import (
	"context"
	"errors"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/literal"
)

// Selection is the query parameters that statements and job lists share.
type Selection struct {
	Month     string   `query:"month" doc:"YYYY-MM, this or last."`
	From      string   `query:"from" doc:"Start of the window."`
	To        string   `query:"to" doc:"First instant after the window."`
	Since     string   `query:"since" doc:"How far back, such as 15m or 2d; in place of from."`
	Zone      string   `query:"tz" doc:"IANA zone. Default: the server's."`
	Origin    string   `query:"origin" doc:"What a from or to that is a plain offset counts from."`
	Where     []string `query:"where,explode" doc:"KEY=VALUE. Repeat it for more values or more keys."`
	Accounts  []string `query:"account,explode" doc:"Short for where=account=VALUE."`
	Rate      string   `query:"rate" doc:"A price for every GPU-hour, in place of the server's price book."`
	Currency  string   `query:"currency" doc:"Of rate. Default: USD."`
	Prices    string   `query:"prices" doc:"The YAML of a price book, in place of the server's."`
	Spread    bool     `query:"spread" doc:"Add the cost of unallocated GPUs to the lines, in proportion."`
	UntilSeen bool     `query:"until_seen" doc:"Count a job with no end only up to when it was last seen."`
	SoFar     bool     `query:"so_far" doc:"Count capacity only up to now, as month=this does."`
	Live      bool     `query:"live" doc:"Use what is known now, even of a period that is closed."`
	Offset    int      `query:"offset" minimum:"0"`
}

func (in *Selection) request(by string, limit int) ledger.Request {
	return ledger.Request{
		Month: in.Month, Since: in.Since, From: in.From, To: in.To, By: by, Where: in.Where, Accounts: in.Accounts,
		Spread: in.Spread, Live: in.Live, SoFar: in.SoFar, UntilSeen: in.UntilSeen, Offset: in.Offset, Limit: limit,
	}
}

// work is all that the ledger needs for one request.
type work struct {
	fleet    *fleet.Fleet
	query    ledger.Query
	rules    findings.Rules
	warnings []string         // of the imported files that cover the window
	closing  *billing.Closing // that the window is in, unless it is to be live
	// overlapped are the closed months that a wider window has some of.
	overlapped []*billing.Closing
}

// needs says what an answer is drawn from.
type needs bool

const recordsOnly, withUsage needs = false, true

// prepare returns errors that are ready for the client.
func (s *Server) prepare(ctx context.Context, in *Selection, request ledger.Request, needed needs) (*work, error) {
	stored, err := s.Books.Prices(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the prices", err)
	}
	w := &work{warnings: s.notices()}
	if w.query, err = s.query(in, request, stored); err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	w.query.Scope = scopeOf(ctx)
	if w.closing = s.closingFor(request, &w.query); w.closing != nil {
		err = s.fillClosed(ctx, w, in, request)
	} else {
		s.applyBilledTerms(w, in, request)
		err = s.fillLive(ctx, w, needed)
	}
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	return w, nil
}

// fillLive gives w, which has its query, what is known now.
func (s *Server) fillLive(ctx context.Context, w *work, needed needs) (err error) {
	if w.rules = s.Findings; needed == withUsage {
		w.warnings, w.query.Usage = append(w.warnings, s.catchUpAll(ctx, w.query.Window)...), s.usage.Source(ctx)
	} else {
		w.warnings = append(w.warnings, s.catchUp(ctx, widened(w.query.Window, activity.MaxGap), s.records.unscheduled.concerns)...)
	}
	losses := s.runs.Losses(ctx) // before the books, which they may be moving to
	if w.fleet, err = s.records.settled(ctx); err != nil {
		return err
	}
	w.fleet = w.fleet.WithLosses(losses)
	notes, err := s.Books.Notes(ctx, w.query.Scope)
	w.warnings = append(w.warnings, notesOn(w.query.Window, notes)...)
	return err
}

func notesOn(window fleet.Span, notes []store.Note) (warnings []string) {
	for _, note := range notes {
		for _, warning := range note.Warnings {
			if !note.Covers.Clip(window).Empty() && !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	return warnings
}

// catchUpAll leaves a large fleet's current hour to the background, and so lets it lag by some minutes.
// Reducing it takes too long to do for each reader.
func (s *Server) catchUpAll(ctx context.Context, window fleet.Span) []string {
	const mostNodes = 64
	span, hour := widened(window, s.Idle.Margin()), activity.HourOf(s.now())
	if s.reducer != nil && s.reducer.NodesIn(hour) > mostNodes {
		span.To = min(span.To, hour)
	}
	return s.catchUp(ctx, span, func(string, bool) bool { return true })
}

// ledgerFailure words an error of the ledger for the client.
func (s *Server) ledgerFailure(ctx context.Context, err error) error {
	if errors.Is(err, ledger.ErrTooManyLines) {
		return huma.Error400BadRequest(err.Error())
	}
	return s.failure(ctx, "reading the books", err)
}

func (s *Server) query(in *Selection, request ledger.Request, book []byte) (ledger.Query, error) {
	options, err := s.readOptions(in.Zone, source.Flags{Origin: in.Origin})
	if err != nil {
		return ledger.Query{}, err
	}
	query, err := request.Query(options.Zone, options.OriginOrEpoch(), s.now())
	switch {
	case err != nil:
	case in.Rate != "" && in.Prices != "":
		err = errors.New("give either rate or prices")
	case in.Rate != "":
		book, err = pricing.FlatBook(in.Rate, in.Currency)
	case in.Currency != "":
		err = errors.New("currency goes with rate; a price book names its own")
	case in.Prices != "":
		query.Prices, err = pricing.Parse("prices", []byte(in.Prices), options.Zone)
		return query, err
	}
	if err == nil && book != nil {
		query.Prices, err = pricing.ParseStored("prices", book, options.Zone)
	}
	return query, err
}

func (s *Server) readOptions(zoneName string, flags source.Flags) (source.Options, error) {
	zone := s.Zone
	if zoneName != "" {
		var err error
		if zone, err = literal.Zone(zoneName); err != nil {
			return source.Options{}, err
		}
	}
	return flags.Options(zone)
}
