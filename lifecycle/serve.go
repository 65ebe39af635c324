package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Handler serves both collectors. If a look-up of pods fails, it logs that through slog
// and serves the rest.
func Handler(sources Sources) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewJobCollector(sources), NewQueueCollector(sources))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError,
		ErrorLog:      slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	})
}

// Serve answers GET /metrics at an address until ctx ends, and then returns nil. The
// address "" is port 8231 of every interface. It asks for no token.
func Serve(ctx context.Context, address string, sources Sources) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", Handler(sources))
	server := &http.Server{
		Addr:              cmp.Or(address, ":8231"),
		Handler:           mux,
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
