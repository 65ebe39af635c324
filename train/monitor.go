package train

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// World is the number of ranks. Default: those that have been heard of.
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

var plainName = regexp.MustCompile(`^[a-zA-Z_]\w*$`)

// NewMonitor fails if a name or a bound is one that Prometheus cannot take.
func NewMonitor(options Options) (*Monitor, error) {
	options.Port, options.Namespace = cmp.Or(options.Port, 9090), cmp.Or(options.Namespace, "gputally")
	options.Path = "/" + strings.TrimPrefix(cmp.Or(options.Path, "/metrics"), "/")
	bounds := slices.Clone(options.Buckets)
	for i, bound := range bounds {
		if math.IsNaN(bound) || math.IsInf(bound, 0) || i > 0 && bound <= bounds[i-1] {
			return nil, errors.New("train: the buckets must be finite, and rise")
		}
	}
	if options.NoHistograms {
		bounds = nil
	} else if len(bounds) == 0 {
		bounds = monitor.DefaultBuckets
	}
	families, err := monitor.NewFamilies(options.Namespace, options.Labels)
	for _, name := range slices.AppendSeq([]string{options.Namespace}, maps.Keys(options.Labels)) {
		if !plainName.MatchString(name) {
			err = fmt.Errorf("%q is no name: use letters, digits and underscores", name)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("train: %w", err)
	}
	m := &Monitor{options, monitor.New(bounds), families, prometheus.NewRegistry()}
	return m, m.registry.Register(m)
}

// Record takes a copy of a step, and observes it in the histograms.
func (m *Monitor) Record(s *Sample) {
	s.line.Rank, s.line.Step, s.line.World = s.Rank, s.Step, m.options.World
	m.ranks.Record(&s.line)
}

// Ranks returns those that have had a step, in order.
func (m *Monitor) Ranks() []int { return m.ranks.Ranks() }

// Latest returns a rank's last step, with its last readings of memory, utilisation and disks.
func (m *Monitor) Latest(rank int) (s Sample, known bool) {
	known = m.ranks.Latest(rank, &s.line)
	s.Rank, s.Step = rank, s.line.Step
	return s, known
}

// Anomaly is a rank's latest value, with the mean of its history and how many standard
// deviations lie between them.
type Anomaly = monitor.Anomaly

// Anomalies returns the times, utilisations and memory that are over 2.5 standard deviations
// from their rank's history. About one healthy value in eighty is, so they are hints.
func (m *Monitor) Anomalies() []Anomaly { return m.ranks.Anomalies() }

// Communication is the collectives of a window, for one rank on average, as JSON has them.
// Its EfficiencyScore is the part of the time in collectives that went to moving data, times
// bus bandwidth over Options.LinkGBps if that is set; nil is not known.
type Communication = step.Communication

// Communication returns the record of the steps since the last call.
func (m *Monitor) Communication() Communication {
	flow := m.ranks.TakeFlow()
	return flow.Record(m.options.LinkGBps, time.Now().UnixMilli())
}

// Describe implements prometheus.Collector. Which families there are depends on what was set.
func (m *Monitor) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (m *Monitor) Collect(metrics chan<- prometheus.Metric) { m.families.Collect(m.ranks, metrics) }

// Text returns the page that Prometheus gets.
func (m *Monitor) Text() (string, error) {
	var page strings.Builder
	families, err := m.registry.Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(&page, families[i])
	}
	return page.String(), err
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
	server := &http.Server{Addr: net.JoinHostPort(m.options.Host, strconv.Itoa(m.options.Port)), Handler: m, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // ListenAndServe says how it ended
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Receiver takes what a Sender or the PyTorch hook posts, so that one monitor can hold ranks of
// other processes with no gputally server. It asks for no token.
func (m *Monitor) Receiver() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var decoder step.Decoder
		var line step.Line
		var bad error
		lines := bufio.NewScanner(http.MaxBytesReader(w, r.Body, 32<<20))
		for number := 1; lines.Scan(); number++ {
			if len(bytes.TrimSpace(lines.Bytes())) == 0 {
				continue
			} else if err := decoder.Decode(lines.Bytes(), &line); err != nil {
				bad = cmp.Or(bad, fmt.Errorf("line %d: %w", number, err))
			} else {
				m.ranks.Record(&line)
			}
		}
		if err := cmp.Or(bad, lines.Err()); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
}
