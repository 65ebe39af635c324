package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// Window is the query parameters that choose a time and a node.
type Window struct {
	Month string `query:"month" doc:"YYYY-MM, this or last."`
	From  string `query:"from" doc:"Start of the window."`
	To    string `query:"to" doc:"First instant after the window."`
	Since string `query:"since" doc:"How far back, such as 15m or 2d; in place of from."`
	Zone  string `query:"tz" doc:"IANA zone. Default: the server's."`
	Node  string `query:"node"`
}

// window returns errors that are ready for the client.
func (s *Server) window(in Window) (fleet.Span, *time.Location, error) {
	if in.Since != "" {
		from, err := s.ago(in.Since)
		if err == nil && in.From+in.Month != "" {
			err = huma.Error400BadRequest("give one of since, from and month")
		}
		if in.From = from.Format(time.RFC3339Nano); err != nil {
			return fleet.Span{}, nil, err
		}
	}
	options, err := s.readOptions(in.Zone, source.Flags{})
	var query ledger.Query
	if err == nil {
		query, err = ledger.Request{Month: in.Month, From: in.From, To: in.To}.Query(options.Zone, 0, s.now())
	}
	if err != nil {
		return fleet.Span{}, nil, huma.Error400BadRequest(err.Error())
	}
	return query.Window, options.Zone, nil
}

func (in Window) has(node string) bool {
	return in.Node == "" || fleet.HostKey(in.Node) == fleet.HostKey(node)
}

func (in Window) concerns(node string, _ bool) bool { return in.has(node) }

type (
	activityInput struct {
		Window
		By        string `query:"by" default:"node" doc:"Comma-separated: node, gpu, model, holder, job, raw_id, account, user."`
		IdleAfter string `query:"idle_after" doc:"How long a GPU must be quiet to be idle; at least 1m. Default: the server's."`
		Limit     int    `query:"limit" minimum:"0" default:"1000" doc:"The most lines to return; 0 is all."`
	}
	activityOutput struct{ Body *activity.Summary }

	// WhatIf asks for other prices than the server's.
	WhatIf struct {
		Rate     string `query:"rate" doc:"A price for every GPU-hour, in place of the server's price book."`
		Currency string `query:"currency" doc:"Of rate. Default: USD."`
		Prices   string `query:"prices" doc:"The YAML of a price book, in place of the server's."`
	}
	boardInput struct {
		Node string `query:"node"`
		WhatIf
	}
	boardOutput struct{ Body *activity.Board }
)

func (s *Server) addActivity(api huma.API) {
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "get-activity", Method: http.MethodGet, Path: "/api/v1/activity", Summary: "How long GPUs were active and idle in a window, grouped",
	}), s.activity)
	huma.Register(api, s.readsSamples(huma.Operation{
		OperationID: "list-gpus", Method: http.MethodGet, Path: "/api/v1/gpus", Summary: "Every GPU now: its readings, holders, idle time and price",
	}), s.board)
}

// catchUpTime is how long a reader waits for samples to be reduced.
const catchUpTime = 10 * time.Second

// catchUp returns a warning if it could not. The answer is then as of the last reduction.
func (s *Server) catchUp(ctx context.Context, span fleet.Span, ofNode func(node string, byAgent bool) bool) []string {
	if s.reducer == nil {
		return nil
	}
	left, err := s.reducer.CatchUp(ctx, catchUpTime, func(at activity.NodeHour, byAgent bool) bool {
		return !at.Span().Clip(span).Empty() && ofNode(at.Node, byAgent)
	})
	switch {
	case err != nil:
		return []string{fmt.Sprintf("The latest samples of GPUs are left out, because they could not be reduced: %v.", err)}
	case left > 0 && len(s.Samples.Usage().Damaged) > 0:
		return []string{"The samples of " + words.Count(left, "node-hour") + " are left out, so their time is unknown: " + s.Samples.Usage().Damaged[0].Error() + "."}
	case left > 0:
		return []string{"The samples of " + words.Count(left, "node-hour") + " are still being reduced, and are left out. Ask again shortly."}
	}
	return nil
}

func widened(span fleet.Span, by fleet.Millis) fleet.Span {
	return fleet.Span{From: max(span.From, fleet.MinTime).Add(-by), To: min(span.To, fleet.MaxTime).Add(by)}
}

// eachNode visits the stored runs of each node.
func (s *Server) eachNode(ctx context.Context, query store.ActivityQuery, visit func(string, activity.Devices)) error {
	var node string
	var devices activity.Devices
	err := s.Books.Activity(ctx, fleet.AllAccounts(), query, func(hour activity.Hour) error {
		if hour.Node != node && devices != nil {
			visit(node, devices)
			devices = nil
		}
		node = hour.Node
		devices.Append(hour.Devices)
		return nil
	})
	if err == nil && devices != nil {
		visit(node, devices)
	}
	return err
}

func (s *Server) activity(ctx context.Context, in *activityInput) (*activityOutput, error) {
	window, zone, err := s.window(in.Window)
	if err != nil {
		return nil, err
	}
	tally := activity.Tally{Rules: s.Idle, Window: window, Now: s.now()}
	if tally.By, err = activity.ParseKeys(in.By); err == nil && in.IdleAfter != "" {
		tally.After, err = activity.ParseAfter(in.IdleAfter)
	}
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	around := widened(window, tally.Margin())
	warnings := s.catchUp(ctx, around, in.concerns)
	if tally.Records, err = s.records.settled(ctx); err == nil {
		err = s.eachNode(ctx, store.ActivityQuery{Span: around}, func(node string, devices activity.Devices) {
			if in.has(node) {
				tally.Add(node, devices)
			}
		})
	}
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	report := tally.Summary(in.Limit, func(t fleet.Time) string { return t.Format(zone) })
	report.Warnings = append(report.Warnings, warnings...)
	return &activityOutput{report}, nil
}

// recallTime is how far back a GPU's idle time is looked up after a restart.
const recallTime = 30 * fleet.Day

func (s *Server) board(ctx context.Context, in *boardInput) (*boardOutput, error) {
	stored, err := s.Books.Prices(ctx)
	if err != nil {
		return nil, s.failure(ctx, "reading the prices", err)
	}
	query, err := s.query(&Selection{Rate: in.Rate, Currency: in.Currency, Prices: in.Prices}, ledger.Request{}, stored)
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	live, now := s.reducer.Live, s.now()
	err = s.rememberGPUs(ctx)
	for _, node := range live.Unsure() {
		err = cmp.Or(err, s.eachNode(ctx, store.ActivityQuery{Node: &node, Span: fleet.Span{From: now.Add(-recallTime), To: now}}, live.Recall))
	}
	records, errRecords := s.records.settled(ctx)
	if err := cmp.Or(err, errRecords); err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	return &boardOutput{live.Board(in.Node, now, s.boardContext(ctx, records, query.Prices))}, nil
}

func (s *Server) boardContext(ctx context.Context, records *fleet.Fleet, prices *pricing.Book) activity.Context {
	hung := map[string]bool{}
	for _, run := range s.runs.Live(ctx) {
		if run.Verdict == diagnose.Hang && run.Ongoing && run.Job != nil {
			hung[*run.Job] = true
		}
	}
	return activity.Context{Records: records, Prices: prices, Allocations: jobs.Allocations(records, prices, s.now()), HungJobs: hung}
}

// rememberGPUs puts those that fell silent before the server started on the board, once.
func (s *Server) rememberGPUs(ctx context.Context) error {
	if s.hasRememberedGPUs.Load() {
		return nil
	}
	now := s.now()
	lastDay := fleet.Span{From: now.Add(-fleet.Day), To: now}
	s.catchUpAll(ctx, lastDay)
	err := s.eachNode(ctx, store.ActivityQuery{Span: lastDay}, func(node string, devices activity.Devices) {
		s.reducer.Live.Remember(node, devices, now)
	})
	s.hasRememberedGPUs.Store(err == nil)
	return err
}
