// Package servertest starts real servers for tests.
package servertest

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/server"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// Start serves empty stores on a loopback port until the test ends, and returns
// the URL.
func Start(t testing.TB, tokens ...server.Token) string {
	t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	t.Cleanup(stop)
	books, err := sqlite.Open(ctx, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	listener, err := server.Listen(ctx, "127.0.0.1:0", tokens)
	if err != nil {
		t.Fatal(err)
	}
	options := server.Options{
		Books: books, Zone: time.UTC, Tokens: tokens, Hosts: []string{"gpus.example.org"},
		Version: "test", Log: slog.New(slog.DiscardHandler), Now: time.Now,
	}
	samples, err := columnar.Open(ctx, t.TempDir(), columnar.Options{Now: options.Now, Log: options.Log})
	if err == nil {
		options.Samples = samples
		t.Cleanup(func() {
			if err := samples.Close(); err != nil {
				t.Error(err)
			}
		})
	} else if !errors.Is(err, store.ErrNoSamples) {
		t.Fatal(err)
	}
	s, err := server.New(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- s.Serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		for _, err := range []error{<-served, books.Close()} {
			if err != nil {
				t.Error(err)
			}
		}
	})
	return "http://" + listener.Addr().String()
}
