package sample

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxNameBytes = 256
	nameRule     = "a name must be 1 to 256 bytes of UTF-8 with no control characters"
)

// isValidName reports whether a table or a column may have a name.
func isValidName(name string) bool {
	return name != "" &&
		len(name) <= maxNameBytes &&
		utf8.ValidString(name) &&
		!strings.ContainsFunc(name, unicode.IsControl)
}

// FoldSQL returns the form in which SQL compares names. Only ASCII letters are put in lower case.
func FoldSQL(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'A' && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// SQLNames is a set of the SQL names that are in use, as FoldSQL returns them. Writers can tell "Power" from "power",
// but SQL cannot, so the second to arrive needs another name.
type SQLNames map[string]bool

// reservedNames returns a set with names that are folded already.
func reservedNames(folded ...string) SQLNames {
	names := SQLNames{}
	for _, name := range folded {
		names[name] = true
	}
	return names
}

// Claim adds a name to the set and returns it. If it is in use, Claim tries name_1, name_2 and so on. The result
// must also be free with each of the suffixes, and is claimed with those too.
func (n SQLNames) Claim(name string, suffixes ...string) string {
	suffixes = append([]string{""}, suffixes...)
	candidate := name
	for i := 1; n.hasAny(candidate, suffixes); i++ {
		candidate = name + "_" + strconv.Itoa(i)
	}
	for _, suffix := range suffixes {
		n[FoldSQL(candidate+suffix)] = true
	}
	return candidate
}

func (n SQLNames) hasAny(name string, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return n[FoldSQL(name+suffix)] })
}
