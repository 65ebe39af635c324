package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
)

const (
	budgetPrefix = "budget/"
	// budgetSettingName is the state that has the budgets which the configuration last gave.
	budgetSettingName = "setting/budgets"
)

// NewBudget sets what an account may spend in each month.
type NewBudget struct {
	Account string `json:"account" minLength:"1" maxLength:"1024"`
	Amount  string `json:"amount" maxLength:"40" doc:"In the currency of the prices. Empty ends the budget."`
	From    string `json:"from,omitempty" doc:"The first month: YYYY-MM, this or last. Default: this."`
}

type (
	budgetsInput struct {
		Month    string   `query:"month" default:"this" doc:"YYYY-MM, this or last."`
		Accounts []string `query:"account,explode"`
		Paging
	}
	setBudgetInput struct{ Body NewBudget }
)

func (s *Server) addBudgets(api huma.API) {
	huma.Register(api, view("list-budgets", "budgets", "Each budget's spending, burn rate and forecast for the end of the month"), s.budgets)
	huma.Register(api, huma.Operation{
		OperationID: "set-budget", Method: http.MethodPost, Path: "/api/v1/budgets", Security: needsToken,
		Summary: "Set or end an account's monthly budget, from a month on", Description: "Earlier months keep theirs. Setting it again changes nothing.",
	}, s.setBudget)
}

func (s *Server) budgets(ctx context.Context, in *budgetsInput) (*viewOutput[billing.BudgetList], error) {
	p, err := s.period(ctx, s.periods.current(), in.Month, "")
	if err != nil {
		return nil, err
	}
	selection := &Selection{Month: p.Month, Accounts: in.Accounts, Spread: p.Terms.Spread}
	if p.Terms.Zone != s.Zone.String() {
		selection.Zone = p.Terms.Zone
	}
	work, err := s.prepare(ctx, selection, selection.request("", 0), recordsOnly)
	if err != nil {
		return nil, err
	}
	list, err := s.budgetsOf(ctx, work.fleet, work.query, work.closing != nil)
	if err != nil {
		return nil, s.ledgerFailure(ctx, err)
	}
	list.Budgets, list.Count = pageOf(list.Budgets, in.Offset, in.Limit)
	list.Warnings = append(s.notices(), list.Warnings...)
	return &viewOutput[billing.BudgetList]{list}, nil
}

// budgetsOf takes a query whose window is a month.
func (s *Server) budgetsOf(ctx context.Context, f *fleet.Fleet, q ledger.Query, isClosed bool) (*billing.BudgetList, error) {
	changes, err := s.budgetChanges(ctx)
	if err != nil {
		return nil, err
	}
	month := q.Window.From.In(q.Zone).Format(billing.MonthLayout)
	return billing.Budgets(f, q, changes.In(month), isClosed)
}

func (s *Server) budgetChanges(ctx context.Context) (changes billing.BudgetChanges, _ error) {
	err := s.Books.Filed(ctx, budgetPrefix, func(_ string, body []byte) error {
		changes = append(changes, billing.BudgetChange{})
		return json.Unmarshal(body, &changes[len(changes)-1])
	})
	return changes, err
}

// fileBudget returns the changes with one more, unless it changes nothing. It needs settingBudgets.
func (s *Server) fileBudget(ctx context.Context, changes billing.BudgetChanges, change billing.BudgetChange) (billing.BudgetChanges, error) {
	if changes.Has(change) {
		return changes, nil
	}
	body, _ := json.Marshal(change) // plain values
	name := fmt.Sprintf("%s%09d", budgetPrefix, len(changes)+1)
	added, err := s.Books.File(context.WithoutCancel(ctx), name, body)
	if err == nil && !added {
		err = fmt.Errorf("the books have %s already", name)
	}
	return append(changes, change), err
}

func (s *Server) setBudget(ctx context.Context, in *setBudgetInput) (*viewOutput[billing.BudgetChange], error) {
	p, err := s.period(ctx, s.periods.current(), in.Body.From, "")
	if err != nil {
		return nil, err
	}
	change := billing.BudgetChange{Account: strings.TrimSpace(in.Body.Account), From: p.Month, By: callerOf(ctx).String(), At: s.now().Format(time.UTC)}
	if change.Account == "" {
		return nil, huma.Error422UnprocessableEntity("account: give its name")
	}
	if text := strings.TrimSpace(in.Body.Amount); text != "" {
		amount, err := pricing.ParseAmount(text)
		if err == nil && amount.Sign() <= 0 {
			err = errors.New("a budget is an amount above 0")
		}
		if err != nil {
			return nil, huma.Error422UnprocessableEntity("amount: " + err.Error())
		}
		change.Amount = billing.SpellBudget(amount)
	}

	s.settingBudgets.Lock()
	defer s.settingBudgets.Unlock()
	changes, err := s.budgetChanges(ctx)
	if err == nil && change.Amount == "" && !changes.Mention(change.Account) {
		return nil, huma.Error404NotFound(fmt.Sprintf("%.100q has no budget to end", change.Account))
	}
	if err == nil {
		_, err = s.fileBudget(ctx, changes, change)
	}
	if err != nil {
		return nil, s.failure(ctx, "setting the budget", err)
	}
	return &viewOutput[billing.BudgetChange]{&change}, nil
}

// SetBudgets files those of the configuration that have changed in it, so that one which was set since
// outlasts a restart. An account's first applies to all months, and a change from this one on.
func (s *Server) SetBudgets(ctx context.Context, budgets []billing.Budget) error {
	s.settingBudgets.Lock()
	defer s.settingBudgets.Unlock()
	amounts := map[string]string{}
	for _, budget := range budgets {
		amounts[budget.Account] = billing.SpellBudget(budget.Monthly)
	}
	applied := map[string]string{}
	states, err := s.Books.States(ctx, budgetSettingName)
	if err == nil && len(states) > 0 {
		err = json.Unmarshal(states[0], &applied)
	}
	if err != nil || maps.Equal(applied, amounts) {
		return err
	}

	setting, _ := json.Marshal(amounts) // plain values
	return s.audit.Do(ctx, access.Local(theConfiguration, access.ByMachine), "set budgets", fmt.Sprintf("%.2000s", setting), func() error {
		if err := s.fileConfiguredBudgets(ctx, applied, amounts); err != nil {
			return err
		}
		return s.Books.SetState(ctx, budgetSettingName, setting)
	})
}

func (s *Server) fileConfiguredBudgets(ctx context.Context, before, after map[string]string) error {
	changes, err := s.budgetChanges(ctx)
	if err != nil {
		return err
	}
	zone := s.Zone
	if last := s.periods.current().Last(); last != nil {
		zone = last.Location()
	}
	// Those that are gone come first, since a name may only have changed its letter case.
	for _, account := range slices.Concat(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))) {
		if before[account] == after[account] {
			continue
		}
		change := billing.BudgetChange{Account: account, Amount: after[account], By: theConfiguration, At: s.now().Format(time.UTC)}
		if changes.Mention(account) {
			change.From = s.now().In(zone).Format(billing.MonthLayout)
		}
		if changes, err = s.fileBudget(ctx, changes, change); err != nil {
			return err
		}
	}
	return nil
}
