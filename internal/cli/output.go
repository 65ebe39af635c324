package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/reports/files"
	"github.com/gputally/gputally/internal/text/words"
)

// outputFormat is the --format flag of the commands that print a table or JSON.
type outputFormat struct{ isJSON bool }

func (f *outputFormat) register(cmd *cobra.Command) {
	cmd.Flags().Var(f, "format", "table or json")
	command.Complete(cmd, "format", "table", "json")
}

func (f *outputFormat) Type() string { return "FORMAT" }

func (f *outputFormat) String() string {
	if f.isJSON {
		return "json"
	}
	return "table"
}

func (f *outputFormat) Set(name string) error {
	if name != "table" && name != "json" {
		return fmt.Errorf("use table or json, not %q", name)
	}
	f.isJSON = name == "json"
	return nil
}

// print writes an answer as JSON, or else has printTable write it.
func (f *outputFormat) print(cmd *cobra.Command, answer any, printTable func(io.Writer) error) error {
	if f.isJSON {
		return export.JSON(cmd.OutOrStdout(), answer)
	}
	return printTable(cmd.OutOrStdout())
}

// printLine is for a command whose table is one sentence. Users' text in it cannot control the terminal.
func printLine(out io.Writer, format string, args ...any) error {
	_, err := fmt.Fprintln(out, words.Printable(fmt.Sprintf(format, args...)))
	return err
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", words.Printable(warning))
	}
}

const maxShownProblems = 20

// printRemarks writes what there is to say of the input. It fails the command if records were unreadable,
// unless skipBad is set.
func printRemarks(cmd *cobra.Command, remarks files.Remarks, skipBad bool) error {
	for _, warning := range remarks.Warnings {
		// The connection has said that already.
		if warning != wire.SimulatedNotice {
			warn(cmd, warning)
		}
	}
	shown := remarks.Problems[:min(len(remarks.Problems), maxShownProblems)]
	for _, problem := range shown {
		fmt.Fprintln(cmd.ErrOrStderr(), words.Printable(problem.Error()))
	}
	if remarks.Unreadable == 0 {
		return nil
	}

	summary := words.Count(remarks.Unreadable, "record") + " could not be read; the rest is reported"
	if remarks.Unreadable > len(shown) {
		summary += ". gputally inspect lists more of them"
	}
	if skipBad {
		warn(cmd, summary+".")
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "gputally: %s. Add --skip-bad to accept that.\n", summary)
	return command.ErrReported
}

// terminal returns a stream as a file if it is a terminal.
func terminal(stream any) (*os.File, bool) {
	file, isFile := stream.(*os.File)
	return file, isFile && term.IsTerminal(int(file.Fd()))
}

func refuseParquetOnTerminal(cmd *cobra.Command, format string) error {
	if _, isTerminal := terminal(cmd.OutOrStdout()); isTerminal && format == "parquet" {
		return command.Usagef("a Parquet file is not text: send it to a file with >")
	}
	return nil
}

func checkFormat(format string, known []string) error {
	if slices.Contains(known, format) {
		return nil
	}
	return command.Usagef("format: there is no %.20q; %s", format, words.Suggest(format, known))
}

// grouped spells a count with separators between thousands.
func grouped[N int | int64](count N) string { return words.Group(strconv.FormatInt(int64(count), 10)) }

// textOr returns the text, or a fallback for nil.
func textOr(text *string, fallback string) string {
	if text == nil {
		return fallback
	}
	return *text
}
