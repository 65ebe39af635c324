package billing

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// item is a line of an invoice, or an account's credits for faults. Its names are folded.
type item struct {
	account, model string
	credit         bool
}

// owed is what an item comes to, under its names as they are spelt.
type owed struct {
	account, model  *string
	amount, seconds big.Rat
	unpriced        big.Rat // of the seconds
}

type tab map[item]*owed

func (t tab) add(account, model *string, credit bool, amount, seconds *big.Rat) *owed {
	key := item{fleet.Fold(textOf(account)), fleet.Fold(textOf(model)), credit}
	if t[key] == nil {
		t[key] = &owed{account: account, model: model}
	}
	t[key].amount.Add(&t[key].amount, amount)
	t[key].seconds.Add(&t[key].seconds, seconds)
	return t[key]
}

func (o *owed) addUnpriced(seconds *string) { o.unpriced.Add(&o.unpriced, exact(seconds)) }

// billed is all that was charged for a closed period so far. Manual adjustments stand beside it.
func (b Books) billed(c *Closing) tab {
	t := tab{}
	for _, invoice := range c.Invoices {
		for _, line := range invoice.Lines {
			t.add(invoice.Account, line.Model, false, exact(line.CostPrecise), exact(&line.GPUSeconds)).addUnpriced(&line.UnpricedGPUSeconds)
		}
	}
	for _, later := range b.Closings {
		for _, a := range later.Adjustments() {
			if a.Kind == ledger.FaultCredit && later == c {
				t.add(a.Account, nil, true, exact(a.AmountPrecise), exact(a.GPUSeconds))
			} else if a.Kind != ledger.Manual && a.Corrects != nil && a.Corrects.Period == c.Month {
				t.add(a.Account, a.Corrects.Model, a.Corrects.Credit, exact(a.AmountPrecise), exact(a.GPUSeconds)).addUnpriced(a.UnpricedGPUSeconds)
			}
		}
	}
	return t
}

// due is what a period would come to if it were closed on these records.
func due(f *fleet.Fleet, p Period, now fleet.Time) (tab, error) {
	q, err := p.Query(now)
	if q.By = []ledger.Key{ledger.Account, ledger.Model}; err != nil {
		return nil, err
	}
	s, err := ledger.Draw(f, q)
	if err != nil {
		return nil, err
	}
	t := tab{}
	for _, line := range s.Lines {
		t.add(line.Key[ledger.Account], line.Key[ledger.Model], false, exact(line.CostPrecise), exact(&line.GPUSeconds)).addUnpriced(&line.UnpricedGPUSeconds)
	}
	if !p.Terms.CreditFaults {
		return t, nil
	}
	findings, err := creditable(f, q, p.Terms.Findings)
	for _, f := range findings {
		t.add(f.Account, nil, true, new(big.Rat).Neg(exact(f.CostPrecise)), exact(new("-"+f.GPUSeconds)))
	}
	return t, err
}

// correct adds what late facts change in a closed period, and then what each new price book does.
func (a *adjuster) correct(c *Closing) error {
	f, err := a.facts(a.asOf, c.Terms.Accounts)
	if err != nil {
		return err
	}
	period, steps := c.Period, []Entry{{Kind: ledger.LateFacts, By: automatic}}
	period.Terms.Edition = a.edition
	for i, e := range a.Entries {
		if e.Kind == ledger.Repricing && e.Corrects == c.Month && i < a.Last().Pins.Entries {
			period.Terms.Prices = e.Prices
		} else if e.Kind == ledger.Repricing && e.Corrects == c.Month {
			steps = append(steps, e)
		}
	}
	before := a.billed(c)
	for _, step := range steps {
		period.Terms.Prices = cmp.Or(step.Prices, period.Terms.Prices)
		after, err := due(f, period, a.now)
		if err != nil {
			return err
		}
		first := len(a.adjustments)
		if a.addDifferences(c, step, before, after); len(a.adjustments) > first && *c.Statement.Currency != a.currency.Code {
			a.adjustments = a.adjustments[:first]
			a.warnings = append(a.warnings, fmt.Sprintf("What is known of %s has changed, but it was billed in %s. Settle that with `gputally adjust`.", c.Month, *c.Statement.Currency))
			return nil
		} else if len(a.adjustments) > first && step.Kind == ledger.LateFacts {
			if err := a.nameJobs(c, f, a.adjustments[first:]); err != nil {
				return err
			}
		}
		before = after
	}
	return nil
}

// addDifferences leaves one that rounds to nothing, and changes no time, to grow.
func (a *adjuster) addDifferences(c *Closing, step Entry, before, after tab) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b item) int {
		return cmp.Or(cmp.Compare(a.account, b.account), cmp.Compare(a.model, b.model), cmp.Compare(fmt.Sprint(a.credit), fmt.Sprint(b.credit)))
	}) {
		was, is := cmp.Or(before[key], new(owed)), cmp.Or(after[key], new(owed))
		amount, seconds := new(big.Rat).Sub(&is.amount, &was.amount), new(big.Rat).Sub(&is.seconds, &was.seconds)
		if seconds.Sign() == 0 && isZero(rounded(a.currency, amount)) {
			continue
		}
		adjustment := ledger.Adjustment{
			Kind: step.Kind, Account: all[key].account, GPUSeconds: new(precise(seconds)), By: step.By, Reason: step.Reason,
			Corrects: &ledger.Correction{Period: c.Month, Model: all[key].model, Credit: key.credit},
		}
		if unpriced := new(big.Rat).Sub(&is.unpriced, &was.unpriced); unpriced.Sign() != 0 {
			adjustment.UnpricedGPUSeconds = new(precise(unpriced))
			if amount.Sign() == 0 && unpriced.Cmp(seconds) == 0 {
				amount = nil
			}
		}
		a.add(adjustment, amount)
	}
}

// IsBorneOutBy reports whether records give each account the time and the cost on each model that c was closed with.
func (c *Closing) IsBorneOutBy(f *fleet.Fleet) (bool, error) {
	period := c.Period
	period.Terms.CreditFaults = false
	now, err := due(f, period, c.At)
	if err != nil {
		return false, err
	}
	isSame := func(a, b *owed) bool { return a.amount.Cmp(&b.amount) == 0 && a.seconds.Cmp(&b.seconds) == 0 }
	return maps.EqualFunc(Books{}.billed(c), now, isSame), nil
}
