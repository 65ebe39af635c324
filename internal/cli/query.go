package cli

import (
	"cmp"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/text/literal"
)

// maxQueryInput is more than a server takes, so that it is the server that names the limit.
const maxQueryInput = 512 << 10

var resultFormats = []string{"table", "csv", "json", "parquet"}

type queryCommand struct {
	server command.ServerFlags
	format string
}

func newQuery() *cobra.Command {
	var c queryCommand
	cmd := &cobra.Command{
		Use:   "query SQL",
		Short: "Run read-only SQL over a server's samples, jobs and holds",
		Long: `Runs one SELECT, in DuckDB's dialect, or ClickHouse's if the samples are there; - reads it from
standard input. Times are in UTC.

Each sample table T has a roll-up, T_hourly, that is far faster over long times.
SHOW TABLES and DESCRIBE T say what there is.`,
		Example: `  gputally query "SELECT node, max(temperature_celsius) FROM gpu_readings GROUP BY 1 ORDER BY 2 DESC LIMIT 5"
  gputally query "SELECT ts, avg(power_watts_avg) FROM gpu_readings_hourly GROUP BY 1 ORDER BY 1" --format csv
  gputally query "FROM holds WHERE account = 'vision'" --format parquet > holds.parquet`,
		Args: cobra.ExactArgs(1),
		// DuckDB points at a mistake with a caret, on a line of its own.
		Annotations: map[string]string{command.MultilineErrors: ""},
		RunE:        command.Action(c.run),
	}
	c.server.Register(cmd)
	cmd.Flags().StringVar(&c.format, "format", "table", "`FORMAT`: "+strings.Join(resultFormats, ", "))
	command.Complete(cmd, "format", resultFormats...)
	return cmd
}

func (c *queryCommand) run(cmd *cobra.Command, args []string) error {
	if err := cmp.Or(checkFormat(c.format, resultFormats), refuseParquetOnTerminal(cmd, c.format)); err != nil {
		return err
	}
	request := wire.SQLRequest{SQL: args[0], Format: c.format}
	if request.SQL == "-" {
		text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), maxQueryInput))
		if err != nil {
			return err
		}
		request.SQL = string(literal.UTF8(text))
	}
	return c.server.Post(cmd, "/api/v1/sql", nil, request, cmd.OutOrStdout())
}
