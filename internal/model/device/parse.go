package device

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// noValuePattern matches the ways in which tools say that they have no value, including with nothing at all.
var noValuePattern = regexp.MustCompile(`(?i)^(` + strings.Join([]string{
	`\[.*\]`, // such as [N/A] or [Not Supported]
	`#?n/?a`,
	`none|null|nan|-`,
	`unknown( error)?`,
	`not (supported|available|found)`,
	`requested functionality.*`,
	`gpu (is lost|requires reset)`,
	`insufficient permissions`,
	`err!?`,
}, "|") + `)?$`)

const noBreakSpace = "\u00a0"

// ParseText returns a trimmed copy of text that a tool printed. It returns nil if the text only says that there is no
// value, as "N/A" and "[Not Supported]" do.
func ParseText(text string) *string {
	text = strings.TrimSpace(strings.ReplaceAll(text, noBreakSpace, " "))
	if noValuePattern.MatchString(text) {
		return nil
	}
	return new(strings.Clone(text))
}

// ParseCount parses a whole number of zero or more, such as "3" or "3.0". It returns nil for anything else, and for
// the huge numbers by which drivers mean "none".
func ParseCount(text string) *int {
	n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimSpace(text), ".0"))
	if err != nil || n < 0 || n >= math.MaxInt32 {
		return nil
	}
	return &n
}

// ParseEnabled parses "Enabled" or "Disabled". It returns nil for anything else.
func ParseEnabled(text string) *bool {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "enabled":
		return new(true)
	case "disabled":
		return new(false)
	}
	return nil
}

var pciPattern = regexp.MustCompile(`(?i)^(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2})(\.[0-7])?$`)

// ParsePCI returns a ParsePCI address in the form that Xid messages use, so that the two can be matched. For example,
// 00000000:9B:00.0 becomes 0000:9b:00. It returns nil for text that is not an address.
func ParsePCI(text string) *string {
	match := pciPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return nil
	}
	domain, _ := strconv.ParseUint(cmp.Or(match[1], "0"), 16, 64) // the pattern has checked it
	busAndDevice := strings.ToLower(match[2])
	return new(fmt.Sprintf("%04x:%s", domain, busAndDevice))
}

const (
	kibibyte = 1 << 10
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

// unitFactors converts each unit, in lower case, to the unit that Readings uses for that kind of quantity. GPU tools
// mean powers of two by KB, MB and GB.
var unitFactors = map[string]float64{
	"":      1,
	"%":     1,
	"ratio": 100,
	"c":     1,
	"°c":    1,
	"w":     1,
	"mw":    1e-3,
	"j":     1,
	"mj":    1e-3,
	"mhz":   1,
	"b":     1,
	"kib":   kibibyte,
	"kb":    kibibyte,
	"kb/s":  kibibyte,
	"mib":   mebibyte,
	"mb":    mebibyte,
	"mb/s":  mebibyte,
	"gib":   gibibyte,
	"gb":    gibibyte,
}

// ConvertUnit converts a value from a unit such as "MiB" or "mW" to the unit that Readings uses, such as bytes or watts.
// It reports false if it does not know the unit.
func ConvertUnit(value float64, unit string) (scaled float64, ok bool) {
	factor, ok := unitFactors[strings.ToLower(unit)]
	scaled = value * factor
	isPowerOfTwo := factor == 1 || factor >= kibibyte
	if isPowerOfTwo {
		return scaled, ok // the product is exact
	}
	// Round to 15 digits, so that a ratio of 0.99563 becomes 99.563 and not the float next to that.
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(scaled, 'g', 15, 64), 64)
	return rounded, ok
}

// quantityPattern matches a number and an optional unit, possibly in parentheses.
var quantityPattern = regexp.MustCompile(`^\(?([-+]?[0-9.]+(?:[eE][-+]?\d+)?)[\s\x{a0}]*([^\s\d()]*)\)?$`)

// ParseQuantity parses text such as "312.50 W", and converts it as ConvertUnit does. A bare number is in defaultUnit, and
// "Yes" and "No" are 1 and 0. It returns NaN if the text says that there is no value, and also with any error.
func ParseQuantity(text, defaultUnit string) (float64, error) {
	trimmed := ParseText(text)
	if trimmed == nil {
		return math.NaN(), nil
	}
	switch strings.ToLower(*trimmed) {
	case "yes":
		return 1, nil
	case "no":
		return 0, nil
	}
	if match := quantityPattern.FindStringSubmatch(*trimmed); match != nil {
		number, err := strconv.ParseFloat(match[1], 64)
		value, isKnownUnit := ConvertUnit(number, cmp.Or(match[2], defaultUnit))
		if err == nil && isKnownUnit {
			return value, nil
		}
	}
	return math.NaN(), fmt.Errorf("%.40q is not a number with a unit that gputally knows", text)
}
