package cli

import (
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/text/words"
)

type importsCommand struct {
	apiFlags
	limit int
}

func newImports() *cobra.Command {
	var c importsCommand
	cmd := &cobra.Command{
		Use:   "imports",
		Short: "List the files that the records came from, or withdraw one",
		Example: `  gputally imports
  gputally imports withdraw 7 --reason "read in the wrong zone"`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	cmd.Flags().IntVar(&c.limit, "limit", 100, "the most to show, latest first; 0 is all")
	c.register(cmd)
	cmd.AddCommand(newWithdraw())
	return cmd
}

func (c *importsCommand) run(cmd *cobra.Command, _ []string) error {
	var list wire.ImportList
	if err := c.server.Get(cmd, "/api/v1/imports", url.Values{"limit": {strconv.Itoa(c.limit)}}, &list); err != nil {
		return err
	}
	return c.format.print(cmd, list, func(out io.Writer) error { return printImports(out, list) })
}

func printImports(out io.Writer, list wire.ImportList) error {
	var rows [][]string
	for _, file := range list.Imports {
		state := "counts"
		if file.Withdrawn != nil {
			state = "withdrawn by " + file.Withdrawn.By
		}
		rows = append(rows, []string{
			strconv.FormatInt(file.ID, 10),
			toTheMinute(&file.Received),
			file.File,
			file.Kind,
			file.Zone,
			toTheMinute(file.From),
			toTheMinute(file.To),
			grouped(file.Records),
			grouped(file.Unreadable),
			file.By,
			state,
		})
	}
	header := []string{">id", "received", "file", "kind", "read in", "from", "to", ">records", ">unreadable", "by", "state"}
	return export.Grid(out, header, rows, words.Count(list.Count, "import"))
}

// toTheMinute shortens an RFC 3339 time to such as "2026-11-01 09:30".
func toTheMinute(timestamp *string) string {
	if timestamp == nil {
		return "-"
	}
	return strings.Replace((*timestamp)[:len("2006-01-02T15:04")], "T", " ", 1)
}

type withdrawCommand struct {
	apiFlags
	request wire.NewWithdrawal
}

func newWithdraw() *cobra.Command {
	var c withdrawCommand
	cmd := &cobra.Command{
		Use:   "withdraw ID",
		Short: "Undo an import",
		Long: `The file's records no longer count, except those that another source has too. Nothing is
deleted, and what changes in a closed month becomes an adjustment. To undo a withdrawal,
import the file again.`,
		Args: cobra.ExactArgs(1),
		RunE: command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.request.Reason, "reason", "", "`TEXT` that says why")
	c.register(cmd)
	return cmd
}

func (c *withdrawCommand) run(cmd *cobra.Command, args []string) error {
	id := args[0]
	if _, err := strconv.ParseUint(id, 10, 63); err != nil {
		return command.Usagef("%.40q is not the id of an import; `gputally imports` lists them", id)
	}
	var file wire.Import
	if err := c.server.Post(cmd, "/api/v1/imports/"+id+"/withdraw", nil, c.request, &file); err != nil {
		return err
	}
	return c.format.print(cmd, file, func(out io.Writer) error {
		return printLine(out, "Import %d (%s, %s) is withdrawn.",
			file.ID, file.File, words.Count(file.Records, "record"))
	})
}
