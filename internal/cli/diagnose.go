package cli

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/diagnosis"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/reports/files"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// registerJudging adds the flags of a command that gives a verdict itself.
func registerJudging(cmd *cobra.Command, into *diagnosis.Flags) {
	registerPrices(cmd, &into.Prices)
	flags := cmd.Flags()
	flags.StringVar(&into.Model, "model", "", "`NAME` of the GPUs in the price book (default: as the steps say)")
	flags.StringVar(&into.Link, "link", "",
		"nccl-tests output in `FILE`, or the bus bandwidth in GB/s, to hold collectives against")
	flags.DurationVar(&into.Rules.Hang, "hang", 0,
		"least `TIME` without progress that is a hang (default 30s, or three steps)")
	flags.DurationVar(&into.Rules.Patience, "patience", 0,
		"the same `TIME` for warm-up, compilation, evaluation and checkpoints (default 30m)")
}

type diagnoseCommand struct {
	read    readFlags
	judging diagnosis.Flags
	server  command.ServerFlags
	format  outputFormat
	runName string
	account string
	cluster string
}

func newDiagnose() *cobra.Command {
	var c diagnoseCommand
	cmd := &cobra.Command{
		Use:   "diagnose FILE...|DIR|RUN",
		Short: "Say why a training run is slow or stuck",
		Long: `Reads step files, PyTorch profiler traces, NCCL flight-recorder dumps or pipeline traces, and
names the rank, node or cause. An argument that is no file is the name of a run on the server.`,
		Example: `  gputally diagnose steps/ --rate 2.50
  gputally diagnose traces/rank*.json.gz --link allreduce.txt
  gputally diagnose slurm-4711 --format json`,
		Args: cobra.MinimumNArgs(1),
		RunE: command.Action(c.run),
	}
	c.format.register(cmd)
	registerJudging(cmd, &c.judging)
	c.server.Register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&c.runName, "run", "", "`NAME` of the run, where the files have several")
	flags.StringVar(&c.account, "account", "",
		"`NAME` of the run's account, or - for none, where the server has several runs of that name")
	flags.StringVar(&c.cluster, "cluster", "", "`NAME` of the run's cluster, likewise")
	flags.StringVar(&c.read.zone, "tz", "", "`ZONE` of the output (default: the local zone)")
	flags.StringVar(&c.read.Decimal, "decimal", "",
		"decimal `MARK` of a table, for numbers such as 1,500: point or comma")
	flags.BoolVar(&c.read.skipBad, "skip-bad", false, "exit 0 even if some records cannot be read")
	return cmd
}

func (c *diagnoseCommand) run(cmd *cobra.Command, args []string) error {
	options, err := c.read.options()
	if err != nil {
		return err
	}
	evidence, err := diagnosis.NewEvidence(c.judging, options, fileReader(cmd))
	if err != nil {
		return err
	}
	if len(args) == 1 && isNoFile(args[0]) {
		standing, err := c.askServer(cmd, args[0])
		if err != nil {
			return err
		}
		return c.print(cmd, standing, &standing.Report, 0)
	}

	for _, path := range args {
		if err := evidence.Read(path); err != nil {
			return err
		}
	}
	report, err := evidence.Judge(c.runName)
	if err != nil {
		return err
	}
	return c.print(cmd, report, report, evidence.Remarks.Unreadable)
}

func (c *diagnoseCommand) print(cmd *cobra.Command, answer any, report *diagnose.Report, unreadable int) error {
	err := c.format.print(cmd, answer, func(out io.Writer) error { return export.Verdict(out, report) })
	remarks := files.Remarks{Warnings: report.Warnings, Problems: report.Problems, Unreadable: unreadable}
	return errors.Join(err, printRemarks(cmd, remarks, c.read.skipBad))
}

func (c *diagnoseCommand) askServer(cmd *cobra.Command, name string) (*diagnose.Standing, error) {
	connection, err := c.server.Connect()
	if err != nil {
		return nil, err
	}
	query := url.Values{
		"run":      {name},
		"account":  {c.account},
		"cluster":  {c.cluster},
		"rate":     {c.judging.Prices.Rate},
		"currency": {c.judging.Prices.Currency},
		"tz":       {c.read.zone},
	}
	var list wire.RunList
	err = connection.Get(cmd.Context(), "/api/v1/runs", query, &list)
	if err == nil && len(list.Runs) == 0 {
		err = errors.New("the server has none of that name")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: there is no such file, so it was taken for a run: %w", name, err)
	}
	if len(list.Runs) == 1 {
		return &list.Runs[0], nil
	}

	var choices []string
	for _, run := range list.Runs {
		choices = append(choices, fmt.Sprintf("--account %s --cluster %s",
			textOr(run.Account, "-"), textOr(run.Cluster, "-")))
	}
	return nil, fmt.Errorf("%s: the server has several runs of that name; add one of these: %s",
		name, strings.Join(choices, "; "))
}

type runsCommand struct {
	apiFlags
	job   string
	limit int
}

func newRuns() *cobra.Command {
	var c runsCommand
	cmd := &cobra.Command{
		Use:     "runs",
		Short:   "List the training runs that a server knows, latest first, with their verdicts",
		Example: "  gputally runs --job 4711\n  gputally diagnose slurm-4711",
		Args:    cobra.NoArgs,
		RunE:    command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.job, "job", "", "only the runs of the job with this `ID`")
	cmd.Flags().IntVar(&c.limit, "limit", 100, "the most runs to list; 0 is all")
	c.register(cmd)
	return cmd
}

func (c *runsCommand) run(cmd *cobra.Command, _ []string) error {
	var list wire.RunList
	query := url.Values{"job": {c.job}, "limit": {strconv.Itoa(c.limit)}}
	if err := c.server.Get(cmd, "/api/v1/runs", query, &list); err != nil {
		return err
	}
	return c.format.print(cmd, list, func(out io.Writer) error { return export.Runs(out, list.Runs) })
}
