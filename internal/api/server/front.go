package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Front answers on a listener: by way of the Server that it is given, and as a standby while it has none.
type Front struct {
	http     *http.Server
	loopback bool
	log      *slog.Logger
	failed   chan error
	routes   atomic.Pointer[http.Handler]
	// loaded is closed once a server that never stands by has opened its stores. It is nil for a standby.
	loaded chan struct{}
}

// Listen binds address, unless that would open the books to other machines and nothing asks
// for a token. It speaks TLS unless secure is nil.
func Listen(ctx context.Context, address string, hasTokens func() (bool, error), secure *tls.Config) (net.Listener, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listen: %w", err)
	}
	if !resolved.IP.IsLoopback() {
		if guarded, err := hasTokens(); err != nil {
			return nil, err
		} else if !guarded {
			return nil, fmt.Errorf("%s is not a loopback address, so serving it needs a token: set GPUTALLY_TOKEN, use --token-file, or see `gputally token create --help`", address)
		}
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", resolved.String())
	if err != nil {
		return nil, err
	} else if secure != nil {
		return tls.NewListener(impatientListener{listener}, secure), nil
	}
	return impatientListener{listener}, nil
}

func newFront(listener net.Listener, log *slog.Logger) *Front {
	address, isTCP := listener.Addr().(*net.TCPAddr)
	f := &Front{loopback: isTCP && address.IP.IsLoopback(), log: log, failed: make(chan error, 1)}
	f.http = &http.Server{Handler: f, ConnContext: withPeer, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: stallTime, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn)}
	return f
}

// StandBy starts answering. The Front must be closed.
func StandBy(listener net.Listener, log *slog.Logger) *Front {
	f := newFront(listener, log)
	go func() { f.failed <- f.http.Serve(listener) }()
	return f
}

// Close ends all connections at once.
func (f *Front) Close() error { return f.http.Close() }

// Loading starts answering for a server that has yet to open its stores. Probes are answered at
// once, and all other requests wait for Lead, which is called only once. The Front must be closed.
func Loading(listener net.Listener, log *slog.Logger) *Front {
	f := newFront(listener, log)
	f.loaded = make(chan struct{})
	go func() { f.failed <- f.http.Serve(listener) }()
	return f
}

// Serve answers requests until ctx ends, and then lets those under way finish.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	f := Loading(listener, s.Log)
	return errors.Join(f.Lead(ctx, context.WithoutCancel(ctx), s), f.Close())
}

const shutdownGrace = 25 * time.Second

// Lead lets s answer, and do its work in the background. When the process's ctx ends, requests
// under way may finish, and the Front takes no more. When term ends they are cut short, and it
// stands by again.
func (f *Front) Lead(ctx, term context.Context, s *Server) error {
	routes := s.Handler(f.loopback)
	f.routes.Store(new(http.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		during, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(term, cancel)()
		routes.ServeHTTP(w, r.WithContext(during))
	}))))
	if f.loaded != nil {
		close(f.loaded)
	}
	defer s.runs.Tick(term, true)
	var background sync.WaitGroup
	defer background.Wait()
	working, stop := context.WithCancel(ctx)
	defer stop()
	s.work(working, &background)
	unreadable := make(chan error, 1)
	go func() {
		if _, err := s.records.settled(working); err != nil && working.Err() == nil {
			unreadable <- fmt.Errorf("reading the books: %w", err)
		}
	}()
	defer s.closeBuses()
	defer f.routes.Store(nil)
	select {
	case err := <-f.failed:
		return err
	case err := <-unreadable:
		return err
	case <-term.Done():
		return context.Cause(term)
	case <-ctx.Done():
	}
	f.log.Info("shutting down")
	grace, cancel := context.WithTimeout(term, shutdownGrace)
	defer cancel()
	f.http.RegisterOnShutdown(s.closeBuses)
	if err := f.http.Shutdown(grace); err != nil {
		f.log.Warn("requests were cut short; none was acknowledged", "error", err)
		return f.Close()
	}
	return nil
}

const leaderMetric, leaderHelp = "gputally_leader", "1 on the server that answers, and 0 on a standby."

// ServeHTTP tells nothing of its own but that the server is loading or standing by, and so needs no guard.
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
	if routes := f.routes.Load(); routes != nil {
		(*routes).ServeHTTP(w, r)
		return
	}
	switch w.Header().Set("Cache-Control", "no-store"); r.URL.Path {
	case "/healthz":
		writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
	case "/metrics":
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s gauge\n%[1]s 0\n", leaderMetric, leaderHelp)
	default:
		limitBody(w, r)
		_, _ = io.Copy(io.Discard, r.Body) // a client that is still sending would not see the answer
		w.Header().Set("Retry-After", strconv.Itoa(retrySeconds))
		if f.loaded != nil {
			refuse(w, http.StatusServiceUnavailable, "the books are not ready")
		} else {
			refuse(w, http.StatusServiceUnavailable, "this server is a standby; ask the one whose /readyz answers 200")
		}
	}
}
