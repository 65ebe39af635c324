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

// crashingBooks fail once a pass has written its rows, before it is noted as done.
type crashingBooks struct{ store.Books }

func (b crashingBooks) SetState(ctx context.Context, key string, body []byte) error {
	var state struct{ Done, Begun any }
	if _ = json.Unmarshal(body, &state); state.Done != nil && state.Begun == nil {
		return errors.New("crash")
	}
	return b.Books.SetState(ctx, key, body)
}

func TestRecorderGoesOnAfterRestarts(t *testing.T) {
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	began := time.Now().Add(-6 * time.Hour).Truncate(time.Hour)
	books, err := sqlite.Open(ctx, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer books.Close()
	samples, err := columnar.Open(ctx, t.TempDir(), store.SampleOptions{Now: time.Now, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	defer samples.Close()
	pod := func(id string, start, end int) string {
		at := func(seconds int) string { return began.Add(time.Duration(seconds) * time.Second).Format(time.RFC3339) }
		return fmt.Sprintf(`{"kind": "job", "id": %q, "job": {"gpus": [{"count": "1"}], "start": %q %s}}`, id, at(start), map[bool]string{true: `, "end": "` + at(end) + `"`}[end > 0])
	}
	for _, life := range []struct {
		minute int
		books  store.Books
		news   string
		want   string // thousandths, which are GPU-seconds
	}{
		{2, books, batch(pod("long", 0, 0), pod("short", 57, 64)), "127"},
		{5, crashingBooks{books}, batch(pod("other", 130, 0)), "477"},
		// The rows of the pass that crashed are no longer true, and two hours were missed.
		{125, books, batch(pod("other", 130, 140)), "7517"},
		{126, books, batch(pod("long", 0, 100)), "117"},
	} {
		now := func() time.Time { return began.Add(time.Duration(life.minute) * time.Minute) }
		s, err := app.New(ctx, app.Options{Books: life.books, Samples: samples, Zone: time.UTC, Log: log, Now: now})
		if err != nil {
			t.Fatal(err)
		}
		listening := httptest.NewServer(s.API.Handler(true))
		post := "POST " + listening.URL + "/api/v1/"
		expect(t, post+"import", "prices: [{rate: 3.60}]", 200, "")
		expect(t, post+"events", life.news, 200, "")
		if err := s.Recording.Record(ctx); (err == nil) != (life.books == books) {
			t.Fatal(err)
		}
		expect(t, post+"sql", `{"sql": "SELECT round(1000 * sum(raw_cost))::INT FROM tf_worker_resources"}`, 200, "["+life.want+"]")
		listening.Close()
	}
}
