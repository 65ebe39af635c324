package probe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/encode"
)

// Table is the sample table that reports go to.
const Table = "gpu_probes"

// Reporter says where to send the counters. All of it is optional.
type Reporter struct {
	Server string        // default: $GPUTALLY_SERVER, or http://127.0.0.1:8231
	Token  string        // default: $GPUTALLY_TOKEN
	Period time.Duration // default: 5 s
	Client *http.Client
	// OnError is told when reports start to fail. Default: a warning through slog.
	OnError func(error)
}

const reportTimeout = 5 * time.Second

// Report sends the counters to a gputally server, now and then each period, and
// once more when ctx ends; it returns how that last report went. One that fails is
// not sent again, since the next has newer totals.
func (t *Telemetry) Report(ctx context.Context, r Reporter) error {
	server := cmp.Or(r.Server, os.Getenv("GPUTALLY_SERVER"), "127.0.0.1:8231")
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	r.Server, r.Token, r.Client = server, cmp.Or(r.Token, strings.TrimSpace(os.Getenv("GPUTALLY_TOKEN"))), cmp.Or(r.Client, http.DefaultClient)
	if r.OnError == nil {
		r.OnError = func(err error) { slog.Warn("GPU probes are not reaching the server", "error", err) }
	}
	ticker := time.NewTicker(cmp.Or(max(r.Period, 0), 5*time.Second))
	defer ticker.Stop()
	for failing := false; ctx.Err() == nil; {
		err := r.send(ctx, t)
		if err != nil && !failing && ctx.Err() == nil {
			r.OnError(err)
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	return r.send(context.WithoutCancel(ctx), t)
}

func (t *Telemetry) lines() ([]byte, error) {
	e, err := encode.New(encode.Influx)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	for device, snapshot := range t.Snapshots() {
		e.StartLine(Table)
		e.AddTag("node", t.Node())
		e.AddTag("device", device)
		e.AddTag("pid", strconv.Itoa(os.Getpid())) // so that processes on one node stay apart
		e.AddTag("program", filepath.Base(os.Args[0]))
		for v, number := range snapshot.known {
			e.AddField(v.name, number)
		}
		e.EndLine(now)
	}
	return e.Bytes(), e.Err()
}

func (r Reporter) send(ctx context.Context, t *Telemetry) error {
	body, unencoded := t.lines()
	if len(body) == 0 {
		return unencoded
	}
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	address, err := url.JoinPath(r.Server, "api/v2/write")
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address+"?precision=ms", bytes.NewReader(body))
	if err != nil {
		return err
	}
	if r.Token != "" {
		request.Header.Set("Authorization", "Bearer "+r.Token)
	}
	response, err := r.Client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(io.LimitReader(response.Body, 1024)); response.StatusCode != http.StatusNoContent {
		err = fmt.Errorf("probe: the server answered %s: %s", response.Status, bytes.TrimSpace(answer))
	}
	return errors.Join(err, unencoded)
}
