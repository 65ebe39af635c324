package cli

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/text/words"
)

// tablesCommand is a command that ends by listing the tables.
type tablesCommand struct {
	server serverFlags
	format textOrJSON
}

// with completes cmd. Its request returns the table to show, or "" for all.
func (c *tablesCommand) with(cmd *cobra.Command, request func(*client, []string, *server.TableList) (string, error)) {
	c.server.register(cmd)
	c.format.register(cmd)
	cmd.RunE = action(func(cmd *cobra.Command, args []string) error {
		client, err := c.server.client()
		if err != nil {
			return err
		}
		var list server.TableList
		only, err := request(client, args, &list)
		if err != nil {
			return err
		}
		if only != "" {
			list.Tables = slices.DeleteFunc(list.Tables, func(t server.Table) bool { return t.Name != only && t.Written != only })
		}
		if c.format.json {
			return export.JSON(cmd.OutOrStdout(), list)
		}
		var rows [][]string
		for _, t := range list.Tables {
			rows = append(rows, []string{
				t.Name, strconv.Itoa(len(t.Columns)), words.Group(strconv.FormatInt(t.Rows, 10)), humanize.IBytes(uint64(t.Bytes)), t.Retention.Retention, t.HourlyRetention,
			})
		}
		return export.Grid(cmd.OutOrStdout(), []string{"table", ">columns", ">rows", ">in files", ">retention", ">of roll-ups"}, rows,
			fmt.Sprintf("New tables keep rows for %s, and roll-ups for %s.", list.Retention.Retention, list.HourlyRetention))
	})
}

func newTables() *cobra.Command {
	var c tablesCommand
	tables := &cobra.Command{Use: "tables", Short: "List a server's sample tables, and set how long they keep rows", Args: cobra.NoArgs}
	c.with(tables, func(client *client, _ []string, list *server.TableList) (string, error) {
		return "", client.call(tables.Context(), "/api/v1/tables", nil, nil, list)
	})

	var request server.RetentionRequest
	retention := &cobra.Command{
		Use:   "retention [TIME]",
		Short: "Set how long raw rows are kept, and delete those that are older",
		Long: `Sets the retention of one table, or of all that have none of their own. TIME is such as
12h, 30d, 2y or forever; default undoes an earlier setting. Hourly roll-ups outlive the rows.`,
		Example: `  gputally tables retention 14d
  gputally tables retention 3d --table tf_system_log
  gputally tables retention --hourly 2y`,
		Args: cobra.MaximumNArgs(1),
	}
	retention.Flags().StringVar(&request.Table, "table", "", "`NAME` of the table")
	retention.Flags().StringVar(&request.HourlyRetention, "hourly", "", "`TIME` to keep roll-ups for")
	c.with(retention, func(client *client, args []string, list *server.TableList) (string, error) {
		if len(args) > 0 {
			request.Retention.Retention = args[0]
		} else if request.HourlyRetention == "" {
			return "", usage(errors.New("give a time, such as 30d"))
		}
		if _, err := request.Change(); err != nil {
			return "", usage(err)
		}
		return request.Table, client.post(retention.Context(), "/api/v1/tables/retention", nil, request, list)
	})

	drop := &cobra.Command{Use: "drop TABLE", Short: "Delete a table and its roll-up", Args: cobra.ExactArgs(1)}
	c.with(drop, func(client *client, args []string, list *server.TableList) (string, error) {
		return "", client.post(drop.Context(), "/api/v1/tables/drop", url.Values{"table": args}, nil, list)
	})
	compact := &cobra.Command{Use: "compact", Short: "Put all rows in as few files as can be, now rather than in the background", Args: cobra.NoArgs}
	c.with(compact, func(client *client, _ []string, list *server.TableList) (string, error) {
		return "", client.post(compact.Context(), "/api/v1/tables/compact", nil, nil, list)
	})
	tables.AddCommand(retention, drop, compact, newSetAside())
	return tables
}

func newSetAside() *cobra.Command {
	var a asking
	cmd := &cobra.Command{
		Use:   "set-aside",
		Short: "Take damaged files out of their tables, so that queries and backups work again",
		Long: `Checks every file of samples, and moves the damaged ones to samples/damaged in the data
directory. A roll-up is made again from its raw rows, and raw rows leave their roll-up behind.
Statements keep the activity that was already worked out from them.`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.SetAsideList
			return a.ask(cmd, "/api/v1/tables/set-aside", nil, struct{}{}, &list, func() error {
				var rows [][]string
				for _, f := range list.Files {
					rows = append(rows, []string{f.File, f.Table, f.From.Format(time.DateTime), f.To.Format(time.DateTime), strings.ReplaceAll(f.Lost, "_", " "), f.Cause})
				}
				if len(rows) == 0 {
					_, err := fmt.Fprintln(cmd.OutOrStdout(), "No file is damaged.")
					return err
				}
				return export.Grid(cmd.OutOrStdout(), []string{"file", "table", "from UTC", "to", "lost", "cause"}, rows, words.Count(len(rows), "file")+" set aside")
			})
		}),
	}
	a.register(cmd)
	return cmd
}
