package billing

import (
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// BudgetChange sets an account's budget from some month on. Its JSON is stored, and is public.
type BudgetChange struct {
	Account string `json:"account"`
	Amount  string `json:"amount" doc:"The budget for each month. An empty amount ends the budget."`
	From    string `json:"from" doc:"The first month, as YYYY-MM. Empty means from the beginning."`
	By      string `json:"by"`
	At      string `json:"at"`
}

// BudgetChanges is the history of all budgets, in the order in which the changes were made.
type BudgetChanges []BudgetChange

// inForce returns the change that applies to each account in a month, by folded account. That is the one
// with the latest From up to that month. Of two with the same From, the one that was made later applies.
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

// In returns the budgets of a month, sorted by account.
func (changes BudgetChanges) In(month string) []Budget {
	var budgets []Budget
	inForce := changes.inForce(month)
	for _, account := range slices.Sorted(maps.Keys(inForce)) {
		change := inForce[account]
		if change.Amount == "" {
			continue
		}
		budgets = append(budgets, Budget{
			Account: change.Account,
			Monthly: parseDecimal(&change.Amount),
			SetBy:   change.By,
			From:    change.From,
		})
	}
	return budgets
}

// Has reports whether a change is already in force, so that making it again would do nothing.
// The same amount from another month is a change of its own: if 100 applies from January, then setting
// 100 from March keeps March at 100 when February is later set to 50.
func (changes BudgetChanges) Has(change BudgetChange) bool {
	current := changes.inForce(change.From)[fleet.Fold(change.Account)]
	return current.Amount == change.Amount && current.From == change.From
}

// HasAccount reports whether an account has ever had a budget.
func (changes BudgetChanges) HasAccount(account string) bool {
	account = fleet.Fold(account)
	return slices.ContainsFunc(changes, func(c BudgetChange) bool { return fleet.Fold(c.Account) == account })
}

// FormatBudget returns the text of an amount for a BudgetChange. Equal amounts get equal text, so that
// Has can compare them.
func FormatBudget(amount *big.Rat) string { return formatPrecise(amount) }
