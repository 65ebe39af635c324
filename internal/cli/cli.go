// Package cli is the gputally command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/text/words"
)

// Exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

// failure is an error in doing what was asked. Any other error is in the asking.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// usageError is a mistake in the flags that is found after they are parsed.
type usageError struct{ error }

func usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// errReported ends a command whose trouble is on stderr already.
var errReported = errors.New("reported")

// Run runs the command line and returns the exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := Command()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	var status exitStatus
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return 0
	case errors.As(err, &status):
		return int(status)
	case errors.Is(err, errReported):
		return exitFailed
	case errors.As(err, new(failure)):
		lines := []string{err.Error()}
		if command.Name() == "query" { // DuckDB points at the fault, on a line of its own
			lines = strings.Split(lines[0], "\n")
		}
		for i, line := range lines {
			lines[i] = words.Printable(line)
		}
		fmt.Fprintln(stderr, "gputally:", strings.Join(lines, "\n"))
		return exitFailed
	}
	fmt.Fprintf(stderr, "gputally: %v\nSee '%s --help'.\n", err, command.CommandPath())
	return exitUsage
}

// Command returns gputally, with all that is below it.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use:   "gputally",
		Short: "Account for every GPU-second of a cluster",
		Long: `gputally accounts for every GPU-second of a Slurm or Kubernetes cluster: who held it,
and what it cost. With files, it needs no server; without, it asks one.`,
		Example: `  sacct -a -X -D -P -S 2026-11-01 -E 2026-12-01 -o ALL > jobs.txt
  gputally statement jobs.txt --month 2026-11 --by account --rate 2.50

  gputally serve --rate 2.50 &
  gputally import jobs.txt`,
		Version:       version() + commit(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(newFindings(), newNodes(), newClose(), newPeriods(), newVerify(), newAdjust(), newInvoice(), newBudgets(), newAlerts(), newMigrate(), newBench())
	root.AddCommand(newImports(), newPrices())
	root.AddCommand(newToken(), newAudit(), newBackup(), newRestore(), newConfig())
	root.AddCommand(newStatement(), newJobs(), newQueues(), newFollow(), newClusters(), newRun(), newDiagnose(), newRuns(), newInspect(), newImport(), newQuery(), newLogs(), newTables(), newServe(), newAgent(), newDoctor(), newTop(), newActivity(), newFaults(), &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the commit that it was built from",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "gputally", version()+commit()) },
	})
	return root
}

// action adapts a command's work to cobra, whose own errors are all of usage.
func action(work func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := work(cmd, args)
		if err == nil || errors.As(err, new(usageError)) {
			return err
		}
		return failure{err}
	}
}

// complete offers fixed values for a flag.
func complete(cmd *cobra.Command, flag string, values ...string) {
	if err := cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)); err != nil {
		panic(err) // the flag is misspelt in our own code
	}
}

func untilSignal(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
}
