package literal

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
)

// Mark is the character between a number's whole part and its fraction.
type Mark byte

// The decimal marks.
const (
	UnknownMark Mark = 0
	Point       Mark = '.'
	Comma       Mark = ','
)

var (
	numberShape = regexp.MustCompile(`^\+?([0-9.,]*[0-9][0-9.,]*)([eE][+-]?[0-9]{1,2})?$`)
	// Groups are of three digits; Indian grouping has twos before the last.
	groupedWhole = regexp.MustCompile(`^[1-9][0-9]{0,2}([.,][0-9]{2,3})*[.,][0-9]{3}$`)
	spacedGroups = regexp.MustCompile(`^[1-9][0-9]{0,2}([ '’_][0-9]{3})+([.,][0-9]*)?$`)
	groupSpaces  = strings.NewReplacer(" ", "", "'", "", "’", "", "_", "")
)

const maxNumberLength = 64

// MarkOf returns the decimal mark that a number proves its writer uses: "0,5"
// and "1.234.567" prove Comma, and "1,234" proves nothing.
func MarkOf(text string) Mark {
	last := strings.LastIndexAny(text, ".,")
	if last < 0 || len(text) > maxNumberLength {
		return UnknownMark
	}
	if spacedGroups.MatchString(text) {
		return Mark(text[last])
	}
	match := numberShape.FindStringSubmatch(text)
	if match == nil {
		return UnknownMark
	}
	digits, mark := match[1], Mark(text[last])
	whole := digits[:strings.LastIndexAny(digits, ".,")]
	switch {
	case strings.IndexByte(whole, byte(mark)) >= 0:
		if groupedWhole.MatchString(digits) && strings.IndexByte(digits, byte(mark.other())) < 0 {
			return mark.other()
		}
		return UnknownMark
	case strings.IndexByte(whole, byte(mark.other())) >= 0:
		if groupedWhole.MatchString(whole) {
			return mark
		}
		return UnknownMark
	case match[2] == "" && groupedWhole.MatchString(digits):
		return UnknownMark
	}
	return mark
}

func (m Mark) other() Mark {
	if m == Point {
		return Comma
	}
	return Point
}

// Numbers reads the numbers of one file.
type Numbers struct {
	// Mark gives the file's decimal mark, if it is known. It is asked only about
	// a number such as "1,234", and told which sign that has. Nil means not known.
	Mark func(seen Mark) Mark
}

// Rat reads a number of zero or more, exactly.
func (n Numbers) Rat(b []byte) (*big.Rat, error) {
	text := Keyword(b)
	mark := MarkOf(text)
	if spacedGroups.MatchString(text) {
		text = groupSpaces.Replace(text)
	}
	if mark == UnknownMark && groupedWhole.MatchString(text) && strings.Count(text, ".")+strings.Count(text, ",") == 1 {
		if n.Mark != nil {
			mark = n.Mark(Mark(text[len(text)-4]))
		}
		if mark == UnknownMark {
			return nil, &AmbiguousError{fmt.Sprintf("%q could have a decimal mark or a thousands separator; say which with --decimal point or --decimal comma", text)}
		}
	}
	if len(text) <= maxNumberLength && numberShape.MatchString(text) && (mark != UnknownMark || !strings.ContainsAny(text, ".,")) {
		plain := strings.ReplaceAll(strings.ReplaceAll(text, string(mark.other()), ""), ",", ".")
		if value, ok := new(big.Rat).SetString(plain); ok {
			return value, nil
		}
	}
	if rest, negative := strings.CutPrefix(text, "-"); negative && numberShape.MatchString(rest) {
		return nil, fmt.Errorf("%.40q is negative", text)
	}
	return nil, fmt.Errorf("%.40q is not a number", text)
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
	if scaled.Quo(scaled, value.Denom()); !scaled.IsInt64() {
		return 0, fmt.Errorf("%.40q is too large", b)
	}
	return scaled.Int64(), nil
}

// shortDecimal is the quick way through "12.5" and "3600.0", which fill files
// written by data frames. One or two decimals cannot be a group of thousands.
func shortDecimal(b []byte, scale int64) (int64, bool) {
	for decimals, unit := 1, int64(10); decimals <= 2 && decimals < len(b); decimals, unit = decimals+1, unit*10 {
		if point := len(b) - decimals - 1; b[point] == '.' {
			whole, okWhole := Digits(b[:point])
			fraction, okFraction := Digits(b[point+1:])
			if okWhole && okFraction && whole < math.MaxInt64/scale-1 && scale < math.MaxInt64/100 {
				return whole*scale + fraction*scale/unit, true
			}
		}
	}
	return 0, false
}

// Counts reads numbers that never have a fraction, so "1,234" and "1.234" are
// both thousands. "3600.000" is still 3600.
var Counts = Numbers{Mark.other}

// Typed reads numbers that a person typed into a flag or a YAML file, where a
// point is always a decimal point.
var Typed = Numbers{func(seen Mark) Mark {
	if seen == Point {
		return Point
	}
	return UnknownMark
}}
