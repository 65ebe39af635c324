package billing

import (
	"math/big"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
)

// parseDecimal reads a decimal that the ledger or this package wrote. It reads nil as zero.
func parseDecimal(decimal *string) *big.Rat {
	value := new(big.Rat)
	if decimal != nil {
		value.SetString(*decimal)
	}
	return value
}

// formatRounded spells an amount in a currency's decimals. Halves are rounded away from zero, so that a
// correction and its reversal cancel out.
func formatRounded(currency pricing.Currency, amount *big.Rat) string {
	units := currency.Round(new(big.Int).Abs(amount.Num()), amount.Denom())
	if amount.Sign() < 0 {
		units.Neg(units)
	}
	return currency.Format(units)
}

// formatPrecise is pricing.Precise for an amount that may be negative.
func formatPrecise(amount *big.Rat) string {
	text := pricing.Precise(new(big.Int).Abs(amount.Num()), amount.Denom())
	if amount.Sign() < 0 && text != "0" {
		return "-" + text
	}
	return text
}

// isZero reports whether a decimal is a spelling of zero, such as "0.00".
func isZero(decimal string) bool { return strings.Trim(decimal, "-0.") == "" }

func minus(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }

func negated(a *big.Rat) *big.Rat { return new(big.Rat).Neg(a) }

// CurrencyOf returns the currency of a statement, which must have one. A price book may round to other
// decimals than are usual for its currency, so they are read from the statement's total cost.
func CurrencyOf(s *ledger.Statement) pricing.Currency {
	currency, _ := pricing.ParseCurrency(*s.Currency) // the code came from a valid price book
	if s.Total.Cost != nil {
		_, fraction, _ := strings.Cut(*s.Total.Cost, ".")
		currency.Decimals = len(fraction)
	}
	return currency
}

// Apportion rounds precise amounts, which must not be negative, so that they add up to a total that is
// already rounded. An amount that is nil stays nil.
func Apportion(currency pricing.Currency, total string, amounts []*string) []*string {
	// A precise amount has at most 18 decimals, so this is a multiple of every denominator.
	denominator := big.NewInt(1e18)
	numerators := make([]*big.Int, len(amounts))
	for i, amount := range amounts {
		value := parseDecimal(amount)
		factor := new(big.Int).Quo(denominator, value.Denom())
		numerators[i] = new(big.Int).Mul(value.Num(), factor)
	}
	exactTotal := parseDecimal(&total)
	totalUnits := currency.Round(exactTotal.Num(), exactTotal.Denom())

	shares := make([]*string, len(amounts))
	for i, units := range currency.Apportion(totalUnits, numerators, denominator) {
		if amounts[i] != nil {
			shares[i] = new(currency.Format(units))
		}
	}
	return shares
}

// Due adds adjustments to a cost. It returns nil if the cost and all the adjustments are unpriced.
func Due(currency pricing.Currency, cost *string, adjustments []ledger.Adjustment) *string {
	isPriced := func(a ledger.Adjustment) bool { return a.Amount != nil }
	if cost == nil && !slices.ContainsFunc(adjustments, isPriced) {
		return nil
	}
	due := parseDecimal(cost)
	for _, adjustment := range adjustments {
		due.Add(due, parseDecimal(adjustment.Amount))
	}
	return new(formatRounded(currency, due))
}
