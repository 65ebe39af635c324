package billing

import (
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// BudgetChange sets an account's budget from a month on. Its JSON is stored, and is public.
type BudgetChange struct {
	Account string `json:"account"`
	Amount  string `json:"amount" doc:"For each month. Empty ends the budget."`
	From    string `json:"from" doc:"YYYY-MM. Empty is from the beginning."`
	By      string `json:"by"`
	At      string `json:"at"`
}

// BudgetChanges are in the order in which they were made.
type BudgetChanges []BudgetChange

// inForce returns, by folded account, the change with the latest date up to a month. Of two for
// the same month, the one that was made later counts.
func (changes BudgetChanges) inForce(month string) map[string]BudgetChange {
	latest := map[string]BudgetChange{}
	for _, change := range changes {
		account := fleet.Fold(change.Account)
		if change.From <= month && change.From >= latest[account].From {
			latest[account] = change
		}
	}
	return latest
}

// In returns the budgets of a month, by account.
func (changes BudgetChanges) In(month string) []Budget {
	var budgets []Budget
	latest := changes.inForce(month)
	for _, account := range slices.Sorted(maps.Keys(latest)) {
		if change := latest[account]; change.Amount != "" {
			budgets = append(budgets, Budget{Account: change.Account, Monthly: exact(&change.Amount), SetBy: change.By, From: change.From})
		}
	}
	return budgets
}

// Has reports whether a change was made already. The same amount from another month is a change of
// its own, because it must outlast a later change to an earlier month.
func (changes BudgetChanges) Has(change BudgetChange) bool {
	current := changes.inForce(change.From)[fleet.Fold(change.Account)]
	return current.Amount == change.Amount && current.From == change.From
}

// Mention reports whether an account has ever had a budget.
func (changes BudgetChanges) Mention(account string) bool {
	return slices.ContainsFunc(changes, func(c BudgetChange) bool { return fleet.Fold(c.Account) == fleet.Fold(account) })
}

// SpellBudget gives equal amounts equal text.
func SpellBudget(amount *big.Rat) string { return precise(amount) }
