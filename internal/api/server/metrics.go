package server

import (
	"bufio"
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/klauspost/compress/gzhttp"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gputally/gputally/internal/delivery/promfamily"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/ingest"
	"github.com/gputally/gputally/internal/store"
)

func (s *Server) registerMetrics() {
	s.refused = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gputally_ingest_refused_requests_total", Help: "Writes that were refused or failed as a whole.",
	}, []string{"protocol", "cause"})
	for _, protocol := range []string{ingest.Influx, ingest.OTLP, ingest.RemoteWrite} {
		for _, cause := range []string{"malformed", "too_large", "forbidden", "overload", "disk_full", "unavailable", "error"} {
			s.refused.WithLabelValues(protocol, cause)
		}
	}
	s.registry.MustRegister(s.refused, stateCollector{s, fleet.AllAccounts()}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

const maxScrapes = 8

func (s *Server) addMetrics(mux *router, api huma.API) {
	options := promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn), DisableCompression: true}
	page := gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		registry, scope := s.registry, scopeOf(r.Context())
		if !scope.All() {
			registry = prometheus.NewRegistry()
			registry.MustRegister(stateCollector{s, scope})
		}
		// A scrape must not wait while a million records are loaded.
		now := s.records.soon(context.WithoutCancel(r.Context()), 2*time.Second)
		r.Header.Set("Accept", "text/plain;version=0.0.4") // the jobs' families follow as text
		if promhttp.HandlerFor(registry, options).ServeHTTP(w, r); now != nil {
			text := textPage{bufio.NewWriterSize(w, 64<<10)}
			text.writeJobs(now.fleet, scope, s.now())
			_ = text.Flush() // the client may be gone
		}
	}))
	scrapes := make(chan struct{}, maxScrapes)
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		select {
		case scrapes <- struct{}{}:
			defer func() { <-scrapes }()
			page(w, r)
		default:
			refuse(w, http.StatusServiceUnavailable, "too many scrapes are under way")
		}
	})
	api.OpenAPI().AddOperation(&huma.Operation{
		OperationID: "metrics", Method: http.MethodGet, Path: "/metrics", Security: needsToken, Summary: "The server's own metrics and those of live jobs, for Prometheus",
		Responses: map[string]*huma.Response{"200": {Description: "OK", Content: map[string]*huma.MediaType{"text/plain": {}}}},
	})
}

// stateCollector reads the server's state at each scrape.
type stateCollector struct {
	*Server
	scope fleet.Scope
}

func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(metrics chan<- prometheus.Metric) {
	p, now := promfamily.Page(metrics), c.records.last.Load()
	if c.collectRuns(metrics, c.scope); now != nil {
		c.collectTotals(p, now, c.scope)
	}
	if !c.scope.All() {
		return
	}
	p.Family("gputally_build_info", "Always 1.", "version")(1, c.Version)
	p.Family(leaderMetric, leaderHelp)(1)
	readers, skipped := c.bus.Stats()
	ownReaders, ownSkipped := c.ownBus.Stats()
	p.Family("gputally_live_readers", "Open WebSockets.")(float64(readers + ownReaders))
	p.Family("gputally_live_skipped_messages_total", "Messages that slow readers missed.")(float64(skipped + ownSkipped))
	c.collectSamples(p)
	c.collectForwarding(p)
	if c.collectAlerts(p); now != nil {
		collectClusters(p, now.fleet)
	}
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
	if usage.FreeBytes != store.UnknownBytes {
		p.Family("gputally_disk_free_bytes", "Free space on the disk of the data directory, or of the fullest shard.")(float64(usage.FreeBytes))
	}
	p.Family("gputally_activity_dirty_hours", "Node-hours with samples that are yet to be reduced to activity.")(float64(c.reducer.Backlog()))
	p.Family("gputally_samples_files", "Parquet files, or ClickHouse's parts.")(float64(usage.Files))
	p.Family("gputally_samples_damaged_files", "Files of samples that are known not to be as they were written.")(float64(len(usage.Damaged)))
	p.Family("gputally_samples_tables", "Sample tables.")(float64(usage.Tables))
	p.Family("gputally_samples_series", "Series that were written to in this hour.")(float64(usage.Series))
	p.Family("gputally_samples_unfiled_rows", "Rows in the journal, which are yet to be put in files.")(float64(usage.JournalRows))
	p.Family("gputally_samples_waiting_writes", "Writes that wait for the next sync.")(float64(usage.WaitingWrites))
	p.Family("gputally_samples_running_queries", "Queries that are being answered.")(float64(usage.RunningQueries))
}

func (c stateCollector) collectForwarding(p promfamily.Page) {
	rows := p.Family("gputally_forward_rows_total", "Rows that have left a target's queue: sent, refused, or dropped because it was full.", "target", "outcome")
	queued := p.Family("gputally_forward_queued_rows", "Rows that wait for a target.", "target")
	bytes := p.Family("gputally_forward_queued_bytes", "What the rows that wait for a target take on disk.", "target")
	failures := p.Family("gputally_forward_failures_total", "Tries at a target that failed, and were made again.", "target")
	for _, target := range c.Forwarder.Statuses() {
		rows(float64(target.Sent), target.Name, "sent")
		rows(float64(target.Refused), target.Name, "refused")
		rows(float64(target.Dropped), target.Name, "dropped")
		queued(float64(target.QueuedRows), target.Name)
		bytes(float64(target.QueuedBytes), target.Name)
		failures(float64(target.Failures), target.Name)
	}
}
