package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/server"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// serveSettings come from flags first, and then from the config file.
type serveSettings struct {
	data, listen, zone, tokenFile string
	prices                        priceFlags
	tokens                        []server.Token
	hosts                         []string
	samples                       sampleSettings
}

func newServe() *cobra.Command {
	var s serveSettings
	var configFile string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Keep job records and telemetry, and serve them to browsers and scripts",
		Long: `Keeps job records and telemetry in a data directory, and serves the dashboard and the API.
Shippers can write to it as to InfluxDB, GreptimeDB, an OTLP collector or Prometheus.

On a loopback address it needs no token. On any other it refuses to start without one.
Prices given here are kept, like an imported price book.`,
		Example: `  gputally serve --rate 2.50
  GPUTALLY_TOKEN=$(openssl rand -hex 24) gputally serve --listen :8231 --data /var/lib/gputally
  gputally serve --config gputally.yaml`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if configFile != "" {
				if err := s.readConfig(configFile); err != nil {
					return err
				}
			}
			return s.serve(cmd)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&s.data, "data", "", "data `DIR` (default: ~/.local/share/gputally)")
	flags.StringVar(&s.listen, "listen", "", "`ADDRESS` to listen on (default "+defaultAddress+")")
	flags.StringVar(&configFile, "config", "", "YAML `FILE` of settings; flags win over it")
	flags.StringVar(&s.zone, "tz", "", "`ZONE` for requests that name none (default: the local zone)")
	flags.StringVar(&s.tokenFile, "token-file", "", "`FILE` that holds a token with full access (default: $GPUTALLY_TOKEN)")
	s.prices.register(cmd)
	return cmd
}

func (s *serveSettings) serve(cmd *cobra.Command) (err error) {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	zone, err := zoneNamed(s.zone)
	if err != nil {
		return usage(err)
	}
	_, prices, err := s.prices.load(zone)
	if err != nil {
		return err
	}
	if err := s.complete(); err != nil {
		return err
	}
	listener, err := server.Listen(ctx, cmp.Or(s.listen, defaultAddress), s.tokens)
	if err != nil {
		return err
	}
	defer listener.Close()
	books, err := sqlite.Open(ctx, s.data)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, books.Close()) }()
	if prices != nil {
		if err := books.SetPrices(ctx, prices); err != nil {
			return err
		}
	}
	options := server.Options{
		Books: books, Zone: zone, Tokens: s.tokens, Hosts: s.hosts, Version: version(), Now: time.Now,
		Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)),
	}
	closeSamples, err := s.samples.open(ctx, s.data, &options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeSamples()) }()
	fmt.Fprintf(cmd.ErrOrStderr(), "gputally is serving http://%s from %s\n", listener.Addr(), s.data)
	if options.Samples == nil {
		options.Log.Warn(store.ErrNoSamples.Error())
	}
	go curbCollector(ctx)
	return server.New(options).Serve(ctx, listener)
}

// complete fills in what comes from the environment.
func (s *serveSettings) complete() error {
	secret, err := readToken(s.tokenFile)
	if err != nil {
		return err
	}
	if secret != "" {
		s.tokens = append(s.tokens, server.Token{Secret: secret, Scope: fleet.AllAccounts()})
	}
	if s.data != "" {
		return nil
	}
	base := os.Getenv("XDG_DATA_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return usage(fmt.Errorf("name a data directory with --data: %w", err))
		}
		base = filepath.Join(home, ".local", "share")
	}
	s.data = filepath.Join(base, "gputally")
	return nil
}
