package billing

import (
	"cmp"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// PriceChange is what other prices would do to the bills that are still open. Its JSON is public.
type PriceChange struct {
	From     *string         `json:"from" doc:"The end of the last closed month, or else the first record."`
	To       *string         `json:"to"`
	Zone     string          `json:"zone"`
	Before   *string         `json:"currency_before"`
	After    *string         `json:"currency_after"`
	Total    AccountChange   `json:"total"`
	Accounts []AccountChange `json:"accounts" doc:"Those that change the most come first."`
}

// AccountChange is an account's cost at both prices. An amount is null if none of the time has a price.
type AccountChange struct {
	Account        *string `json:"account"`
	Before         *string `json:"before"`
	After          *string `json:"after"`
	Change         *string `json:"change" doc:"Null unless both are known, and in one currency."`
	UnpricedBefore string  `json:"unpriced_gpu_seconds_before"`
	UnpricedAfter  string  `json:"unpriced_gpu_seconds_after"`
}

// ComparePrices draws a period under its own prices and under others.
func ComparePrices(f *fleet.Fleet, p Period, others string, now fleet.Time) (*PriceChange, error) {
	draw := func(prices string) (*ledger.Statement, ledger.Query, error) {
		p.Terms.Prices = prices
		q, err := p.Query(now)
		if err != nil {
			return nil, q, err
		}
		statement, err := ledger.Draw(f, q)
		return statement, q, err
	}
	before, _, err := draw(p.Terms.Prices)
	if err != nil {
		return nil, err
	}
	after, q, err := draw(others)
	if err != nil {
		return nil, err
	}

	compare := func(account *string, was, is *ledger.Figures) AccountChange {
		change := AccountChange{Account: account, Before: was.Cost, After: is.Cost, UnpricedBefore: was.UnpricedGPUSeconds, UnpricedAfter: is.UnpricedGPUSeconds}
		if was.Cost != nil && is.Cost != nil && *before.Currency == *after.Currency {
			change.Change = new(rounded(q.Prices.Currency, new(big.Rat).Sub(exact(is.Cost), exact(was.Cost))))
		}
		return change
	}
	changes := &PriceChange{
		From:     after.From,
		To:       after.To,
		Zone:     after.Zone,
		Before:   before.Currency,
		After:    after.Currency,
		Total:    compare(nil, &before.Total.Figures, &after.Total.Figures),
		Accounts: []AccountChange{},
	}
	earlier := map[string]*ledger.Figures{}
	for _, line := range before.Lines {
		earlier[fleet.Fold(textOf(line.Key[ledger.Account]))] = &line.Figures
	}
	for _, line := range after.Lines {
		account := line.Key[ledger.Account]
		was := cmp.Or(earlier[fleet.Fold(textOf(account))], &ledger.Figures{UnpricedGPUSeconds: "0"})
		changes.Accounts = append(changes.Accounts, compare(account, was, &line.Figures))
	}
	size := func(c AccountChange) *big.Rat {
		difference := new(big.Rat).Sub(exact(c.After), exact(c.Before))
		return difference.Abs(difference)
	}
	slices.SortStableFunc(changes.Accounts, func(a, b AccountChange) int { return size(b).Cmp(size(a)) })
	return changes, nil
}
