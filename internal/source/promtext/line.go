// Package promtext reads the Prometheus text format, and OpenMetrics 1.0.
package promtext

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gputally/gputally/internal/model/sample"
)

// point is one line of samples.
type point struct {
	name     string
	labels   []sample.Tag
	value    float64
	time     string // as written; "" if there is none
	exemplar bool
}

func (p *point) label(key string) (string, bool) {
	if i := slices.IndexFunc(p.labels, func(t sample.Tag) bool { return t.Key == key }); i >= 0 {
		return p.labels[i].Value, true
	}
	return "", false
}

// scanner reads one line. OpenMetrics is strict about spaces, commas and the
// spelling of numbers, where Prometheus' format is not.
type scanner struct {
	rest   string
	strict bool
}

func (s *scanner) blanks() {
	if !s.strict {
		s.rest = strings.TrimLeft(s.rest, " \t")
	}
}

func (s *scanner) eat(prefix string) (found bool) {
	s.blanks()
	s.rest, found = strings.CutPrefix(s.rest, prefix)
	return found
}

func (s *scanner) expected(what string) error {
	if s.rest == "" {
		return fmt.Errorf("expected %s, not the end of the line", what)
	}
	return fmt.Errorf("expected %s at %.20q", what, s.rest)
}

func (s *scanner) name(colons bool) string {
	s.blanks()
	end := 0
	for ; end < len(s.rest); end++ {
		c := s.rest[end]
		if isStart := c|0x20-'a' < 26 || c == '_' || c == ':' && colons; !isStart && (end == 0 || c-'0' > 9) {
			break
		}
	}
	name := s.rest[:end]
	s.rest = s.rest[end:]
	return name
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n")

func (s *scanner) quoted() (string, error) {
	if !s.eat(`"`) {
		return "", s.expected("a double quote")
	}
	for end := 0; end < len(s.rest); end++ {
		switch s.rest[end] {
		case '\\':
			end++
		case '"':
			text := s.rest[:end]
			if s.rest = s.rest[end+1:]; strings.Contains(text, `\`) {
				text = unescaper.Replace(text)
			}
			return text, nil
		}
	}
	return "", errors.New("a closing quote is missing")
}

// labels reads on from an opening brace. Prometheus 3 puts names that are not
// plain in quotes, the metric's own among the labels.
func (s *scanner) labels(p *point) error {
	for first := true; !s.eat("}"); first = false {
		if !first && !s.eat(",") {
			return s.expected("a comma or }")
		}
		if !first && !s.strict && s.eat("}") {
			break
		}
		var tag sample.Tag
		var err error
		if tag.Key = s.name(false); tag.Key == "" {
			if s.strict || !strings.HasPrefix(s.rest, `"`) {
				return s.expected("the name of a label")
			}
			if tag.Key, err = s.quoted(); err != nil {
				return err
			}
			if s.blanks(); p.name == "" && !strings.HasPrefix(s.rest, "=") {
				p.name = tag.Key
				continue
			}
		}
		if !s.eat("=") {
			return s.expected("= after the label " + strconv.Quote(tag.Key))
		}
		if tag.Value, err = s.quoted(); err != nil {
			return fmt.Errorf("label %.80q: %w", tag.Key, err)
		}
		p.labels = append(p.labels, tag)
	}
	slices.SortFunc(p.labels, func(a, b sample.Tag) int { return strings.Compare(a.Key, b.Key) })
	for i := 1; i < len(p.labels); i++ {
		if p.labels[i].Key == p.labels[i-1].Key {
			return fmt.Errorf("the label %.80q is there twice", p.labels[i].Key)
		}
	}
	return nil
}

// word reads what follows a space, unless that is an exemplar or nothing.
func (s *scanner) word() string {
	if s.blanks(); s.strict && (!strings.HasPrefix(s.rest, " ") || strings.HasPrefix(s.rest, "  ")) {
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

func number(word string) (float64, error) {
	v, err := strconv.ParseFloat(word, 64)
	if err != nil || strings.ContainsAny(word, "xX_") {
		return 0, fmt.Errorf("%.40q is not a number", word)
	}
	return v, nil
}

func (s *scanner) valueAndTime(p *point) (err error) {
	word := s.word()
	if word == "" {
		return s.expected("a space and a value")
	}
	if p.value, err = number(word); err != nil {
		return err
	}
	if p.time = s.word(); p.time != "" {
		if t, err := number(p.time); err != nil || math.IsNaN(t) || math.IsInf(t, 0) {
			return fmt.Errorf("%.40q is not a timestamp", p.time)
		}
	}
	return nil
}

func parsePoint(line string, strict bool, p *point) error {
	s := scanner{line, strict}
	*p = point{name: s.name(true), labels: p.labels[:0]}
	if !utf8.ValidString(line) {
		return errors.New("the line is not UTF-8")
	}
	if s.eat("{") {
		if err := s.labels(p); err != nil {
			return err
		}
	} else if before := line[:len(line)-len(s.rest)]; p.name != "" && s.rest != "" && s.rest[0] != ' ' && strings.HasSuffix(before, p.name) {
		return s.expected("a space or {")
	}
	if p.name == "" {
		return fmt.Errorf("expected the name of a metric at %.20q", line)
	}
	if err := s.valueAndTime(p); err != nil {
		return err
	}
	if s.blanks(); strings.HasPrefix(s.rest, "#") || strings.HasPrefix(s.rest, " #") {
		return s.exemplar(p)
	}
	if s.rest != "" {
		return s.expected("the end of the line")
	}
	return nil
}

const maxExemplarRunes = 128

// exemplar checks one, which is not kept.
func (s *scanner) exemplar(of *point) error {
	if !s.strict {
		return nil
	}
	if of.exemplar = true; !s.eat(" # {") {
		return s.expected("an exemplar")
	}
	var exemplar point
	if err := s.labels(&exemplar); err != nil {
		return fmt.Errorf("exemplar: %w", err)
	}
	if err := s.valueAndTime(&exemplar); err != nil {
		return fmt.Errorf("exemplar: %w", err)
	}
	runes := 0
	for _, label := range exemplar.labels {
		runes += len(label.Key) + utf8.RuneCountInString(label.Value)
	}
	switch {
	case s.rest != "":
		return s.expected("the end of the line")
	case runes > maxExemplarRunes:
		return errors.New("the labels of the exemplar are longer than 128 characters")
	}
	return nil
}
