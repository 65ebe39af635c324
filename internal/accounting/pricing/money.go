// Package pricing holds price books and exact money.
//
// Money is a fraction of big integers: an hourly price times a number of seconds
// is seldom a finite decimal, and nothing is rounded before the output.
package pricing

import (
	"cmp"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/currency"

	"github.com/gputally/gputally/internal/text/literal"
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
	if literal.IsAmbiguous(err) {
		return nil, fmt.Errorf("%q could be %s or %s; write one of those", text, strings.ReplaceAll(text, ",", "."), strings.ReplaceAll(text, ",", ""))
	}
	return amount, err
}

// preciseDecimals is where Precise stops a fraction that never ends.
const preciseDecimals = 18

var preciseUnits = Currency{Decimals: preciseDecimals}

// Precise spells num/den exactly, or to 18 decimals if that takes more.
func Precise(num, den *big.Int) string {
	return strings.TrimSuffix(strings.TrimRight(preciseUnits.Format(preciseUnits.Round(num, den)), "0"), ".")
}

// Price spells a price with at least the currency's decimals.
func (c Currency) Price(amount *big.Rat) string {
	if decimals, exact := amount.FloatPrec(); exact && decimals < c.Decimals {
		return amount.FloatString(c.Decimals)
	}
	return Precise(amount.Num(), amount.Denom())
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
	units := int64(1)
	for range c.Decimals {
		units *= 10
	}
	return big.NewInt(units)
}

// Round returns num/den, which is not negative, in the smallest units. Halves go up.
func (c Currency) Round(num, den *big.Int) *big.Int {
	units, rest := new(big.Int).Mul(num, c.unitsPerWhole()), new(big.Int)
	if units.QuoRem(units, den, rest); rest.Lsh(rest, 1).Cmp(den) >= 0 {
		units.Add(units, big.NewInt(1))
	}
	return units
}

// Apportion rounds the amounts nums[i]/den to the smallest unit so that they add
// up to total. Each is rounded down, and the units left go to the largest
// remainders, the earlier amount first among equals.
func (c Currency) Apportion(total *big.Int, nums []*big.Int, den *big.Int) []*big.Int {
	type remainder struct {
		index int
		rest  *big.Int
	}
	perWhole, left := c.unitsPerWhole(), new(big.Int).Set(total)
	units := make([]*big.Int, len(nums))
	remainders := make([]remainder, 0, len(nums))
	var scaled big.Int
	for i, num := range nums {
		var rest *big.Int
		units[i], rest = new(big.Int).QuoRem(scaled.Mul(num, perWhole), den, new(big.Int))
		if left.Sub(left, units[i]); num.Sign() > 0 {
			remainders = append(remainders, remainder{i, rest})
		}
	}
	slices.SortFunc(remainders, func(a, b remainder) int { return cmp.Or(b.rest.Cmp(a.rest), a.index-b.index) })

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
