// Package servertest starts real servers for tests.
package servertest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/backup"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/columnar"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// Start serves empty stores on a loopback port until the test ends, and returns
// the URL.
func Start(t testing.TB, tokens ...access.FixedToken) string {
	t.Helper()
	return Open(t, t.TempDir(), server.Options{Settings: server.Settings{Access: access.Settings{Tokens: tokens}}}).URL
}

// Token is one whose name is its secret.
func Token(secret string, role access.Role, accounts ...string) access.FixedToken {
	rights, err := access.NewRights(string(role), access.Limits{Accounts: accounts})
	if err != nil {
		panic(err)
	}
	return access.FixedToken{Name: secret, Secret: secret, Rights: rights}
}

// Running is a server on a loopback port.
type Running struct {
	*server.Server
	URL string
	// Stop may be called before the test ends, to open the directory again.
	Stop func()
}

// Open serves a data directory. It fills in the options that every server needs.
func Open(t testing.TB, dir string, options server.Options) *Running {
	t.Helper()
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel)
	books, err := sqlite.Open(ctx, dir)
	must(err)
	listener, err := server.Listen(ctx, "127.0.0.1:0", nil, nil)
	must(err)
	options.Books, options.Zone, options.Hosts, options.Version = books, cmp.Or(options.Zone, time.UTC), []string{"gpus.example.org"}, "test"
	if options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler)); options.Now == nil {
		options.Now = time.Now
	}
	options.Backup = func(ctx context.Context) (*backup.Snapshot, error) {
		return backup.Take(ctx, dir, options.Version, true)
	}
	closeSamples := func() error { return nil }
	if samples, err := columnar.Open(ctx, columnar.In(dir), store.SampleOptions{Now: options.Now, Log: options.Log}); !errors.Is(err, store.ErrNoSamples) {
		must(err)
		options.Samples, closeSamples = samples, samples.Close
	}
	s, err := server.New(ctx, options)
	must(err)
	must(s.SetBudgets(ctx, options.Budgets))
	served := make(chan error)
	go func() { served <- s.Serve(ctx, listener) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := errors.Join(<-served, closeSamples(), books.Close()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return &Running{s, "http://" + listener.Addr().String(), stop}
}
