package influx

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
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
	if value, length := shortNumber(p.text[p.at:]); length > 0 {
		p.at += length
		return value, nil
	}
	word := p.word()
	if word == "" {
		return sample.Value{}, errors.New("it has no value")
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

// shortNumber reads the commonest values from the start of text, or returns no length. With at
// most 15 digits both sides of the division are exact, so the quotient is the nearest float.
func shortNumber(text string) (_ sample.Value, length int) {
	digits, point := int64(0), -1
	for ; length < min(len(text), 15); length++ {
		if c := text[length]; c-'0' <= 9 {
			digits = digits*10 + int64(c-'0')
		} else if c == '.' && point < 0 && length > 0 {
			point = length
		} else {
			break
		}
	}
	switch {
	case length == 0 || length+1 >= len(text):
		return sample.Value{}, 0
	case text[length] == 'i' && point < 0 && classes[text[length+1]]&endsNumber != 0:
		return sample.IntValue(digits), length + 1
	case classes[text[length]]&endsNumber == 0:
		return sample.Value{}, 0
	case point < 0:
		return sample.FloatValue(float64(digits)), length
	}
	return sample.FloatValue(float64(digits) / powersOfTen[length-1-point]), length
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
