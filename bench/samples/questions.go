package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// question is a query over the whole fleet, in the language of each database.
type question struct {
	name string
	sql  string
	// promQL is a format that takes the step in seconds.
	promQL string
	step   time.Duration
}

const meanOverTime = "avg(avg_over_time(gpu_util[%.0fs]))"

var hourlyAverages = question{
	name:   "hourly averages, from our roll-up",
	sql:    "SELECT avg(util_avg) FROM gpu_hourly GROUP BY ts",
	promQL: meanOverTime,
	step:   time.Hour,
}

var dayQuestions = []question{
	hourlyAverages,
	{
		name:   "the same, from our raw rows",
		sql:    "SELECT avg(util) FROM gpu GROUP BY date_trunc('hour', ts)",
		promQL: meanOverTime,
		step:   time.Hour,
	},
}

var monthQuestions = []question{
	hourlyAverages,
	{
		name:   "each day's peak power",
		sql:    "SELECT max(power_watts_max) FROM gpu_hourly GROUP BY ts::DATE",
		promQL: "max(max_over_time(gpu_power_watts[%.0fs]))",
		step:   day,
	},
	{
		name:   "each node's average",
		sql:    "SELECT avg(util_avg) FROM gpu_hourly GROUP BY node",
		promQL: meanOverTime + " by (node)",
		step:   30 * day,
	},
}

// compareAnswers asks the databases in turns, checks that they agree, and prints how long they took.
// The first round warms the caches, so it is printed apart from the medians.
func (c comparison) compareAnswers(q question) error {
	var ourMillis, theirMillis, ratios []float64
	for range 1 + *runs {
		ours, err := timeAnswer(func() ([]float64, error) { return c.ours.ask(q) })
		if err != nil {
			return err
		}
		theirs, err := timeAnswer(func() ([]float64, error) { return c.theirs.ask(q, c.start, c.length) })
		if err != nil {
			return err
		}
		if len(ours.figures) == 0 || !slices.EqualFunc(ours.figures, theirs.figures, nearlyEqual) {
			return fmt.Errorf("the answers differ:\n%v\n%v", ours.figures, theirs.figures)
		}
		ourMillis = append(ourMillis, ours.millis)
		theirMillis = append(theirMillis, theirs.millis)
		ratios = append(ratios, theirs.millis/ours.millis)
	}
	fmt.Printf("%-52s %10.1f %10.1f %7.2f times faster; the first took %.0f and %.0f\n", "ms for "+q.name,
		median(ourMillis[1:]), median(theirMillis[1:]), median(ratios[1:]), ourMillis[0], theirMillis[0])
	return nil
}

type timedAnswer struct {
	// figures are sorted, since the databases return them in different orders.
	figures []float64
	millis  float64
}

func timeAnswer(ask func() ([]float64, error)) (timedAnswer, error) {
	began := time.Now()
	figures, err := ask()
	took := time.Since(began)
	slices.Sort(figures)
	return timedAnswer{figures: figures, millis: took.Seconds() * 1000}, err
}

func nearlyEqual(a, b float64) bool {
	return math.Abs(a-b) < 1e-6
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
