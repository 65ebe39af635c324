package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/agent"
	"github.com/gputally/gputally/internal/app/config"
	"github.com/gputally/gputally/internal/delivery/forward"
	"github.com/gputally/gputally/internal/delivery/outbox"
)

// nodeFlags say how to look at this machine.
type nodeFlags struct{ agent.Options }

func (f *nodeFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Node, "node", "", "the scheduler's `NAME` for this node (default: the host's, up to its first dot)")
	flags.StringVar(&f.Root, "host-root", "/", "`DIR` that has the host's dev, proc, sys and var, for an agent in a container")
	flags.StringVar(&f.DCGMExporter, "dcgm-exporter", "", "`URL` of a dcgm-exporter's metrics, to read in place of the driver")
}

// registerSampling adds the flags of a command that goes on watching.
func (f *nodeFlags) registerSampling(cmd *cobra.Command) {
	f.register(cmd)
	cmd.Flags().DurationVar(&f.Period, "period", 10*time.Second, "`TIME` between samples of the GPUs")
	cmd.Flags().BoolVar(&f.ClearFaults, "clear-faults", false, "end this node's open faults, and forget its lost GPUs: for one that was taken out for good")
}

func (f *nodeFlags) options(log *slog.Logger) (agent.Options, error) {
	options := f.Options
	if options.Period < 100*time.Millisecond || options.Period > 5*time.Minute {
		return options, usage(errors.New("period: use a time from 100ms to 5m"))
	}
	host, err := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	if options.Log, options.Node = log, cmp.Or(options.Node, host); options.Node == "" {
		return options, usage(fmt.Errorf("name the node with --node: %w", err))
	}
	return options, nil
}

type agentCommand struct {
	node                    nodeFlags
	server                  serverFlags
	listen, data, spoolSize string
	dcgmNames               bool
	logging                 config.Basics
}

const (
	defaultAgentAddress = "127.0.0.1:8232"
	// Rows are synced to the spool at once, and sent at least this often.
	sendPeriod = 5 * time.Second
)

func newAgent() *cobra.Command {
	var c agentCommand
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Sample this node's GPUs, for a server or for Prometheus",
		Long: `Reads the GPUs through NVML, nvidia-smi, amd-smi or rocm-smi, whichever works, and says who
holds each. It watches the kernel's log and the network ports for faults. With a server it
sends all that there, and keeps it on disk while the server is away. With or without one,
it serves the latest at /metrics.

Each flag has a variable, such as GPUTALLY_AGENT_PERIOD for --period.`,
		Example: `  gputally agent --server https://gpus.example.org --node gpu01
  gputally agent --listen :9400 --dcgm-names`,
		Args: cobra.NoArgs,
		RunE: action(c.run),
	}
	c.node.registerSampling(cmd)
	c.server.register(cmd)
	registerLog(cmd, &c.logging)
	flags := cmd.Flags()
	flags.Lookup("server").Usage = "`URL` of the server to send to (default: $GPUTALLY_SERVER, or none)"
	flags.StringVar(&c.listen, "listen", defaultAgentAddress, "`ADDRESS` of /metrics, which needs no token; \"\" for none")
	flags.BoolVar(&c.dcgmNames, "dcgm-names", false, "serve dcgm-exporter's metric names, for dashboards that use them")
	flags.StringVar(&c.data, "data", "", "`DIR` of the spool (default: ~/.local/share/gputally/agent)")
	flags.StringVar(&c.spoolSize, "spool-size", "1GiB", "`SIZE` at which the spool drops its oldest samples")
	return cmd
}

func (c *agentCommand) run(cmd *cobra.Command, _ []string) (err error) {
	ctx, stop := untilSignal(cmd)
	defer stop()
	log, err := daemonLog(cmd, "AGENT_", &c.logging)
	if err != nil {
		return err
	}
	options, err := c.node.options(log)
	if err != nil {
		return err
	}
	if c.server.named() {
		closeQueues, errOpen := c.openQueues(ctx, &options)
		if errOpen != nil {
			return errOpen
		}
		defer func() { err = errors.Join(err, closeQueues()) }()
	} else if c.listen == "" {
		return usage(errors.New("with neither --server nor --listen the samples would go nowhere"))
	}
	exporter := agent.Exporter{DCGMNames: c.dcgmNames}
	if exporter.Agent, err = agent.New(ctx, options); err != nil {
		return err
	}
	if c.listen != "" {
		switch listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.listen); {
		case err == nil:
			defer serveMetrics(listener, exporter).Close()
			tell(cmd.ErrOrStderr(), log, "gputally is serving http://%s for node %s", listener.Addr(), options.Node)
		case options.Sink == nil || cmd.Flags().Changed("listen"):
			return err
		default:
			options.Log.Warn("/metrics is not served; choose another address with --listen", "error", err)
		}
	}
	stayLean(ctx)
	exporter.Run(ctx)
	return nil
}

// openQueues gives the agent a spool for samples and an outbox for faults, and returns how to close them.
func (c *agentCommand) openQueues(ctx context.Context, options *agent.Options) (func() error, error) {
	size, err := humanize.ParseBytes(c.spoolSize)
	if err != nil || size < 64<<10 || size >= 1<<60 {
		return nil, usage(errors.New("spool-size: use a size such as 512MiB, of at least 64KiB"))
	}
	client, err := c.server.client()
	if err != nil {
		return nil, err
	}
	if c.data == "" {
		base, err := defaultData()
		if c.data = filepath.Join(base, "agent"); err != nil {
			return nil, err
		}
	}
	events, err := outbox.Start(ctx, c.data, client.sendEvents(options.Log), options.Log)
	if err != nil {
		return nil, err
	}
	linger := min(sendPeriod, 5*options.Period)
	options.Queue, err = forward.Start(ctx, c.data, []forward.Target{{
		Name: "server", Type: "influx", URL: client.base.JoinPath("api/v2/write").String(), Token: client.token, QueueBytes: int64(size), Linger: linger,
	}}, nil, options.Log)
	if err != nil {
		return nil, errors.Join(err, events.Close())
	}
	options.Sink, options.Journal = options.Queue.Enqueue, events
	return func() error {
		options.Queue.Drain(2 * time.Second) // the node may never come back
		return errors.Join(options.Queue.Close(), events.Close())
	}, nil
}

func serveMetrics(listener net.Listener, exporter agent.Exporter) *http.Server {
	registry, mux := prometheus.NewRegistry(), http.NewServeMux()
	registry.MustRegister(exporter)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4, DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			exporter.Log.Error("/metrics is no longer served", "error", err)
		}
	}()
	return server
}
