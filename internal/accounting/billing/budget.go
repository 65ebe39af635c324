package billing

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Budget is what an account may spend in a month, in the currency of the prices.
type Budget struct {
	Account string
	Monthly *big.Rat
	// SetBy and From are those of its BudgetChange.
	SetBy, From string
}

// The states of a budget.
const (
	Within   = "within"
	AtRisk   = "at_risk"
	Exceeded = "exceeded"
	Unpriced = "unpriced"
	// NoAccount is a budget whose account no job has ever had, and NoRecords one of a month that no source covers.
	NoAccount = "no_account"
	NoRecords = "no_records"
)

// BudgetList is the budgets of a month, the fullest first. Its JSON is public.
type BudgetList struct {
	Period   string         `json:"period"`
	AsOf     string         `json:"as_of" doc:"Now, or the end of a month that is over."`
	Zone     string         `json:"zone"`
	Currency *string        `json:"currency"`
	Spread   bool           `json:"spread" doc:"Whether what is spent includes the cost of unallocated GPUs."`
	Budgets  []BudgetStatus `json:"budgets"`
	Count    int            `json:"budget_count" doc:"Before offset and limit."`
	Warnings []string       `json:"warnings"`
}

// BudgetStatus is how an account stands. Amounts are null if none of its time has a price.
type BudgetStatus struct {
	Account            string  `json:"account"`
	Budget             string  `json:"budget"`
	SetBy              string  `json:"set_by"`
	From               *string `json:"from" doc:"The first month with this amount. Null if it has always applied."`
	State              string  `json:"state" enum:"within,at_risk,exceeded,unpriced,no_account,no_records" doc:"At risk is a forecast over the budget. No account means that no job has ever had it, and no records that none cover the month."`
	Spent              *string `json:"spent" doc:"Its cost on the statement, without adjustments."`
	Percent            *string `json:"percent"`
	BurnPerDay         *string `json:"burn_per_day" doc:"The mean of the last seven days that the records cover."`
	Forecast           *string `json:"forecast" doc:"For the end of the month, at that rate."`
	RunsOut            *string `json:"runs_out" doc:"When, if that is still to come in this month."`
	UnpricedGPUSeconds string  `json:"unpriced_gpu_seconds"`

	fullness *big.Rat
}

// burnWindow is a week, so that weekends do not skew the rate.
const burnWindow = 7 * fleet.Day

// Budgets says how accounts stand in the month that is the window of q, as of q.Now.
// Nothing more can be spent in a closed month, so its forecast is what was spent.
func Budgets(f *fleet.Fleet, q ledger.Query, budgets []Budget, isClosed bool) (*BudgetList, error) {
	month, only := q.Window, q.Where[ledger.Account]
	asOf := min(max(q.Now, month.From), month.To)
	list := &BudgetList{Period: month.From.In(q.Zone).Format(MonthLayout), AsOf: asOf.Format(q.Zone), Zone: q.Zone.String(), Spread: q.Spread, Budgets: []BudgetStatus{}}
	if q.Prices != nil {
		list.Currency = &q.Prices.Currency.Code
	}
	list.Warnings = ledger.FeedWarnings(f, month, q.Zone, q.Scope)
	if budgets = slices.DeleteFunc(slices.Clone(budgets), func(b Budget) bool { return !Kept(&b.Account, q.Scope, only) }); len(budgets) == 0 {
		return list, nil
	}
	// Time that the records do not cover is not time without spending, so the forecast stands in for it.
	covered := f.Covered().Within(fleet.Span{From: f.Extent.From, To: asOf})
	known := month.From
	recent := fleet.Span{From: asOf, To: asOf}
	if len(covered) > 0 {
		recent = covered[len(covered)-1]
		recent.From = max(recent.From, recent.To.Add(-burnWindow))
		known = max(known, recent.To)
	}
	if month.To.Sub(known) <= fleet.QuietSpell && asOf == month.To {
		known = asOf
	}
	left := month.To.Sub(known)
	if isClosed {
		left = 0
	}
	if !isClosed && asOf.Sub(known) > fleet.QuietSpell {
		list.Warnings = append(list.Warnings, fmt.Sprintf("The records of %s go only up to %s, so the forecast starts there.", list.Period, known.Format(q.Zone)))
	}
	accounts := accountsOf(f)
	q.By, q.Usage, q.Offset, q.Limit = []ledger.Key{ledger.Account}, nil, 0, 0
	q.OpenUntil = known
	var spent [2]map[string]*ledger.Line
	for i, window := range [...]fleet.Span{{From: month.From, To: asOf}, recent} {
		q.Window, spent[i] = window, map[string]*ledger.Line{}
		s, err := ledger.Draw(f, q)
		if err != nil {
			return nil, err
		}
		for k := range s.Lines {
			spent[i][fleet.Fold(textOf(s.Lines[k].Key[ledger.Account]))] = &s.Lines[k]
		}
	}
	nothing := &ledger.Line{Figures: ledger.Figures{Cost: new("0"), CostPrecise: new("0"), UnpricedGPUSeconds: "0"}}
	for _, b := range budgets {
		sofar, lately := cmp.Or(spent[0][fleet.Fold(b.Account)], nothing), cmp.Or(spent[1][fleet.Fold(b.Account)], nothing)
		status := BudgetStatus{Account: b.Account, Budget: precise(b.Monthly), SetBy: b.SetBy, From: orNull(b.From), State: Unpriced, UnpricedGPUSeconds: sofar.UnpricedGPUSeconds, fullness: new(big.Rat)}
		if q.Prices != nil {
			status.Budget = rounded(q.Prices.Currency, b.Monthly)
		}
		switch {
		case known == month.From && asOf.Sub(known) > fleet.QuietSpell:
			status.State = NoRecords
		case !accounts[fleet.Fold(b.Account)]:
			status.State = NoAccount
		case q.Prices != nil && sofar.Cost != nil:
			perMilli := new(big.Rat).Quo(exact(lately.CostPrecise), big.NewRat(int64(max(recent.Length(), 1)), 1))
			if runsOut := status.forecast(q.Prices.Currency, b.Monthly, exact(sofar.Cost), perMilli, left); runsOut != fleet.NoMillis {
				status.RunsOut = new(known.Add(runsOut).Format(q.Zone))
			}
		}
		list.Budgets = append(list.Budgets, status)
	}
	slices.SortStableFunc(list.Budgets, func(a, b BudgetStatus) int { return b.fullness.Cmp(a.fullness) })
	return list, nil
}

// forecast returns how long the budget will last, if that is less than the time that is left.
func (s *BudgetStatus) forecast(currency pricing.Currency, budget, spent, perMilli *big.Rat, left fleet.Millis) fleet.Millis {
	over := func(length fleet.Millis) *big.Rat { return new(big.Rat).Mul(perMilli, big.NewRat(int64(length), 1)) }
	forecast := new(big.Rat).Add(spent, over(left))
	s.Budget, s.Spent, s.BurnPerDay, s.Forecast = rounded(currency, budget), new(rounded(currency, spent)), new(rounded(currency, over(fleet.Day))), new(rounded(currency, forecast))
	s.fullness.Quo(spent, budget)
	switch s.Percent = new(new(big.Rat).Mul(s.fullness, big.NewRat(100, 1)).FloatString(1)); {
	case spent.Cmp(budget) > 0:
		s.State = Exceeded
	case forecast.Cmp(budget) > 0:
		s.State = AtRisk
		lasts := new(big.Rat).Sub(budget, spent)
		lasts.Quo(lasts, over(fleet.Second))
		return fleet.Millis(new(big.Int).Quo(lasts.Num(), lasts.Denom()).Int64()) * fleet.Second
	default:
		s.State = Within
	}
	return fleet.NoMillis
}

// accountsOf returns the folded names of those that any job has.
func accountsOf(f *fleet.Fleet) map[string]bool {
	accounts, seen := map[string]bool{}, map[*fleet.Owner]bool{}
	for attempts := range f.Jobs() {
		for _, a := range attempts {
			if !seen[a.Owner] {
				seen[a.Owner] = true
				accounts[fleet.Fold(a.Account)] = true
			}
		}
	}
	return accounts
}
