package cli

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/sim/load"
)

func newBench() *cobra.Command {
	var plan load.Plan
	var target serverFlags
	var dir, format string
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
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if err := checkPlan(plan, format); err != nil {
				return usage(err)
			}
			ctx, stop := untilSignal(cmd)
			defer stop()
			server, finish, err := benchTarget(ctx, target, dir, cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			defer finish()
			report, err := load.Run(ctx, plan, server, func(stage string) { fmt.Fprintln(cmd.ErrOrStderr(), stage) })
			if err == nil && format == "json" {
				err = export.JSON(cmd.OutOrStdout(), report)
			} else if err == nil {
				err = report.Write(cmd.OutOrStdout())
			}
			if err == nil && !report.KeptUp {
				return errReported
			}
			return err
		}),
	}
	flags := cmd.Flags()
	flags.IntVar(&plan.GPUs, "gpus", 1024, "`NUMBER` of GPUs, on nodes of eight")
	flags.DurationVar(&plan.Period, "period", 10*time.Second, "`TIME` between samples of a GPU")
	flags.IntVar(&plan.Ranks, "ranks", 256, "`NUMBER` of ranks that report their steps")
	flags.DurationVar(&plan.Step, "step", time.Second, "`TIME` that a step takes")
	flags.IntVar(&plan.Dashboards, "dashboards", 1, "`NUMBER` of people at the dashboard")
	flags.DurationVar(&plan.History, "history", 30*time.Minute, "`TIME` of samples to send first, since a server works on whole hours")
	flags.DurationVar(&plan.Length, "for", 5*time.Minute, "`TIME` to measure for")
	flags.StringVar(&dir, "dir", "", "`DIR` to put its own server's data in, on the disk that you would use (default: the temporary one)")
	flags.StringVar(&format, "format", "table", "table or json")
	flags.StringVar(&target.address, "server", "", "`URL` of a server with empty stores, in place of its own")
	flags.StringVar(&target.tokenFile, "token-file", "", "`FILE` that holds that server's token (default: $GPUTALLY_TOKEN)")
	complete(cmd, "format", "table", "json")
	return cmd
}

func checkPlan(p load.Plan, format string) error {
	switch {
	case p.GPUs < 1 || p.GPUs > 200_000:
		return errors.New("--gpus: use 1 to 200000")
	case p.Ranks < 0 || p.Ranks > 65_536 || p.Dashboards < 0 || p.Dashboards > 100:
		return errors.New("use 0 to 65536 ranks, and 0 to 100 dashboards")
	case p.Period < time.Second || p.Period > 5*time.Minute || p.Period%time.Second != 0:
		return errors.New("--period: use whole seconds from 1s to 5m")
	case p.Step < 10*time.Millisecond || p.History < 0 || p.History > 7*24*time.Hour || p.Length < p.Period:
		return errors.New("use a step of 10ms or more, a history of up to 168h, and measure for at least one period")
	case format != "table" && format != "json":
		return errors.New("--format: use table or json")
	}
	return nil
}

var servingAt = regexp.MustCompile(`is serving (http://\S+)`)

// benchTarget never goes by the environment, which names the server and the stores that are in real use.
func benchTarget(ctx context.Context, named serverFlags, dir string, stderr io.Writer) (_ load.Target, finish func(), _ error) {
	if named.address != "" {
		c, err := named.client()
		if err != nil {
			return load.Target{}, nil, err
		}
		return load.Target{URL: strings.TrimSuffix(c.base.String(), "/"), Token: c.token}, func() {}, nil
	}
	self, err := os.Executable()
	if err == nil {
		dir, err = os.MkdirTemp(dir, "gputally-bench-")
	}
	if err != nil {
		return load.Target{}, nil, err
	}
	target := load.Target{Token: rand.Text()}
	server := exec.CommandContext(ctx, self, "serve", "--no-agent", "--listen", "127.0.0.1:0", "--data", dir)
	server.Env = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GPUTALLY_") }), "GPUTALLY_TOKEN="+target.Token)
	log, err := server.StderrPipe()
	if err == nil {
		err = server.Start()
	}
	if err != nil {
		return target, nil, errors.Join(err, os.Remove(dir))
	}
	found := make(chan string, 1)
	go func() {
		defer close(found)
		for lines := bufio.NewScanner(log); lines.Scan(); {
			if url := servingAt.FindStringSubmatch(lines.Text()); url != nil {
				found <- url[1]
			} else if !strings.Contains(lines.Text(), " verdict=") {
				fmt.Fprintln(stderr, "server:", lines.Text())
			}
		}
	}()
	finish = func() {
		_ = server.Process.Kill() // its data goes anyway
		_ = server.Wait()
		_ = os.RemoveAll(dir)
	}
	if target.URL, target.Pid = <-found, server.Process.Pid; target.URL == "" {
		finish()
		return target, nil, errors.New("the server did not start")
	}
	return target, finish, nil
}
