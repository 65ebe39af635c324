package config

import (
	"errors"
	"math/big"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// budgetAmount is what an account may spend in a month.
type budgetAmount struct{ value *big.Rat }

func (b *budgetAmount) UnmarshalText(text []byte) error {
	amount, err := pricing.ParseAmount(string(text))
	if err != nil {
		return err
	}
	if amount.Sign() <= 0 {
		return errors.New("a budget is an amount above 0")
	}
	b.value = amount
	return nil
}

func budgetsOf(amounts strictyaml.Pairs[budgetAmount]) []billing.Budget {
	var budgets []billing.Budget
	for _, pair := range amounts {
		budgets = append(budgets, billing.Budget{Account: pair.Key, Monthly: pair.Value.value})
	}
	return budgets
}
