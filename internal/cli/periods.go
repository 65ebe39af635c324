package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/service/prices"
	"github.com/gputally/gputally/internal/text/words"
)

type closeCommand struct {
	apiFlags
	request wire.NewClosing
	spread  bool
}

func newClose() *cobra.Command {
	var c closeCommand
	cmd := &cobra.Command{
		Use:   "close MONTH",
		Short: "Close a month for good, with its prices and a digest",
		Long: `Freezes a month's statement and invoices. It cannot be opened again: records that come later,
price corrections and credits become adjustments in the next month. Months are closed in order.

It refuses, unless forced, while any doubt could change the money, such as unpriced time or a cut-off dump.`,
		Example: `  gputally invoice --month last     # look at the drafts first
  gputally close last`,
		RunE: command.Action(c.run),
	}
	registerMonth(cmd, &c.request.Month, "")
	flags := cmd.Flags()
	flags.StringVar(&c.request.Zone, "tz", "",
		"`ZONE` of the first month that is closed; the others follow it (default: the server's)")
	flags.BoolVar(&c.spread, "spread", false, "bill the cost of unallocated GPUs too (default: as in the month before)")
	flags.BoolVar(&c.request.Force, "force", false, "close it in spite of doubts that could change the money")
	flags.StringVar(&c.request.Draft, "draft", "",
		"close it only if its invoices are still those of the draft with this `ID`")
	registerSignature(cmd, &c.request.Signature, false)
	c.register(cmd)
	return cmd
}

func (c *closeCommand) run(cmd *cobra.Command, _ []string) error {
	if c.request.Month == "" {
		return command.Usagef("name the month, as YYYY-MM or last")
	}
	if cmd.Flags().Changed("spread") {
		c.request.Spread = &c.spread
	}
	var closed billing.ClosedPeriod
	if err := c.server.Post(cmd, "/api/v1/periods", nil, c.request, &closed); err != nil {
		return err
	}
	return c.format.print(cmd, closed, func(out io.Writer) error {
		warn(cmd, closed.Warnings...)
		printDoubts(cmd, closed.Doubts)
		_, err := fmt.Fprintf(out, "%s is closed: %s %s due, on %s with %s.\n%s\n",
			closed.Period, words.Group(textOr(closed.Due, "nothing in")), words.Printable(closed.Currency),
			words.Count(closed.Invoices, "invoice"), words.Count(closed.Adjustments, "adjustment"), closed.Digest)
		return err
	})
}

func printDoubts(cmd *cobra.Command, doubts []string) {
	for _, doubt := range doubts {
		fmt.Fprintln(cmd.ErrOrStderr(), "doubt:", words.Printable(doubt))
	}
}

func newPeriods() *cobra.Command {
	var api apiFlags
	cmd := &cobra.Command{Use: "periods", Short: "List the months that are closed", Args: cobra.NoArgs}
	cmd.RunE = command.Action(func(cmd *cobra.Command, _ []string) error {
		var list wire.PeriodList
		if err := api.server.Get(cmd, "/api/v1/periods", nil, &list); err != nil {
			return err
		}
		return api.format.print(cmd, list, func(out io.Writer) error { return export.Periods(out, list.Periods) })
	})
	api.register(cmd)
	return cmd
}

type adjustCommand struct {
	apiFlags
	request wire.NewAdjustment
	prices  prices.Flags
	credit  string
}

func newAdjust() *cobra.Command {
	var c adjustCommand
	cmd := &cobra.Command{
		Use:   "adjust",
		Short: "File a credit or a charge, or correct the prices of a closed month",
		Long: `Adds to the bill of the next month to be closed. An adjustment is never edited or removed:
put a mistake right with another. Late records need none; they are adjusted for by themselves.`,
		Example: `  gputally adjust --account vision --credit 120 --reason "storage outage on the 9th"
  gputally adjust --corrects 2026-11 --prices prices.yaml --reason "H100 was 2.40 from the 15th"`,
		Args: cobra.NoArgs,
		RunE: command.Action(c.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&c.request.Account, "account", "", "`NAME` of the account")
	flags.StringVar(&c.credit, "credit", "", "`AMOUNT` to take off its bill")
	flags.StringVar(&c.request.Amount, "amount", "", "`AMOUNT` to add to its bill; a negative one is a credit")
	flags.StringVar(&c.request.Corrects, "corrects", "", "the closed `MONTH` that it corrects")
	flags.StringVar(&c.request.Model, "model", "", "`NAME` of the GPUs on the line that it corrects")
	flags.StringVar(&c.request.Month, "month", "",
		"the open `MONTH` that is to bill it (default: the next to be closed, or else this)")
	flags.StringVar(&c.request.Key, "key", "", "any `TEXT`, so that a script can safely run it again")
	registerPrices(cmd, &c.prices)
	registerSignature(cmd, &c.request.Signature, true)
	c.register(cmd)
	cmd.MarkFlagsOneRequired("credit", "amount", "prices", "rate")
	cmd.MarkFlagsMutuallyExclusive("credit", "amount", "prices", "rate")
	return cmd
}

func (c *adjustCommand) run(cmd *cobra.Command, _ []string) error {
	// The book is only checked here. The server reads it again, in the zone of the month.
	_, priceBook, err := c.prices.Load(time.UTC)
	if err != nil {
		return err
	}
	c.request.Prices = string(priceBook)
	credit := strings.TrimSpace(c.credit)
	if strings.HasPrefix(credit, "-") {
		return command.Usagef("a credit is given without a sign")
	}
	if c.credit != "" {
		c.request.Amount = "-" + credit
	}

	var adjusted wire.Adjusted
	if err := c.server.Post(cmd, "/api/v1/adjustments", nil, c.request, &adjusted); err != nil {
		return err
	}
	return c.format.print(cmd, adjusted, func(out io.Writer) error {
		return export.Adjustments(out, adjusted.Period, adjusted.Currency, adjusted.Adjustments)
	})
}
