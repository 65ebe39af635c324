// Package servertest starts real servers for tests.
package servertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/server"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// Start serves empty books on a loopback port until the test ends, and returns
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
	s := server.New(server.Options{
		Books: books, Zone: time.UTC, Tokens: tokens, Hosts: []string{"gpus.example.org"},
		Version: "test", Log: slog.New(slog.DiscardHandler), Now: time.Now,
	})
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
