package metrics

import (
	"context"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/service/verdicts/runs"
	"github.com/gputally/gputally/internal/training/monitor"
)

// maxRankSeries keeps the page a size that Prometheus takes.
const maxRankSeries = 10_000

// runFamilies describes the series of runs that have one set of labels.
type runFamilies struct {
	labels []string
	steps  *monitor.Families
}

func newRunFamilies(labels ...string) runFamilies {
	steps, _ := monitor.NewFamilies("gputally", nil, labels...) // It fails only on bad names, and these are ours.
	return runFamilies{labels: labels, steps: steps}
}

// A run is labelled with its account and cluster only while another live run has the same name.
var (
	familiesOfUniqueNames = newRunFamilies("run")
	familiesOfSharedNames = newRunFamilies("run", "account", "cluster")
)

func (c collector) collectRuns(page promfamily.Page) {
	live := c.Verdicts.Live(context.Background(), c.scope)
	countByName := map[string]int{}
	for _, run := range live {
		countByName[run.Run]++
	}

	ranksShown := 0
	for _, run := range live {
		families := familiesOfUniqueNames
		values := []string{run.Run}
		if countByName[run.Run] > 1 {
			families = familiesOfSharedNames
			values = append(values, strings.ToValidUTF8(run.AccountName(), "\uFFFD"), run.ClusterName())
		}
		collectVerdict(page, run, families.labels, values)
		if run.Monitor == nil {
			continue
		}
		if ranks := len(run.Monitor.Ranks()); ranksShown+ranks <= maxRankSeries {
			ranksShown += ranks
			families.steps.Collect(run.Monitor, page, values...)
		}
	}
}

func collectVerdict(page promfamily.Page, run *runs.Run, labels, values []string) {
	verdict := page.Family("gputally_run_verdict", "1 for the verdict of each live training run.",
		slices.Concat(labels, []string{"verdict"})...)
	verdict(1, slices.Concat(values, []string{run.Verdict})...)
	if run.Slowdown != nil {
		slowdown := page.Family("gputally_run_slowdown_ratio",
			"A run's time over that of a replay with nothing wrong.", labels...)
		slowdown(*run.Slowdown, values...)
	}
	if run.Goodput != nil {
		goodput := page.Family("gputally_run_goodput_ratio",
			"The part of a run's GPU time that was productive.", labels...)
		goodput(run.Goodput.Ratio, values...)
	}
}
