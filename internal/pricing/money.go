// Package pricing holds price books and exact money.
//
// An amount is a big.Rat: an hourly price times a number of seconds is seldom a
// finite decimal, and nothing is rounded before the output.
package pricing

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/currency"

	"github.com/gputally/gputally/internal/literal"
)

// Currency is the unit of a price book.
type Currency struct {
	Code     string
	Decimals int // of a rounded amount
}

// DefaultCurrency is the code assumed where none is given.
const DefaultCurrency = "USD"

var currencyName = regexp.MustCompile(`^\pL[\pL\pN _-]{0,15}$`)

// ParseCurrency takes an ISO 4217 code, or a site's own unit such as "credits",
// which gets two decimals.
func ParseCurrency(code string) (Currency, error) {
	if unit, err := currency.ParseISO(code); err == nil {
		decimals, _ := currency.Standard.Rounding(unit)
		return Currency{unit.String(), decimals}, nil
	}
	if !currencyName.MatchString(code) {
		return Currency{}, fmt.Errorf("%.40q is not a currency: use a code such as USD or EUR, or a word such as credits", code)
	}
	return Currency{code, 2}, nil
}

// ParseAmount reads a price such as 2.50 or 2,50.
func ParseAmount(text string) (*big.Rat, error) {
	if strings.ContainsAny(text, "$€£¥₹₩") {
		return nil, fmt.Errorf("%.40q: write the number alone, and give the currency by its code", text)
	}
	amount, err := literal.Typed.Rat([]byte(text))
	if ambiguous := new(literal.AmbiguousError); errors.As(err, &ambiguous) {
		return nil, fmt.Errorf("%q could be %s or %s; write one of those", text, strings.ReplaceAll(text, ",", "."), strings.ReplaceAll(text, ",", ""))
	}
	return amount, err
}

// preciseDecimals is where Precise stops a fraction that never ends.
const preciseDecimals = 18

// Precise spells amount exactly, or to 18 decimals if that takes more.
func Precise(amount *big.Rat) string {
	return strings.TrimSuffix(strings.TrimRight(amount.FloatString(preciseDecimals), "0"), ".")
}

// Price spells a price with at least the currency's decimals.
func (c Currency) Price(amount *big.Rat) string {
	if decimals, exact := amount.FloatPrec(); exact && decimals < c.Decimals {
		return amount.FloatString(c.Decimals)
	}
	return Precise(amount)
}

// Format spells a number of the currency's smallest units.
func (c Currency) Format(units *big.Int) string {
	digits, sign := units.String(), ""
	if units.Sign() < 0 {
		digits, sign = digits[1:], "-"
	}
	if c.Decimals == 0 {
		return sign + digits
	}
	digits = strings.Repeat("0", max(0, c.Decimals+1-len(digits))) + digits
	return sign + digits[:len(digits)-c.Decimals] + "." + digits[len(digits)-c.Decimals:]
}

func (c Currency) unitsPerWhole() *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(c.Decimals)), nil)
}

// Round returns an amount of zero or more in the smallest units, halves going up.
func (c Currency) Round(amount *big.Rat) *big.Int {
	twice := new(big.Int).Mul(amount.Num(), c.unitsPerWhole())
	twice.Lsh(twice, 1).Add(twice, amount.Denom())
	return twice.Quo(twice, new(big.Int).Lsh(amount.Denom(), 1))
}

// Apportion rounds amounts to the smallest unit so that they add up to total.
// Each is rounded down, and the units left go to the largest remainders, the
// earlier amount first among equals.
func (c Currency) Apportion(total *big.Int, amounts []*big.Rat) []*big.Int {
	type remainder struct {
		index    int
		leading  uint64 // the first 64 bits, which settle nearly every comparison
		num, den *big.Int
	}
	perWhole, left := c.unitsPerWhole(), new(big.Int).Set(total)
	units := make([]*big.Int, len(amounts))
	remainders := make([]remainder, 0, len(amounts))
	var scratch, other big.Int
	for i, amount := range amounts {
		rest := new(big.Int)
		units[i], _ = new(big.Int).QuoRem(scratch.Mul(amount.Num(), perWhole), amount.Denom(), rest)
		left.Sub(left, units[i])
		if amount.Sign() > 0 {
			leading := other.Quo(scratch.Lsh(rest, 64), amount.Denom()).Uint64()
			remainders = append(remainders, remainder{i, leading, rest, amount.Denom()})
		}
	}
	slices.SortFunc(remainders, func(a, b remainder) int {
		if a.leading != b.leading {
			return cmp.Compare(b.leading, a.leading)
		}
		return cmp.Or(scratch.Mul(b.num, a.den).Cmp(other.Mul(a.num, b.den)), cmp.Compare(a.index, b.index))
	})

	// A total that is itself a sum of rounded amounts can be a few units beyond
	// what one pass hands out, either way.
	one := big.NewInt(1)
	for i := 0; left.Sign() > 0 && len(remainders) > 0; i++ {
		share := units[remainders[i%len(remainders)].index]
		share.Add(share, one)
		left.Sub(left, one)
	}
	for i := 0; left.Sign() < 0 && total.Sign() >= 0; i++ {
		if share := units[remainders[len(remainders)-1-i%len(remainders)].index]; share.Sign() > 0 {
			share.Sub(share, one)
			left.Add(left, one)
		}
	}
	return units
}
