package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/alert"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
)

// tryRules refuses one that cannot run.
func (s *Server) tryRules(ctx context.Context, rules []*alert.Rule) error {
	for _, r := range rules {
		err := r.Try(&alert.World{Now: s.now(), SQL: s.sqlAsOf(ctx, s.now())})
		if err == nil {
			continue
		}
		lacks := func(table string) bool { return strings.HasPrefix(err.Error(), store.NoTable(table)) }
		if lacksAny := strings.HasPrefix(err.Error(), store.NoTablePrefix); lacksAny && (r.AwaitsTables || slices.ContainsFunc(ownTables, lacks)) {
			continue
		} else if lacksAny {
			err = fmt.Errorf("%w. If it is yet to be written, say awaits_tables: true", err)
		}
		return fmt.Errorf("%s: the alert rule %s cannot run: %w", r.Origin, r.Name, err)
	}
	return nil
}

// ownTables are there once an agent or a training run has reported.
var ownTables = []string{device.GPUTable, device.InstanceTable, device.AgentTable, sample.StepsTable}

func (s *Server) sqlAsOf(ctx context.Context, now fleet.Time) func(string) (*store.Result, error) {
	if s.Samples == nil {
		return nil
	}
	return func(query string) (*store.Result, error) {
		return s.Samples.Query(ctx, fleet.AllAccounts(), store.Query{
			SQL: query, Until: now.In(time.UTC), Records: func(name string) (*store.Relation, error) { return s.relation(ctx, name) },
		})
	}
}

// recentReadings are put on the board at a start, so that it is not empty until agents call again.
const recentReadings = 3 * fleet.Minute

// recallSensors looks further back only for agents that have not been heard lately.
func (s *Server) recallSensors(ctx context.Context) error {
	live, now, recent := s.reducer.Live, s.now(), activity.LiveSources()
	maps.Copy(recent, agentSource)
	err := s.replaySensors(ctx, live, recent, fleet.Span{From: now.Add(-recentReadings), To: now}, nil)
	heard := live.AgentNodes()
	return errors.Join(err, s.replaySensors(ctx, live, agentSource, fleet.Span{From: now.Add(-fleet.Day), To: now}, func(tags []sample.Tag) bool {
		return !heard[sample.TagOf(tags, "node")]
	}))
}

// watchAlerts checks the rules until ctx ends, in at most a tenth of the time.
func (s *Server) watchAlerts(ctx context.Context) {
	if s.reducer != nil { // an agent that fell silent before a restart is so after it
		if err := s.recallSensors(ctx); err != nil && ctx.Err() == nil {
			s.Log.Error("reading what GPUs and agents last said", "error", err)
		}
	}
	for pause := time.Duration(0); !s.NoAlertTimer && follow.Sleep(ctx, pause); {
		began := time.Now()
		if err := s.CheckAlerts(ctx); err != nil && ctx.Err() == nil {
			s.Log.Error("checking the alert rules", "error", err)
		}
		every := s.alerts.Config().Every
		pause = min(max(every-time.Since(began), 9*time.Since(began)), max(every, 5*time.Minute))
	}
}

// CheckAlerts checks the rules now.
func (s *Server) CheckAlerts(ctx context.Context) error {
	s.checking.Lock()
	defer s.checking.Unlock()
	rules, now := s.alerts.Config().Rules, s.now()
	if len(rules) == 0 {
		s.alerts.Check(ctx, rules, &alert.World{Now: now})
		return nil
	}
	worldAt, err := s.worlds(ctx, fleet.Span{From: now, To: now + 1})
	if err != nil {
		return err
	}
	w := worldAt(now)
	if s.reducer != nil {
		w.Sensors = s.reducer.Live
		w.Damaged = s.Samples.Usage().Damaged
	}
	for _, refusal := range s.intake.Refusals() {
		w.Refusals = append(w.Refusals, alert.Refusal{Limit: string(refusal.Cause), Message: refusal.Message, At: fleet.At(refusal.At)})
	}
	s.alerts.Check(ctx, rules, w)
	return nil
}

// worlds returns how to see the moments of a span, but for their sensors.
func (s *Server) worlds(ctx context.Context, span fleet.Span) (func(fleet.Time) *alert.World, error) {
	prices, err := s.Books.Prices(ctx)
	if err != nil {
		return nil, err
	}
	all := new(work)
	if all.query, err = s.query(new(Selection), ledger.Request{}, prices); err != nil {
		return nil, err
	}
	all.query.Window = fleet.Span{From: span.From.Add(-alert.Lookback), To: span.To}
	reviews, err := s.reviews(ctx)
	if err = errors.Join(err, s.fillLive(ctx, all, withUsage)); err != nil {
		return nil, err
	}
	return func(now fleet.Time) *alert.World {
		return &alert.World{
			Now: now, Listening: fleet.MinTime, Fleet: all.fleet, Query: all.query, FindingRules: all.rules, Reviews: reviews, SQL: s.sqlAsOf(ctx, now),
			Budgets: func() (*billing.BudgetList, error) { return s.budgetsAt(ctx, all, now) },
		}
	}, nil
}

// budgetsAt goes by the zone and the terms that months are billed in.
func (s *Server) budgetsAt(ctx context.Context, w *work, now fleet.Time) (*billing.BudgetList, error) {
	q := w.query
	if last := s.periods.current().Last(); last != nil {
		q.Zone, q.Spread = last.Location(), last.Terms.Spread
	}
	month, err := ledger.Request{Month: "this"}.Query(q.Zone, 0, now)
	if q.Window, q.Now = month.Window, now; err != nil {
		return nil, err
	}
	return s.budgetsOf(ctx, w.fleet, q, false)
}

var agentSource = map[string][]string{device.AgentTable: {"clock_skew_seconds", "dropped_rows", "trouble"}}

// replaySensors gives live the stored samples of a span, as of its end.
func (s *Server) replaySensors(ctx context.Context, live *activity.Live, sources map[string][]string, span fleet.Span, series func([]sample.Tag) bool) (err error) {
	for table, fields := range sources {
		scan := store.Scan{Table: table, Fields: fields, From: int64(span.From) * sample.Millisecond, To: int64(span.To+1) * sample.Millisecond, Series: series}
		err = errors.Join(err, s.Samples.Scan(ctx, fleet.AllAccounts(), scan, func(row *sample.Row) error {
			live.Add([]sample.Row{*row}, span.To)
			return nil
		}))
	}
	return err
}
