package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/agent/launch"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// exitStatus ends the program as the command that it ran ended.
type exitStatus int

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(int(e)) }

type runCommand struct {
	server    serverFlags
	judge     judgeFlags
	out, name string

	client *client // nil with no server
	seen   *evidence
	tail   *launch.Tail
	said   map[string]string // the last verdict of each run that was printed
	// alarmed are the runs that were called hung, and have not gone on since.
	alarmed map[string]bool
}

func newRun() *cobra.Command {
	c := &runCommand{said: map[string]string{}, alarmed: map[string]bool{}}
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Run a PyTorch training command, and say why it is slow or stuck",
		Long: `Runs the command with a hook in each of its Python processes, which times every step. The
code needs no change. A straggler or a hang is named on standard error when it is seen, and the
verdict when the command ends. Its exit status and signals pass through.

Steps go to files, and to a server if --server or GPUTALLY_SERVER names one. Whatever token
this command has, the job gets one that can only send steps.`,
		Example: `  gputally run -- torchrun --nproc-per-node 4 train.py
  srun gputally run --server https://gpus.example.org -- python train.py`,
		Args: cobra.MinimumNArgs(1),
		RunE: action(c.run),
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&c.out, "out", "", "`DIR` for the step files (default: under ./gputally-runs, or with a server none that stays)")
	flags.StringVar(&c.name, "name", "", "`NAME` of the run; giving it again makes a further attempt (default: $GPUTALLY_RUN, the job's, or a new one)")
	c.server.register(cmd)
	c.judge.register(cmd)
	return cmd
}

func (c *runCommand) run(cmd *cobra.Command, args []string) error {
	options, err := new(readFlags).options()
	if err == nil {
		c.seen, err = c.judge.newEvidence(cmd, options)
	}
	if err != nil {
		return err
	}
	stderr := cmd.ErrOrStderr()
	command := exec.CommandContext(context.WithoutCancel(cmd.Context()), args[0], args[1:]...)
	command.Stdin, command.Stdout, command.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), stderr
	command.Env = withoutTokens(os.Environ())
	cleanUp, err := c.prepare(command, stderr)
	if err != nil {
		fmt.Fprintln(stderr, "gputally: warning: the command runs without the hook:", words.Printable(err.Error()))
	}
	ctx, stop := context.WithCancel(cmd.Context())
	var watching sync.WaitGroup
	watching.Go(func() {
		for c.tail != nil && follow.Sleep(ctx, time.Second/2) {
			c.guarded(stderr, c.look)
		}
	})
	ending, err := launch.Run(command)
	stop()
	if watching.Wait(); err != nil {
		fmt.Fprintln(stderr, "gputally:", words.Printable(err.Error()))
	} else if c.tail != nil {
		c.guarded(stderr, func(w io.Writer) { c.conclude(cmd.Context(), w) })
	}
	cleanUp()
	if ending.Repeat(); ending.Code != 0 {
		return exitStatus(ending.Code)
	}
	return nil
}

var tokenVariable = regexp.MustCompile(`^GPUTALLY_(\w+_)?TOKEN(_FILE)?=`)

// withoutTokens keeps our own token from the job, whose code and packages could use it to change the bill.
func withoutTokens(environment []string) []string {
	return slices.DeleteFunc(environment, tokenVariable.MatchString)
}

// guarded keeps a bug of ours from ending this process, which the command's launcher would take for its end.
func (c *runCommand) guarded(w io.Writer, work func(io.Writer)) {
	defer func() {
		if bug := recover(); bug != nil {
			c.tail = nil
			fmt.Fprintln(w, "gputally: warning: the run is no longer judged:", bug)
		}
	}()
	work(w)
}

func (c *runCommand) prepare(command *exec.Cmd, stderr io.Writer) (cleanUp func(), err error) {
	cleanUp, c.name = func() {}, cmp.Or(c.name, os.Getenv("GPUTALLY_RUN"))
	fresh := fmt.Sprintf("%s-%d", time.Now().Format("20060102-150405"), os.Getpid())
	settings := []string{"GPUTALLY_RUN=" + c.name, "GPUTALLY_NEW_RUN=" + fresh, "GPUTALLY_SERVER="}
	if c.server.named() {
		if c.client, err = c.server.client(); err != nil {
			fmt.Fprintln(stderr, "gputally: warning: steps go only to files:", words.Printable(err.Error()))
			c.client = nil
		} else {
			settings = append(settings, "GPUTALLY_SERVER="+c.client.base.String(), "GPUTALLY_TOKEN="+access.StepsSecret(c.client.token))
		}
	}
	dir := cmp.Or(c.out, filepath.Join("gputally-runs", url.PathEscape(cmp.Or(c.name, slurmRun(), fresh))))
	if c.out == "" && c.client != nil {
		if dir, err = os.MkdirTemp("", "gputally-run"); err != nil {
			return cleanUp, err
		}
		cleanUp = func() { _ = os.RemoveAll(dir) } // the system removes what is left
	} else {
		c.out = dir
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return cleanUp, err
	}
	hook, err := launch.Unpack(dir)
	if err != nil {
		return cleanUp, err
	} else if strings.ContainsRune(hook, filepath.ListSeparator) {
		return cleanUp, fmt.Errorf("PYTHONPATH cannot name %s; give another --out", hook)
	}
	if path := os.Getenv("PYTHONPATH"); path != "" {
		hook += string(filepath.ListSeparator) + path
	}
	command.Env = slices.Concat(command.Env, settings, []string{"GPUTALLY_OUT=" + dir, "PYTHONPATH=" + hook})
	c.tail = launch.NewTail(dir, cmp.Or(c.name, slurmRun()) == "")
	return cleanUp, nil
}

// slurmRun is the name that the hook gives a run in a Slurm job, or "".
func slurmRun() string {
	if id := os.Getenv("SLURM_JOB_ID"); id != "" {
		return "slurm-" + id
	}
	return ""
}

func (c *runCommand) readSteps() []string {
	wanted := cmp.Or(c.name, slurmRun())
	c.tail.Read(func(l *step.Line) {
		if wanted == "" || l.Run == wanted {
			_ = c.seen.addStep(0, l) // a run with too many attempts keeps its first
		}
	})
	return slices.Sorted(maps.Keys(c.seen.runs))
}

// look names a culprit as soon as there is one.
func (c *runCommand) look(w io.Writer) {
	for _, name := range c.readSteps() {
		run := c.seen.runs[name]
		run.Settle()
		options := c.seen.priced(run.Model)
		options.Final = false
		report := run.Judge(options)
		c.retractAlarm(w, report)
		mark := fmt.Sprint(report.Attempt, report.Verdict, report.Culprits)
		if !report.Ongoing || c.said[name] == mark {
			continue
		}
		c.said[name] = mark
		c.alarmed[name] = report.Verdict == diagnose.Hang
		if report.Verdict == diagnose.Hang && len(report.Stacks) > 0 {
			fmt.Fprint(w, "gputally: ")
			_ = export.Verdict(w, report) // there is nowhere else to say it
		} else {
			fmt.Fprintln(w, "gputally:", words.Printable(report.Summary))
		}
	}
}

// retractAlarm says so if a run that was called hung has gone on. One that was restarted did hang.
func (c *runCommand) retractAlarm(w io.Writer, report *diagnose.Report) {
	if !c.alarmed[report.Run] || report.Verdict == diagnose.Hang {
		return
	}
	c.alarmed[report.Run] = false
	delete(c.said, report.Run)
	if !slices.ContainsFunc(report.Others, func(f diagnose.Finding) bool { return f.Verdict == diagnose.Hang }) {
		fmt.Fprintln(w, "gputally: The run went on, so that was no hang. There is no need to restart it.")
	}
}

// conclude prefers the server's verdict if that has more ranks, or a price.
func (c *runCommand) conclude(ctx context.Context, w io.Writer) {
	names := c.readSteps()
	if len(names) == 0 {
		fmt.Fprintln(w, "gputally: no PyTorch step was seen. Python must not be run with -E, -I or -S, and a loop with no optimizer must call gputally.step().")
	}
	for _, name := range names {
		run := c.seen.runs[name]
		report := run.Judge(c.seen.priced(run.Model))
		c.retractAlarm(w, report)
		if c.client != nil {
			var list server.RunList
			ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
			err := c.client.call(ctx, "/api/v1/runs", url.Values{"run": {name}, "job": {run.Job}, "rate": {c.judge.prices.rate}, "currency": {c.judge.prices.currency}}, nil, &list)
			if cancel(); err == nil && len(list.Runs) == 1 && list.Runs[0].Steps >= report.Steps && (c.judge.link+c.judge.prices.file == "" || report.Verdict == diagnose.Unknown) &&
				(report.Verdict != diagnose.Hang || list.Runs[0].Verdict == diagnose.Hang) {
				report = &list.Runs[0].Report
			}
		}
		fmt.Fprintln(w)
		_ = export.Verdict(w, report) // there is nowhere else to say it
		_ = (&remarks{warnings: report.Warnings}).report(w, true)
	}
	if len(names) > 0 && c.out != "" {
		fmt.Fprintf(w, "%-10s %s\n", "Steps", words.Printable(c.out))
	}
}
