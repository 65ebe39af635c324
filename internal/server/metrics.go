package server

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/ingest"
	"github.com/gputally/gputally/internal/promfamily"
)

func (s *Server) registerMetrics() {
	s.refused = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gputally_ingest_refused_requests_total", Help: "Writes that were refused or failed as a whole.",
	}, []string{"protocol", "cause"})
	for _, protocol := range []string{ingest.Influx, ingest.OTLP, ingest.RemoteWrite} {
		for _, cause := range []string{"malformed", "too_large", "overload", "disk_full", "error"} {
			s.refused.WithLabelValues(protocol, cause)
		}
	}
	s.registry.MustRegister(s.refused, stateCollector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

func (s *Server) addMetrics(mux *http.ServeMux, api huma.API) {
	page := promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn), MaxRequestsInFlight: 8,
	})
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if !scopeOf(r.Context()).All() {
			refuse(w, http.StatusForbidden, "the metrics are of all accounts, and this token is limited to some")
			return
		}
		page.ServeHTTP(w, r)
	})
	api.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "metrics", Method: http.MethodGet, Path: "/metrics", Security: needsToken, Summary: "The server's own metrics, for Prometheus",
		Responses: map[string]*huma.Response{"200": {Description: "OK", Content: map[string]*huma.MediaType{"text/plain": {}}}},
	})
}

// stateCollector reads the server's state at each scrape.
type stateCollector struct{ *Server }

func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(metrics chan<- prometheus.Metric) {
	p := promfamily.Page(metrics)
	p.Family("gputally_build_info", "Always 1.", "version")(1, c.Version)
	readers, skipped := c.bus.Stats()
	p.Family("gputally_live_readers", "Open WebSockets.")(float64(readers))
	p.Family("gputally_live_skipped_messages_total", "Messages that slow readers missed.")(float64(skipped))
	c.collectSamples(p)
	c.collectForwarding(p)
	c.collectJobs(p)
}

func (c stateCollector) collectSamples(p promfamily.Page) {
	if c.Samples == nil {
		return
	}
	usage := c.Samples.Usage()
	disk := p.Family("gputally_samples_disk_bytes", "What the sample store takes on disk.", "kind")
	disk(float64(usage.RawBytes), "raw")
	disk(float64(usage.HourlyBytes), "hourly")
	disk(float64(usage.JournalBytes), "journal")
	p.Family("gputally_disk_free_bytes", "Free space on the disk of the data directory.")(float64(usage.FreeBytes))
	p.Family("gputally_activity_dirty_hours", "Node-hours with samples that are yet to be reduced to activity.")(float64(c.reducer.Backlog()))
	p.Family("gputally_samples_files", "Parquet files.")(float64(usage.Files))
	p.Family("gputally_samples_tables", "Sample tables.")(float64(usage.Tables))
	p.Family("gputally_samples_series", "Series that were written to in this hour.")(float64(usage.Series))
	p.Family("gputally_samples_unfiled_rows", "Rows in the journal, which are yet to be put in files.")(float64(usage.JournalRows))
	p.Family("gputally_samples_waiting_writes", "Writes that wait for the next sync.")(float64(usage.WaitingWrites))
	p.Family("gputally_samples_running_queries", "Queries that are being answered.")(float64(usage.RunningQueries))
}

func (c stateCollector) collectForwarding(p promfamily.Page) {
	rows := p.Family("gputally_forward_rows_total", "Rows that have left a target's queue: sent, refused, or dropped because it was full.", "target", "outcome")
	queued := p.Family("gputally_forward_queued_rows", "Rows that wait for a target.", "target")
	bytes := p.Family("gputally_forward_queued_bytes", "What those take on disk.", "target")
	failures := p.Family("gputally_forward_failures_total", "Tries that failed, and were made again.", "target")
	for _, target := range c.Forwarder.Statuses() {
		rows(float64(target.Sent), target.Name, "sent")
		rows(float64(target.Refused), target.Name, "refused")
		rows(float64(target.Dropped), target.Name, "dropped")
		queued(float64(target.QueuedRows), target.Name)
		bytes(float64(target.QueuedBytes), target.Name)
		failures(float64(target.Failures), target.Name)
	}
}

// maxJobSeries keeps the page a size that Prometheus takes.
const maxJobSeries = 10_000

func (c stateCollector) collectJobs(p promfamily.Page) {
	// A scrape must not wait while a million records are loaded.
	records := c.records.soon(context.Background(), 2*time.Second)
	if records == nil {
		return
	}
	gpus, running := map[[5]string]fleet.Share{}, 0
	for attempts := range records.Jobs() {
		a := attempts[len(attempts)-1]
		if a.Status != fleet.Open || !a.Start.Known() {
			continue
		}
		if running++; len(gpus) < maxJobSeries {
			labels := [5]string{records.ClusterOf(a.Cluster), a.Job(), a.Name, a.Account, a.User}
			for i, text := range labels {
				labels[i] = strings.ToValidUTF8(text[:min(len(text), 256)], "\uFFFD")
			}
			for _, device := range a.Devices {
				gpus[labels] += device.Count
			}
		}
	}
	p.Family("gputally_running_jobs", "Jobs with GPUs that were running when they were last seen.")(float64(running))
	held := p.Family("gputally_job_gpus", "GPUs or slices that such a job holds; at most 10,000 jobs.", "cluster", "job_id", "name", "account", "user")
	for labels, count := range gpus {
		value, _ := strconv.ParseFloat(count.String(), 64) // a share is a decimal
		held(value, labels[:]...)
	}
}
