package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"time"
)

// gputallyServer is the database under test.
type gputallyServer struct{ *server }

func startGputally(ctx context.Context, dir string) (gputallyServer, error) {
	s := &server{name: "gputally", dir: dir}
	return gputallyServer{s}, s.start(ctx, *gputally, "serve", "--data", dir, "--listen")
}

// compact returns once the samples are in as few files as possible.
func (g gputallyServer) compact() error {
	_, err := g.post("/api/v1/tables/compact", nil)
	return err
}

// ask returns the figures of the answer to a question, in any order.
func (g gputallyServer) ask(q question) ([]float64, error) {
	text, err := g.post("/api/v1/sql", fmt.Appendf(nil, `{"sql": %q}`, q.sql))
	if err != nil {
		return nil, err
	}
	var answer struct{ Rows [][]float64 }
	if err := json.Unmarshal(text, &answer); err != nil {
		return nil, err
	}
	return slices.Concat(answer.Rows...), nil
}

// victoriaMetrics is the peer.
type victoriaMetrics struct{ *server }

func startVictoriaMetrics(ctx context.Context, dir string) (victoriaMetrics, error) {
	s := &server{name: "VictoriaMetrics", dir: dir}
	return victoriaMetrics{s}, s.start(ctx, *peer, "-storageDataPath", dir, "-retentionPeriod", "3", "-httpListenAddr")
}

var activeMerges = regexp.MustCompile(`(?m)^vm_active_(force_)?merges\S* [1-9]`)

// compact returns once the samples are in as few files as possible.
func (v victoriaMetrics) compact() error {
	const (
		// flushTime is enough for VictoriaMetrics to write out what it holds in memory.
		flushTime = 6 * time.Second
		// pollPeriod is longer than the second for which VictoriaMetrics caches its page of metrics.
		pollPeriod = 1500 * time.Millisecond
	)
	if _, err := v.get("/internal/force_flush"); err != nil {
		return err
	}
	time.Sleep(flushTime)
	if _, err := v.get("/internal/force_merge"); err != nil {
		return err
	}
	for {
		time.Sleep(pollPeriod)
		metrics, err := v.get("/metrics")
		if err != nil {
			return err
		}
		if !activeMerges.Match(metrics) {
			return nil
		}
	}
}

// ask returns the figures of the answer to a question about a span of time, in any order.
func (v victoriaMetrics) ask(q question, start time.Time, length time.Duration) ([]float64, error) {
	step := min(q.step, length)
	query := url.Values{
		"query":   {fmt.Sprintf(q.promQL, step.Seconds())},
		"start":   {fmt.Sprint(start.Add(step).Unix())}, // Each point covers the step that ends at it.
		"end":     {fmt.Sprint(start.Add(length).Unix())},
		"step":    {fmt.Sprintf("%dms", step.Milliseconds())},
		"nocache": {"1"},
	}
	var answer struct {
		Data struct {
			Result []struct {
				Values [][2]json.Number // Each point is a time and a value.
			}
		}
	}
	if err := v.getJSON("/api/v1/query_range?"+query.Encode(), &answer); err != nil {
		return nil, err
	}
	var figures []float64
	for _, series := range answer.Data.Result {
		for _, point := range series.Values {
			figure, err := point[1].Float64()
			if err != nil {
				return nil, err
			}
			figures = append(figures, figure)
		}
	}
	return figures, nil
}
