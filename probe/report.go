package probe

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/gputally/gputally/encode"
	"github.com/gputally/gputally/internal/api/client"
)

// Table is the sample table that reports go to.
const Table = "gpu_probes"

// Reporter says where to send the counters. Every field is optional.
type Reporter struct {
	Server string        // default: $GPUTALLY_SERVER, or http://127.0.0.1:8231
	Token  string        // default: $GPUTALLY_TOKEN
	Period time.Duration // default: 5 s
	Client *http.Client
	// OnError is called when reports start to fail. Default: a warning through slog.
	OnError func(error)
}

const (
	defaultPeriod = 5 * time.Second
	reportTimeout = 5 * time.Second
)

func (r Reporter) withDefaults() Reporter {
	if r.Period <= 0 {
		r.Period = defaultPeriod
	}
	if r.OnError == nil {
		r.OnError = func(err error) { slog.Warn("GPU probes are not reaching the server", "error", err) }
	}
	return r
}

// Report sends the counters to a gputally server: at once, after each period, and once more
// when ctx ends. It returns the error of that last report. A report that fails is not sent
// again, since the next has newer totals.
func (t *Telemetry) Report(ctx context.Context, r Reporter) error {
	r = r.withDefaults()
	ticker := time.NewTicker(r.Period)
	defer ticker.Stop()

	wasFailing := false
	for ctx.Err() == nil {
		err := r.send(ctx, t)
		if err != nil && !wasFailing && ctx.Err() == nil {
			r.OnError(err)
		}
		wasFailing = err != nil

		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return r.send(context.WithoutCancel(ctx), t)
}

// send posts the lines that can be encoded, even if some others cannot.
func (r Reporter) send(ctx context.Context, t *Telemetry) error {
	body, errEncoding := t.lineProtocol()
	if len(body) == 0 {
		return errEncoding
	}
	return errors.Join(r.post(ctx, body), errEncoding)
}

// lineProtocol returns a line for each set. It may return lines together with an error about those left out.
func (t *Telemetry) lineProtocol() ([]byte, error) {
	encoder, err := encode.New(encode.Influx)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for device, snapshot := range t.Snapshots() {
		encoder.StartLine(Table)
		encoder.AddTag("node", t.Node())
		encoder.AddTag("device", device)
		encoder.AddTag("pid", strconv.Itoa(os.Getpid())) // This keeps the processes of one node apart.
		encoder.AddTag("program", filepath.Base(os.Args[0]))
		for m, value := range snapshot.knownMetrics {
			encoder.AddField(m.name, value)
		}
		encoder.EndLine(now)
	}
	return encoder.Bytes(), encoder.Err()
}

func (r Reporter) post(ctx context.Context, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	api, err := client.FromEnvironment(r.Server, r.Token, r.Client)
	if err == nil {
		err = api.WriteLines(ctx, body)
	}
	if err != nil {
		return fmt.Errorf("probe: %w", err)
	}
	return nil
}
