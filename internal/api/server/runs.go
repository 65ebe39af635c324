package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/runs"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// RunList is training runs, those that were heard latest first.
type RunList struct {
	Runs  []diagnose.Standing `json:"runs"`
	Count int                 `json:"run_count" doc:"Before offset and limit."`
}

type (
	// RunView says how to show one run.
	RunView struct {
		Zone     string `query:"tz" doc:"For one run. Default: the server's."`
		Rate     string `query:"rate" doc:"A price for every GPU-hour, in place of the server's."`
		Currency string `query:"currency"`
	}
	// RunChoice tells the runs of one name apart.
	RunChoice struct {
		Account string `query:"account" doc:"Only the runs of this account, or with - of none."`
		Cluster string `query:"cluster" doc:"Only the runs on this cluster, or with - those that name none."`
		Job     string `query:"job" doc:"Only the runs that had an attempt in this job."`
	}
	runsInput struct {
		RunView
		RunChoice
		Run    string `query:"run" doc:"Only the runs of this name, judged afresh and with what agents saw."`
		Offset int    `query:"offset" minimum:"0"`
		Limit  int    `query:"limit" minimum:"0" default:"100" doc:"0 is all."`
	}
	runsOutput struct{ Body RunList }
	runInput   struct {
		RunView
		RunChoice
		Run string `path:"run" doc:"Write a slash as %2F."`
	}
	runOutput struct{ Body *diagnose.Standing }
)

func (s *Server) newRuns() *runs.Registry {
	return runs.New(runs.Options{
		Books: s.Books, Samples: s.Samples, Rules: s.Training, Zone: s.Zone, Now: s.Now, Log: s.Log,
		Accounts: s.accountsOf, Prices: s.pricesOf, Explain: s.explainRun, Announce: s.announceVerdict,
		Record: func(ctx context.Context, losses []fleet.Losses) error {
			_, err := s.keep(asTheServer(ctx), fleet.Records{Losses: losses})
			return err
		},
	})
}

func (s *Server) addRuns(api huma.API) {
	huma.Register(api, huma.Operation{
		OperationID: "list-runs", Method: http.MethodGet, Path: "/api/v1/runs", Security: needsToken, Summary: "Training runs, with their verdicts",
	}, s.listRuns)
	huma.Register(api, huma.Operation{
		OperationID: "get-run", Method: http.MethodGet, Path: "/api/v1/runs/{run}", Security: needsToken, Summary: "Why a training run is slow or stuck",
		Description: "A run is its name within one account and cluster. If the caller can see several of that name, the answer is 409 and lists them.",
	}, func(ctx context.Context, in *runInput) (*runOutput, error) {
		run, err := s.oneRun(ctx, in.Run, in.RunChoice, in.RunView)
		if err != nil {
			return nil, err
		}
		if run == nil {
			return nil, huma.Error404NotFound("there is no run of that name")
		}
		return &runOutput{s.explained(ctx, run)}, nil
	})
}

func maySee(scope fleet.Scope, run *runs.Run) bool {
	return scope.All() || run.Account != nil && scope.Allows(*run.Account)
}

func (c RunChoice) has(run *runs.Run) bool {
	matches := func(wanted, value string) bool {
		return wanted == "" || fleet.Fold(wanted) == fleet.Fold(cmp.Or(value, "-"))
	}
	return matches(c.Account, run.AccountName()) && matches(c.Cluster, run.ClusterName()) && (c.Job == "" || run.RanIn(c.Job))
}

// runOptions returns the change that a view makes to how a run is judged. Its errors are ready for the client.
func (s *Server) runOptions(view RunView) (func(*diagnose.Options), error) {
	query, err := s.query(&Selection{Zone: view.Zone, Rate: view.Rate, Currency: view.Currency}, ledger.Request{}, nil)
	if err != nil {
		return nil, huma.Error400BadRequest(err.Error())
	}
	return func(o *diagnose.Options) {
		o.Zone = query.Zone
		o.PriceBy(query.Prices, "")
	}, nil
}

// findRuns returns those that the caller may see, of one name or with "" of all. Its errors are ready for the client.
func (s *Server) findRuns(ctx context.Context, name string, choice RunChoice, view RunView) (found []*runs.Run, _ error) {
	adjust, err := s.runOptions(view)
	if err != nil {
		return nil, err
	}
	// A run belongs to the account that its job has by now.
	if _, err = s.records.settled(ctx); err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	if name == "" {
		found, err = s.runs.List(ctx)
	} else {
		found, err = s.runs.Named(ctx, name, adjust)
	}
	if err != nil {
		return nil, s.failure(ctx, "reading the books", err)
	}
	return slices.DeleteFunc(found, func(run *runs.Run) bool { return !maySee(scopeOf(ctx), run) || !choice.has(run) }), nil
}

// oneRun returns nil if there is none. Its errors are ready for the client.
func (s *Server) oneRun(ctx context.Context, name string, choice RunChoice, view RunView) (*runs.Run, error) {
	if name == "" {
		return nil, nil
	}
	found, err := s.findRuns(ctx, name, choice, view)
	if err != nil || len(found) < 2 {
		return cmp.Or(found...), err
	}
	var owners []string
	for _, run := range found {
		owners = append(owners, fmt.Sprintf("account %s on cluster %s", cmp.Or(run.AccountName(), "-"), cmp.Or(run.ClusterName(), "-")))
	}
	return nil, huma.Error409Conflict("several runs have that name, so give an account or a cluster too: " + words.List(owners, 10))
}

// explained adds what agents saw to a run that was just judged.
func (s *Server) explained(ctx context.Context, run *runs.Run) *diagnose.Standing {
	standing := run.Standing
	s.explainRun(ctx, &standing.Report)
	return &standing
}

func (s *Server) listRuns(ctx context.Context, in *runsInput) (*runsOutput, error) {
	found, err := s.findRuns(ctx, in.Run, in.RunChoice, in.RunView)
	if err != nil {
		return nil, err
	}
	adjust, err := s.runOptions(in.RunView)
	if err != nil {
		return nil, err
	}
	page, count := pageOf(found, in.Offset, in.Limit)
	list := RunList{Runs: []diagnose.Standing{}, Count: count}
	for _, run := range page {
		if in.Run == "" {
			list.Runs = append(list.Runs, s.runs.Repriced(ctx, run, adjust).Standing)
		} else {
			list.Runs = append(list.Runs, *s.explained(ctx, run))
		}
	}
	return &runsOutput{list}, nil
}

func textOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func (s *Server) announceVerdict(ctx context.Context, run *diagnose.Standing) error {
	const topic = "verdict"
	verdict := fleet.Verdict{Cluster: textOf(run.Cluster), Run: run.Run, Observed: s.now(), VerdictEvent: fleet.VerdictEvent{
		Verdict: run.Verdict, Attempt: run.Attempt, Job: textOf(run.Job), Culprits: run.Culprits, Summary: run.Summary,
		Since: textOf(run.Since), GPUSeconds: textOf(run.GPUSeconds), Finished: run.State == diagnose.Finished,
	}}
	if run.Verdict == diagnose.Unknown && run.State == diagnose.Running {
		return nil // it has only begun
	}
	if _, err := s.keep(asTheServer(ctx), fleet.Records{Verdicts: []fleet.Verdict{verdict}}); err != nil {
		return err
	}
	if run.Verdict != diagnose.None && run.Verdict != diagnose.Unknown {
		s.Log.Warn(run.Summary, "run", run.Run, "verdict", run.Verdict)
	}
	message, _ := json.Marshal(verdict.Event()) // plain values
	if s.bus.Publish(message, topic); run.Account != nil {
		s.ownBus.Publish(message, ownTopic(topic, *run.Account))
	}
	return nil
}

func (s *Server) tendRuns(ctx context.Context) {
	for tick := 0; follow.Sleep(ctx, time.Second/2); tick++ {
		if tick%20 == 0 && len(s.runs.Live(ctx)) > 0 {
			s.records.soon(ctx, 0) // for the jobs of the runs, with nobody else asking
		}
		s.runs.Tick(ctx, false)
	}
}
