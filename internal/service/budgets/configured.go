package budgets

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/service/prices"
	"github.com/gputally/gputally/internal/store"
)

// amounts are budgets by account.
type amounts map[string]string

// lastConfigured has the budgets that the configuration gave last.
var lastConfigured = store.Single[amounts]{Kind: store.KindAppliedBudgets}

// Configure stores only those budgets that have changed in the configuration, so that one which was set
// through the API since outlasts a restart. An account's first budget applies to all months, and a later
// one from this month on.
func (s *Service) Configure(ctx context.Context, budgets []billing.Budget) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	after := amounts{}
	for _, budget := range budgets {
		after[budget.Account] = billing.FormatBudget(budget.Monthly)
	}
	before, _, err := lastConfigured.Get(ctx, s.options.Store)
	if err != nil || maps.Equal(before, after) {
		return err
	}

	description, _ := json.Marshal(after) // Plain values always marshal.
	who := access.Local(prices.ByConfiguration, access.ByMachine)
	return s.options.Audit.Do(ctx, who, "set budgets", fmt.Sprintf("%.2000s", description), func() error {
		if err := s.addDifferences(ctx, before, after); err != nil {
			return err
		}
		return lastConfigured.Set(ctx, s.options.Store, after)
	})
}

func (s *Service) addDifferences(ctx context.Context, before, after amounts) error {
	changes, err := s.changes(ctx)
	if err != nil {
		return err
	}
	now := s.options.Clock.Now()
	thisMonth := now.In(s.options.Periods.BillingZone()).Format(billing.MonthLayout)

	// Budgets that are gone are ended first, because a name may only have changed its letter case.
	accounts := slices.Concat(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)))
	for _, account := range accounts {
		if before[account] == after[account] {
			continue
		}
		change := billing.BudgetChange{
			Account: account,
			Amount:  after[account],
			By:      prices.ByConfiguration,
			At:      now.Format(time.UTC),
		}
		if changes.HasAccount(account) {
			change.From = thisMonth
		}
		changes, err = s.add(ctx, changes, change)
		if err != nil {
			return err
		}
	}
	return nil
}
