package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/text/words"
)

var resultFormats = []string{"table", "csv", "json", "parquet"}

func refuseParquetOnTerminal(cmd *cobra.Command, format string) error {
	if out, ok := cmd.OutOrStdout().(*os.File); ok && format == "parquet" && term.IsTerminal(int(out.Fd())) {
		return usage(errors.New("a Parquet file is not text: send it to a file with >"))
	}
	return nil
}

func newQuery() *cobra.Command {
	var flags serverFlags
	var request server.SQLRequest
	cmd := &cobra.Command{
		Use:   "query SQL",
		Short: "Run read-only SQL over a server's samples, jobs and holds",
		Long: `Runs one SELECT, in DuckDB's dialect, or ClickHouse's if the samples are there; - reads it from
standard input. Times are in UTC.

Each sample table T has a roll-up, T_hourly, that is far faster over long times.
SHOW TABLES and DESCRIBE T say what there is.`,
		Example: `  gputally query "SELECT node, max(temperature) FROM tf_gpu_usage GROUP BY 1 ORDER BY 2 DESC LIMIT 5"
  gputally query "SELECT ts, avg(compute_percentage_avg) FROM tf_gpu_usage_hourly GROUP BY 1 ORDER BY 1" --format csv
  gputally query "FROM holds WHERE account = 'vision'" --format parquet > holds.parquet`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if !slices.Contains(resultFormats, request.Format) {
				return usage(fmt.Errorf("format: there is no %.20q; %s", request.Format, words.Suggest(request.Format, resultFormats)))
			}
			if err := refuseParquetOnTerminal(cmd, request.Format); err != nil {
				return err
			}
			if request.SQL = args[0]; request.SQL == "-" {
				text, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 512<<10)) // the server names its limit
				if err != nil {
					return err
				}
				request.SQL = strings.TrimPrefix(string(text), "\uFEFF")
			}
			client, err := flags.client()
			if err != nil {
				return err
			}
			return client.post(cmd.Context(), "/api/v1/sql", nil, request, cmd.OutOrStdout())
		}),
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&request.Format, "format", "table", "`FORMAT`: "+strings.Join(resultFormats, ", "))
	complete(cmd, "format", resultFormats...)
	return cmd
}
