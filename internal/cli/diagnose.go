package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/training/diagnose"
)

func newDiagnose() *cobra.Command {
	var (
		read   readFlags
		judge  judgeFlags
		to     serverFlags
		format textOrJSON
		name   string
		choice server.RunChoice
	)
	cmd := &cobra.Command{
		Use:   "diagnose FILE...|DIR|RUN",
		Short: "Say why a training run is slow or stuck",
		Long: `Reads step files, PyTorch profiler traces, NCCL flight-recorder dumps or pipeline traces, and
names the rank, node or cause. An argument that is no file is the name of a run on the server.`,
		Example: `  gputally diagnose steps/ --rate 2.50
  gputally diagnose traces/rank*.json.gz --link allreduce.txt
  gputally diagnose slurm-4711 --format json`,
		Args: cobra.MinimumNArgs(1),
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			options, err := read.options()
			if err != nil {
				return err
			}
			e, err := judge.newEvidence(cmd, options)
			if err != nil {
				return err
			}
			var report *diagnose.Report
			var shown any
			if len(paths) == 1 && isNoFile(paths[0]) {
				run, err := askForRun(cmd, &to, paths[0], url.Values{
					"rate": {judge.prices.rate}, "currency": {judge.prices.currency}, "tz": {read.zone},
					"account": {choice.Account}, "cluster": {choice.Cluster},
				})
				if err != nil {
					return err
				}
				report, shown = &run.Report, run
			} else {
				for _, path := range paths {
					if err := e.read(cmd, path, options); err != nil {
						return err
					}
				}
				if report, err = e.judge(name); err != nil {
					return err
				}
				shown = report
			}
			if format.json {
				err = export.JSON(cmd.OutOrStdout(), shown)
			} else {
				err = export.Verdict(cmd.OutOrStdout(), report)
			}
			return errors.Join(err, (&remarks{report.Warnings, report.Problems, e.said.unreadables}).report(cmd.ErrOrStderr(), read.skipBad))
		}),
	}
	format.register(cmd)
	judge.register(cmd)
	to.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&name, "run", "", "`NAME` of the run, where the files have several")
	flags.StringVar(&choice.Account, "account", "", "`NAME` of the run's account, or - for none, where the server has several runs of that name")
	flags.StringVar(&choice.Cluster, "cluster", "", "`NAME` of the run's cluster, likewise")
	flags.StringVar(&read.zone, "tz", "", "`ZONE` of the output (default: the local zone)")
	flags.StringVar(&read.Decimal, "decimal", "", "decimal `MARK` of a table, for numbers such as 1,500: point or comma")
	flags.BoolVar(&read.skipBad, "skip-bad", false, "exit 0 even if some records cannot be read")
	return cmd
}

func askForRun(cmd *cobra.Command, to *serverFlags, name string, query url.Values) (*diagnose.Standing, error) {
	client, err := to.client()
	if err != nil {
		return nil, err
	}
	var list server.RunList
	query.Set("run", name)
	if err = client.call(cmd.Context(), "/api/v1/runs", query, nil, &list); err == nil && len(list.Runs) == 0 {
		err = errors.New("the server has none of that name")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: there is no such file, so it was taken for a run: %w", name, err)
	}
	if len(list.Runs) > 1 {
		var choices []string
		for _, run := range list.Runs {
			choices = append(choices, fmt.Sprintf("--account %s --cluster %s", *cmp.Or(run.Account, new("-")), *cmp.Or(run.Cluster, new("-"))))
		}
		return nil, fmt.Errorf("%s: the server has several runs of that name; add one of these: %s", name, strings.Join(choices, "; "))
	}
	return &list.Runs[0], nil
}

func newRuns() *cobra.Command {
	var to serverFlags
	var format textOrJSON
	var job string
	var limit int
	cmd := &cobra.Command{
		Use:     "runs",
		Short:   "List the training runs that a server knows, latest first, with their verdicts",
		Example: "  gputally runs --job 4711\n  gputally diagnose slurm-4711",
		Args:    cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.RunList
			client, err := to.client()
			if err == nil {
				err = client.call(cmd.Context(), "/api/v1/runs", url.Values{"job": {job}, "limit": {strconv.Itoa(limit)}}, nil, &list)
			}
			if err != nil {
				return err
			} else if format.json {
				return export.JSON(cmd.OutOrStdout(), list)
			}
			return export.Runs(cmd.OutOrStdout(), list.Runs)
		}),
	}
	cmd.Flags().StringVar(&job, "job", "", "only the runs of the job with this `ID`")
	cmd.Flags().IntVar(&limit, "limit", 100, "the most runs to list; 0 is all")
	to.register(cmd)
	format.register(cmd)
	return cmd
}
