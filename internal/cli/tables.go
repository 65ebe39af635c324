package cli

import (
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/store"
	"github.com/gputally/gputally/internal/text/words"
)

// tablesCommand is any of the commands that end by listing the tables.
type tablesCommand struct {
	apiFlags
	showAll   bool
	retention wire.RetentionRequest
}

func newTables() *cobra.Command {
	var c tablesCommand
	list := &cobra.Command{
		Use:   "tables",
		Short: "List a server's sample tables, and set how long they keep rows",
		Args:  cobra.NoArgs,
		RunE:  command.Action(c.list),
	}
	list.Flags().BoolVar(&c.showAll, "all", false,
		"also list the tables that are there for TensorFusion's dashboards, as JSON always does")

	retention := &cobra.Command{
		Use:   "retention [TIME]",
		Short: "Set how long raw rows are kept, and delete those that are older",
		Long: `Sets the retention of one table, or of all that have none of their own. TIME is such as
12h, 30d, 2y or forever; default undoes an earlier setting. Hourly roll-ups outlive the rows.`,
		Example: `  gputally tables retention 14d
  gputally tables retention 3d --table tf_system_log
  gputally tables retention --hourly 2y`,
		Args: cobra.MaximumNArgs(1),
		RunE: command.Action(c.setRetention),
	}
	retention.Flags().StringVar(&c.retention.Table, "table", "", "`NAME` of the table")
	retention.Flags().StringVar(&c.retention.HourlyRetention, "hourly", "", "`TIME` to keep roll-ups for")

	drop := &cobra.Command{
		Use:   "drop TABLE",
		Short: "Delete a table and its roll-up",
		Args:  cobra.ExactArgs(1),
		RunE:  command.Action(c.drop),
	}
	compact := &cobra.Command{
		Use:   "compact",
		Short: "Put all rows in as few files as can be, now rather than in the background",
		Args:  cobra.NoArgs,
		RunE:  command.Action(c.compact),
	}
	for _, cmd := range []*cobra.Command{list, retention, drop, compact} {
		c.register(cmd)
	}
	list.AddCommand(retention, drop, compact, newSetAside())
	return list
}

func (c *tablesCommand) list(cmd *cobra.Command, _ []string) error {
	var list wire.TableList
	if err := c.server.Get(cmd, "/api/v1/tables", nil, &list); err != nil {
		return err
	}
	return c.print(cmd, list)
}

func (c *tablesCommand) setRetention(cmd *cobra.Command, args []string) error {
	if len(args) == 0 && c.retention.HourlyRetention == "" {
		return command.Usagef("give a time, such as 30d")
	}
	c.retention.Retention.Retention = firstOr(args, "")
	if _, err := c.retention.Change(); err != nil {
		return command.Usage(err)
	}
	var list wire.TableList
	if err := c.server.Post(cmd, "/api/v1/tables/retention", nil, c.retention, &list); err != nil {
		return err
	}
	if name := c.retention.Table; name != "" {
		list.Tables = slices.DeleteFunc(list.Tables, func(table wire.Table) bool {
			return table.Name != name && table.Written != name
		})
		c.showAll = true
	}
	return c.print(cmd, list)
}

func (c *tablesCommand) drop(cmd *cobra.Command, args []string) error {
	var list wire.TableList
	if err := c.server.Post(cmd, "/api/v1/tables/drop", url.Values{"table": args}, noBody, &list); err != nil {
		return err
	}
	return c.print(cmd, list)
}

func (c *tablesCommand) compact(cmd *cobra.Command, _ []string) error {
	var list wire.TableList
	if err := c.server.Post(cmd, "/api/v1/tables/compact", nil, noBody, &list); err != nil {
		return err
	}
	return c.print(cmd, list)
}

func (c *tablesCommand) print(cmd *cobra.Command, list wire.TableList) error {
	return c.format.print(cmd, list, func(out io.Writer) error {
		var rows [][]string
		folded := 0
		for _, table := range list.Tables {
			if isForTensorFusion(table) && !c.showAll {
				folded++
				continue
			}
			rows = append(rows, []string{
				table.Name,
				strconv.Itoa(len(table.Columns)),
				grouped(table.Rows),
				humanize.IBytes(uint64(table.Bytes)),
				table.Retention.Retention,
				table.HourlyRetention,
			})
		}
		footer := fmt.Sprintf("New tables keep rows for %s, and roll-ups for %s.",
			list.Retention.Retention, list.HourlyRetention)
		if folded > 0 {
			footer += " --all adds " + words.Count(folded, "table") + " for TensorFusion's dashboards."
		}
		return export.Grid(out, []string{"table", ">columns", ">rows", ">in files", ">retention", ">of roll-ups"}, rows, footer)
	})
}

// isForTensorFusion reports whether a table is there only for those who use TensorFusion's names. The table
// of logs has such a name too, but once it has lines they are there for everyone.
func isForTensorFusion(table wire.Table) bool {
	hasLogs := table.Name == sample.LogTable && table.Rows > 0
	return strings.HasPrefix(table.Name, "tf_") && !hasLogs
}

func newSetAside() *cobra.Command {
	var api apiFlags
	cmd := &cobra.Command{
		Use:   "set-aside",
		Short: "Take damaged files out of their tables, so that queries and backups work again",
		Long: `Checks every file of samples, and moves the damaged ones to samples/damaged in the data
directory. A roll-up is made again from its raw rows, and raw rows leave their roll-up behind.
Statements keep the activity that was already worked out from them.`,
		Args: cobra.NoArgs,
	}
	cmd.RunE = command.Action(func(cmd *cobra.Command, _ []string) error {
		var list wire.SetAsideList
		if err := api.server.Post(cmd, "/api/v1/tables/set-aside", nil, noBody, &list); err != nil {
			return err
		}
		return api.format.print(cmd, list, func(out io.Writer) error { return printSetAside(out, list.Files) })
	})
	api.register(cmd)
	return cmd
}

func printSetAside(out io.Writer, damaged []store.SetAside) error {
	if len(damaged) == 0 {
		return printLine(out, "No file is damaged.")
	}
	var rows [][]string
	for _, file := range damaged {
		rows = append(rows, []string{
			file.File,
			file.Table,
			file.From.Format(time.DateTime),
			file.To.Format(time.DateTime),
			strings.ReplaceAll(file.Lost, "_", " "),
			file.Cause,
		})
	}
	header := []string{"file", "table", "from UTC", "to", "lost", "cause"}
	return export.Grid(out, header, rows, words.Count(len(rows), "file")+" set aside")
}
