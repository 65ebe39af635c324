// Package load sends a server what a simulated installation would, and measures how it fares.
package load

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/source/follow"
)

// Plan is an installation, and how long to watch it.
type Plan struct {
	GPUs, Ranks, Dashboards int
	Period, Step            time.Duration
	// History is sent as fast as it is taken, before the time that is measured.
	History, Length time.Duration
}

// Target is a server with no records.
type Target struct {
	URL, Token string
	// Pid is 0 unless its process is on this machine.
	Pid int
}

// trial is one run of a plan.
type trial struct {
	Plan
	*client
	cells []*sim.Fleet
	run   sim.PacedRun
	// origin is when the history starts, and live the time that is measured.
	origin fleet.Time
	live   fleet.Span
}

func millis(d time.Duration) fleet.Millis { return fleet.Millis(d.Milliseconds()) }

func now() fleet.Time { return fleet.At(time.Now()) }

func sleepUntil(ctx context.Context, at fleet.Time) bool {
	return follow.Sleep(ctx, time.Until(at.In(time.UTC)))
}

// Run tells of each stage as it begins.
func Run(ctx context.Context, plan Plan, target Target, tell func(stage string)) (*Report, error) {
	nodes := (plan.GPUs + sim.GPUsPerNode - 1) / sim.GPUsPerNode
	plan.GPUs = nodes * sim.GPUsPerNode
	t := &trial{Plan: plan, client: newClient(target, nodes), origin: now().Add(-millis(plan.History))}
	defer t.close()
	t.cells = sim.NewCells(nodes, t.origin)
	if err := t.requireEmpty(ctx); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	meter := startMeter(ctx, t.client)
	tell("sending the history")
	sent, err := t.sendHistory(ctx)
	if err != nil {
		return nil, err
	}
	tell(fmt.Sprint("keeping pace for ", plan.Length))
	t.live = fleet.Span{From: now(), To: now().Add(millis(plan.Length))}
	t.run = sim.PacedRun{Name: "simulated-load", Ranks: plan.Ranks, Start: t.live.From, Length: millis(plan.Step)}
	before, err := meter.read(ctx)
	if t.startCounting(); err == nil {
		err = t.keepPace(ctx, sent)
	}
	after, errAfter := meter.read(ctx)
	if err := errors.Join(err, errAfter); err != nil {
		return nil, err
	}
	tell("checking what was stored")
	report := t.report(before, after)
	if err := t.check(ctx, report); err != nil {
		return nil, err
	}
	return report, meter.finish(ctx, report)
}

func (t *trial) requireEmpty(ctx context.Context) error {
	var has struct {
		Attempts, Nodes, Runs int
		Tables                int `json:"sample_tables"`
	}
	if err := t.decode(ctx, "/api/v1/sources", nil, &has); err != nil || has.Attempts+has.Nodes+has.Runs+has.Tables == 0 {
		return err
	}
	return errors.New("the server has records, and simulated ones must never mix with them; name one whose stores are empty")
}

// sendHistory returns up to when it has sent. It catches up with the time that it took, too.
func (t *trial) sendHistory(ctx context.Context) (sent fleet.Time, err error) {
	if err = t.send(ctx, "prices", "/api/v1/import?name=prices.yaml", []byte(t.cells[0].Prices()), now()); err == nil {
		err = t.sendNews(ctx, t.cells, fleet.Span{From: t.cells[0].Open.From, To: t.origin}, now())
	}
	// It is sent in the order in which it would have come, since that decides what the files are like.
	const periodsEach = 12
	patience := now().Add(millis(t.History))
	for sent = t.origin; err == nil && now().Sub(sent) > millis(t.Period) && now() < patience; {
		span := fleet.Span{From: sent, To: min(now(), sent.Add(periodsEach*millis(t.Period)))}
		sending, ctx := errgroup.WithContext(ctx)
		sending.SetLimit(2)
		err, sent = t.sendNews(ctx, t.cells, span, now()), span.To
		for _, cell := range t.cells {
			sending.Go(func() error {
				return t.send(ctx, "history", sim.SamplesRoute, slices.Concat(cell.FullSamples(span, millis(t.Period))...), now())
			})
		}
		err = errors.Join(err, sending.Wait())
	}
	return sent, err
}

func (t *trial) sendNews(ctx context.Context, cells []*sim.Fleet, span fleet.Span, due fleet.Time) error {
	var events []fleet.Event
	var logs []byte
	for _, cell := range cells {
		more, lines := cell.News(span)
		events, logs = append(events, more...), append(logs, lines...)
	}
	feed := fleet.Feed{Cluster: sim.Cluster, Scheduler: "slurm", Seen: span.To - 1, Period: fleet.Minute}
	for some := range slices.Chunk(append(events, feed.Event()), 5000) {
		if err := t.send(ctx, "jobs", sim.EventsRoute, sim.EventsBody(some), due); err != nil {
			return err
		}
	}
	if len(logs) == 0 {
		return nil
	}
	return t.send(ctx, "logs", sim.SamplesRoute, logs, due)
}

// every calls send for each span from one time to the end, once that span is over.
func (t *trial) every(ctx context.Context, from fleet.Time, period fleet.Millis, turn, turns int, send func(fleet.Span) error) (err error) {
	for due := t.live.From.Add(period * fleet.Millis(turn+1) / fleet.Millis(turns)); from < t.live.To && err == nil; from, due = due, due.Add(period) {
		if !sleepUntil(ctx, min(due, t.live.To.Add(due.Sub(t.live.From)%period))) {
			return ctx.Err()
		}
		err = send(fleet.Span{From: from, To: min(due, t.live.To)})
	}
	return err
}

// keepPace sends as agents, hooks and a follower do: each on its own, and as often.
func (t *trial) keepPace(ctx context.Context, sent fleet.Time) error {
	all, ctx := errgroup.WithContext(ctx)
	for i, cell := range t.cells {
		all.Go(func() error {
			return t.every(ctx, sent, millis(t.Period), i, len(t.cells), func(span fleet.Span) error {
				var agents errgroup.Group
				for _, lines := range cell.FullSamples(span, millis(t.Period)) {
					if len(lines) > 0 {
						agents.Go(func() error { return t.send(ctx, "samples", sim.SamplesRoute, lines, span.To) })
					}
				}
				return agents.Wait()
			})
		})
	}
	followed := sim.NewCells(t.GPUs/sim.GPUsPerNode, t.origin) // a fleet is not safe for concurrent use
	all.Go(func() error {
		return t.every(ctx, sent, 5*fleet.Second, 0, 1, func(span fleet.Span) error { return t.sendNews(ctx, followed, span, span.To) })
	})
	for rank := range t.Ranks {
		all.Go(func() error {
			return t.every(ctx, t.live.From, hookPeriod(t.Ranks), rank, t.Ranks, func(span fleet.Span) error {
				return t.send(ctx, "steps", sim.StepsRoute, t.run.Append(nil, rank, span), span.To)
			})
		})
	}
	t.watch(ctx, all)
	return all.Wait()
}

func hookPeriod(ranks int) fleet.Millis {
	if ranks > 256 {
		return 3 * fleet.Second
	}
	return fleet.Second
}

// page is what one of the dashboard's asks for, and how soon again.
type page struct {
	routes map[string]string
	pause  time.Duration
}

// watch has a Prometheus scrape, and people go from page to page.
func (t *trial) watch(ctx context.Context, all *errgroup.Group) {
	pages := []page{
		{map[string]string{"fleet map": "fleet?limit=4096"}, 1500 * time.Millisecond},
		{map[string]string{"statement": "statement?month=this&by=account&limit=6", "findings": "findings?month=this&limit=5"}, 5 * time.Second},
		{map[string]string{"a node's GPUs": "gpus?node=sim-h100-01", "a node's history": "gpus/history?node=sim-h100-01", "a node's processes": "gpus/processes?node=sim-h100-01"}, 5 * time.Second},
	}
	if t.Ranks > 0 {
		pages = append(pages, page{map[string]string{"verdict": "runs?run=" + t.run.Name, "map of steps": "steps/heatmap?run=" + t.run.Name}, 5 * time.Second})
	}
	const stay = 15 * fleet.Second
	for person := range t.Dashboards {
		all.Go(func() error {
			for now() < t.live.To && ctx.Err() == nil {
				p := pages[(person+int(now().Sub(t.live.From)/stay))%len(pages)]
				var asking errgroup.Group
				for name, route := range p.routes {
					asking.Go(func() error { return t.look(ctx, name, "/api/v1/"+route) })
				}
				if err := asking.Wait(); err != nil {
					return err
				}
				follow.Sleep(ctx, p.pause)
			}
			return nil
		})
	}
	all.Go(func() error {
		return t.every(ctx, t.live.From, 30*fleet.Second, 0, 2, func(fleet.Span) error { return t.look(ctx, "/metrics", "/metrics") })
	})
}

func isPassing(status int) bool {
	return status == 0 || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}
