package ledger

import (
	"maps"
	"math/big"
	"slices"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// rounding turns the bills of a statement's cells into exact and rounded amounts.
//
// It goes from the whole down: everything, then the groups of the filter, then accounts, then lines.
// Each step shares out the rounded amount of the step above. So an account costs the same alone
// as among others, and the costs of its jobs add up to that.
type rounding struct {
	currency pricing.Currency
	// denominator is what the amounts of bills are over.
	denominator *big.Int
	// A cell's charge is the amount of its bill times chargeFactor, over chargeDenominator. That is
	// the same value unless cost is spread, when each charge grows by the same ratio.
	chargeFactor, chargeDenominator *big.Int
	// spreadFrom has the unallocated time if its cost is spread, and is nil otherwise.
	spreadFrom *capacity
	// unheldHardware is the part of the total's hardware cost that is on no line, rounded. It is the
	// cost of the GPUs that no line's holder had.
	unheldHardware *big.Int
}

// roundAmounts sets the amounts of the lines and of the total of a tally that has prices.
func roundAmounts(t *tally, lines []*cell) *rounding {
	denominator := t.stream.Tariffs.FixDenominator()
	r := &rounding{
		currency:          t.stream.Query.Prices.Currency,
		denominator:       denominator,
		chargeFactor:      big.NewInt(1),
		chargeDenominator: denominator,
	}
	total := &t.sheet.total
	filter := t.stream.filter
	// The groups have all the charges between them, whether the filter keeps them or not.
	groups := []*cell{total}
	if filter != nil {
		groups = filter.groups.sorted()
	}

	everything := new(big.Int)
	for _, group := range groups {
		everything.Add(everything, group.charged.Amount())
	}
	if t.stream.Query.Spread && t.capacity != nil && everything.Sign() > 0 {
		everything = r.spread(t.capacity, everything)
	}
	for _, c := range slices.Concat(lines, groups, []*cell{total}) {
		c.amount = r.chargeOf(&c.charged)
	}

	total.rounded = r.round(everything)
	if filter != nil {
		r.shareOut(total.rounded, groups, filter.groups)
		total.rounded = sumOfKept(groups)
	}
	r.shareOut(total.rounded, lines, t.sheet.lines)
	if t.sheet.hasCosts {
		r.roundHardware(total, lines)
	}
	return r
}

// spread makes every charge grow so that together they also pay for the unallocated time. It takes
// the sum of the charges, and returns what that grows to.
func (r *rounding) spread(from *capacity, direct *big.Int) *big.Int {
	withUnallocated := new(big.Int).Add(direct, from.unallocated.Amount())
	r.spreadFrom = from
	r.chargeFactor = withUnallocated
	r.chargeDenominator = new(big.Int).Mul(r.denominator, direct)
	return withUnallocated
}

func (r *rounding) isSpread() bool { return r.spreadFrom != nil }

// chargeOf returns what a bill comes to with any cost that is spread, over chargeDenominator.
func (r *rounding) chargeOf(bill *Bill) *big.Int {
	amount := bill.Amount()
	if r.isSpread() {
		amount.Mul(amount, r.chargeFactor)
	}
	return amount
}

// round rounds the amount of a bill to the currency's smallest unit.
func (r *rounding) round(amount *big.Int) *big.Int { return r.currency.Round(amount, r.denominator) }

// format spells a rounded amount.
func (r *rounding) format(rounded *big.Int) *string { return new(r.currency.Format(rounded)) }

func sumOfKept(groups []*cell) *big.Int {
	sum := new(big.Int)
	for _, group := range groups {
		if group.verdict == kept {
			sum.Add(sum, group.rounded)
		}
	}
	return sum
}

// shareOut divides a rounded total among the cells of a grouping. If each cell belongs to one
// account, the total is first divided among the accounts.
func (r *rounding) shareOut(total *big.Int, cells []*cell, g *grouping) {
	accountIndex := slices.Index(g.keys, Account)
	if accountIndex < 0 && !g.byJob {
		r.apportion(total, cells)
		return
	}
	byAccount := map[string][]*cell{}
	for _, c := range cells {
		var account string
		if accountIndex >= 0 {
			account = c.values[accountIndex]
		} else {
			account = c.attempts[len(c.attempts)-1].Account
		}
		account = fleet.Fold(account)
		byAccount[account] = append(byAccount[account], c)
	}

	accounts := slices.Sorted(maps.Keys(byAccount))
	amounts := make([]*big.Int, len(accounts))
	for i, account := range accounts {
		amounts[i] = new(big.Int)
		for _, c := range byAccount[account] {
			amounts[i].Add(amounts[i], c.amount)
		}
	}
	for i, rounded := range r.currency.Apportion(total, amounts, r.chargeDenominator) {
		r.apportion(rounded, byAccount[accounts[i]])
	}
}

// apportion rounds the amounts of cells so that they add up to total.
func (r *rounding) apportion(total *big.Int, cells []*cell) {
	amounts := make([]*big.Int, len(cells))
	for i, c := range cells {
		amounts[i] = c.amount
	}
	for i, rounded := range r.currency.Apportion(total, amounts, r.chargeDenominator) {
		cells[i].rounded = rounded
	}
}

// roundHardware rounds the hardware costs so that those of the lines and unheldHardware add up to
// that of the total.
func (r *rounding) roundHardware(total *cell, lines []*cell) {
	amounts := make([]*big.Int, len(lines))
	sum := new(big.Int)
	for i, line := range lines {
		amounts[i] = r.hardwareAmount(line)
		sum.Add(sum, amounts[i])
	}
	onLines := r.currency.Round(sum, r.chargeDenominator)
	for i, rounded := range r.currency.Apportion(onLines, amounts, r.chargeDenominator) {
		lines[i].roundedHardware = rounded
	}
	total.roundedHardware = r.currency.Round(r.hardwareAmount(total), r.chargeDenominator)
	r.unheldHardware = new(big.Int).Sub(total.roundedHardware, onLines)
}

// hardwareAmount returns the exact hardware cost of a cell, over chargeDenominator.
func (r *rounding) hardwareAmount(c *cell) *big.Int {
	amount := c.hardwareBill().Amount()
	if !r.isSpread() {
		return amount
	}
	amount.Mul(amount, new(big.Int).Quo(r.chargeDenominator, r.denominator))
	// A holder who pays for a part of the unallocated GPUs bears the same part of their hardware cost.
	// A cell with capacity terms has its own unallocated GPUs in its bill already.
	if c.terms == nil {
		part := r.spreadFrom.unallocatedHardware.Amount()
		part.Mul(part, c.charged.Amount())
		amount.Add(amount, part)
	}
	return amount
}
