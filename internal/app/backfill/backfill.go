// Package backfill copies history from a Prometheus to a server: the samples of dcgm-exporter, and the
// pods and nodes that can be rebuilt from kube-state-metrics.
package backfill

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/app/process"
	"github.com/gputally/gputally/internal/app/remote"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/promhistory"
	"github.com/gputally/gputally/internal/text/words"
)

// progressPeriod is how often a long backfill says how far it has got.
const progressPeriod = 10 * time.Second

var metricName = regexp.MustCompile(`^[a-zA-Z_:][a-zA-Z0-9_:]*$`)

// Flags say what to read.
type Flags struct {
	Address   string
	TokenFile string
	// Window is the Month, or the From and To, of the history.
	Window ledger.Request
	// Metrics is empty for the usual GPU metrics, and pods and nodes.
	Metrics []string
	// Match is PromQL label matchers, with or without their braces.
	Match string
}

// Result is what was read. Its JSON is public.
type Result struct {
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	Stored   int       `json:"samples_stored"`
	Pods     int       `json:"pods"`
	Nodes    int       `json:"nodes"`
	Tables   []string  `json:"tables"`
	Warnings []string  `json:"warnings"`
}

// job is one backfill.
type job struct {
	history *promhistory.History
	metrics []string
	match   string
	to      *remote.Server
	result  Result

	progress     io.Writer
	lastProgress time.Time
}

// Run reads the history and sends it. Sending the same history again counts nothing twice.
func Run(
	ctx context.Context, flags Flags, options *source.Options, to *remote.Server, progress io.Writer,
) (*Result, error) {
	j, err := newJob(flags, options.Zone)
	if err != nil {
		return nil, err
	}
	j.to = to
	j.progress = progress
	j.lastProgress = time.Now()
	// An empty write shows that the server takes samples, before Prometheus is put to work.
	if err := to.WriteLines(ctx, []byte("\n")); err != nil {
		return nil, err
	}

	lines := newLineSender(to)
	if err := j.copySamples(ctx, lines); err != nil {
		return nil, err
	}
	var podWarnings []string
	if len(flags.Metrics) == 0 {
		podWarnings, err = j.copyPods(ctx, kube.NewHistory(j.history, j.match, options))
		if err != nil {
			return nil, err
		}
	}
	return j.finish(lines, podWarnings, options.Zone)
}

func newJob(flags Flags, zone *time.Location) (*job, error) {
	now := fleet.At(time.Now())
	query, err := flags.Window.Query(zone, 0, now)
	if err != nil {
		return nil, errs.Wrap(errs.Malformed, err)
	}
	if !query.Window.From.Known() || query.Window.From >= now {
		return nil, errs.New(errs.Malformed, "say how far back to read, with --from or --month")
	}
	address, isURL := client.ParseAddress(flags.Address)
	if !isURL {
		return nil, errs.New(errs.Malformed, "prometheus: use a URL such as http://prometheus.example.org:9090")
	}
	if slices.ContainsFunc(flags.Metrics, func(name string) bool { return !metricName.MatchString(name) }) {
		return nil, errs.New(errs.Malformed, "metrics: use names with commas between them; labels go in --match")
	}
	token := ""
	if flags.TokenFile != "" {
		token, err = process.ReadSecret(flags.TokenFile)
		if err != nil {
			return nil, err
		}
	}

	j := &job{
		metrics: flags.Metrics,
		match:   strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(flags.Match), "{"), "}"),
		result:  Result{From: query.Window.From.In(zone), To: min(query.Window.To, now).In(zone)},
	}
	if len(j.metrics) == 0 {
		j.metrics = promhistory.GPUMetrics
	}
	j.history, err = promhistory.New(address.String(), token)
	return j, err
}

// stretches cuts the window into the pieces that one query reads.
func (j *job) stretches() iter.Seq2[time.Time, time.Time] {
	return func(yield func(from, to time.Time) bool) {
		for from := j.result.From; from.Before(j.result.To); from = from.Add(promhistory.MaxWindow) {
			length := min(promhistory.MaxWindow, j.result.To.Sub(from))
			if !yield(from, from.Add(length)) {
				return
			}
		}
	}
}

func (j *job) reportProgress(format string, args ...any) {
	if time.Since(j.lastProgress) > progressPeriod {
		j.lastProgress = time.Now()
		fmt.Fprintf(j.progress, format+"\n", args...)
	}
}

func (j *job) copySamples(ctx context.Context, lines *lineSender) error {
	for from, to := range j.stretches() {
		err := j.copyStretch(ctx, lines, from, to)
		if err != nil && from.After(j.result.From) {
			return fmt.Errorf("%w. All before %s is stored, so go on with that as --from",
				err, from.Format(time.RFC3339))
		}
		if err != nil {
			return err
		}
		j.reportProgress("%s so far, up to %s", words.Count(lines.stored, "sample"), to.Format(time.RFC3339))
	}
	return nil
}

func (j *job) copyStretch(ctx context.Context, lines *lineSender, from, to time.Time) error {
	add := func(row *sample.Row) error { return lines.add(ctx, row) }
	for _, metric := range j.metrics {
		if err := j.history.Read(ctx, metric, j.match, from, to, add); err != nil {
			return cmp.Or(err, lines.flush(ctx))
		}
	}
	return lines.flush(ctx)
}

// copyPods sends nothing until all is read, since only then is it known which pods have ended.
func (j *job) copyPods(ctx context.Context, history *kube.History) (warnings []string, _ error) {
	for from, to := range j.stretches() {
		if err := history.Read(ctx, from, to); err != nil {
			return nil, fmt.Errorf("%w. The samples are stored, but no pod is", err)
		}
		j.reportProgress("pods read up to %s", from.Format(time.RFC3339))
	}
	rebuilt, warnings := history.Records()
	nodes := map[string]bool{}
	for _, node := range rebuilt.Nodes {
		nodes[node.Name] = true
	}
	j.result.Pods = len(rebuilt.Attempts)
	j.result.Nodes = len(nodes)

	const eventsPerRequest = 500
	send := j.to.EventSender(slog.New(slog.NewTextHandler(j.progress, nil)))
	for batch := range slices.Chunk(slices.Collect(rebuilt.Events), eventsPerRequest) {
		if err := send(ctx, batch); err != nil {
			return nil, err
		}
	}
	return warnings, nil
}

func (j *job) finish(lines *lineSender, podWarnings []string, zone *time.Location) (*Result, error) {
	result := &j.result
	result.Stored = lines.stored
	if result.Stored+result.Pods+result.Nodes == 0 {
		return nil, fmt.Errorf("that Prometheus has no samples of %s from %s to %s; check its retention, and --match",
			words.List(j.metrics, 2), result.From.Format(time.RFC3339), result.To.Format(time.RFC3339))
	}
	result.Tables = append([]string{}, slices.Sorted(maps.Keys(lines.tables))...)
	result.Warnings = append([]string{}, slices.Sorted(maps.Keys(j.history.Warnings))...)
	result.Warnings = append(result.Warnings, podWarnings...)
	if earliest := time.Unix(0, lines.earliest).In(zone); result.Stored > 0 && earliest.Sub(result.From) > time.Hour {
		result.Warnings = append(result.Warnings, "Its history starts only at "+earliest.Format(time.RFC3339)+".")
	}
	return result, nil
}
