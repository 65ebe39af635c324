package billing

import (
	"math/big"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
)

// exact reads a decimal that the ledger wrote. Nil is nothing.
func exact(decimal *string) *big.Rat {
	value := new(big.Rat)
	if decimal != nil {
		value.SetString(*decimal)
	}
	return value
}

// rounded takes halves away from zero, so that a correction and its reversal cancel.
func rounded(currency pricing.Currency, amount *big.Rat) string {
	units := currency.Round(new(big.Int).Abs(amount.Num()), amount.Denom())
	if amount.Sign() < 0 {
		units.Neg(units)
	}
	return currency.Format(units)
}

func precise(amount *big.Rat) string {
	text := pricing.Precise(new(big.Int).Abs(amount.Num()), amount.Denom())
	if amount.Sign() < 0 && text != "0" {
		return "-" + text
	}
	return text
}

func isZero(decimal string) bool { return strings.Trim(decimal, "-0.") == "" }

// Apportion rounds amounts, which are not negative, so that they add up to a rounded total.
// One that is nil stays so.
func Apportion(currency pricing.Currency, total string, amounts []*string) []*string {
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(18), nil)
	scaled := make([]*big.Int, len(amounts))
	for i, amount := range amounts {
		value := exact(amount)
		scaled[i] = new(big.Int).Mul(value.Num(), new(big.Int).Quo(scale, value.Denom()))
	}
	whole, shares := exact(&total), make([]*string, len(amounts))
	for i, units := range currency.Apportion(currency.Round(whole.Num(), whole.Denom()), scaled, scale) {
		if amounts[i] != nil {
			shares[i] = new(currency.Format(units))
		}
	}
	return shares
}

func textOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
