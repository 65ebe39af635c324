package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/export"
)

func newStatement() *cobra.Command {
	var s selection
	var formatName string
	var by []string
	cmd := &cobra.Command{
		Use:   "statement [FILE...]",
		Short: "Say who held the GPUs, and what that cost",
		Long: `Draws up a statement from job records: sacct output, kubectl pod lists, or any CSV of
jobs. A file's kind and gzip are told from its content, and - is standard input. Records
that repeat count once. With no files, it asks the server.

Telemetry among the files says how the held time was spent, and never changes what is owed.
The formats focus and parquet are FOCUS 1.2.

The exit status is 1 if some records could not be read; the rest is still reported.`,
		Example: `  gputally statement jobs.txt --month 2026-11 --by account --rate 2.50
  gputally statement jobs.txt metrics.txt --rate 2.50
  gputally statement jobs.txt --nodes nodes.txt --prices prices.yaml --format html > statement.html
  gputally statement jobs.txt --month last --account vision --by job --limit 20
  kubectl get pods -A -o json | gputally statement - --by namespace,label:team
  gputally statement runs.csv --map id=run,start=began,duration=hours,gpus=cards`,
		RunE: action(func(cmd *cobra.Command, paths []string) error {
			format, err := export.FormatNamed(formatName)
			if err != nil {
				return usage(err)
			} else if err := refuseParquetOnTerminal(cmd, formatName); err != nil {
				return err
			}
			s.request.By = strings.Join(by, ",")
			records, err := s.open(cmd, paths)
			if err != nil {
				return err
			}
			statement, err := format.Render(cmd.OutOrStdout(), s.request, records.statement)
			if err != nil {
				return err
			}
			return (&remarks{statement.Warnings, statement.Problems, records.unreadables()}).report(cmd.ErrOrStderr(), s.read.skipBad)
		}),
	}
	cmd.Flags().StringSliceVar(&by, "by", []string{"account"}, "`KEYS` to group by, comma-separated: "+strings.Join(ledger.KeyNames(), ", "))
	cmd.Flags().StringVar(&formatName, "format", "table", "`FORMAT`: "+strings.Join(export.FormatNames(), ", "))
	s.register(cmd, 0)
	cmd.Flags().BoolVar(&s.request.Unallocated, "unallocated", false, "give the cost of unallocated GPUs a line of its own, and count it in the total")
	s.registerTelemetry(cmd)
	complete(cmd, "by", ledger.KeyNames()...)
	complete(cmd, "format", export.FormatNames()...)
	return cmd
}

// textOrJSON is the --format flag of commands that have two.
type textOrJSON struct{ json bool }

func (f *textOrJSON) register(cmd *cobra.Command) {
	cmd.Flags().Var(f, "format", "table or json")
	complete(cmd, "format", "table", "json")
}

func (f *textOrJSON) Type() string { return "FORMAT" }

func (f *textOrJSON) String() string {
	if f.json {
		return "json"
	}
	return "table"
}

func (f *textOrJSON) Set(name string) error {
	if f.json = name == "json"; !f.json && name != "table" && name != "text" {
		return fmt.Errorf("use table or json, not %q", name)
	}
	return nil
}
