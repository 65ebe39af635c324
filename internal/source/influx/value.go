package influx

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// value reads the value of a field.
func (p *Parser) value() (sample.Value, error) {
	if p.peek() == '"' {
		return p.quoted()
	}
	if value, length := shortNumber(p.text[p.at:]); length > 0 {
		p.at += length
		return value, nil
	}
	word := p.word()
	switch word {
	case "":
		return sample.Value{}, errors.New("it has no value")
	case "t", "T", "true", "True", "TRUE":
		return sample.BoolValue(true), nil
	case "f", "F", "false", "False", "FALSE":
		return sample.BoolValue(false), nil
	}
	value, err := parseNumber(word)
	if errors.Is(err, strconv.ErrRange) {
		return value, fmt.Errorf("%.40s is out of range", word)
	}
	if err != nil {
		return value, fmt.Errorf("%.40q is not a number, a boolean or text in quotes", word)
	}
	return value, nil
}

// parseNumber reads a float, an integer such as "5i", or an unsigned integer such as "5u".
func parseNumber(word string) (sample.Value, error) {
	if word[0] == '+' {
		return sample.Value{}, strconv.ErrSyntax
	}
	if digits, ok := strings.CutSuffix(word, "i"); ok {
		n, err := strconv.ParseInt(digits, 10, 64)
		return sample.IntValue(n), err
	}
	if digits, ok := strings.CutSuffix(word, "u"); ok {
		n, err := strconv.ParseUint(digits, 10, 64)
		return sample.UintValue(n), err
	}
	// ParseFloat would also take NaN, Inf and hexadecimal numbers, which line protocol lacks.
	if strings.Trim(word, "0123456789+-.eE") != "" {
		return sample.Value{}, strconv.ErrSyntax
	}
	f, err := strconv.ParseFloat(word, 64)
	return sample.FloatValue(f), err
}

// maxShortLength keeps both sides of the division in shortNumber exact, so that the quotient is the nearest float.
const maxShortLength = 15

var powersOfTen = [maxShortLength]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14}

// shortNumber is the fast path for the commonest values, such as "97", "97.5" and "1024i". It reads one from the start
// of text, and returns a length of 0 for anything else.
func shortNumber(text string) (value sample.Value, length int) {
	var digits int64
	pointAt := -1
	for ; length < min(len(text), maxShortLength); length++ {
		c := text[length]
		if c >= '0' && c <= '9' {
			digits = digits*10 + int64(c-'0')
			continue
		}
		if c != '.' || pointAt >= 0 || length == 0 {
			break
		}
		pointAt = length
	}
	hasPoint := pointAt >= 0
	switch {
	case length == 0 || length+1 >= len(text): // the cases below look at two more bytes
		return sample.Value{}, 0
	case text[length] == 'i' && !hasPoint && endsValue.has(text[length+1]):
		return sample.IntValue(digits), length + 1
	case !endsValue.has(text[length]):
		return sample.Value{}, 0
	case !hasPoint:
		return sample.FloatValue(float64(digits)), length
	}
	decimals := length - pointAt - 1
	return sample.FloatValue(float64(digits) / powersOfTen[decimals]), length
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t")

// quoted reads a string, which may hold line ends. If the string is bad, the parser stays at its opening quote, so that
// only the line on which it began is lost.
func (p *Parser) quoted() (sample.Value, error) {
	start := p.at + 1
	hasEscapes := false
	for at := start; at < len(p.text); at++ {
		switch p.text[at] {
		case '\\':
			hasEscapes = true
			at++
		case '"':
			if at+1 < len(p.text) && !endsValue.has(p.text[at+1]) {
				return sample.Value{}, errors.New("its closing quote is missing, or a quote inside it is not escaped")
			}
			p.at = at + 1
			text := p.text[start:at]
			if hasEscapes {
				text = unescaper.Replace(text)
			}
			return sample.TextValue(text), nil
		}
	}
	return sample.Value{}, errOpenString
}
