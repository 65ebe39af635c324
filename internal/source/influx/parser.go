// Package influx reads Influx line protocol.
package influx

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/gputally/gputally/internal/model/sample"
)

// Parser reads lines into rows whose strings point into the input, unless they
// had escapes. A bad line spoils only itself.
type Parser struct {
	// Unit is that of the timestamps, in nanoseconds; 0 tells it from their size.
	Unit int64
	// DefaultTime is for lines that have none, which Untimed counts.
	DefaultTime int64
	Untimed     int

	lines int // that are behind us
	timed int
	text  string
	at    int
	row   sample.Row
	// keys are those that the last line had in each place, as it spelt them and with their =.
	keys []string
}

// errOpenString marks a string whose closing quote may be in text still to come,
// or may be missing, so that the next quote found belongs to another line.
var errOpenString = errors.New("its closing quote is missing")

// Parse reads all of text.
func (p *Parser) Parse(text string, sink sample.Sink) error {
	_, err := p.ParsePart(text, true, sink)
	return err
}

// ParsePart reads text, which ends with a whole line. Unless it is the last, it
// may stop before a string that runs on; it returns what it did not read.
func (p *Parser) ParsePart(text string, last bool, sink sample.Sink) (rest string, err error) {
	for p.text, p.at, p.keys = text, 0, p.keys[:0]; p.at < len(text); {
		start := p.at
		bad := p.record()
		if bad != nil && errors.Is(bad, errOpenString) && !last && len(text)-start <= sample.MaxRowBytes {
			return text[start:], nil
		}
		p.skipLine()
		p.row.Line = p.lines + 1
		p.lines += strings.Count(text[start:p.at], "\n")
		switch ambiguous, isAmbiguous := errors.AsType[*AmbiguousTime](bad); {
		case isAmbiguous:
			ambiguous.Line = p.row.Line
			return "", ambiguous
		case p.at-start > sample.MaxRowBytes:
			sink.Reject(sample.Rejectf(p.row.Line, sample.TooLong, "the line is longer than 1 MiB"))
		case bad != nil && errors.As(bad, new(timeError)):
			sink.Reject(sample.Rejectf(p.row.Line, sample.BadTime, "%v", bad))
		case bad != nil:
			sink.Reject(sample.Rejectf(p.row.Line, sample.BadSyntax, "%v", bad))
		case p.row.Table == "":
		case !utf8.ValidString(text[start:p.at]):
			sink.Reject(sample.Rejectf(p.row.Line, sample.BadSyntax, "the line is not UTF-8"))
		default:
			if err := sink.Add(&p.row); err != nil {
				return "", err
			}
		}
	}
	return "", nil
}

func (p *Parser) skipLine() {
	if end := strings.IndexByte(p.text[p.at:], '\n'); end >= 0 {
		p.at += end + 1
	} else {
		p.at = len(p.text)
	}
}

// peek returns the next byte, or a line end if there is none.
func (p *Parser) peek() byte {
	if p.at < len(p.text) {
		return p.text[p.at]
	}
	return '\n'
}

func (p *Parser) skipBlanks() {
	for c := p.peek(); c == ' ' || c == '\t' || c == '\r'; c = p.peek() {
		p.at++
	}
}

func (p *Parser) found() string {
	if c := p.peek(); c != '\n' && c != '\r' {
		return fmt.Sprintf("%q", rune(c))
	}
	return "the end of the line"
}

// record reads up to the end of a line. A blank one or a comment leaves the row
// with no table.
func (p *Parser) record() error {
	row := &p.row
	row.Table, row.Tags, row.Fields = "", row.Tags[:0], row.Fields[:0]
	if p.skipBlanks(); p.peek() == '\n' || p.peek() == '#' {
		return nil
	}
	if row.Table = p.name(endsMeasurement); row.Table == "" {
		return fmt.Errorf("expected a measurement, not %s", p.found())
	}
	for p.peek() == ',' && !p.overfull() {
		p.at++
		key, err := p.key("tag")
		if err != nil {
			return err
		}
		value := p.name(endsKey)
		if c := p.peek(); value == "" || c == '=' {
			return fmt.Errorf("tag %.80q: expected a value, not %s", key, p.found())
		}
		row.Tags = append(row.Tags, sample.Tag{Key: key, Value: value})
	}
	if p.peek() != ' ' {
		return fmt.Errorf("expected a space and then fields, not %s", p.found())
	}
	p.skipBlanks()
	for more := true; more; {
		key, err := p.key("field")
		if err != nil {
			return err
		}
		value, err := p.value()
		if err != nil {
			return fmt.Errorf("field %.80q: %w", key, err)
		}
		row.Fields = append(row.Fields, sample.Field{Key: key, Value: value})
		if more = p.peek() == ',' && !p.overfull(); more {
			p.at++
		}
	}
	return p.timestamp()
}

// overfull bounds the memory of a line that is too long to be taken anyway.
func (p *Parser) overfull() bool { return len(p.row.Tags)+len(p.row.Fields) > sample.MaxRowBytes/4 }

func (p *Parser) key(of string) (string, error) {
	place, start := len(p.row.Tags)+len(p.row.Fields), p.at
	if place < len(p.keys) && strings.HasPrefix(p.text[start:], p.keys[place]) {
		p.at += len(p.keys[place])
		return p.keys[place][:len(p.keys[place])-1], nil
	}
	key := p.name(endsKey)
	switch {
	case key == "":
		return "", fmt.Errorf("expected the key of a %s, not %s", of, p.found())
	case p.peek() != '=':
		return "", fmt.Errorf("%s %.80q: expected =, not %s", of, key, p.found())
	}
	if p.at++; len(key) == p.at-1-start && place <= len(p.keys) { // it has no escapes
		p.keys = append(p.keys[:place], p.text[start:p.at])
	}
	return key, nil
}

// Classes of bytes.
const (
	endsMeasurement uint8 = 1 << iota
	endsKey
	endsNumber
	backslash
)

var classes = func() (table [256]uint8) {
	for c := range ' ' + 1 {
		table[c] = endsMeasurement | endsKey | endsNumber
	}
	table[','], table[0x7f], table['='], table['\\'] = table[' '], table[' '], endsKey, backslash
	return table
}()

// name reads up to a byte of class ends. A backslash escapes such a byte, if it
// is printable, and is itself everywhere else.
func (p *Parser) name(ends uint8) string {
	text, start := p.text, p.at
	var unescaped []byte
	for at := start; ; at++ {
		for at < len(text) && classes[text[at]]&(ends|backslash) == 0 {
			at++
		}
		if at == len(text) || text[at] != '\\' {
			if p.at = at; unescaped != nil {
				return string(append(unescaped, text[start:at]...))
			}
			return text[start:at]
		}
		if next := at + 1; next < len(text) && classes[text[next]]&ends != 0 && strings.IndexByte(" ,=", text[next]) >= 0 {
			unescaped = append(append(unescaped, text[start:at]...), text[next])
			start, at = next+1, next
		}
	}
}
