package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlite"
)

func newServe() *cobra.Command {
	var f serveFlags
	var demo bool
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Keep job records and telemetry, and serve them to browsers and scripts",
		Long: `Keeps job records and telemetry in a data directory, and serves the dashboard and the API.
Shippers can write to it as to InfluxDB, GreptimeDB, an OTLP collector or Prometheus.
If this machine has GPUs, it watches them as an agent would.

On a loopback address with no tokens it answers only the user who started it. On any other
address it refuses to start without a token.
Prices given here are kept, like an imported price book.

A flag wins over its variable, such as GPUTALLY_LOG_LEVEL for --log-level, and that over the
config file. SIGHUP does what ` + "`gputally config reload`" + ` does.

Of the servers that share a PostgreSQL database one leads, and the others stand by.`,
		Example: `  gputally serve --demo
  gputally serve --rate 2.50 --slurm
  gputally serve --listen :8231 --data /var/lib/gputally --tls-cert cert.pem --tls-key key.pem
  gputally serve --config gputally.yaml
  gputally serve --books postgres://gputally@db/gputally --samples 'clickhouse://ch1,ch2/gputally?cluster=gpus'`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) (err error) {
			ignored := []string{"demo"}
			if demo {
				ignored = append(ignored, "config", "data", "books", "samples", "prices", "rate", "currency", "kubernetes", "slurm")
			}
			if err := readEnvironment(cmd, "", ignored...); err != nil {
				return err
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
			p, err := f.prepare(cmd.ErrOrStderr(), demo)
			if err != nil {
				return err
			} else if demo {
				defer func() { err = errors.Join(err, os.RemoveAll(p.Data)) }()
			}
			if p.listener, err = server.Listen(ctx, p.Listen, func() (bool, error) { return p.hasTokens(ctx) }, p.tls); err != nil {
				return err
			}
			defer p.listener.Close()
			if address, isTCP := p.listener.Addr().(*net.TCPAddr); isTCP && !address.IP.IsLoopback() && p.tls == nil {
				p.options.Log.Warn("tokens cross the network as plain text, unless a proxy adds TLS; see --tls-cert")
			}
			return p.run(ctx)
		}),
	}
	f.register(cmd)
	cmd.Flags().BoolVar(&demo, "demo", false, "show a simulated fleet, whose data is removed at the end")
	return cmd
}

// prepare checks all that can be checked without opening a store or a port.
func (f *serveFlags) prepare(stderr io.Writer, demo bool) (_ *serving, err error) {
	p := &serving{stderr: stderr, noAgent: f.noAgent || demo}
	if p.settings, err = f.resolve(); err != nil {
		return nil, err
	}
	if demo && p.LogLevel == "" {
		p.LogLevel = "error" // a month of verdicts would bury the address
	}
	log, err := config.NewLogger(stderr, p.LogFormat, p.LogLevel)
	if err != nil {
		return nil, usage(err)
	}
	if p.database, err = checkStores(p.Basics); err != nil {
		return nil, err
	} else if p.ownGPUs, err = f.node.options(log); err != nil {
		return nil, err
	} else if p.tls, err = p.certificate(log); err != nil {
		return nil, err
	}
	if demo {
		err = p.becomeDemo()
	} else if p.Data, err = dataOrDefault(p.Data); err == nil {
		p.reloader = &reloader{flags: f, atStart: p.settings, latest: p.settings}
	}
	if err == nil {
		p.startFollowing, err = prepareFollowers(p.Clusters, log)
	}
	p.options = server.Options{
		Zone: p.zone, Idle: p.Idle, Training: p.Training, Hosts: p.Hosts, Version: version(), Now: time.Now, Log: log, Accounts: p.Accounts,
		NoRecorder: p.NoRecorder, Hardware: p.Hardware, Findings: p.Findings, CreditFaults: p.CreditFaults, Simulated: demo,
	}
	if p.Provider.Issuer != "" {
		p.options.Provider = &access.Provider{ProviderSettings: p.Provider}
	}
	return p, err
}

func (s *settings) certificate(log *slog.Logger) (*tls.Config, error) {
	if s.CertFile == "" {
		return nil, nil
	}
	return access.TLS(s.CertFile, s.KeyFile, log)
}

// hasTokens takes PostgreSQL to have some: it may be out of reach, and a server that has none refuses everyone.
func (p *serving) hasTokens(ctx context.Context) (bool, error) {
	if !p.Access.IsEmpty() || p.database != nil {
		return true, nil
	}
	found := false
	err := sqlite.Peek(ctx, p.Data, func(books store.ReadOnlyBooks) (err error) {
		found, err = access.AnyIssued(ctx, books)
		return err
	})
	return found, err
}

// prepareFollowers returns how to start those of all clusters, which returns how to stop them.
func prepareFollowers(clusters []config.Cluster, log *slog.Logger) (func(context.Context, follow.Link) (stop func()), error) {
	runs := make([]func(context.Context, follow.Link) error, len(clusters))
	for i, cluster := range clusters {
		var err error
		if runs[i], err = prepareFollower(cluster, log); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context, link follow.Link) func() {
		ctx, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		for _, run := range runs {
			running.Go(func() {
				if err := run(ctx, link); err != nil && ctx.Err() == nil {
					log.Error("a cluster is not followed", "error", err)
				}
			})
		}
		return func() {
			stop()
			running.Wait()
		}
	}, nil
}
