package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/kube"
	"github.com/gputally/gputally/internal/source/promhistory"
	"github.com/gputally/gputally/internal/text/words"
)

// backfill is the part of import that reads a Prometheus.
type backfill struct {
	address, tokenFile, match string
	metrics                   []string
	window                    ledger.Request
}

var backfillFlags = []string{"from", "to", "month", "metrics", "match", "prometheus-token-file"}

func (b *backfill) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&b.address, "prometheus", "", "`URL` of a Prometheus with the history of dcgm-exporter or kube-state-metrics, to read in place of files")
	flags.StringVar(&b.window.From, "from", "", "`TIME` at which that history starts")
	flags.StringVar(&b.window.To, "to", "", "first `TIME` after it (default: now)")
	flags.StringVar(&b.window.Month, "month", "", "`YYYY-MM`, this or last, in place of --from and --to")
	flags.StringSliceVar(&b.metrics, "metrics", nil, "`NAMES` of the metrics to read (default: utilisation, memory, power, temperature and Xids, and pods and nodes)")
	flags.StringVar(&b.match, "match", "", "only series with these `LABELS`, such as 'cluster=\"prod\"'")
	flags.StringVar(&b.tokenFile, "prometheus-token-file", "", "`FILE` that holds a bearer token for it")
}

// backfilled is what was read. Its JSON is public.
type backfilled struct {
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	Stored   int       `json:"samples_stored"`
	Pods     int       `json:"pods"`
	Nodes    int       `json:"nodes"`
	Tables   []string  `json:"tables"`
	Warnings []string  `json:"warnings"`
}

var metricName = regexp.MustCompile(`^[a-zA-Z_:][a-zA-Z0-9_:]*$`)

func (b *backfill) prepare(zone *time.Location) (*promhistory.History, *backfilled, error) {
	now := fleet.At(time.Now())
	query, err := b.window.Query(zone, 0, now)
	if !strings.Contains(b.address, "://") {
		b.address = "http://" + b.address
	}
	address, errAddress := url.Parse(b.address)
	switch {
	case err != nil:
		return nil, nil, usage(err)
	case !query.Window.From.Known() || query.Window.From >= now:
		return nil, nil, usage(errors.New("say how far back to read, with --from or --month"))
	case errAddress != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https":
		return nil, nil, usage(errors.New("prometheus: use a URL such as http://prometheus.example.org:9090"))
	case slices.ContainsFunc(b.metrics, func(name string) bool { return !metricName.MatchString(name) }):
		return nil, nil, usage(errors.New("metrics: use names with commas between them; labels go in --match"))
	case len(b.metrics) == 0:
		b.metrics = promhistory.GPUMetrics
	}
	var token string
	if b.tokenFile != "" {
		if token, err = readToken(b.tokenFile); err != nil {
			return nil, nil, err
		}
	}
	b.match = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(b.match), "{"), "}")
	history, err := promhistory.New(b.address, token)
	return history, &backfilled{From: query.Window.From.In(zone), To: min(query.Window.To, now).In(zone)}, err
}

func (b *backfill) run(cmd *cobra.Command, client *client, options *source.Options, asJSON bool) error {
	zone, withPods := options.Zone, len(b.metrics) == 0
	history, done, err := b.prepare(zone)
	if err != nil {
		return err
	}
	ctx, lines := cmd.Context(), newLineSender(client)
	if err := lines.send(ctx, []byte("\n")); err != nil { // before Prometheus is put to work
		return err
	}
	reported := time.Now()
	for from := done.From; from.Before(done.To); from = from.Add(promhistory.Stretch) {
		to := from.Add(min(promhistory.Stretch, done.To.Sub(from)))
		for i := 0; i < len(b.metrics) && err == nil; i++ {
			err = history.Read(ctx, b.metrics[i], b.match, from, to, func(row *sample.Row) error { return lines.add(ctx, row) })
		}
		if err = cmp.Or(err, lines.flush(ctx)); err != nil && from.After(done.From) {
			return fmt.Errorf("%w. All before %s is stored, so go on with that as --from", err, from.Format(time.RFC3339))
		} else if err != nil {
			return err
		}
		if time.Since(reported) > 10*time.Second {
			reported = time.Now()
			fmt.Fprintf(cmd.ErrOrStderr(), "%s so far, up to %s\n", words.Count(lines.stored, "sample"), to.Format(time.RFC3339))
		}
	}
	var warnings []string
	if withPods {
		if warnings, err = b.rebuildPods(cmd, kube.NewHistory(history, b.match, options), client, done); err != nil {
			return err
		}
	}
	if lines.stored+done.Pods+done.Nodes == 0 {
		return fmt.Errorf("that Prometheus has no samples of %s from %s to %s; check its retention, and --match",
			words.List(b.metrics, 2), done.From.Format(time.RFC3339), done.To.Format(time.RFC3339))
	}
	done.Stored, done.Tables = lines.stored, append([]string{}, slices.Sorted(maps.Keys(lines.tables))...)
	done.Warnings = append(append([]string{}, slices.Sorted(maps.Keys(history.Warnings))...), warnings...)
	if first := time.Unix(0, lines.first).In(zone); lines.stored > 0 && first.Sub(done.From) > time.Hour {
		done.Warnings = append(done.Warnings, "Its history starts only at "+first.Format(time.RFC3339)+".")
	}
	if asJSON {
		return export.JSON(cmd.OutOrStdout(), done)
	}
	warn(cmd, done.Warnings)
	var said strings.Builder
	if done.Stored > 0 {
		fmt.Fprintf(&said, "%s stored in %s. `gputally activity` shows the idle time.\n", words.Count(done.Stored, "sample"), words.List(done.Tables, 5))
	}
	if done.Pods+done.Nodes > 0 {
		fmt.Fprintf(&said, "%s and %s rebuilt from kube-state-metrics, as estimates. `gputally statement` shows their cost.\n", words.Count(done.Pods, "pod"), words.Count(done.Nodes, "node"))
	}
	_, err = io.WriteString(cmd.OutOrStdout(), said.String())
	return err
}

// rebuildPods sends nothing until all is read, since only then is it known which pods ended.
func (b *backfill) rebuildPods(cmd *cobra.Command, history *kube.History, client *client, done *backfilled) ([]string, error) {
	reported := time.Now()
	for from := done.From; from.Before(done.To); from = from.Add(promhistory.Stretch) {
		if err := history.Read(cmd.Context(), from, from.Add(min(promhistory.Stretch, done.To.Sub(from)))); err != nil {
			return nil, fmt.Errorf("%w. The samples are stored, but no pod is", err)
		} else if time.Since(reported) > 10*time.Second {
			reported = time.Now()
			fmt.Fprintf(cmd.ErrOrStderr(), "pods read up to %s\n", from.Format(time.RFC3339))
		}
	}
	records, warnings := history.Records()
	names := map[string]bool{}
	for _, node := range records.Nodes {
		names[node.Name] = true
	}
	done.Pods, done.Nodes = len(records.Attempts), len(names)
	send := client.sendEvents(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
	for batch := range slices.Chunk(slices.Collect(records.Events), 500) {
		if err := send(cmd.Context(), batch); err != nil {
			return nil, err
		}
	}
	return warnings, nil
}

// lineSender writes rows to a server in batches.
type lineSender struct {
	client          *client
	encoder         *encode.Encoder
	waiting, stored int
	first           int64
	tables          map[string]bool
}

func newLineSender(client *client) *lineSender {
	encoder, _ := encode.New(encode.Influx) // the name is its own
	encoder.SetPrecision(time.Millisecond)
	return &lineSender{client: client, encoder: encoder, first: math.MaxInt64, tables: map[string]bool{}}
}

func (s *lineSender) add(ctx context.Context, row *sample.Row) error {
	const batchBytes = 4 << 20
	if value := row.Fields[0].Float(); math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	row.Encode(s.encoder)
	if s.waiting, s.first, s.tables[row.Table] = s.waiting+1, min(s.first, row.Time), true; len(s.encoder.Bytes()) < batchBytes {
		return nil
	}
	return s.flush(ctx)
}

func (s *lineSender) flush(ctx context.Context) (err error) {
	if err = s.encoder.Err(); err == nil && s.waiting > 0 {
		_, err = backoff.Retry(ctx, func() (struct{}, error) {
			err := s.send(ctx, s.encoder.Bytes())
			if err != nil && !errors.As(err, new(passingError)) {
				err = backoff.Permanent(err)
			}
			return struct{}{}, err
		}, backoff.WithMaxElapsedTime(2*time.Minute))
	}
	if err == nil {
		s.stored += s.waiting
	}
	s.encoder.Reset()
	s.waiting = 0
	return err
}

func (s *lineSender) send(ctx context.Context, lines []byte) error {
	body := &input{Reader: bytes.NewReader(lines), size: int64(len(lines))}
	return s.client.send(ctx, "/api/v2/write", url.Values{"precision": {"ms"}}, body, "text/plain", io.Discard)
}
