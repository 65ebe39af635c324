package fleet

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxHosts is the most names that one host list may stand for.
const MaxHosts = 100_000

const (
	// maxHostNameBytes is the longest name that DNS allows.
	maxHostNameBytes = 253
	// maxRangeDigits bounds the width to which the numbers of a range are padded with zeros.
	maxRangeDigits = 20
)

var errTooManyHosts = fmt.Errorf("it names more than %d hosts", MaxHosts)

// ExpandHosts returns the names that a host list in Slurm's notation stands for. For example, "gpu[01-02,07],login"
// stands for gpu01, gpu02, gpu07 and login. A name may have several ranges, as in "rack[1-2]n[1-2]".
func ExpandHosts(list string) ([]string, error) {
	var hosts []string
	for _, pattern := range SplitList(list) {
		names, err := expandPattern(strings.TrimSpace(pattern), MaxHosts-len(hosts))
		if err != nil {
			return nil, fmt.Errorf("host list %.60q: %w", list, err)
		}
		hosts = append(hosts, names...)
	}
	return hosts, nil
}

// SplitList splits text at the commas that are outside brackets and parentheses, and drops blank items.
func SplitList(text string) []string {
	var items []string
	add := func(item string) {
		if strings.TrimSpace(item) != "" {
			items = append(items, item)
		}
	}
	depth := 0
	start := 0
	for i := range len(text) {
		switch text[i] {
		case '[', '(':
			depth++
		case ']', ')':
			depth = max(0, depth-1)
		case ',':
			if depth == 0 {
				add(text[start:i])
				start = i + 1
			}
		}
	}
	add(text[start:])
	return items
}

// expandPattern expands one item of a host list, such as "rack[1-2]n[1-2]", to at most maxNames names.
func expandPattern(pattern string, maxNames int) ([]string, error) {
	names := []string{""}
	for pattern != "" {
		literal, numbers, rest, err := cutSegment(pattern)
		if err != nil {
			return nil, err
		}
		if len(names)*len(numbers) > maxNames {
			return nil, errTooManyHosts
		}
		if len(names[0])+len(literal)+len(numbers[0]) > maxHostNameBytes {
			return nil, fmt.Errorf("a name is longer than %d bytes", maxHostNameBytes)
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+literal+number)
			}
		}
		names = longer
		pattern = rest
	}
	return names, nil
}

// cutSegment cuts a pattern after its first bracket: "rack[1-2]n3" gives "rack", the numbers 1 and 2, and "n3".
// A pattern with no bracket is all literal, and has one empty number.
func cutSegment(pattern string) (literal string, numbers []string, rest string, err error) {
	literal, afterBracket, hasBracket := strings.Cut(pattern, "[")
	if !hasBracket {
		return literal, noNumbers, "", nil
	}
	ranges, rest, isClosed := strings.Cut(afterBracket, "]")
	if !isClosed {
		return "", nil, "", fmt.Errorf("the bracket after %.30q is never closed", literal)
	}
	numbers, err = expandRanges(ranges)
	return literal, numbers, rest, err
}

var noNumbers = []string{""}

// expandRanges expands what is between brackets: "08-10,12" gives 08, 09, 10 and 12.
func expandRanges(ranges string) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(ranges, ",") {
		low, high, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			high = low
		}
		first, errLow := strconv.ParseUint(low, 10, 32)
		last, errHigh := strconv.ParseUint(high, 10, 32)
		if errLow != nil || errHigh != nil || last < first || len(low) > maxRangeDigits {
			return nil, fmt.Errorf("%.30q is not a range of numbers", item)
		}
		if uint64(len(numbers))+last-first >= MaxHosts {
			return nil, errTooManyHosts
		}
		for n := first; n <= last; n++ {
			digits := strconv.FormatUint(n, 10)
			padding := strings.Repeat("0", max(0, len(low)-len(digits)))
			numbers = append(numbers, padding+digits)
		}
	}
	return numbers, nil
}
