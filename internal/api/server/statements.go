package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/export"
)

type statementInput struct {
	Selection
	By          string `query:"by" default:"account" doc:"Comma-separated: account, user, namespace, queue, pool, qos, model, node, job, state, outcome, cluster, day, month, label:NAME."`
	Unallocated bool   `query:"unallocated" doc:"Give the cost of unallocated GPUs a line of its own."`
	Limit       int    `query:"limit" minimum:"0" doc:"The most lines to return. Default: all."`
	Format      string `query:"format" default:"json" enum:"json,csv,focus,parquet,html,table"`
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
	var name []string
	request := in.request(in.By, in.Limit)
	request.Unallocated = in.Unallocated
	_, err = format.Render(&body, request, func(request ledger.Request) (*ledger.Statement, error) {
		work, err := s.prepare(ctx, &in.Selection, request, withUsage)
		if err != nil {
			return nil, err
		}
		statement, err := s.drawStatement(ctx, work, request)
		if err == nil {
			err = s.addBilling(ctx, statement, work, &in.Selection)
		}
		if err != nil {
			return nil, s.ledgerFailure(ctx, err)
		}
		statement.Warnings = append(work.warnings, statement.Warnings...)
		name = statementName(&in.Selection, work.query)
		if format.Name == "focus" {
			name = append(name, "focus")
		}
		return statement, nil
	})
	if err != nil && !errors.As(err, new(huma.StatusError)) {
		err = huma.Error400BadRequest(err.Error())
	}
	if err != nil {
		return nil, err
	}
	return s.download(format, name, body.Bytes()), nil
}

// statementName returns the words that tell one saved statement from another.
func statementName(in *Selection, q ledger.Query) []string {
	name := []string{"statement"}
	from := q.Window.From.In(q.Zone)
	switch {
	case in.Month != "":
		name = append(name, from.Format(billing.MonthLayout))
	case q.Window.From.Known():
		name = append(name, from.Format(time.DateOnly))
	}
	if in.To != "" {
		name = append(name, "to", q.Window.To.In(q.Zone).Format(time.DateOnly))
	}
	accounts := q.Where[ledger.Account]
	if len(accounts) == 0 && !q.Scope.All() {
		accounts = q.Scope.List()
	}
	if len(accounts) <= 3 {
		name = append(name, accounts...)
	}
	if in.Rate+in.Prices != "" {
		name = append(name, "what-if")
	}
	return name
}

var unsafeInFileName = regexp.MustCompile(`[^\pL\pN\pM._-]+`)

// download joins some words into the file's name. JSON is shown, and has the name only for a client that saves it.
func (s *Server) download(format export.Format, words []string, body []byte) *fileOutput {
	name := fmt.Sprintf("%.80s.%s", unsafeInFileName.ReplaceAllString(strings.Join(words, "-"), "_"), format.Extension)
	if s.Simulated {
		name = "simulated-" + name
	}
	disposition := "attachment"
	if format.Name == "json" {
		disposition = "inline"
	}
	return &fileOutput{ContentType: format.MediaType, Body: body, Disposition: mime.FormatMediaType(disposition, map[string]string{"filename": name})}
}
