package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/klauspost/compress/gzhttp"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/api/views"
	"github.com/gputally/gputally/internal/api/web"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/store"
	counters "github.com/gputally/gputally/probe"
)

type (
	// ViewPage chooses a part of a list that is never given whole.
	ViewPage struct {
		Offset int `query:"offset" minimum:"0"`
		Limit  int `query:"limit" minimum:"1" maximum:"4096" default:"100"`
	}
	fleetMapInput struct {
		ViewPage
		Pool string `query:"pool"`
		Node string `query:"node" doc:"Only this one. The answer is 404 if nothing names it."`
		WhatIf
	}
	probeListInput struct {
		ViewPage
		Node string `query:"node"`
	}
	processListInput struct {
		Node string `query:"node" doc:"As its agent spells it."`
	}
	searchInput struct {
		Text string `query:"q" maxLength:"256"`
	}
	stepMapInput struct {
		RunChoice
		Run       string `query:"run"`
		Attempt   string `query:"attempt" doc:"Default: the latest."`
		FirstRank int64  `query:"first_rank" minimum:"0"`
		LastRank  int64  `query:"last_rank" minimum:"-1" default:"-1"`
		FirstStep int64  `query:"first_step" minimum:"0"`
		LastStep  int64  `query:"last_step" minimum:"-1" default:"-1"`
		FocusFrom int64  `query:"focus_first_step" minimum:"0" doc:"Ranks are compared over these steps, if any of them is shown."`
		FocusTo   int64  `query:"focus_last_step" minimum:"-1" default:"-1"`
	}
	viewOutput[T any] struct{ Body *T }
)

// addDashboard serves the pages, and the routes that reduce data for them.
func (s *Server) addDashboard(mux *router, api huma.API) {
	web.Register(mux)
	addView(api, view("map-fleet", "fleet", "Every GPU now, by node, in few bytes"), s.fleetMap)
	addView(api, view("list-sources", "sources", "What the server has been given, and each agent's health"), s.sourceList)
	addView(api, view("search", "search", "Jobs, accounts, users and nodes that have some text in their name"), s.search)
	addView(api, s.readsSamples(view("get-gpu-history", "gpus/history", "The readings of a node's GPUs in a window; by default, the last hour")), s.gpuHistory)
	addView(api, s.readsSamples(view("list-processes", "gpus/processes", "What each holder's own processes use of a node's GPUs")), s.processList)
	addView(api, s.readsSamples(view("list-probes", "probes", "The latest reports of in-process probes")), s.probeList)
	addView(api, view("map-steps", "steps/heatmap", "A training run's own work by rank and step, reduced to fit a screen"), s.stepMap)
}

func view(id, path, summary string) huma.Operation {
	return huma.Operation{OperationID: id, Method: http.MethodGet, Path: "/api/v1/" + path, Summary: summary, Security: needsToken}
}

// addView compresses the answer, since pages ask again and again.
func addView[In, Out any](api huma.API, operation huma.Operation, answer func(context.Context, *In) (*Out, error)) {
	compress, _ := gzhttp.NewWrapper() // it fails only on options
	operation.Middlewares = append(huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
		r, w := humago.Unwrap(ctx)
		compress(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { next(humago.NewContext(ctx.Operation(), r, w)) }))(w, r)
	}}, operation.Middlewares...)
	huma.Register(api, operation, func(ctx context.Context, in *In) (*viewOutput[Out], error) {
		body, err := answer(ctx, in)
		return &viewOutput[Out]{body}, err
	})
}

func (s *Server) fleetNow(ctx context.Context, in boardInput) (*fleet.Fleet, *activity.Board, error) {
	records, err := s.records.settled(ctx)
	if err != nil {
		return nil, nil, s.failure(ctx, "reading the books", err)
	}
	if s.Samples == nil {
		return records, new(activity.Live).Board(in.Node, s.now(), activity.Context{Records: records}), nil
	}
	board, err := s.board(ctx, &in)
	if err != nil {
		return nil, nil, err
	}
	return records, board.Body, nil
}

func (s *Server) fleetMap(ctx context.Context, in *fleetMapInput) (*views.FleetMap, error) {
	records, board, err := s.fleetNow(ctx, boardInput{Node: in.Node, WhatIf: in.WhatIf})
	if err != nil {
		return nil, err
	}
	machines := records.Machines
	if in.Node != "" {
		isOther := func(m fleet.Machine) bool { return fleet.HostKey(m[0].Name) != fleet.HostKey(in.Node) }
		machines = slices.DeleteFunc(slices.Clone(machines), isOther)
	}
	m := views.MapFleet(board, machines, in.Pool, views.Page(in.ViewPage))
	if in.Node == "" || len(machines)+len(board.Agents)+m.NodeCount > 0 {
		return m, nil
	}
	return m, s.checkNode(ctx, records, in.Node)
}

// checkNode fails if no job, fault, probe or reading has ever named a node.
func (s *Server) checkNode(ctx context.Context, records *fleet.Fleet, node string) error {
	if views.Mentions(records, node) {
		return nil
	}
	if probes, _ := s.probeList(ctx, &probeListInput{Node: node}); probes.Count > 0 {
		return nil
	}
	extents, err := s.Books.ActivityExtents(ctx, fleet.AllAccounts())
	if err != nil {
		return s.failure(ctx, "reading the books", err)
	}
	for name := range extents {
		if fleet.HostKey(name) == fleet.HostKey(node) {
			return nil
		}
	}
	return huma.Error404NotFound(fmt.Sprintf("no node list, job, fault or reading names a node %.100q", node))
}

func (s *Server) sourceList(ctx context.Context, in *ViewPage) (*views.Sources, error) {
	records, board, err := s.fleetNow(ctx, boardInput{})
	if err != nil {
		return nil, err
	}
	book, errBook := s.Books.Prices(ctx)
	runs, errRuns := s.runs.List(ctx)
	catalog := new(store.Catalog)
	if s.Samples != nil {
		catalog, err = s.Samples.Tables(ctx, scopeOf(ctx))
	}
	if err := cmp.Or(err, errBook, errRuns); err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	sources := views.ListSources(records, board, views.Page(*in))
	sources.Zone, sources.Version, sources.HasSamples, sources.HasPrices = s.Zone.String(), s.Version, s.Samples != nil, book != nil
	if sources.Dialect, sources.Runs = catalog.Dialect, len(runs); len(runs) > 0 {
		sources.LatestRun = &runs[0].Heard
	}
	for _, table := range catalog.Tables {
		if table.Rows > 0 {
			sources.SampleTables++
		}
	}
	return sources, nil
}

func (s *Server) search(ctx context.Context, in *searchInput) (*views.Matches, error) {
	records, err := s.records.settled(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	return views.Search(records, in.Text), nil
}

func (s *Server) probeList(_ context.Context, in *probeListInput) (*views.ProbeList, error) {
	for _, table := range s.intake.Live().Tables(counters.Table) {
		return views.ListProbes(table.Latest, in.Node, views.Page(in.ViewPage)), nil
	}
	return views.ListProbes(nil, "", views.Page{}), nil
}

func (s *Server) gpuHistory(ctx context.Context, in *Window) (*views.NodeHistory, error) {
	window, _, err := s.window(*in)
	if err != nil {
		return nil, err
	}
	if window.To = min(window.To, fleet.At(s.Now().Add(time.Second))); !window.From.Known() || window.Empty() {
		window.From = window.To.Add(-fleet.Hour)
	}
	var uuids []string
	if in.Node != "" {
		_, board, err := s.fleetNow(ctx, boardInput{Node: in.Node})
		if err != nil {
			return nil, err
		}
		for _, gpu := range board.GPUs {
			in.Node, uuids = gpu.Node, append(uuids, gpu.UUID) // as its agent spells it
		}
	}
	return fromSamples(ctx, s, func(samples *views.Samples) (*views.NodeHistory, error) {
		return samples.History(in.Node, uuids, window)
	})
}

func (s *Server) processList(ctx context.Context, in *processListInput) (*views.ProcessList, error) {
	return fromSamples(ctx, s, func(samples *views.Samples) (*views.ProcessList, error) { return samples.Processes(in.Node, s.Now()) })
}

func (s *Server) stepMap(ctx context.Context, in *stepMapInput) (*views.StepMap, error) {
	run, err := s.oneRun(ctx, in.Run, in.RunChoice, RunView{})
	switch {
	case err != nil:
		return nil, err
	case run == nil && !scopeOf(ctx).All():
		return nil, huma.Error403Forbidden("a token that is limited to accounts reads only the runs of their jobs")
	case s.Samples == nil:
		return nil, huma.Error501NotImplemented(store.ErrNoSamples.Error())
	case run == nil && in.RunChoice != RunChoice{}:
		return views.NoSteps(), nil
	}

	choice := views.StepChoice{
		Run: in.Run, Attempt: in.Attempt, FirstRank: in.FirstRank, LastRank: in.LastRank,
		FirstStep: in.FirstStep, LastStep: in.LastStep, FocusFrom: in.FocusFrom, FocusTo: in.FocusTo,
	}
	if run != nil {
		choice.Origins = map[int64]string{}
		for _, part := range run.Parts {
			choice.Origins[part.Attempt] = part.Origin
		}
	}
	return fromSamples(ctx, s, func(samples *views.Samples) (*views.StepMap, error) {
		return samples.MapSteps(choice, s.Now())
	})
}

func fromSamples[T any](ctx context.Context, s *Server, reduce func(*views.Samples) (*T, error)) (answer *T, _ error) {
	samples, err := views.ReadSamples(ctx, s.Samples)
	if err == nil {
		answer, err = reduce(samples)
	}
	if err != nil {
		return nil, s.sampleFailure(ctx, "reading the samples", err)
	}
	return answer, nil
}
