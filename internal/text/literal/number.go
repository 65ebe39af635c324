package literal

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
)

// Mark is a decimal mark: the character between a number's whole part and its fraction.
type Mark byte

// The decimal marks.
const (
	UnknownMark Mark = 0
	Point       Mark = '.'
	Comma       Mark = ','
)

// other returns the sign that separates thousands for a writer whose decimal mark is m.
func (m Mark) other() Mark {
	if m == Point {
		return Comma
	}
	return Point
}

func (m Mark) isIn(text string) bool { return strings.IndexByte(text, byte(m)) >= 0 }

var (
	// numberShape matches digits with any points and commas, and then an optional exponent.
	numberShape = regexp.MustCompile(`^\+?([0-9.,]*[0-9][0-9.,]*)([eE][+-]?[0-9]{1,2})?$`)
	// groupedWhole matches a whole number with thousands separators. Its groups have three digits, except that Indian
	// grouping has two in all but the last: 12,34,567.
	groupedWhole = regexp.MustCompile(`^[1-9][0-9]{0,2}([.,][0-9]{2,3})*[.,][0-9]{3}$`)
	// spacedGroups matches a number whose thousands separator cannot be a decimal mark, such as "1 234,5".
	spacedGroups = regexp.MustCompile(`^[1-9][0-9]{0,2}([ '’_][0-9]{3})+([.,][0-9]*)?$`)
	dropSpacers  = strings.NewReplacer(" ", "", "'", "", "’", "", "_", "")
)

const maxNumberLength = 64

// MarkOf returns the decimal mark that a number proves its writer uses. For example, "0,5" and "1.234.567" prove
// Comma, and "1,234" proves nothing.
func MarkOf(text string) Mark {
	lastAt := strings.LastIndexAny(text, ".,")
	if lastAt < 0 || len(text) > maxNumberLength {
		return UnknownMark
	}
	last := Mark(text[lastAt])
	if spacedGroups.MatchString(text) {
		return last
	}
	match := numberShape.FindStringSubmatch(text)
	if match == nil {
		return UnknownMark
	}
	digits, exponent := match[1], match[2]
	beforeLast := digits[:strings.LastIndexAny(digits, ".,")]
	switch {
	case last.isIn(beforeLast):
		// A sign that comes twice can only separate thousands, as in 1.234.567.
		if groupedWhole.MatchString(digits) && !last.other().isIn(digits) {
			return last.other()
		}
		return UnknownMark
	case last.other().isIn(beforeLast):
		// Of two different signs the last is the decimal mark, as in 1.234,5.
		if groupedWhole.MatchString(beforeLast) {
			return last
		}
		return UnknownMark
	case exponent == "" && groupedWhole.MatchString(digits):
		return UnknownMark
	}
	return last
}

// Numbers reads the numbers of one file.
type Numbers struct {
	// Mark returns the file's decimal mark, or UnknownMark. It is called only for a number with two readings, such as
	// "1,234", and is given the sign that this number has. It may be nil.
	Mark func(seen Mark) Mark
}

// Counts reads numbers that never have a fraction, so "1,234" and "1.234" are both thousands. "3600.000" is still 3600.
var Counts = Numbers{Mark: Mark.other}

// Typed reads numbers that a person typed into a flag or a YAML file, where a point is always a decimal point.
var Typed = Numbers{Mark: func(seen Mark) Mark {
	if seen == Point {
		return Point
	}
	return UnknownMark
}}

// Rat reads a number of zero or more, exactly.
func (n Numbers) Rat(b []byte) (*big.Rat, error) {
	text := Keyword(b)
	mark := MarkOf(text)
	if spacedGroups.MatchString(text) {
		text = dropSpacers.Replace(text)
	}
	if mark == UnknownMark && hasTwoReadings(text) {
		if n.Mark != nil {
			seen := Mark(text[len(text)-len(",234")])
			mark = n.Mark(seen)
		}
		if mark == UnknownMark {
			return nil, ambiguousf("%q could have a decimal mark or a thousands separator; "+
				"say which with --decimal point or --decimal comma", text)
		}
	}
	if value, ok := parseWithMark(text, mark); ok {
		return value, nil
	}
	if strings.HasPrefix(text, "-") && numberShape.MatchString(text[1:]) {
		return nil, fmt.Errorf("%.40q is negative", text)
	}
	return nil, fmt.Errorf("%.40q is not a number", text)
}

// hasTwoReadings reports whether a number has a single sign with three digits after it, such as "1,234".
func hasTwoReadings(text string) bool {
	return groupedWhole.MatchString(text) && strings.Count(text, ".")+strings.Count(text, ",") == 1
}

// parseWithMark reads a number whose decimal mark is known, or that needs none.
func parseWithMark(text string, mark Mark) (*big.Rat, bool) {
	if len(text) > maxNumberLength || !numberShape.MatchString(text) {
		return nil, false
	}
	if mark == UnknownMark && strings.ContainsAny(text, ".,") {
		return nil, false
	}
	ungrouped := strings.ReplaceAll(text, string(mark.other()), "")
	return new(big.Rat).SetString(strings.ReplaceAll(ungrouped, ",", "."))
}

// Scaled reads a number of zero or more and multiplies it by scale, rounding down.
func (n Numbers) Scaled(b []byte, scale int64) (int64, error) {
	if whole, ok := Digits(b); ok && whole <= math.MaxInt64/scale {
		return whole * scale, nil
	}
	if value, ok := shortDecimal(b, scale); ok {
		return value, nil
	}
	value, err := n.Rat(b)
	if err != nil {
		return 0, err
	}
	scaled := new(big.Int).Mul(value.Num(), big.NewInt(scale))
	scaled.Quo(scaled, value.Denom())
	if !scaled.IsInt64() {
		return 0, fmt.Errorf("%.40q is too large", b)
	}
	return scaled.Int64(), nil
}

// shortDecimal is the fast path for numbers such as "12.5" and "3600.0", which fill the files that data frames write.
// One or two digits after a point cannot be a group of thousands.
func shortDecimal(b []byte, scale int64) (int64, bool) {
	var point int
	var denominator int64
	switch {
	case len(b) >= 2 && b[len(b)-2] == '.':
		point = len(b) - 2
		denominator = 10
	case len(b) >= 3 && b[len(b)-3] == '.':
		point = len(b) - 3
		denominator = 100
	default:
		return 0, false
	}
	whole, isWhole := Digits(b[:point])
	fraction, isFraction := Digits(b[point+1:])
	mayOverflow := whole >= math.MaxInt64/scale-1 || scale >= math.MaxInt64/100
	if !isWhole || !isFraction || mayOverflow {
		return 0, false
	}
	return whole*scale + fraction*scale/denominator, true
}
