package export

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/text/words"
)

// clock shortens an RFC 3339 time, whose zone is shown elsewhere.
func clock(text string) string {
	t, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return text
	}
	return strings.TrimSuffix(t.Format(time.DateTime), " 00:00:00")
}

func orElse(text *string, otherwise string) string {
	if text == nil {
		return otherwise
	}
	return *text
}

func money(amount *string, otherwise string) string {
	if amount == nil {
		return otherwise
	}
	return words.Group(*amount)
}

// inHours spells GPU-seconds as GPU-hours, rounded to some decimals.
func inHours(seconds string, decimals int) string {
	if magnitude, negative := strings.CutPrefix(seconds, "-"); negative {
		return "-" + inHours(magnitude, decimals)
	} else if seconds == "" {
		return ""
	}
	whole, fraction, _ := strings.Cut(seconds, ".")
	nanoseconds, ok := new(big.Int).SetString(whole+(fraction + "000000000")[:9], 10)
	if !ok {
		return seconds
	}
	rounded := pricing.Currency{Decimals: decimals}
	return rounded.Format(rounded.Round(nanoseconds, big.NewInt(3600e9)))
}

// hours spells GPU-seconds as GPU-hours, and never some time as none.
func hours(seconds string) string {
	text := inHours(seconds, 2)
	if text == "0.00" && seconds != "0" {
		return "<0.01"
	}
	return words.Group(text)
}

// kilowattHours keeps three decimals of little, and none of much.
func kilowattHours(decimal string) string {
	value, ok := new(big.Rat).SetString(decimal)
	if !ok {
		return decimal
	} else if value.Cmp(big.NewRat(100, 1)) >= 0 {
		return words.Group(value.FloatString(0)) + " kWh"
	}
	return value.FloatString(3) + " kWh"
}

// approximate is for the lengths of bars, never for figures.
func approximate(seconds string) float64 {
	value, _ := strconv.ParseFloat(seconds, 64)
	return value
}

func ratio(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

// span spells a wait in its two largest units.
func span(seconds *string) string {
	if seconds == nil {
		return "-"
	}
	switch s := int64(approximate(*seconds) + 0.5); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%dd%02dh", s/86400, s/3600%24)
	}
}
