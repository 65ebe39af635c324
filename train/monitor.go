package train

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/training/monitor"
)

// Options configure a Monitor. The zero value has the defaults.
type Options struct {
	Host      string // default: every interface
	Port      int    // default: 9090
	Path      string // default: /metrics
	Namespace string // default: gputally
	// Labels go on every series.
	Labels       map[string]string
	NoHistograms bool
	// Buckets are rising bounds in milliseconds. Default: twelve from 0.1 to 1000.
	Buckets []float64
	// World is the number of ranks. Default: as many as have had a step.
	World int
	// LinkGBps is the bus bandwidth that nccl-tests reaches, for the efficiency score.
	LinkGBps float64
}

// Monitor holds the latest step of each rank. It is safe for concurrent use, and is a
// prometheus.Collector and an http.Handler.
type Monitor struct {
	options  Options
	ranks    *monitor.Monitor
	families *monitor.Families
	registry *prometheus.Registry
}

// NewMonitor returns a monitor with no steps. It fails if Prometheus cannot take one of the names or bounds.
func NewMonitor(options Options) (*Monitor, error) {
	options.Port = cmp.Or(options.Port, 9090)
	options.Namespace = cmp.Or(options.Namespace, "gputally")
	options.Path = "/" + strings.TrimPrefix(cmp.Or(options.Path, "/metrics"), "/")
	if err := options.check(); err != nil {
		return nil, fmt.Errorf("train: %w", err)
	}
	families, err := monitor.NewFamilies(options.Namespace, options.Labels)
	if err != nil {
		return nil, fmt.Errorf("train: %w", err)
	}

	m := &Monitor{
		options:  options,
		ranks:    monitor.New(options.histogramBounds()),
		families: families,
		registry: prometheus.NewRegistry(),
	}
	return m, m.registry.Register(m)
}

var plainName = regexp.MustCompile(`^[a-zA-Z_]\w*$`)

func (o *Options) check() error {
	for i, bound := range o.Buckets {
		rises := i == 0 || bound > o.Buckets[i-1]
		if math.IsNaN(bound) || math.IsInf(bound, 0) || !rises {
			return errors.New("the buckets must be finite, and rise")
		}
	}
	for _, name := range slices.AppendSeq([]string{o.Namespace}, maps.Keys(o.Labels)) {
		if !plainName.MatchString(name) {
			return fmt.Errorf("%q is not a valid name: use letters, digits and underscores", name)
		}
	}
	return nil
}

func (o *Options) histogramBounds() []float64 {
	switch {
	case o.NoHistograms:
		return nil
	case len(o.Buckets) == 0:
		return monitor.DefaultBuckets
	}
	return slices.Clone(o.Buckets)
}

// Record takes a copy of a step, and observes it in the histograms.
func (m *Monitor) Record(s *Sample) {
	s.line.Rank = s.Rank
	s.line.Step = s.Step
	s.line.World = m.options.World
	m.ranks.Record(&s.line)
}

// Ranks returns the ranks that have had a step, in order.
func (m *Monitor) Ranks() []int { return m.ranks.Ranks() }

// Latest returns a rank's last step, with its last readings of memory, utilisation and disks.
func (m *Monitor) Latest(rank int) (s Sample, known bool) {
	known = m.ranks.Latest(rank, &s.line)
	s.Rank = rank
	s.Step = s.line.Step
	return s, known
}

// Anomaly is a rank's latest value, with the mean of its history and how many standard
// deviations lie between them.
type Anomaly = monitor.Anomaly

// Anomalies returns the times, utilisations and memory that are over 2.5 standard deviations
// from their rank's history. About one healthy value in eighty lies that far out, so they are only hints.
func (m *Monitor) Anomalies() []Anomaly { return m.ranks.Anomalies() }

// Communication sums up the collectives of some steps, for the average rank. It can be encoded as JSON.
// Its EfficiencyScore is the part of the time in collectives that went to moving data, times
// bus bandwidth over Options.LinkGBps if that is set. The score is nil if it is not known.
type Communication = step.Communication

// Communication returns the record of the steps since the last call.
func (m *Monitor) Communication() Communication {
	flow := m.ranks.TakeFlow()
	return flow.Communication(m.options.LinkGBps, time.Now().UnixMilli())
}

// Describe implements prometheus.Collector. It describes nothing, since the families depend on what the steps have.
func (m *Monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(metrics chan<- prometheus.Metric) { m.families.Collect(m.ranks, metrics) }

// Text returns the page that Prometheus gets.
func (m *Monitor) Text() (string, error) {
	families, err := m.registry.Gather()
	if err != nil {
		return "", err
	}
	var page strings.Builder
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(&page, family); err != nil {
			return page.String(), err
		}
	}
	return page.String(), nil
}

// ServeHTTP answers at Options.Path, and with 404 elsewhere.
func (m *Monitor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != m.options.Path {
		http.NotFound(w, r)
		return
	}
	promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
}

// Serve answers at Options.Port until ctx ends, and then returns nil. It asks for no token.
func (m *Monitor) Serve(ctx context.Context) error {
	server := &http.Server{
		Addr:              net.JoinHostPort(m.options.Host, strconv.Itoa(m.options.Port)),
		Handler:           m,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
	}
	stopWatching := context.AfterFunc(ctx, func() {
		_ = server.Close() // ListenAndServe says how it ended.
	})
	defer stopWatching()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Receiver takes what a Sender or the PyTorch hook posts, so that one monitor can hold ranks of
// other processes with no gputally server. It asks for no token.
func (m *Monitor) Receiver() http.Handler {
	const maxBodyBytes = 32 << 20
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := m.recordLines(http.MaxBytesReader(w, r.Body, maxBodyBytes)); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
}

// recordLines records every good line of some JSON Lines, and returns the error of the first bad one.
func (m *Monitor) recordLines(in io.Reader) error {
	var decoder step.Decoder
	var line step.Line
	var firstErr error
	scanner := bufio.NewScanner(in)
	for number := 1; scanner.Scan(); number++ {
		if len(bytes.TrimSpace(scanner.Bytes())) == 0 {
			continue
		}
		if err := decoder.Decode(scanner.Bytes(), &line); err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("line %d: %w", number, err))
			continue
		}
		m.ranks.Record(&line)
	}
	return cmp.Or(firstErr, scanner.Err())
}
