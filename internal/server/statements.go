package server

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/activity"
	"github.com/gputally/gputally/internal/export"
	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/ledger"
	"github.com/gputally/gputally/internal/literal"
	"github.com/gputally/gputally/internal/pricing"
	"github.com/gputally/gputally/internal/source"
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
	Offset    int      `query:"offset" minimum:"0"`
}

type statementInput struct {
	Selection
	By     string `query:"by" default:"account" doc:"Comma-separated: account, user, namespace, queue, pool, qos, model, node, job, state, cluster, day, month, label:NAME."`
	Limit  int    `query:"limit" minimum:"0" doc:"The most lines to return. Default: all."`
	Format string `query:"format" default:"json" enum:"json,csv,focus,html,table"`
}

type fileOutput struct {
	ContentType string `header:"Content-Type"`
	Disposition string `header:"Content-Disposition"`
	Body        []byte
}

func (s *Server) addStatements(api huma.API) {
	schema := api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[ledger.Statement](), true, "")
	huma.Register(api, huma.Operation{
		OperationID: "get-statement", Method: http.MethodGet, Path: "/api/v1/statement", Security: needsToken,
		Summary: "GPU time and cost for a window, grouped",
		Responses: map[string]*huma.Response{"200": {Content: map[string]*huma.MediaType{
			"application/json": {Schema: schema}, "text/csv": {}, "text/html": {}, "text/plain": {},
		}}},
	}, s.statement)
}

func (s *Server) statement(ctx context.Context, in *statementInput) (*fileOutput, error) {
	format, err := export.FormatNamed(in.Format)
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	var body bytes.Buffer
	_, err = format.Render(&body, in.request(in.By, in.Limit), func(request ledger.Request) (*ledger.Statement, error) {
		work, err := s.prepare(ctx, &in.Selection, request)
		if err != nil {
			return nil, err
		}
		statement, err := ledger.Draw(work.fleet, work.query)
		if err != nil {
			return nil, huma.Error400BadRequest(err.Error())
		}
		statement.Warnings = append(work.warnings, statement.Warnings...)
		return statement, nil
	})
	if err != nil && !errors.As(err, new(huma.StatusError)) {
		err = huma.Error400BadRequest(err.Error())
	}
	if err != nil {
		return nil, err
	}
	out := &fileOutput{ContentType: format.MediaType, Body: body.Bytes()}
	if format.Name != "json" {
		out.Disposition = `attachment; filename="statement.` + format.Extension + `"`
	}
	return out, nil
}

func (in *Selection) request(by string, limit int) ledger.Request {
	return ledger.Request{
		Month: in.Month, Since: in.Since, From: in.From, To: in.To, By: by, Where: in.Where, Accounts: in.Accounts,
		Spread: in.Spread, UntilSeen: in.UntilSeen, Offset: in.Offset, Limit: limit,
	}
}

// work is all that the ledger needs for one request.
type work struct {
	fleet    *fleet.Fleet
	query    ledger.Query
	warnings []string // of the imported files that cover the window
}

// prepare returns errors that are ready for the client.
func (s *Server) prepare(ctx context.Context, in *Selection, request ledger.Request) (*work, error) {
	stored, err := s.Books.Prices(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the prices", err)
	}
	w := &work{warnings: []string{}}
	if w.query, err = s.query(in, request, stored); err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	w.query.Scope = scopeOf(ctx)
	w.warnings = append(w.warnings, s.catchUp(ctx, widened(w.query.Window, activity.MaxGap), s.records.unscheduled.concerns)...)
	if w.fleet, err = s.records.settled(ctx); err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	notes, err := s.Books.Notes(ctx, w.query.Scope)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	for _, note := range notes {
		for _, warning := range note.Warnings {
			if !note.Covers.Clip(w.query.Window).Empty() && !slices.Contains(w.warnings, warning) {
				w.warnings = append(w.warnings, warning)
			}
		}
	}
	return w, nil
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
		book = []byte(in.Prices)
	}
	if err == nil && book != nil {
		query.Prices, err = pricing.Parse("prices", book, options.Zone)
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
