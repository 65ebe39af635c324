package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/app/serve"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/sim/load"
)

type benchCommand struct {
	plan   load.Plan
	server command.ServerFlags
	format outputFormat
	dir    string
}

func newBench() *cobra.Command {
	var c benchCommand
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Load a server as a simulated installation would, to size your own",
		Long: `Sends what agents, training runs, a scheduler, Prometheus and people at the dashboard would, and
says whether the server kept up, and with how much CPU, memory and disk. The exit status is 1 if it did not.

It starts a server of its own in a temporary folder. One that is named with --server must have empty
stores, and keeps the simulated records: throw those stores away afterwards.`,
		Example: `  gputally bench --gpus 4096 --ranks 1024 --dir /var/lib
  gputally bench --gpus 50000 --history 1h --for 15m --server http://trial:8231`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	flags := cmd.Flags()
	flags.IntVar(&c.plan.GPUs, "gpus", 1024, "`NUMBER` of GPUs, on nodes of eight")
	flags.DurationVar(&c.plan.Period, "period", 10*time.Second, "`TIME` between samples of a GPU")
	flags.IntVar(&c.plan.Ranks, "ranks", 256, "`NUMBER` of ranks that report their steps")
	flags.DurationVar(&c.plan.Step, "step", time.Second, "`TIME` that a step takes")
	flags.IntVar(&c.plan.Dashboards, "dashboards", 1, "`NUMBER` of people at the dashboard")
	flags.DurationVar(&c.plan.History, "history", 30*time.Minute,
		"`TIME` of samples to send first, since a server works on whole hours")
	flags.DurationVar(&c.plan.Length, "for", 5*time.Minute, "`TIME` to measure for")
	flags.StringVar(&c.dir, "dir", "",
		"`DIR` to put its own server's data in, on the disk that you would use (default: the temporary one)")
	flags.StringVar(&c.server.Address, "server", "", "`URL` of a server with empty stores, in place of its own")
	flags.StringVar(&c.server.TokenFile, "token-file", "",
		"`FILE` that holds that server's token (default: $GPUTALLY_TOKEN)")
	c.format.register(cmd)
	return cmd
}

func (c *benchCommand) run(cmd *cobra.Command, _ []string) error {
	if err := checkPlan(c.plan); err != nil {
		return err
	}
	ctx, stop := command.UntilSignal(cmd)
	defer stop()
	target, finish, err := c.target(ctx, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	defer finish()

	report, err := load.Run(ctx, c.plan, target, func(stage string) { fmt.Fprintln(cmd.ErrOrStderr(), stage) })
	if err != nil {
		return err
	}
	if err := c.format.print(cmd, report, report.Write); err != nil {
		return err
	}
	if !report.KeptUp {
		return command.ErrReported
	}
	return nil
}

func checkPlan(plan load.Plan) error {
	switch {
	case plan.GPUs < 1 || plan.GPUs > 200_000:
		return command.Usagef("--gpus: use 1 to 200000")
	case plan.Ranks < 0 || plan.Ranks > 65_536 || plan.Dashboards < 0 || plan.Dashboards > 100:
		return command.Usagef("use 0 to 65536 ranks, and 0 to 100 dashboards")
	case plan.Period < time.Second || plan.Period > 5*time.Minute || plan.Period%time.Second != 0:
		return command.Usagef("--period: use whole seconds from 1s to 5m")
	case plan.Step < 10*time.Millisecond || plan.History < 0 || plan.History > 7*24*time.Hour || plan.Length < plan.Period:
		return command.Usagef("use a step of 10ms or more, a history of up to 168h, and measure for at least one period")
	}
	return nil
}

// target never goes by $GPUTALLY_SERVER, which names the server that is in real use.
func (c *benchCommand) target(ctx context.Context, stderr io.Writer) (_ load.Target, finish func(), _ error) {
	if c.server.Address == "" {
		return serve.StartScratch(ctx, c.dir, stderr)
	}
	connection, err := c.server.Connect()
	if err != nil {
		return load.Target{}, nil, err
	}
	return load.Target{URL: strings.TrimSuffix(connection.Base.String(), "/"), Token: connection.Token}, func() {}, nil
}
