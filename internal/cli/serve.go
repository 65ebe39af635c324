package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/client"
	"github.com/gputally/gputally/internal/app/serve"
	"github.com/gputally/gputally/internal/cli/agentcmd"
	"github.com/gputally/gputally/internal/cli/command"
)

// ignoredInDemo are the flags whose variables a demo ignores, so that it never touches a real installation.
var ignoredInDemo = []string{"config", "data", "books", "samples", "prices", "rate", "currency", "kubernetes", "slurm"}

func newServe() *cobra.Command {
	var flags serve.Flags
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
		RunE: command.Action(func(cmd *cobra.Command, _ []string) error { return runServer(cmd, &flags) }),
	}
	registerServer(cmd, &flags)
	cmd.Flags().BoolVar(&flags.Demo, "demo", false, "show a simulated fleet, whose data is removed at the end")
	return cmd
}

func runServer(cmd *cobra.Command, flags *serve.Flags) error {
	ignored := []string{"demo"}
	if flags.Demo {
		ignored = append(ignored, ignoredInDemo...)
	}
	if err := command.ReadEnvironment(cmd, "", ignored...); err != nil {
		return err
	}
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	// After the first signal they are no longer caught, so a second one ends the process at once.
	context.AfterFunc(ctx, stop)

	prepared, err := serve.Prepare(*flags, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	return prepared.Run(ctx)
}

// registerServer adds the flags that configure a server.
func registerServer(cmd *cobra.Command, into *serve.Flags) {
	registerStores(cmd, into)
	flags := cmd.Flags()
	flags.StringVar(&into.Listen, "listen", "", "`ADDRESS` to listen on (default "+client.DefaultAddress+")")
	flags.StringVar(&into.Zone, "tz", "", "`ZONE` for requests that name none (default: the local zone)")
	flags.StringVar(&into.TokenFile, "token-file", "", "`FILE` that holds an admin's token (default: $GPUTALLY_TOKEN)")
	flags.StringVar(&into.CertFile, "tls-cert", "",
		"serve HTTPS with the certificate in this `FILE`, which is read again when it changes")
	flags.StringVar(&into.KeyFile, "tls-key", "", "`FILE` of that certificate's key")
	command.RegisterLog(cmd, &into.LogFormat, &into.LogLevel)
	registerPrices(cmd, &into.PriceFlags)
	flags.BoolVar(&into.NoAgent, "no-agent", false, "do not watch this machine's own GPUs")
	flags.BoolVar(&into.Kubernetes, "kubernetes", false,
		"follow the cluster that kubectl would reach, or that this pod is in")
	flags.BoolVar(&into.Slurm, "slurm", false, "follow the Slurm whose commands this machine has")
	agentcmd.RegisterSampling(cmd, &into.Agent)
}

func registerStores(cmd *cobra.Command, into *serve.Flags) {
	flags := cmd.Flags()
	flags.StringVar(&into.ConfigFile, "config", "", "YAML `FILE` of settings; flags and variables win over it")
	flags.StringVar(&into.Data, "data", "", "data `DIR` (default: ~/.local/share/gputally)")
	flags.StringVar(&into.BooksURL, "books", "", "keep the books in PostgreSQL, at this `URL`")
	flags.StringVar(&into.SamplesURL, "samples", "", "keep the samples in ClickHouse, at this `URL`")
}
