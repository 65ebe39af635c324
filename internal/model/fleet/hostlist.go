package fleet

import (
	"fmt"
	"strconv"
	"strings"
)

// MaxHosts is the most names that one host list may stand for.
const MaxHosts = 100_000

// maxHostName is the longest name that DNS allows.
const maxHostName = 253

// ExpandHosts spells out a host list such as "gpu[01-03,07],rack[1-2]n[1-2]".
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

// SplitList splits text at the commas outside brackets, dropping empty items.
func SplitList(text string) []string {
	var items []string
	depth, start := 0, 0
	for i := 0; i <= len(text); i++ {
		switch {
		case i == len(text) || text[i] == ',' && depth == 0:
			if strings.TrimSpace(text[start:i]) != "" {
				items = append(items, text[start:i])
			}
			start = i + 1
		case text[i] == '[' || text[i] == '(':
			depth++
		case (text[i] == ']' || text[i] == ')') && depth > 0:
			depth--
		}
	}
	return items
}

var errTooManyHosts = fmt.Errorf("it names more than %d hosts", MaxHosts)

func expandPattern(pattern string, room int) ([]string, error) {
	names := []string{""}
	for pattern != "" {
		literal, rest, bracketed := strings.Cut(pattern, "[")
		numbers := []string{""}
		pattern = ""
		if bracketed {
			ranges, after, closed := strings.Cut(rest, "]")
			if !closed {
				return nil, fmt.Errorf("the bracket after %.30q is never closed", literal)
			}
			var err error
			if numbers, err = expandRanges(ranges); err != nil {
				return nil, err
			}
			pattern = after
		}
		if len(names)*len(numbers) > room {
			return nil, errTooManyHosts
		}
		if len(names[0])+len(literal)+len(numbers[0]) > maxHostName {
			return nil, fmt.Errorf("a name is longer than %d bytes", maxHostName)
		}
		longer := make([]string, 0, len(names)*len(numbers))
		for _, name := range names {
			for _, number := range numbers {
				longer = append(longer, name+literal+number)
			}
		}
		names = longer
	}
	return names, nil
}

func expandRanges(ranges string) ([]string, error) {
	var numbers []string
	for item := range strings.SplitSeq(ranges, ",") {
		low, high, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			high = low
		}
		first, errLow := strconv.ParseUint(low, 10, 32)
		last, errHigh := strconv.ParseUint(high, 10, 32)
		if errLow != nil || errHigh != nil || last < first || len(low) > 20 {
			return nil, fmt.Errorf("%.30q is not a range of numbers", item)
		}
		if uint64(len(numbers))+last-first >= MaxHosts {
			return nil, errTooManyHosts
		}
		for n := first; n <= last; n++ {
			digits := strconv.FormatUint(n, 10)
			numbers = append(numbers, strings.Repeat("0", max(0, len(low)-len(digits)))+digits)
		}
	}
	return numbers, nil
}
