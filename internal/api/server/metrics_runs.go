package server

import (
	"context"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/runs"
	"github.com/gputally/gputally/internal/training/monitor"
)

// maxRankSeries keeps the page a size that Prometheus takes.
const maxRankSeries = 10_000

// runSeries describes the series of runs that have one set of labels.
type runSeries struct {
	labels []string
	steps  *monitor.Families
}

func newRunSeries(labels ...string) runSeries {
	steps, _ := monitor.NewFamilies("gputally", nil, labels...) // the names are our own
	return runSeries{labels, steps}
}

var (
	ofUniqueNames = newRunSeries("run")
	ofSharedNames = newRunSeries("run", "account", "cluster")
)

func (s *Server) collectRuns(metrics chan<- prometheus.Metric, scope fleet.Scope) {
	live := slices.DeleteFunc(s.runs.Live(context.Background()), func(run *runs.Run) bool { return !maySee(scope, run) })
	named := map[string]int{}
	for _, run := range live {
		named[run.Run]++
	}

	p, ranks := promfamily.Page(metrics), 0
	for _, run := range live {
		series, values := ofUniqueNames, []string{run.Run}
		if named[run.Run] > 1 {
			series, values = ofSharedNames, []string{run.Run, strings.ToValidUTF8(run.AccountName(), "\uFFFD"), run.ClusterName()}
		}
		verdict := p.Family("gputally_run_verdict", "1 for the verdict of each live training run.", slices.Concat(series.labels, []string{"verdict"})...)
		verdict(1, slices.Concat(values, []string{run.Verdict})...)
		if run.Slowdown != nil {
			p.Family("gputally_run_slowdown_ratio", "A run's time over that of a replay with nothing wrong.", series.labels...)(*run.Slowdown, values...)
		}
		if run.Goodput != nil {
			p.Family("gputally_run_goodput_ratio", "The part of a run's GPU time that was productive.", series.labels...)(run.Goodput.Ratio, values...)
		}
		if run.Monitor == nil {
			continue
		}
		if count := len(run.Monitor.Ranks()); ranks+count <= maxRankSeries {
			ranks += count
			series.steps.Collect(run.Monitor, metrics, values...)
		}
	}
}
