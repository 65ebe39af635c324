package cli

import (
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/text/words"
)

func newImports() *cobra.Command {
	var a asking
	var limit int
	cmd := &cobra.Command{
		Use:   "imports",
		Short: "List the files that the records came from, or withdraw one",
		Example: `  gputally imports
  gputally imports withdraw 7 --reason "read in the wrong zone"`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.ImportList
			query := url.Values{"limit": {strconv.Itoa(limit)}}
			return a.ask(cmd, "/api/v1/imports", query, nil, &list, func() error { return printImports(cmd.OutOrStdout(), list) })
		}),
	}
	cmd.Flags().IntVar(&limit, "limit", 100, "the most to show, latest first; 0 is all")
	a.register(cmd)
	cmd.AddCommand(newWithdraw())
	return cmd
}

func printImports(w io.Writer, list server.ImportList) error {
	const minutes = len("2006-01-02T15:04")
	short := func(time *string) string {
		if time == nil {
			return "-"
		}
		return strings.Replace((*time)[:minutes], "T", " ", 1)
	}
	var rows [][]string
	for _, file := range list.Imports {
		state := "counts"
		if file.Withdrawn != nil {
			state = "withdrawn by " + file.Withdrawn.By
		}
		rows = append(rows, []string{
			strconv.FormatInt(file.ID, 10), short(&file.Received), file.File, file.Kind, file.Zone, short(file.From), short(file.To),
			words.Group(strconv.Itoa(file.Records)), words.Group(strconv.Itoa(file.Unreadable)), file.By, state,
		})
	}
	header := []string{">id", "received", "file", "kind", "read in", "from", "to", ">records", ">unreadable", "by", "state"}
	return export.Grid(w, header, rows, words.Count(list.Count, "import"))
}

func newWithdraw() *cobra.Command {
	var a asking
	var withdrawal server.NewWithdrawal
	cmd := &cobra.Command{
		Use:   "withdraw ID",
		Short: "Undo an import",
		Long: `The file's records no longer count, but for those that another source has too. Nothing is
deleted, and what changes in a closed month becomes an adjustment. To undo a withdrawal,
import the file again.`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			if _, err := strconv.ParseUint(args[0], 10, 63); err != nil {
				return usage(fmt.Errorf("%.40q is not the id of an import; `gputally imports` lists them", args[0]))
			}
			var file server.Import
			return a.ask(cmd, "/api/v1/imports/"+args[0]+"/withdraw", nil, withdrawal, &file, func() error {
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "Import %d (%s, %s) is withdrawn.\n", file.ID, words.Printable(file.File), words.Count(file.Records, "record"))
				return err
			})
		}),
	}
	cmd.Flags().StringVar(&withdrawal.Reason, "reason", "", "`TEXT` that says why")
	a.register(cmd)
	return cmd
}
