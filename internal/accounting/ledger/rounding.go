package ledger

import (
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// round sets the exact and the rounded amount of the total and of each line.
// Rounding goes from the whole down: everything, then what the filter keeps,
// then accounts, then lines. So a line is the same when shown alone, and its
// jobs add up to it.
func (t *tally) round(lines []*cell) {
	var groups []*cell
	if t.filter != nil {
		groups = t.filter.sorted()
	}
	direct := new(big.Int)
	for _, c := range slices.Concat(lines, groups, []*cell{&t.total}) {
		c.amount = c.charged.amount()
	}
	for _, group := range groups {
		direct.Add(direct, group.amount)
	}
	if t.filter == nil {
		direct.Set(t.total.amount)
	}

	whole := direct
	t.chargeDenominator, t.growth = t.denominator, big.NewInt(1)
	if t.remarks.spread = t.Spread && t.capacity != nil && direct.Sign() > 0; t.remarks.spread {
		whole = new(big.Int).Add(direct, t.capacity.idle.amount())
		// Every amount grows by whole/direct.
		t.chargeDenominator, t.growth = new(big.Int).Mul(t.denominator, direct), whole
		for _, c := range slices.Concat(lines, groups, []*cell{&t.total}) {
			c.amount.Mul(c.amount, whole)
		}
	}

	t.total.rounded = t.Prices.Currency.Round(whole, t.denominator)
	if t.filter != nil {
		t.roundCells(t.total.rounded, groups, t.filter)
		t.total.rounded = new(big.Int)
		for _, group := range groups {
			if group.kept {
				t.total.rounded.Add(t.total.rounded, group.rounded)
			}
		}
	}
	t.roundCells(t.total.rounded, lines, t.lines)
}

// roundCells shares total among cells, account by account if each has one.
func (t *tally) roundCells(total *big.Int, cells []*cell, g *grouping) {
	accountAt := slices.Index(g.keys, Account)
	if accountAt < 0 && !g.byJob {
		t.apportion(total, cells)
		return
	}
	byAccount := map[string][]*cell{}
	for _, c := range cells {
		var account string
		if accountAt >= 0 {
			account = c.values[accountAt]
		} else {
			account = c.attempts[len(c.attempts)-1].Account
		}
		byAccount[fleet.Fold(account)] = append(byAccount[fleet.Fold(account)], c)
	}
	names := slices.Sorted(maps.Keys(byAccount))
	accounts := make([]*cell, len(names))
	for i, name := range names {
		accounts[i] = &cell{amount: new(big.Int)}
		for _, c := range byAccount[name] {
			accounts[i].amount.Add(accounts[i].amount, c.amount)
		}
	}
	t.apportion(total, accounts)
	for i, name := range names {
		t.apportion(accounts[i].rounded, byAccount[name])
	}
}

func (t *tally) apportion(total *big.Int, cells []*cell) {
	amounts := make([]*big.Int, len(cells))
	for i, c := range cells {
		amounts[i] = c.amount
	}
	for i, units := range t.Prices.Currency.Apportion(total, amounts, t.chargeDenominator) {
		cells[i].rounded = units
	}
}

// hardwareBill is what the hardware of c cost its owner.
func (c *cell) hardwareBill() *bill {
	if c.terms != nil {
		return &c.terms.cost
	}
	return &c.heldCost
}

// roundHardware rounds the hardware cost of the lines so that it adds up. It returns the part of
// the total's that is on no line, which is that of the GPUs that no line's holder had.
func (t *tally) roundHardware(lines []*cell) (unheld *big.Int) {
	currency := t.Prices.Currency
	amounts, sum := make([]*big.Int, len(lines)), new(big.Int)
	for i, c := range lines {
		amounts[i] = t.hardwareAmount(c)
		sum.Add(sum, amounts[i])
	}
	onLines := currency.Round(sum, t.chargeDenominator)
	for i, units := range currency.Apportion(onLines, amounts, t.chargeDenominator) {
		lines[i].roundedHardware = units
	}
	t.total.roundedHardware = currency.Round(t.hardwareAmount(&t.total), t.chargeDenominator)
	return onLines.Sub(t.total.roundedHardware, onLines)
}

// hardwareAmount is over the charges' denominator. A holder who pays for a part of the unallocated
// GPUs has the same part of what they cost.
func (t *tally) hardwareAmount(c *cell) *big.Int {
	amount := c.hardwareBill().amount()
	amount.Mul(amount, new(big.Int).Quo(t.chargeDenominator, t.denominator))
	if t.remarks.spread && c.terms == nil {
		part := t.capacity.idleHardware.amount()
		amount.Add(amount, part.Mul(part, c.charged.amount()))
	}
	return amount
}
