package billing

import (
	"fmt"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Facts returns the records as they were pinned by a closing, or with nil as they are now.
type Facts func(c *Closing, rules accounts.Rules) (*fleet.Fleet, error)

// automatic signs the adjustments that nobody filed.
const automatic = "gputally"

// adjuster works out the adjustments of one period.
type adjuster struct {
	Books
	facts    Facts
	asOf     *Closing // nil for a period that is open
	now      fleet.Time
	currency pricing.Currency
	edition  int // of the period that is being billed

	adjustments []ledger.Adjustment
	warnings    []string
}

// Adjust returns the adjustments of a period that is after all of b's. It goes by the facts as
// a closing pins them, or with nil as they are now.
func (b Books) Adjust(p *Period, facts Facts, asOf *Closing, now fleet.Time) (_ []ledger.Adjustment, warnings []string, _ error) {
	q, err := p.Query(now)
	if err != nil || q.Prices == nil {
		return []ledger.Adjustment{}, nil, err
	}
	a := &adjuster{Books: b, facts: facts, asOf: asOf, now: now, currency: q.Prices.Currency, edition: p.Terms.Edition, adjustments: []ledger.Adjustment{}}
	for i := 0; i < len(b.Closings) && b.Next() == p.Month && err == nil; i++ {
		err = a.correct(b.Closings[i])
	}
	a.addManual(p)
	if err == nil && p.Terms.CreditFaults {
		err = a.credit(p, q)
	}
	return a.adjustments, a.warnings, err
}

// add takes nil for an amount that is unpriced.
func (a *adjuster) add(adjustment ledger.Adjustment, amount *big.Rat) {
	if amount != nil {
		adjustment.Amount = new(rounded(a.currency, amount))
		adjustment.AmountPrecise = new(precise(amount))
	}
	a.adjustments = append(a.adjustments, adjustment)
}

// addManual gives the first period to be closed those of the months before it too. Until one is
// closed any may be the first, so each draft shows what closing it would bill.
func (a *adjuster) addManual(p *Period) {
	for _, e := range a.Entries {
		switch first := a.Last() == nil; {
		case e.Kind != ledger.Manual || e.Month != p.Month && (!first || e.Month > p.Month):
		case e.Currency != a.currency.Code:
			a.warnings = append(a.warnings, fmt.Sprintf("An adjustment of %s %s is left out, since the prices are now in %s. File it again.", e.Amount, e.Currency, a.currency.Code))
		default:
			adjustment := ledger.Adjustment{Kind: e.Kind, Account: orNull(e.Account), By: e.By, Reason: e.Reason}
			if e.Corrects != "" {
				adjustment.Corrects = &ledger.Correction{Period: e.Corrects, Model: orNull(e.Model)}
			}
			a.add(adjustment, exact(&e.Amount))
		}
	}
}

// creditable returns the findings whose time is given back.
func creditable(f *fleet.Fleet, q ledger.Query, rules findings.Rules) ([]findings.Finding, error) {
	list, err := findings.List(f, q, rules, findings.Choice{Kinds: []string{findings.KindFault}})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Findings, func(f findings.Finding) bool {
		return f.Cause != device.Hardware && f.Cause != device.Driver || f.CostPrecise == nil
	}), nil
}

func (a *adjuster) credit(p *Period, q ledger.Query) error {
	f, err := a.facts(a.asOf, p.Terms.Accounts)
	if err != nil {
		return err
	}
	findings, err := creditable(f, q, p.Terms.Findings)
	for _, f := range findings {
		credit := ledger.Adjustment{
			Kind: ledger.FaultCredit, Account: f.Account, GPUSeconds: new("-" + f.GPUSeconds), By: automatic, Reason: f.Summary + " It is finding " + f.ID + ".",
		}
		if f.Job != nil {
			credit.Jobs = []ledger.AdjustedJob{{ID: f.Job.ID, Cluster: f.Job.Cluster}}
		}
		a.add(credit, new(big.Rat).Neg(exact(f.CostPrecise)))
	}
	return err
}
