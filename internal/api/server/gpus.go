package server

import (
	"context"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/service/gpus"
)

// gpuHandlers serve what GPUs do now, how long they were idle, and their faults.
type gpuHandlers struct{ gpus *gpus.Service }

func (h gpuHandlers) register(r *router) {
	addJSON(r, route{
		pattern:      "GET /api/v1/gpus",
		id:           "list-gpus",
		summary:      "Every GPU now: its readings, holders, idle time and price",
		readsSamples: true,
	}, h.board)
	addJSON(r, route{
		pattern:      "GET /api/v1/activity",
		id:           "get-activity",
		summary:      "How long GPUs were active and idle in a window, grouped",
		readsSamples: true,
	}, h.activity)
	addJSON(r, route{
		pattern: "GET /api/v1/faults",
		id:      "list-faults",
		summary: "Faults of GPUs and network links in a window, latest first, and the jobs that had the GPU",
	}, h.faults)
}

type boardInput struct {
	Node string `query:"node"`
	WhatIf
}

func (h gpuHandlers) board(ctx context.Context, in *boardInput) (*activity.Board, error) {
	board, _, err := h.gpus.Board(ctx, in.Node, in.whatIf())
	return board, err
}

type activityInput struct {
	NodeWindow
	By        string `query:"by" default:"node" doc:"Comma-separated: node, gpu, model, holder, job, raw_id, account, user."`
	IdleAfter string `query:"idle_after" doc:"How long a GPU must be quiet to be idle; at least 1m. Default: the server's."`
	Limit     int    `query:"limit" minimum:"0" default:"1000" doc:"The most lines to return; 0 is all."`
}

func (h gpuHandlers) activity(ctx context.Context, in *activityInput) (*activity.Summary, error) {
	return h.gpus.Activity(ctx, gpus.ActivityRequest{
		Selection: in.selection(),
		By:        in.By,
		IdleAfter: in.IdleAfter,
		Limit:     in.Limit,
	})
}

type faultsInput struct {
	NodeWindow
	Class string `query:"class" enum:"application,driver,hardware,unknown"`
	Open  bool   `query:"open" doc:"Only those that still last."`
	Limit int    `query:"limit" minimum:"0" default:"1000" doc:"The most to return; 0 is all."`
}

func (h gpuHandlers) faults(ctx context.Context, in *faultsInput) (*activity.FaultList, error) {
	return h.gpus.Faults(ctx, gpus.FaultRequest{Selection: in.selection(), Class: in.Class, OnlyOpen: in.Open, Limit: in.Limit})
}
