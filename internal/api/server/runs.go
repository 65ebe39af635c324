package server

import (
	"bytes"
	"context"
	"log/slog"
	"net/http"
	"reflect"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/service/prices"
	"github.com/gputally/gputally/internal/service/verdicts"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/steps"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// runHandlers take the steps of training runs, and serve their verdicts.
type runHandlers struct {
	verdicts *verdicts.Service
	intake   *ingest.Intake
	log      *slog.Logger
}

func (h runHandlers) register(r *router) {
	addJSON(r, route{
		pattern: "GET /api/v1/runs",
		id:      "list-runs",
		summary: "Training runs, with their verdicts",
	}, h.list)
	addJSON(r, route{
		pattern: "GET /api/v1/runs/{run}",
		id:      "get-run",
		summary: "Why a training run is slow or stuck",
		description: "A run is its name within one account and cluster. " +
			"If the caller can see several of that name, the answer is 409 and lists them.",
	}, h.get)

	taken := r.jsonContent(reflect.TypeFor[wire.StepsTaken]())
	r.addRaw(route{
		pattern:     "POST /api/v1/steps",
		id:          "post-steps",
		summary:     "Record training steps, heartbeats and exits, as JSON Lines",
		description: "Sending a line again changes nothing. Send again after 429 and 503.",
		details: huma.Operation{
			RequestBody: &huma.RequestBody{Content: contentOfType("application/x-ndjson")},
			Responses: map[string]*huma.Response{
				"200": {Description: "OK", Content: taken},
				"400": {Description: "Some lines are bad; the rest are recorded.", Content: taken},
			},
		},
	}, h.postSteps)
}

// RunView says how to show runs.
type RunView struct {
	Zone     string `query:"tz" doc:"IANA zone. Default: the server's."`
	Rate     string `query:"rate" doc:"A price for every GPU-hour, in place of the server's."`
	Currency string `query:"currency"`
}

// RunChoice tells the runs of one name apart.
type RunChoice struct {
	Account string `query:"account" doc:"Only the runs of this account, or with - of none."`
	Cluster string `query:"cluster" doc:"Only the runs on this cluster, or with - those that name none."`
	Job     string `query:"job" doc:"Only the runs that had an attempt in this job."`
}

func runSearch(ctx context.Context, name string, choice RunChoice, view RunView) verdicts.Search {
	return verdicts.Search{
		Scope:   scopeOf(ctx),
		Name:    name,
		Account: choice.Account,
		Cluster: choice.Cluster,
		Job:     choice.Job,
		Zone:    view.Zone,
		WhatIf:  prices.WhatIf{Rate: view.Rate, Currency: view.Currency},
	}
}

type runsInput struct {
	RunView
	RunChoice
	Run    string `query:"run" doc:"Only the runs of this name, judged afresh and with what agents saw."`
	Offset int    `query:"offset" minimum:"0"`
	Limit  int    `query:"limit" minimum:"0" default:"100" doc:"0 is all."`
}

func (h runHandlers) list(ctx context.Context, in *runsInput) (*wire.RunList, error) {
	matches, err := h.verdicts.Find(ctx, runSearch(ctx, in.Run, in.RunChoice, in.RunView))
	if err != nil {
		return nil, err
	}
	page, count := pageOf(matches.Runs, in.Offset, in.Limit)
	list := &wire.RunList{Runs: []diagnose.Standing{}, Count: count}
	for _, run := range page {
		list.Runs = append(list.Runs, matches.Show(ctx, run))
	}
	return list, nil
}

type runInput struct {
	RunView
	RunChoice
	Run string `path:"run" doc:"Write a slash as %2F."`
}

func (h runHandlers) get(ctx context.Context, in *runInput) (*diagnose.Standing, error) {
	matches, err := h.verdicts.Find(ctx, runSearch(ctx, in.Run, in.RunChoice, in.RunView))
	if err != nil {
		return nil, err
	}
	run, err := matches.Only()
	if err != nil {
		return nil, err
	}
	if run == nil {
		return nil, errs.New(errs.NotFound, "there is no run of that name")
	}
	return new(matches.Show(ctx, run)), nil
}

func (h runHandlers) postSteps(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	limitBodySize(w, r)
	write := h.intake.Begin(ctx, ingest.Steps)
	defer write.Close()

	result := source.NewResult("body")
	writer := h.verdicts.BeginSteps(ctx, write, false)
	body, err := readBody(r, write, encodingNone)
	if err == nil {
		err = steps.ReadLines(bytes.NewReader(body), &source.Options{Steps: writer.Add}, result)
	}
	if err := writer.Close(err); err != nil {
		h.refuseSteps(ctx, w, err)
		return
	}

	status := http.StatusOK
	if result.ProblemCount > 0 {
		status = http.StatusBadRequest
	}
	writeJSON(w, status, wire.StepsTaken{
		Accepted: result.Report.Records,
		Problems: result.Problems,
		Warnings: writer.Warnings(),
	})
}

func (h runHandlers) refuseSteps(ctx context.Context, w http.ResponseWriter, err error) {
	if causeOfRefusal(err) == "error" && ctx.Err() == nil {
		h.log.Error("storing steps", "error", err)
	}
	status := statusForSender(err)
	if isWorthRetrying(status) {
		askToRetry(w)
	}
	refuse(w, status, err.Error())
}
