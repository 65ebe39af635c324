package cli

import (
	"io"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/export"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/cli/command"
	"github.com/gputally/gputally/internal/text/words"
)

type budgetsCommand struct {
	apiFlags
	month    string
	accounts []string
}

func newBudgets() *cobra.Command {
	var c budgetsCommand
	cmd := &cobra.Command{
		Use:   "budgets [MONTH]",
		Short: "Show each account's spending against its budget, and where it is heading",
		Long:  "The forecast goes on at the rate of the last seven days.",
		RunE:  command.Action(c.run),
	}
	registerMonth(cmd, &c.month, " (default: this month)")
	cmd.Flags().StringSliceVar(&c.accounts, "account", nil, "only these `ACCOUNTS`")
	c.register(cmd)
	cmd.AddCommand(newSetBudget())
	return cmd
}

func (c *budgetsCommand) run(cmd *cobra.Command, _ []string) error {
	var list billing.BudgetList
	if err := c.server.Get(cmd, "/api/v1/budgets", url.Values{"month": {c.month}, "account": c.accounts}, &list); err != nil {
		return err
	}
	return c.format.print(cmd, list, func(out io.Writer) error {
		warn(cmd, list.Warnings...)
		return export.Budgets(out, &list)
	})
}

type setBudgetCommand struct {
	apiFlags
	from string
}

func newSetBudget() *cobra.Command {
	var c setBudgetCommand
	cmd := &cobra.Command{
		Use:   "set ACCOUNT AMOUNT",
		Short: "Set an account's monthly budget, or end it with none",
		Example: `  gputally budgets set vision 40000
  gputally budgets set vision none --from 2027-03`,
		Args: cobra.ExactArgs(2),
		RunE: command.Action(c.run),
	}
	cmd.Flags().StringVar(&c.from, "from", "", "the first `MONTH` (default: this month)")
	c.register(cmd)
	return cmd
}

func (c *setBudgetCommand) run(cmd *cobra.Command, args []string) error {
	request := wire.NewBudget{Account: args[0], Amount: args[1], From: c.from}
	if request.Amount == "none" {
		request.Amount = ""
	}
	var change billing.BudgetChange
	if err := c.server.Post(cmd, "/api/v1/budgets", nil, request, &change); err != nil {
		return err
	}
	return c.format.print(cmd, change, func(out io.Writer) error {
		amount := "no budget"
		if change.Amount != "" {
			amount = words.Group(change.Amount) + " a month"
		}
		return printLine(out, "%s has %s from %s on.", change.Account, amount, change.From)
	})
}
