package server

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/export"
	"github.com/gputally/gputally/internal/ledger"
)

type statementInput struct {
	Selection
	By          string `query:"by" default:"account" doc:"Comma-separated: account, user, namespace, queue, pool, qos, model, node, job, state, cluster, day, month, label:NAME."`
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
		return statement, nil
	})
	if err != nil && !errors.As(err, new(huma.StatusError)) {
		err = huma.Error400BadRequest(err.Error())
	}
	if err != nil {
		return nil, err
	}
	return s.download(format, "statement", body.Bytes()), nil
}

func (s *Server) download(format export.Format, name string, body []byte) *fileOutput {
	if s.Simulated {
		name = "simulated-" + name
	}
	out := &fileOutput{ContentType: format.MediaType, Body: body}
	if format.Name != "json" {
		out.Disposition = `attachment; filename="` + name + "." + format.Extension + `"`
	}
	return out
}
