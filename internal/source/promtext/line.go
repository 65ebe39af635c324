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

// point is the sample on one line.
type point struct {
	name   string
	labels []sample.Tag // sorted by key
	value  float64
	// time is the timestamp as it was written, or "" if there is none.
	time        string
	hasExemplar bool
}

func (p *point) label(key string) (string, bool) {
	for _, label := range p.labels {
		if label.Key == key {
			return label.Value, true
		}
	}
	return "", false
}

// parsePoint reads a line such as `name{key="value"} 1.5 1767225600000` into p, and reuses the memory of its labels.
func parsePoint(line string, strict bool, p *point) error {
	if !utf8.ValidString(line) {
		return errors.New("the line is not UTF-8")
	}
	s := scanner{rest: line, strict: strict}
	*p = point{name: s.metricName(), labels: p.labels[:0]}
	if p.name != "" && !s.isAtEndOfName() {
		return s.expected("a space or {")
	}
	if s.accept("{") {
		if err := s.labels(p); err != nil {
			return err
		}
	}
	if p.name == "" {
		return fmt.Errorf("expected the name of a metric at %.20q", line)
	}
	if err := s.valueAndTime(p); err != nil {
		return err
	}
	if s.nextIs("#") || s.nextIs(" #") {
		return s.exemplar(p)
	}
	if s.rest != "" {
		return s.expected("the end of the line")
	}
	return nil
}

// isAtEndOfName reports whether the next byte is one that may follow the name of a metric.
func (s *scanner) isAtEndOfName() bool {
	return s.rest == "" || s.rest[0] == ' ' || s.rest[0] == '{' || (s.rest[0] == '\t' && !s.strict)
}

// labels reads from after an opening brace to the closing one.
func (s *scanner) labels(p *point) error {
	for isFirst := true; !s.accept("}"); isFirst = false {
		if !isFirst {
			if !s.accept(",") {
				return s.expected("a comma or }")
			}
			if !s.strict && s.accept("}") {
				break
			}
		}
		if err := s.label(p); err != nil {
			return err
		}
	}
	slices.SortFunc(p.labels, func(a, b sample.Tag) int { return strings.Compare(a.Key, b.Key) })
	for i := 1; i < len(p.labels); i++ {
		if p.labels[i].Key == p.labels[i-1].Key {
			return fmt.Errorf("the label %.80q is there twice", p.labels[i].Key)
		}
	}
	return nil
}

// label reads one item between the braces. Prometheus 3 quotes names that have unusual characters, and then puts the
// metric's own name among the labels: {"gpu.load","host.name"="n1"}.
func (s *scanner) label(p *point) error {
	key := s.labelName()
	if key == "" {
		if s.strict || !s.nextIs(`"`) {
			return s.expected("the name of a label")
		}
		var err error
		key, err = s.quoted()
		if err != nil {
			return err
		}
		if !s.nextIs("=") && p.name == "" {
			p.name = key
			return nil
		}
	}
	if !s.accept("=") {
		return s.expected("= after the label " + strconv.Quote(key))
	}
	value, err := s.quoted()
	if err != nil {
		return fmt.Errorf("label %.80q: %w", key, err)
	}
	p.labels = append(p.labels, sample.Tag{Key: key, Value: value})
	return nil
}

// parseNumber refuses the hexadecimal numbers and underscores that Go's own syntax allows.
func parseNumber(word string) (float64, error) {
	value, err := strconv.ParseFloat(word, 64)
	if err != nil || strings.ContainsAny(word, "xX_") {
		return 0, fmt.Errorf("%.40q is not a number", word)
	}
	return value, nil
}

func (s *scanner) valueAndTime(p *point) error {
	word := s.word()
	if word == "" {
		return s.expected("a space and a value")
	}
	value, err := parseNumber(word)
	if err != nil {
		return err
	}
	p.value = value
	p.time = s.word()
	if p.time == "" {
		return nil
	}
	timestamp, err := parseNumber(p.time)
	if err != nil || math.IsNaN(timestamp) || math.IsInf(timestamp, 0) {
		return fmt.Errorf("%.40q is not a timestamp", p.time)
	}
	return nil
}

const maxExemplarRunes = 128

// exemplar checks the exemplar of a point in OpenMetrics. Exemplars are not stored, so in the other format the rest of
// the line is ignored.
func (s *scanner) exemplar(p *point) error {
	if !s.strict {
		return nil
	}
	p.hasExemplar = true
	if !s.accept(" # {") {
		return s.expected("an exemplar")
	}
	var exemplar point
	if err := s.labels(&exemplar); err != nil {
		return fmt.Errorf("exemplar: %w", err)
	}
	if err := s.valueAndTime(&exemplar); err != nil {
		return fmt.Errorf("exemplar: %w", err)
	}
	if s.rest != "" {
		return s.expected("the end of the line")
	}
	runes := 0
	for _, label := range exemplar.labels {
		runes += len(label.Key) + utf8.RuneCountInString(label.Value)
	}
	if runes > maxExemplarRunes {
		return errors.New("the labels of the exemplar are longer than 128 characters")
	}
	return nil
}
