package promtext

import (
	"errors"
	"fmt"
	"strings"
)

// scanner reads the tokens of one line.
type scanner struct {
	rest string
	// strict is set for OpenMetrics, which allows no extra spaces, trailing commas or quoted names.
	strict bool
}

// skipBlanks skips spaces and tabs, where the format allows them.
func (s *scanner) skipBlanks() {
	if !s.strict {
		s.rest = strings.TrimLeft(s.rest, " \t")
	}
}

// nextIs reports whether prefix comes next, after any blanks.
func (s *scanner) nextIs(prefix string) bool {
	s.skipBlanks()
	return strings.HasPrefix(s.rest, prefix)
}

// accept consumes prefix if it comes next, and reports whether it did.
func (s *scanner) accept(prefix string) bool {
	if !s.nextIs(prefix) {
		return false
	}
	s.rest = s.rest[len(prefix):]
	return true
}

func (s *scanner) expected(what string) error {
	if s.rest == "" {
		return fmt.Errorf("expected %s, not the end of the line", what)
	}
	return fmt.Errorf("expected %s at %.20q", what, s.rest)
}

// metricName reads the name of a metric, or returns "" if none comes next.
func (s *scanner) metricName() string { return s.name(true) }

// labelName is like metricName, but the name of a label has no colons.
func (s *scanner) labelName() string { return s.name(false) }

func (s *scanner) name(allowColons bool) string {
	s.skipBlanks()
	end := 0
	for ; end < len(s.rest); end++ {
		c := s.rest[end]
		isLetter := (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (c == ':' && allowColons)
		isLaterDigit := c >= '0' && c <= '9' && end > 0
		if !isLetter && !isLaterDigit {
			break
		}
	}
	name := s.rest[:end]
	s.rest = s.rest[end:]
	return name
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n")

// quoted reads a string in double quotes.
func (s *scanner) quoted() (string, error) {
	if !s.accept(`"`) {
		return "", s.expected("a double quote")
	}
	for end := 0; end < len(s.rest); end++ {
		switch s.rest[end] {
		case '\\':
			end++
		case '"':
			text := s.rest[:end]
			s.rest = s.rest[end+1:]
			if strings.Contains(text, `\`) {
				text = unescaper.Replace(text)
			}
			return text, nil
		}
	}
	return "", errors.New("a closing quote is missing")
}

// word reads a space and the word after it. It returns "" at the end of the line, and before an exemplar.
func (s *scanner) word() string {
	s.skipBlanks()
	startsWithOneSpace := strings.HasPrefix(s.rest, " ") && !strings.HasPrefix(s.rest, "  ")
	if s.strict && !startsWithOneSpace {
		return ""
	}
	rest := strings.TrimPrefix(s.rest, " ")
	if rest == "" || rest[0] == '#' {
		return ""
	}
	end := strings.IndexAny(rest, " \t")
	if end < 0 {
		end = len(rest)
	}
	s.rest = rest[end:]
	return rest[:end]
}
