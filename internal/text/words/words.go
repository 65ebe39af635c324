// Package words builds the small pieces of English that messages share.
package words

import (
	"strconv"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// Count spells "1 job" or "1,200 jobs".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return Group(strconv.Itoa(n)) + " " + noun + "s"
}

// Length spells milliseconds as "40 seconds", "12 minutes", "2.5 hours" or "3 days".
func Length(ms int64) string {
	const second, minute, hour, day = 1000, 60_000, 3_600_000, 86_400_000
	for _, unit := range []struct {
		name       string
		size, from int64
		tenths     bool
	}{{"day", day, 2 * day, true}, {"hour", hour, 100 * minute, true}, {"minute", minute, 100 * second, false}} {
		if tenths := (ms*10 + unit.size/2) / unit.size; ms >= unit.from && unit.tenths && tenths%10 != 0 {
			return strconv.FormatInt(tenths/10, 10) + "." + strconv.FormatInt(tenths%10, 10) + " " + unit.name + "s"
		} else if ms >= unit.from {
			return Count(int((ms+unit.size/2)/unit.size), unit.name)
		}
	}
	return Count(int((ms+second/2)/second), "second")
}

// Group puts commas between the thousands of a decimal string.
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

// List joins items as "a, b and c", naming at most limit of them.
func List(items []string, limit int) string {
	if len(items) > limit {
		return strings.Join(items[:limit], ", ") + " and " + Group(strconv.Itoa(len(items)-limit)) + " more"
	}
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

// Suggest ends a message about an unknown word: it asks whether the nearest of
// the known ones was meant, or else lists them.
func Suggest(unknown string, known []string) string {
	unknown = strings.ToLower(unknown[:min(len(unknown), 64)])
	nearest, least := "", len(unknown)/3+2
	for _, candidate := range known {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(unknown, lower)
		if min(len(unknown), len(lower)) >= 3 && (strings.Contains(unknown, lower) || strings.Contains(lower, unknown)) {
			distance = min(distance, 2)
		}
		if distance < least && distance < len(lower) {
			nearest, least = candidate, distance
		}
	}
	if nearest != "" {
		return "did you mean " + strconv.Quote(nearest) + "?"
	}
	return "use one of " + strings.Join(known, ", ")
}

// Printable makes a user's text safe for a terminal: characters that would move
// the cursor, change colours or reorder the line are spelled out.
func Printable(text string) string {
	unsafe := func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
