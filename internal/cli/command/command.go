// Package command has what the programs gputally and gputally-agent share: running a cobra command and
// choosing its exit status, and the flags for the server and the log.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/service/errs"
	"github.com/gputally/gputally/internal/text/words"
)

// The exit statuses, besides 0.
const (
	exitFailed = 1
	exitUsage  = 2
)

// ErrReported ends a command whose trouble is on standard error already.
var ErrReported = errors.New("reported")

// ExitStatus ends the program with a given status, and no message.
type ExitStatus int

func (s ExitStatus) Error() string { return "exit status " + strconv.Itoa(int(s)) }

// failure is an error in doing what was asked. Every other error is a mistake in the asking.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// Usage marks an error as a mistake in the flags or arguments. It returns nil for nil.
func Usage(err error) error { return errs.Wrap(errs.Malformed, err) }

// Usagef returns a mistake in the flags or arguments.
func Usagef(format string, args ...any) error { return errs.New(errs.Malformed, format, args...) }

// Action adapts a command's work to cobra, whose own errors are all mistakes of usage.
func Action(work func(cmd *cobra.Command, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := work(cmd, args)
		if err == nil || errs.Is(err, errs.Malformed) {
			return err
		}
		return failure{err}
	}
}

// MultilineErrors is the annotation of a command whose errors keep their line breaks.
const MultilineErrors = "multiline-errors"

// Streams are a program's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Execute runs a program's root command, prints its error, and returns the exit status.
func Execute(ctx context.Context, root *cobra.Command, args []string, streams Streams) int {
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetArgs(args)
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.Err)

	cmd, err := root.ExecuteContextC(ctx)
	if status, ok := errors.AsType[ExitStatus](err); ok {
		return int(status)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, ErrReported):
		return exitFailed
	case errors.As(err, new(failure)):
		fmt.Fprintln(streams.Err, "gputally:", printable(cmd, err.Error()))
		return exitFailed
	}
	fmt.Fprintf(streams.Err, "gputally: %v\nSee '%s --help'.\n", err, cmd.CommandPath())
	return exitUsage
}

// printable keeps users' text in a message from controlling the terminal.
func printable(cmd *cobra.Command, message string) string {
	if _, keepsLines := cmd.Annotations[MultilineErrors]; !keepsLines {
		return words.Printable(message)
	}
	lines := strings.Split(message, "\n")
	for i, line := range lines {
		lines[i] = words.Printable(line)
	}
	return strings.Join(lines, "\n")
}

// UntilSignal returns a context that ends at Ctrl-C or SIGTERM.
func UntilSignal(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
}
