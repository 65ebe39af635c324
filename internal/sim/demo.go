package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Demo is a fleet with a history, which then keeps pace with the clock.
type Demo struct {
	*Fleet
	// Routes are those of the server that it sends to.
	Routes http.Handler
	// NoSamples is for a server that cannot keep any.
	NoSamples bool

	sent fleet.Time
}

const (
	// demoHistory always reaches some days into the month before.
	demoHistory = 33 * fleet.Day
	// The history has sparse samples, but for its end.
	sparsePeriod, densePeriod, livePeriod = 3 * longestPeriod, fleet.Minute, 5 * fleet.Second
	denseFor                              = 6 * fleet.Hour
)

// NewDemo returns one whose history ends at now.
func NewDemo(now fleet.Time) *Demo {
	from := now.Add(-demoHistory) / fleet.Time(fleet.Hour) * fleet.Time(fleet.Hour)
	config := Config{Seed: 1, Nodes: [3]int{7, 4, 2}, PodNodes: 3, Open: fleet.Span{From: from, To: fleet.Forever}, Trouble: 0.2, Showcase: now}
	for !showsEveryTrouble(config) {
		config.Seed++
	}
	return &Demo{Fleet: NewFleet(config), sent: from}
}

// showsEveryTrouble is now and then false, since a busy fleet may start no job that suits one.
func showsEveryTrouble(config Config) bool {
	trial := NewFleet(config)
	trial.plan(config.Showcase)
	return len(trial.toShow) == 0
}

// Budgets gives each account about what it spent in the last 30 days: some more, some less.
func (d *Demo) Budgets() map[string]*big.Rat {
	budgets, costs := map[string]*big.Rat{}, d.Truth(fleet.Span{From: d.Showcase.Add(-30 * fleet.Day), To: d.Showcase}).Cost
	for i, t := range teams {
		if spent := costs[t.name]; spent != nil {
			dollars := new(big.Int).Quo(spent.Num(), spent.Denom()).Int64() * [...]int64{130, 92, 150, 70, 140}[i] / 100
			budgets[t.name] = big.NewRat(dollars/500*500+500, 1)
		}
	}
	return budgets
}

// Load sends the history, closes the last month in a zone, and gives a credit for it.
func (d *Demo) Load(ctx context.Context, zone string) error {
	if err := d.post(ctx, "/api/v1/import?name=prices.yaml", []byte(d.Prices())); err != nil {
		return err
	}
	dense := d.Showcase.Add(-denseFor)
	if err := d.sendHistory(ctx, dense); err != nil {
		return err
	} else if err := d.send(ctx, d.Showcase, densePeriod); err != nil {
		return err
	}
	const signed = `"by": "demo", "reason": "Simulated"`
	if err := d.post(ctx, "/api/v1/periods", fmt.Appendf(nil, `{"month": "last", "tz": %q, "force": true, %s}`, zone, signed)); err != nil {
		return err
	}
	return d.post(ctx, "/api/v1/adjustments", []byte(`{"account": "vision", "amount": "-750", "corrects": "last", "by": "demo", "reason": "Simulated: storage was slow for a day"}`))
}

// Live sends what happens, until ctx ends.
func (d *Demo) Live(ctx context.Context, now func() time.Time) error {
	ticker := time.NewTicker(time.Duration(livePeriod) * time.Millisecond)
	defer ticker.Stop()
	for ctx.Err() == nil {
		// After the machine has slept, there is much to catch up with.
		until, period := min(fleet.At(now()), d.sent.Add(denseFor)), livePeriod
		if until.Sub(d.sent) > 10*fleet.Minute {
			period = densePeriod
		}
		if until > d.sent {
			if err := d.send(ctx, until, period); err != nil {
				return err
			}
			d.Forget(until)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return nil
}

// sendHistory sends only the last version of each job, and the samples last, which spares the
// server from looking for evidence in them for each run.
func (d *Demo) sendHistory(ctx context.Context, until fleet.Time) error {
	history := fleet.Span{From: d.sent, To: until}
	d.sent = until
	t := d.schedulers(history, sparsePeriod)
	t.Events = slices.DeleteFunc(t.Events, func(e fleet.Event) bool {
		return e.Job != nil && e.Job.End == "" && e.Observed < stamp(until.Add(-2*fleet.Day), until)
	})
	if err := d.sendJobs(ctx, t); err != nil {
		return err
	}
	var sending errgroup.Group
	sending.SetLimit(2)
	for from := history.From; from < until; from = from.Add(fleet.Day) {
		samples := d.agents(history.Clip(fleet.Span{From: from, To: from.Add(fleet.Day)}), sparsePeriod)
		sending.Go(func() error { return d.sendSamples(ctx, samples...) })
	}
	return errors.Join(sending.Wait(), d.sendSamples(ctx, t.Logs))
}

func (d *Demo) send(ctx context.Context, until fleet.Time, period fleet.Millis) error {
	t := d.Traffic(fleet.Span{From: d.sent, To: until}, period)
	d.sent = until
	return errors.Join(d.sendJobs(ctx, t), d.sendSamples(ctx, append(t.Samples, t.Logs)...))
}

func (d *Demo) sendJobs(ctx context.Context, t Traffic) error {
	if err := d.post(ctx, EventsRoute, EventsBody(t.Events)); err != nil {
		return err
	}
	// A run is priced as its job is, once the server has read of that.
	if err := d.call(ctx, http.MethodGet, "/api/v1/queues", nil); err != nil || len(t.Steps) == 0 {
		return err
	}
	var sending errgroup.Group
	sending.SetLimit(2)
	for _, lines := range t.Steps {
		sending.Go(func() error { return d.post(ctx, StepsRoute, lines) })
	}
	return sending.Wait()
}

func (d *Demo) sendSamples(ctx context.Context, lines ...[]byte) error {
	if d.NoSamples {
		return nil
	}
	return d.post(ctx, SamplesRoute, slices.Concat(lines...))
}

func (d *Demo) post(ctx context.Context, route string, body []byte) error {
	return d.call(ctx, http.MethodPost, route, body)
}

func (d *Demo) call(ctx context.Context, method, route string, body []byte) error {
	for {
		answer, request := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, route, bytes.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
		if d.Routes.ServeHTTP(answer, request); answer.Code < http.StatusMultipleChoices {
			return nil
		} else if answer.Code != http.StatusTooManyRequests || ctx.Err() != nil {
			return fmt.Errorf("the simulated fleet was refused at %s: %d %.500s", route, answer.Code, answer.Body)
		}
		time.Sleep(100 * time.Millisecond)
	}
}
