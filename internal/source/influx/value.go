package influx

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/sample"
)

func (p *Parser) word() string {
	text, start, at := p.text, p.at, p.at
	for at < len(text) && classes[text[at]]&endsNumber == 0 {
		at++
	}
	p.at = at
	return text[start:at]
}

func (p *Parser) value() (sample.Value, error) {
	if p.peek() == '"' {
		return p.quoted()
	}
	word := p.word()
	if word == "" {
		return sample.Value{}, errors.New("it has no value")
	}
	if v, ok := shortDecimal(word); ok {
		return sample.FloatValue(v), nil
	}
	switch word {
	case "t", "T", "true", "True", "TRUE":
		return sample.BoolValue(true), nil
	case "f", "F", "false", "False", "FALSE":
		return sample.BoolValue(false), nil
	}
	value, err := number(word)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return value, fmt.Errorf("%.40s is out of range", word)
	case err != nil:
		return value, fmt.Errorf("%.40q is not a number, a boolean or text in quotes", word)
	}
	return value, nil
}

func number(word string) (sample.Value, error) {
	switch digits := word[:len(word)-1]; {
	case word[0] == '+':
	case word[len(word)-1] == 'i':
		n, err := strconv.ParseInt(digits, 10, 64)
		return sample.IntValue(n), err
	case word[len(word)-1] == 'u':
		n, err := strconv.ParseUint(digits, 10, 64)
		return sample.UintValue(n), err
	case strings.Trim(word, "0123456789+-.eE") == "": // ParseFloat would also take NaN, Inf and hex
		f, err := strconv.ParseFloat(word, 64)
		return sample.FloatValue(f), err
	}
	return sample.Value{}, strconv.ErrSyntax
}

var powersOfTen = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14}

// shortDecimal reads the commonest values. With at most 15 digits both sides of
// the division are exact, so the quotient is the nearest float.
func shortDecimal(word string) (_ float64, ok bool) {
	if len(word) > 15 || word == "." {
		return 0, false
	}
	digits, point := int64(0), -1
	for i := range len(word) {
		switch c := word[i]; {
		case c-'0' <= 9:
			digits = digits*10 + int64(c-'0')
		case c == '.' && point < 0:
			point = i
		default:
			return 0, false
		}
	}
	if point < 0 {
		return float64(digits), true
	}
	return float64(digits) / powersOfTen[len(word)-1-point], true
}

var unescaper = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\n`, "\n", `\r`, "\r", `\t`, "\t")

// quoted reads a string, which may hold line ends. If it is bad, the parser
// stays on the line where it began.
func (p *Parser) quoted() (sample.Value, error) {
	start, escaped := p.at+1, false
	for at := start; at < len(p.text); at++ {
		switch p.text[at] {
		case '\\':
			at, escaped = at+1, true
		case '"':
			text := p.text[start:at]
			if at+1 < len(p.text) && classes[p.text[at+1]]&endsNumber == 0 {
				return sample.Value{}, errors.New("its closing quote is missing, or a quote inside it is not escaped")
			}
			if p.at = at + 1; escaped {
				text = unescaper.Replace(text)
			}
			return sample.TextValue(text), nil
		}
	}
	return sample.Value{}, errOpenString
}
