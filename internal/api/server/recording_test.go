//go:build cgo

package server_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// crashingBooks fail when a pass of the recorder has written its rows and is about to be marked as done.
type crashingBooks struct{ store.Books }

func (b crashingBooks) SetState(ctx context.Context, key string, body []byte) error {
	var state struct{ Done, Begun any }
	_ = json.Unmarshal(body, &state) // Other states need not be JSON.
	if state.Done != nil && state.Begun == nil {
		return errors.New("crash")
	}
	return b.Books.SetState(ctx, key, body)
}

func TestRecorderGoesOnAfterRestarts(t *testing.T) {
	ctx := t.Context()
	log := slog.New(slog.DiscardHandler)
	began := time.Now().Add(-6 * time.Hour).Truncate(time.Hour)
	books, err := sqlite.Open(ctx, t.TempDir())
	must(t, err)
	defer books.Close()
	samples, err := columnar.Open(ctx, t.TempDir(), store.SampleOptions{Now: time.Now, Log: log})
	must(t, err)
	defer samples.Close()

	second := func(n int) string { return began.Add(time.Duration(n) * time.Second).Format(time.RFC3339) }
	// pod returns a job of one GPU. Its times are in seconds, and an end of 0 means that it still runs.
	pod := func(id string, start, end int) string {
		times := fmt.Sprintf(`"start": %q`, second(start))
		if end > 0 {
			times += fmt.Sprintf(`, "end": %q`, second(end))
		}
		return fmt.Sprintf(`{"kind": "job", "id": %q, "job": {"gpus": [{"count": "1"}], %s}}`, id, times)
	}
	// Each case starts a server on the same stores, sends it events, and runs the recorder once.
	for _, c := range []struct {
		minute  int
		crashes bool
		events  string
		want    string // the recorded cost in thousandths, which at this price equals the GPU-seconds
	}{
		{minute: 2, events: batch(pod("long", 0, 0), pod("short", 57, 64)), want: "127"},
		{minute: 5, crashes: true, events: batch(pod("other", 130, 0)), want: "477"},
		// The rows of the pass that crashed are no longer true, and two hours were missed.
		{minute: 125, events: batch(pod("other", 130, 140)), want: "7517"},
		{minute: 126, events: batch(pod("long", 0, 100)), want: "117"},
	} {
		options := app.Options{
			Books:   books,
			Samples: samples,
			Zone:    time.UTC,
			Log:     log,
			Now:     func() time.Time { return began.Add(time.Duration(c.minute) * time.Minute) },
		}
		if c.crashes {
			options.Books = crashingBooks{books}
		}
		s, err := app.New(ctx, options)
		must(t, err)
		listening := httptest.NewServer(s.API.Handler(true))
		post := "POST " + listening.URL + "/api/v1/"
		expect(t, post+"import", "prices: [{rate: 3.60}]", 200, "")
		expect(t, post+"events", c.events, 200, "")
		if err := s.Recording.Record(ctx); (err != nil) != c.crashes {
			t.Fatalf("at minute %d, the recorder returned %v", c.minute, err)
		}
		const query = `{"sql": "SELECT round(1000 * sum(raw_cost))::INT FROM tf_worker_resources"}`
		expect(t, post+"sql", query, 200, "["+c.want+"]")
		listening.Close()
	}
}
