package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/server"
	"github.com/gputally/gputally/internal/text/words"
)

// monthArgument lets a month be given with or without --month.
func monthArgument(cmd *cobra.Command, month *string, help string) {
	cmd.Flags().StringVar(month, "month", "", "`YYYY-MM` or last"+help)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 1 || len(args) == 1 && *month != "" {
			return errors.New("give one month")
		} else if len(args) == 1 {
			*month = args[0]
		}
		return nil
	}
	complete(cmd, "month", "last")
}

func newClose() *cobra.Command {
	var a asking
	var signed signature
	var closing server.NewClosing
	var spread bool
	cmd := &cobra.Command{
		Use:   "close MONTH",
		Short: "Close a month for good, with its prices and a digest",
		Long: `Freezes a month's statement and invoices. It cannot be opened again: records that come later,
price corrections and credits become adjustments in the next month. Months are closed in order.

It refuses, unless forced, while any doubt could change the money, such as unpriced time or a cut-off dump.`,
		Example: `  gputally invoice --month last     # look at the drafts first
  gputally close last`,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if closing.Signature = signed.Signature; closing.Month == "" {
				return usage(errors.New("name the month, as YYYY-MM or last"))
			} else if cmd.Flags().Changed("spread") {
				closing.Spread = &spread
			}
			var p billing.ClosedPeriod
			return a.ask(cmd, "/api/v1/periods", nil, closing, &p, func() error {
				warn(cmd, p.Warnings)
				showDoubts(cmd, p.Doubts)
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s is closed: %s %s due, on %s with %s.\n%s\n", p.Period, words.Group(*cmp.Or(p.Due, new("nothing in"))), words.Printable(p.Currency),
					words.Count(p.Invoices, "invoice"), words.Count(p.Adjustments, "adjustment"), p.Digest)
				return err
			})
		}),
	}
	monthArgument(cmd, &closing.Month, "")
	cmd.Flags().StringVar(&closing.Zone, "tz", "", "`ZONE` of the first month that is closed; the others follow it (default: the server's)")
	cmd.Flags().BoolVar(&spread, "spread", false, "bill the cost of unallocated GPUs too (default: as in the month before)")
	cmd.Flags().BoolVar(&closing.Force, "force", false, "close it in spite of doubts that could change the money")
	cmd.Flags().StringVar(&closing.Draft, "draft", "", "close it only if its invoices are still those of the draft with this `ID`")
	signed.register(cmd, false)
	a.register(cmd)
	return cmd
}

func showDoubts(cmd *cobra.Command, doubts []string) {
	for _, doubt := range doubts {
		fmt.Fprintln(cmd.ErrOrStderr(), "doubt:", words.Printable(doubt))
	}
}

func newPeriods() *cobra.Command {
	var a asking
	cmd := &cobra.Command{
		Use: "periods", Short: "List the months that are closed", Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list server.PeriodList
			return a.ask(cmd, "/api/v1/periods", nil, nil, &list, func() error { return export.Periods(cmd.OutOrStdout(), list.Periods) })
		}),
	}
	a.register(cmd)
	return cmd
}

func newAdjust() *cobra.Command {
	var a asking
	var signed signature
	var adjustment server.NewAdjustment
	var prices priceFlags
	var credit string
	cmd := &cobra.Command{
		Use:   "adjust",
		Short: "File a credit or a charge, or correct the prices of a closed month",
		Long: `Adds to the bill of the next month to be closed. An adjustment is never edited or removed:
put a mistake right with another. Late records need none; they are adjusted for by themselves.`,
		Example: `  gputally adjust --account vision --credit 120 --reason "storage outage on the 9th"
  gputally adjust --corrects 2026-11 --prices prices.yaml --reason "H100 was 2.40 from the 15th"`,
		Args: cobra.NoArgs,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			zone, _ := zoneNamed("UTC") // the server reads the book in the period's
			_, text, err := prices.load(zone)
			if adjustment.Prices, adjustment.Signature = string(text), signed.Signature; err != nil {
				return err
			} else if strings.HasPrefix(strings.TrimSpace(credit), "-") {
				return usage(errors.New("a credit is given without a sign"))
			} else if credit != "" {
				adjustment.Amount = "-" + strings.TrimSpace(credit)
			}
			var done server.Adjusted
			return a.ask(cmd, "/api/v1/adjustments", nil, adjustment, &done, func() error {
				return export.Adjustments(cmd.OutOrStdout(), done.Period, done.Currency, done.Adjustments)
			})
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&adjustment.Account, "account", "", "`NAME` of the account")
	flags.StringVar(&credit, "credit", "", "`AMOUNT` to take off its bill")
	flags.StringVar(&adjustment.Amount, "amount", "", "`AMOUNT` to add to its bill; a negative one is a credit")
	flags.StringVar(&adjustment.Corrects, "corrects", "", "the closed `MONTH` that it corrects")
	flags.StringVar(&adjustment.Model, "model", "", "`NAME` of the GPUs on the line that it corrects")
	flags.StringVar(&adjustment.Month, "month", "", "the open `MONTH` that is to bill it (default: the next to be closed, or else this)")
	flags.StringVar(&adjustment.Key, "key", "", "any `TEXT`, so that a script can safely run it again")
	prices.register(cmd)
	signed.register(cmd, true)
	a.register(cmd)
	cmd.MarkFlagsOneRequired("credit", "amount", "prices", "rate")
	cmd.MarkFlagsMutuallyExclusive("credit", "amount", "prices", "rate")
	return cmd
}

func newInvoice() *cobra.Command {
	var to serverFlags
	var month, format string
	var spread bool
	var accounts []string
	cmd := &cobra.Command{
		Use: "invoice [MONTH]", Aliases: []string{"invoices"},
		Short: "Print what each account owes for a month, with its adjustments",
		Long:  "Prints the invoices that a month was closed with or, if it is open, drafts.",
		Example: `  gputally invoice 2026-11 --account vision --format html > vision.html
  gputally invoice last --format csv > invoices.csv`,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if !slices.Contains(export.InvoiceFormats, format) {
				return usage(fmt.Errorf("format: there is no %.20q; %s", format, words.Suggest(format, export.InvoiceFormats)))
			}
			query := url.Values{"month": {month}, "account": accounts}
			if cmd.Flags().Changed("spread") {
				query.Set("spread", strconv.FormatBool(spread))
			}
			var list billing.InvoiceList
			client, err := to.client()
			if err == nil {
				err = client.call(cmd.Context(), "/api/v1/invoices", query, nil, &list)
			}
			switch {
			case err != nil:
				return err
			case len(list.Invoices) == 0 && len(accounts) > 0:
				return fmt.Errorf("%s has no invoice for %s", list.Period, words.List(accounts, 5))
			case format == "csv":
				warn(cmd, list.Warnings)
			}
			if format != "json" && !list.Closed {
				warn(cmd, slices.DeleteFunc(list.Remarks, func(text string) bool { return slices.Contains(list.Warnings, text) }))
				showDoubts(cmd, list.Doubts)
			}
			if format == "table" && list.Draft != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "To close just what is shown: gputally close %s --draft %s\n", list.Period, *list.Draft)
			}
			_, err = export.WriteInvoices(cmd.OutOrStdout(), format, &list)
			return err
		}),
	}
	monthArgument(cmd, &month, " or this (default: the last that was closed, or else this)")
	cmd.Flags().StringSliceVar(&accounts, "account", nil, "only these `ACCOUNTS`")
	cmd.Flags().StringVar(&format, "format", "table", "`FORMAT`: "+strings.Join(export.InvoiceFormats, ", "))
	cmd.Flags().BoolVar(&spread, "spread", false, "have drafts include the cost of unallocated GPUs (default: as in the month before)")
	to.register(cmd)
	complete(cmd, "format", export.InvoiceFormats...)
	return cmd
}

func newBudgets() *cobra.Command {
	var a asking
	var month string
	var accounts []string
	cmd := &cobra.Command{
		Use:   "budgets [MONTH]",
		Short: "Show each account's spending against its budget, and where it is heading",
		Long:  "The forecast goes on at the rate of the last seven days.",
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var list billing.BudgetList
			return a.ask(cmd, "/api/v1/budgets", url.Values{"month": {month}, "account": accounts}, nil, &list, func() error {
				warn(cmd, list.Warnings)
				return export.Budgets(cmd.OutOrStdout(), &list)
			})
		}),
	}
	monthArgument(cmd, &month, " (default: this month)")
	cmd.Flags().StringSliceVar(&accounts, "account", nil, "only these `ACCOUNTS`")
	a.register(cmd)
	cmd.AddCommand(newSetBudget())
	return cmd
}

func newSetBudget() *cobra.Command {
	var a asking
	var budget server.NewBudget
	cmd := &cobra.Command{
		Use:   "set ACCOUNT AMOUNT",
		Short: "Set an account's monthly budget, or end it with none",
		Example: `  gputally budgets set vision 40000
  gputally budgets set vision none --from 2027-03`,
		Args: cobra.ExactArgs(2),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			budget.Account = args[0]
			if args[1] != "none" {
				budget.Amount = args[1]
			}
			var change billing.BudgetChange
			return a.ask(cmd, "/api/v1/budgets", nil, budget, &change, func() error {
				amount := "no budget"
				if change.Amount != "" {
					amount = words.Group(change.Amount) + " a month"
				}
				_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s has %s from %s on.\n", words.Printable(change.Account), amount, change.From)
				return err
			})
		}),
	}
	cmd.Flags().StringVar(&budget.From, "from", "", "the first `MONTH` (default: this month)")
	a.register(cmd)
	return cmd
}
