package ledger

import (
	"math/big"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

// figuresOf spells out the sums of a cell. r is nil if there are no prices.
func figuresOf(c *cell, r *rounding) Figures {
	known, running := c.spending.Coverage(c.held)
	f := Figures{
		Jobs:                c.jobCount,
		Attempts:            c.attemptCount,
		GPUSeconds:          c.held.Seconds(),
		UnpricedGPUSeconds:  c.charged.Unpriced().Seconds(),
		EstimatedGPUSeconds: c.estimated.Seconds(),
		Split: Split{
			Starting: c.spending.timeOf(spentStarting).Seconds(),
			Active:   c.spending.timeOf(spentActive).Seconds(),
			Idle:     c.spending.timeOf(spentIdle).Seconds(),
			Hung:     c.spending.timeOf(spentHung).Seconds(),
			Unknown:  running.Minus(known).Seconds(),
		},
		Energy:  kilowattHours(c.spending.energy()),
		Wait:    SummarizeWaits(c.waits),
		Blocked: SummarizeWaits(c.blocked),
	}
	if !running.IsZero() {
		f.Coverage = new(Percent(known, running))
	}
	if terms := c.terms; terms != nil {
		f.Split.Capacity = new(terms.capacity.Seconds())
		f.Split.Oversold = new(terms.oversold.Seconds())
		f.Split.Unavailable = new(terms.unavailable.Seconds())
		f.Split.Unallocated = new(terms.unallocated.Seconds())
	}
	if r != nil {
		setCosts(&f, c, r)
	}
	return f
}

func setCosts(f *Figures, c *cell, r *rounding) {
	if c.charged.Known() {
		f.Cost = r.format(c.rounded)
		f.CostPrecise = new(pricing.Precise(c.amount, r.chargeDenominator))
		f.SplitCost = splitCostOf(c, r)
	}
	hasHardwareCost := c.roundedHardware != nil && c.hardwareBill().Known()
	if !hasHardwareCost {
		return
	}
	f.HardwareCost = r.format(c.roundedHardware)
	if f.Cost != nil {
		f.Unrecovered = r.format(new(big.Int).Sub(c.roundedHardware, c.rounded))
	}
}

// splitCostOf divides the rounded cost of a cell by how its time was spent.
func splitCostOf(c *cell, r *rounding) *SplitCost {
	format := r.currency.Format
	sums := c.spending.sums
	if sums == nil {
		zero := format(new(big.Int))
		return &SplitCost{
			Starting: zero,
			Active:   zero,
			Idle:     zero,
			Hung:     zero,
			Unknown:  format(c.rounded),
		}
	}

	const unknown = timeUseCount // the index after those of the known uses
	amounts := make([]*big.Int, unknown+1)
	amounts[unknown] = new(big.Int).Set(c.amount)
	for use := range timeUseCount {
		amounts[use] = r.chargeOf(&sums.bills[use])
		amounts[unknown].Sub(amounts[unknown], amounts[use])
	}
	rounded := r.currency.Apportion(c.rounded, amounts, r.chargeDenominator)
	return &SplitCost{
		Starting: format(rounded[spentStarting]),
		Active:   format(rounded[spentActive]),
		Idle:     format(rounded[spentIdle]),
		Hung:     format(rounded[spentHung]),
		Unknown:  format(rounded[unknown]),
	}
}

// Percent spells part as a percentage of whole, to one decimal.
func Percent(part, whole fleet.GPUTime) string {
	if part.IsZero() {
		return "0.0"
	}
	// A currency with one decimal rounds and spells just as is wanted here.
	tenths := pricing.Currency{Decimals: 1}
	hundredfold := part.Units()
	hundredfold.Mul(hundredfold, big.NewInt(100))
	return tenths.Format(tenths.Round(hundredfold, whole.Units()))
}

// kilowattHours spells an energy to six decimals. It returns nil for activity.NoEnergy.
func kilowattHours(millijoules int64) *string {
	if millijoules == activity.NoEnergy {
		return nil
	}
	const perMilliwattHour = 3600
	milliwattHours := (millijoules + perMilliwattHour/2) / perMilliwattHour
	// A Share spells a number of millionths, and a milliwatt-hour is a millionth of a kilowatt-hour.
	return new(fleet.Share(milliwattHours).String())
}
