// Package promhistory reads the raw samples that a Prometheus has kept, in pages that
// stay within its limits.
package promhistory

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/prometheus/client_golang/api"
	v1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/internal/model/sample"
)

// GPUMetrics are those of dcgm-exporter that activity, faults and energy are made of,
// and memory and temperature.
var GPUMetrics = []string{
	"DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_XID_ERRORS",
	"DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE", "DCGM_FI_DEV_GPU_TEMP",
}

const (
	// Stretch is the most time to ask for in one Read.
	Stretch     = 6 * time.Hour
	firstPage   = 10 * time.Minute
	pageSamples = 250_000
	pageTime    = 3 * time.Minute // over Prometheus's own time limit
	tries       = 6
)

// History is not safe for concurrent use.
type History struct {
	api v1.API
	// pages has how much time to ask for, by metric. ceiling is less than what was last refused.
	pages, ceilings map[string]time.Duration
	// Warnings are Prometheus's, such as that an answer is partial.
	Warnings map[string]bool
}

type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	// Only the first request is to the host that the token is for.
	if token != "" && r.Response == nil {
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+string(token))
	}
	return api.DefaultRoundTripper.RoundTrip(r)
}

// New does not reach the address yet. token may be empty.
func New(address, token string) (*History, error) {
	client, err := api.NewClient(api.Config{Address: address, RoundTripper: bearer(token)})
	return &History{v1.NewAPI(client), map[string]time.Duration{}, map[string]time.Duration{}, map[string]bool{}}, err
}

// Read gives add the samples of a metric from one time up to another, as remote write
// would have. match is "" or label matchers, such as cluster="a".
func (h *History) Read(ctx context.Context, metric, match string, from, to time.Time, add func(*sample.Row) error) error {
	if h.pages[metric] == 0 {
		h.pages[metric], h.ceilings[metric] = firstPage, Stretch
	}
	for from.Before(to) {
		length := min(h.pages[metric], to.Sub(from))
		matrix, err := h.page(ctx, metric+"{"+match+"}", from, length)
		if isTooMuch(err) && length > time.Second {
			h.pages[metric] = (length / 2).Round(time.Millisecond)
			h.ceilings[metric] = h.pages[metric]
			continue
		} else if err != nil {
			return fmt.Errorf("asking Prometheus for %s: %w", metric, err)
		}
		count, err := addRows(metric, matrix, from, from.Add(length), add)
		if err != nil {
			return err
		}
		if from = from.Add(length); count > pageSamples {
			h.pages[metric] = max(time.Second, (length / 2).Round(time.Millisecond))
		} else if count < pageSamples/2 {
			h.pages[metric] = min(2*h.pages[metric], h.ceilings[metric])
		}
	}
	return nil
}

// isTooMuch knows how Prometheus, Thanos, Mimir and VictoriaMetrics refuse a large query.
func isTooMuch(err error) bool {
	var refused *v1.Error
	if !errors.As(err, &refused) {
		return errors.Is(err, context.DeadlineExceeded)
	}
	said := strings.ToLower(refused.Msg + refused.Detail)
	return refused.Type == v1.ErrExec || refused.Type == v1.ErrTimeout ||
		strings.Contains(said, "too many samples") || strings.Contains(said, "timed out") || strings.Contains(said, "exceed")
}

func (h *History) page(ctx context.Context, selector string, from time.Time, length time.Duration) (model.Matrix, error) {
	// A range selector gives what was scraped. A range query would repeat a sample for five minutes.
	return ask[model.Matrix](ctx, h, selector+"["+spell(length)+"]", from.Add(length))
}

func spell(length time.Duration) string { return fmt.Sprintf("%ds", int64(length/time.Second)+1) }

// Summarise gives visit what a function over time makes of each series from one time up to
// another; more than once, if that has to be asked in parts. query is given the range, such as 60s.
func (h *History) Summarise(ctx context.Context, query func(length string) string, from, to time.Time, visit func(labels map[string]string, value float64)) error {
	series, err := ask[model.Vector](ctx, h, query(spell(to.Sub(from))), to)
	if middle := from.Add(to.Sub(from) / 2); isTooMuch(err) && to.Sub(from) > time.Minute {
		if err := h.Summarise(ctx, query, from, middle, visit); err != nil {
			return err
		}
		return h.Summarise(ctx, query, middle, to, visit)
	} else if err != nil {
		return fmt.Errorf("asking Prometheus for %s: %w", query("..."), err)
	}
	for _, sample := range series {
		labels := make(map[string]string, len(sample.Metric))
		for name, value := range sample.Metric {
			labels[string(name)] = string(value)
		}
		visit(labels, float64(sample.Value))
	}
	return nil
}

func ask[T model.Matrix | model.Vector](ctx context.Context, h *History, query string, at time.Time) (T, error) {
	return backoff.Retry(ctx, func() (T, error) {
		ctx, cancel := context.WithTimeout(ctx, pageTime)
		defer cancel()
		value, warnings, _, err := h.api.Query(ctx, query, at)
		for _, warning := range warnings {
			h.Warnings[warning] = true
		}
		answer, fits := value.(T)
		var refused *v1.Error
		switch {
		case err == nil && !fits:
			return nil, backoff.Permanent(errors.New("the answer is not a list of series"))
		case isTooMuch(err) || errors.As(err, &refused) && refused.Type != v1.ErrServer && !strings.HasSuffix(refused.Msg, "429"):
			return nil, backoff.Permanent(err)
		}
		return answer, err
	}, backoff.WithMaxTries(tries))
}

func addRows(metric string, matrix model.Matrix, from, to time.Time, add func(*sample.Row) error) (count int, _ error) {
	var row sample.Row
	for _, series := range matrix {
		row.Tags = row.Tags[:0]
		for name, value := range series.Metric {
			if name != model.MetricNameLabel {
				row.Tags = append(row.Tags, sample.Tag{Key: string(name), Value: string(value)})
			}
		}
		for _, pair := range series.Values {
			if row.Time = pair.Timestamp.UnixNano(); row.Time < from.UnixNano() || row.Time >= to.UnixNano() {
				continue
			}
			row.SetMetric(metric, sample.FloatValue(float64(pair.Value)))
			if err := add(&row); err != nil {
				return count, err
			}
			count++
		}
	}
	return count, nil
}
