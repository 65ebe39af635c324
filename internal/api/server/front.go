package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gputally/gputally/internal/api/metrics"
)

// shutdownGrace is how long requests that are under way get to finish.
const shutdownGrace = 25 * time.Second

// Front answers on a listener for the whole life of a process. It passes requests to a Server while it
// has one, and otherwise says that the process is loading or standing by. It must be closed.
type Front struct {
	http       *http.Server
	isLoopback bool
	log        *slog.Logger
	failed     chan error
	handler    atomic.Pointer[http.Handler]
	// loaded is closed once a process that never stands by has its Server. It is nil for one that does.
	loaded chan struct{}
}

// Loading starts answering for a process that has yet to open its stores. Probes are answered at once,
// and all other requests wait for Attach, which must be called only once.
func Loading(listener net.Listener, log *slog.Logger) *Front {
	return startFront(listener, log, make(chan struct{}))
}

// StandBy starts answering for a process that may lead now and then.
func StandBy(listener net.Listener, log *slog.Logger) *Front { return startFront(listener, log, nil) }

func startFront(listener net.Listener, log *slog.Logger, loaded chan struct{}) *Front {
	f := &Front{isLoopback: IsLoopback(listener), log: log, failed: make(chan error, 1), loaded: loaded}
	f.http = &http.Server{
		Handler:           f,
		ConnContext:       withPeer,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       maxStall,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	go func() { f.failed <- f.http.Serve(listener) }()
	return f
}

// Attach passes requests to a Server until Detach. When term ends, those under way are cancelled.
func (f *Front) Attach(term context.Context, s *Server) {
	routes := s.Handler(f.isLoopback)
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		stopWatchingTerm := context.AfterFunc(term, cancel)
		defer stopWatchingTerm()
		routes.ServeHTTP(w, r.WithContext(ctx))
	})
	f.handler.Store(&handler)
	if f.loaded != nil {
		close(f.loaded)
	}
}

// Detach goes back to answering as a standby.
func (f *Front) Detach() { f.handler.Store(nil) }

// Failed yields the error if the listener stops working.
func (f *Front) Failed() <-chan error { return f.failed }

// Shutdown takes no more requests, and lets those under way finish while term lasts. It calls
// endStreams to end the WebSockets, which net/http does not know of.
func (f *Front) Shutdown(term context.Context, endStreams func()) error {
	f.log.Info("shutting down")
	grace, cancel := context.WithTimeout(term, shutdownGrace)
	defer cancel()
	f.http.RegisterOnShutdown(endStreams)
	if err := f.http.Shutdown(grace); err != nil {
		f.log.Warn("requests were cut short; none was acknowledged", "error", err)
		return f.Close()
	}
	return nil
}

// Close ends all connections at once.
func (f *Front) Close() error { return f.http.Close() }

func (f *Front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isProbe := r.URL.Path == "/healthz" || r.URL.Path == "/readyz"
	if f.loaded != nil && !isProbe {
		select {
		case <-f.loaded:
		case <-r.Context().Done():
			return
		}
	}
	if r.ContentLength != 0 {
		r = limitBodyTime(w, r)
	}
	if handler := f.handler.Load(); handler != nil {
		(*handler).ServeHTTP(w, r)
		return
	}
	f.serveWithoutBooks(w, r)
}

// serveWithoutBooks tells nothing but that the process is loading or standing by, and so needs no guard.
func (f *Front) serveWithoutBooks(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	switch r.URL.Path {
	case "/healthz":
		writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
		return
	case "/metrics":
		metrics.ServeStandby(w)
		return
	}

	limitBodySize(w, r)
	discardBody(r)
	askToRetry(w)
	if f.loaded != nil {
		refuse(w, http.StatusServiceUnavailable, notReady)
		return
	}
	refuse(w, http.StatusServiceUnavailable, "this server is a standby; ask the one whose /readyz answers 200")
}
