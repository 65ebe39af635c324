// Package words builds the small pieces of English that messages share: counts, durations, lists and
// "did you mean" suggestions.
package words

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Count spells a number of things, as in "1 job" or "1,200 jobs". The noun's plural must end in a plain "s".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Group(strconv.Itoa(n)) + " " + noun + "s"
}

// The units of Length, in milliseconds.
const (
	second = 1000
	minute = 60 * second
	hour   = 60 * minute
	day    = 24 * hour
)

// Length spells a duration in milliseconds as "40 seconds", "12 minutes", "2.5 hours" or "3 days".
func Length(ms int64) string {
	switch {
	case ms >= 2*day:
		return toTenths(ms, day, "day")
	case ms >= 100*minute:
		return toTenths(ms, hour, "hour")
	case ms >= 100*second:
		return toWhole(ms, minute, "minute")
	default:
		return toWhole(ms, second, "second")
	}
}

// toWhole spells a duration rounded to whole units.
func toWhole(ms, unit int64, unitName string) string {
	return Count(int((ms+unit/2)/unit), unitName)
}

// toTenths spells a duration rounded to tenths of a unit, and leaves out a final ".0".
func toTenths(ms, unit int64, unitName string) string {
	tenths := (ms*10 + unit/2) / unit
	if tenths%10 == 0 {
		return toWhole(ms, unit, unitName)
	}
	return fmt.Sprintf("%d.%d %ss", tenths/10, tenths%10, unitName)
}

// Group puts commas between the thousands of a decimal string: "-1234.5678" becomes "-1,234.5678".
func Group(decimal string) string {
	digits, negative := strings.CutPrefix(decimal, "-")
	whole, fraction, hasFraction := strings.Cut(digits, ".")
	var out strings.Builder
	if negative {
		out.WriteByte('-')
	}
	for i := range len(whole) {
		if i > 0 && (len(whole)-i)%3 == 0 {
			out.WriteByte(',')
		}
		out.WriteByte(whole[i])
	}
	if hasFraction {
		out.WriteString("." + fraction)
	}
	return out.String()
}

// List joins items as "a, b and c". It names at most limit of them and counts the rest: "a, b and 5 more".
func List(items []string, limit int) string {
	if len(items) > limit {
		return strings.Join(items[:limit], ", ") + " and " + Group(strconv.Itoa(len(items)-limit)) + " more"
	}
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	last := len(items) - 1
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Suggest returns the end of a message about an unknown word. It asks whether the nearest known word
// was meant, or lists all the known words if none is near.
func Suggest(unknown string, known []string) string {
	const maxCompared = 64 // bytes; the cost of an edit distance grows with the length
	unknown = strings.ToLower(unknown[:min(len(unknown), maxCompared)])

	nearest := ""
	distanceToBeat := len(unknown)/3 + 2
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := editDistance(unknown, lower)
		// A candidate whose every letter would have to be typed anew is not near, however short it is.
		if distance < distanceToBeat && distance < len(lower) {
			nearest = candidate
			distanceToBeat = distance
		}
	}
	if nearest != "" {
		return "did you mean " + strconv.Quote(nearest) + "?"
	}
	return "use one of " + strings.Join(known, ", ")
}

// editDistance is the Levenshtein distance, except that a word which contains the other, as
// "query_memory" contains "memory", counts as two edits away at most.
func editDistance(a, b string) int {
	const shortestPart = 3
	distance := levenshtein.ComputeDistance(a, b)
	oneContainsOther := strings.Contains(a, b) || strings.Contains(b, a)
	if oneContainsOther && min(len(a), len(b)) >= shortestPart {
		return min(distance, 2)
	}
	return distance
}

// Printable makes a user's text safe for a terminal. Characters that would move the cursor, change
// colours or reorder the line are written as escapes, such as \x1b.
func Printable(text string) string {
	if !strings.ContainsFunc(text, controlsTerminal) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if controlsTerminal(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func controlsTerminal(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}
