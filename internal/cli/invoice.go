package cli

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/text/words"
)

type invoiceCommand struct {
	server   command.ServerFlags
	month    string
	accounts []string
	format   string
	spread   bool
}

func newInvoice() *cobra.Command {
	var c invoiceCommand
	cmd := &cobra.Command{
		Use:     "invoice [MONTH]",
		Aliases: []string{"invoices"},
		Short:   "Print what each account owes for a month, with its adjustments",
		Long:    "Prints the invoices that a month was closed with or, if it is open, drafts.",
		Example: `  gputally invoice 2026-11 --account vision --format html > vision.html
  gputally invoice last --format csv > invoices.csv`,
		RunE: command.Action(c.run),
	}
	registerMonth(cmd, &c.month, " or this (default: the last that was closed, or else this)")
	flags := cmd.Flags()
	flags.StringSliceVar(&c.accounts, "account", nil, "only these `ACCOUNTS`")
	flags.StringVar(&c.format, "format", "table", "`FORMAT`: "+strings.Join(export.InvoiceFormats, ", "))
	flags.BoolVar(&c.spread, "spread", false,
		"have drafts include the cost of unallocated GPUs (default: as in the month before)")
	c.server.Register(cmd)
	command.Complete(cmd, "format", export.InvoiceFormats...)
	return cmd
}

func (c *invoiceCommand) run(cmd *cobra.Command, _ []string) error {
	if err := checkFormat(c.format, export.InvoiceFormats); err != nil {
		return err
	}
	query := url.Values{"month": {c.month}, "account": c.accounts}
	if cmd.Flags().Changed("spread") {
		query.Set("spread", strconv.FormatBool(c.spread))
	}
	var list billing.InvoiceList
	if err := c.server.Get(cmd, "/api/v1/invoices", query, &list); err != nil {
		return err
	}
	if len(list.Invoices) == 0 && len(c.accounts) > 0 {
		return fmt.Errorf("%s has no invoice for %s", list.Period, words.List(c.accounts, 5))
	}
	c.printNotes(cmd, &list)
	_, err := export.WriteInvoices(cmd.OutOrStdout(), c.format, &list)
	return err
}

// printNotes writes to standard error what the format itself has no place for.
func (c *invoiceCommand) printNotes(cmd *cobra.Command, list *billing.InvoiceList) {
	if c.format == "csv" {
		warn(cmd, list.Warnings...)
	}
	if c.format != "json" && !list.Closed {
		for _, remark := range list.Remarks {
			if !slices.Contains(list.Warnings, remark) {
				warn(cmd, remark)
			}
		}
		printDoubts(cmd, list.Doubts)
	}
	if c.format == "table" && list.Draft != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "To close just what is shown: gputally close %s --draft %s\n", list.Period, *list.Draft)
	}
}
