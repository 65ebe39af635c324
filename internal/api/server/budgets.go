package server

import (
	"context"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/budgets"
)

// budgetHandlers serve the accounts' monthly budgets.
type budgetHandlers struct{ budgets *budgets.Service }

func (h budgetHandlers) register(r *router) {
	addJSON(r, route{
		pattern: "GET /api/v1/budgets",
		id:      "list-budgets",
		summary: "Each budget's spending, burn rate and forecast for the end of the month",
	}, h.list)
	addJSON(r, route{
		pattern:     "POST /api/v1/budgets",
		id:          "set-budget",
		summary:     "Set or end an account's monthly budget, from a month on",
		description: "Earlier months keep theirs. Setting it again changes nothing.",
	}, h.set)
}

type budgetsInput struct {
	Month    string   `query:"month" default:"this" doc:"YYYY-MM, this or last."`
	Accounts []string `query:"account,explode"`
	Paging
}

func (h budgetHandlers) list(ctx context.Context, in *budgetsInput) (*billing.BudgetList, error) {
	list, err := h.budgets.List(ctx, scopeOf(ctx), in.Month, in.Accounts)
	if err != nil {
		return nil, err
	}
	list.Budgets, list.Count = pageOf(list.Budgets, in.Offset, in.Limit)
	return list, nil
}

func (h budgetHandlers) set(ctx context.Context, in *bodyInput[wire.NewBudget]) (*billing.BudgetChange, error) {
	return h.budgets.Set(ctx, budgets.Request{
		Account: in.Body.Account,
		Amount:  in.Body.Amount,
		From:    in.Body.From,
		By:      callerOf(ctx).String(),
	})
}
