package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/sim"
)

// becomeDemo keeps only the settings that say who may look, so that nothing real gets in and
// nothing simulated gets out. Its data is in a temporary folder, for the caller to remove.
func (p *serving) becomeDemo() (err error) {
	if p.Data+p.BooksURL+p.SamplesURL != "" || p.priceBook != nil || len(p.Clusters)+len(p.Samples.Targets)+len(p.Alerts.Receivers) > 0 {
		return usage(errors.New("--demo never mixes with real data, so it takes no data directory, database, prices, cluster, forwarding or receiver"))
	}
	p.demo = sim.NewDemo(fleet.At(time.Now()))
	p.File = config.File{Basics: p.Basics, Hosts: p.Hosts, Access: p.Access, Provider: p.Provider, Alerts: p.Alerts, CreditFaults: true}
	budgets := p.demo.Budgets()
	for _, account := range slices.Sorted(maps.Keys(budgets)) {
		p.Budgets = append(p.Budgets, billing.Budget{Account: account, Monthly: budgets[account]})
	}
	p.Data, err = os.MkdirTemp("", "gputally-demo-")
	return err
}

// startDemo loads the history, and returns how to stop the fleet that then runs live.
func startDemo(ctx context.Context, demo *sim.Demo, api *server.Server, stderr io.Writer) (stop func(), _ error) {
	fmt.Fprintln(stderr, server.SimulatedNotice, "Loading its history.")
	demo.Routes, demo.NoSamples = api.Unguarded(), api.Samples == nil
	zone, err := zoneForServer(api.Zone)
	if err != nil {
		zone = "UTC"
	}
	if err := demo.Load(ctx, zone); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := demo.Live(ctx, api.Now); err != nil && ctx.Err() == nil {
			api.Log.Error("the simulated fleet has stopped", "error", err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}, nil
}
