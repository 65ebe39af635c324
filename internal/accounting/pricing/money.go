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

// Currency is the unit of a price book. Rounded amounts are counted in its minor units, such as cents.
type Currency struct {
	Code     string
	Decimals int // of a rounded amount
}

// DefaultCurrency is the code that is assumed where none is given.
const DefaultCurrency = "USD"

var customCurrency = regexp.MustCompile(`^\pL[\pL\pN _-]{0,15}$`)

// ParseCurrency takes an ISO 4217 code, or a site's own unit such as "credits", which gets two decimals.
func ParseCurrency(code string) (Currency, error) {
	if unit, err := currency.ParseISO(code); err == nil {
		decimals, _ := currency.Standard.Rounding(unit)
		return Currency{Code: unit.String(), Decimals: decimals}, nil
	}
	if !customCurrency.MatchString(code) {
		return Currency{}, fmt.Errorf(
			"%.40q is not a currency: use a code such as USD or EUR, or a word such as credits", code)
	}
	return Currency{Code: code, Decimals: 2}, nil
}

// ParseAmount reads a price such as 2.50 or 2,50. It refuses one that has two readings, such as 1,500.
func ParseAmount(text string) (*big.Rat, error) {
	if strings.ContainsAny(text, "$€£¥₹₩") {
		return nil, fmt.Errorf("%.40q: write the number alone, and give the currency by its code", text)
	}
	amount, err := literal.Typed.Rat([]byte(text))
	if literal.IsAmbiguous(err) {
		withDecimalComma := strings.ReplaceAll(text, ",", ".")
		withThousands := strings.ReplaceAll(text, ",", "")
		return nil, fmt.Errorf("%q could be %s or %s; write one of those", text, withDecimalComma, withThousands)
	}
	return amount, err
}

// preciseUnits is where Precise cuts off a fraction that never ends.
var preciseUnits = Currency{Decimals: 18}

// Precise spells num/den exactly, or rounded to 18 decimals if it has more. It writes no trailing zeros.
func Precise(num, den *big.Int) string {
	text := preciseUnits.Format(preciseUnits.Round(num, den))
	return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
}

// Price spells a price with at least the currency's decimals: in dollars, "2.50" and "0.0125".
func (c Currency) Price(amount *big.Rat) string {
	if decimals, exact := amount.FloatPrec(); exact && decimals < c.Decimals {
		return amount.FloatString(c.Decimals)
	}
	return Precise(amount.Num(), amount.Denom())
}

// Format spells a number of minor units: in dollars, 5 is "0.05".
func (c Currency) Format(units *big.Int) string {
	digits, negative := strings.CutPrefix(units.String(), "-")
	sign := ""
	if negative {
		sign = "-"
	}
	if c.Decimals == 0 {
		return sign + digits
	}
	leadingZeros := max(0, c.Decimals+1-len(digits))
	digits = strings.Repeat("0", leadingZeros) + digits
	point := len(digits) - c.Decimals
	return sign + digits[:point] + "." + digits[point:]
}

func (c Currency) unitsPerWhole() *big.Int {
	units := int64(1)
	for range c.Decimals {
		units *= 10
	}
	return big.NewInt(units)
}

// Round returns num/den, which must not be negative, in minor units. Halves are rounded up.
func (c Currency) Round(num, den *big.Int) *big.Int {
	units := new(big.Int).Mul(num, c.unitsPerWhole())
	remainder := new(big.Int)
	units.QuoRem(units, den, remainder)
	twiceRemainder := remainder.Lsh(remainder, 1)
	if twiceRemainder.Cmp(den) >= 0 {
		units.Add(units, big.NewInt(1))
	}
	return units
}

// roundedDown names one of the amounts to apportion, with the remainder that rounding it down dropped.
type roundedDown struct {
	index     int
	remainder *big.Int
}

// Apportion rounds the amounts nums[i]/den to minor units so that they add up to total, by the largest
// remainder method. Each amount is rounded down, and the units that are left go to the amounts with the
// largest remainders, the earlier one first among equals. Three thirds of 1.00 are 0.34, 0.33 and 0.33.
// An amount of zero stays zero.
func (c Currency) Apportion(total *big.Int, nums []*big.Int, den *big.Int) []*big.Int {
	unitsPerWhole := c.unitsPerWhole()
	left := new(big.Int).Set(total)
	units := make([]*big.Int, len(nums))
	ranking := make([]roundedDown, 0, len(nums))
	var scaled big.Int
	for i, num := range nums {
		scaled.Mul(num, unitsPerWhole)
		quotient, remainder := new(big.Int).QuoRem(&scaled, den, new(big.Int))
		units[i] = quotient
		left.Sub(left, quotient)
		if num.Sign() > 0 {
			ranking = append(ranking, roundedDown{index: i, remainder: remainder})
		}
	}
	slices.SortFunc(ranking, func(a, b roundedDown) int {
		return cmp.Or(b.remainder.Cmp(a.remainder), cmp.Compare(a.index, b.index))
	})

	// A total that is itself a sum of rounded amounts can be a few units off, either way. So it may take
	// more than one round to hand out what is left, and units may have to be taken back, from the
	// smallest remainders first.
	one := big.NewInt(1)
	for i := 0; left.Sign() > 0 && len(ranking) > 0; i++ {
		share := units[ranking[i%len(ranking)].index]
		share.Add(share, one)
		left.Sub(left, one)
	}
	for i := 0; left.Sign() < 0 && total.Sign() >= 0; i++ {
		fromEnd := len(ranking) - 1 - i%len(ranking)
		share := units[ranking[fromEnd].index]
		if share.Sign() > 0 {
			share.Sub(share, one)
			left.Add(left, one)
		}
	}
	return units
}
