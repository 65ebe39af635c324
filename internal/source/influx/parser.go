// Package influx reads Influx line protocol, whose lines look like this:
//
//	gpu,node=n1,index=0 utilization=97.5,memory=1024i,name="H100" 1767225600000000000
//
// That is a measurement, any tags, one or more fields, and an optional timestamp. [Parser] reads the body of a request,
// and [ReadFile] feeds it a large file in parts.
//
// Nearly every sample that a server receives passes through here, so the parser does not allocate for a usual line.
// InfluxData's own parser is not used, because its strings do not point into the input, and it cannot resume after an
// open quote. A fuzz test holds the two to the same answers.
package influx

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/gputally/gputally/internal/model/sample"
)

// Parser reads lines into rows. The strings of a row point into the input, unless they had escapes. A bad line is
// rejected, and the others are still read.
type Parser struct {
	// Unit is the unit of the timestamps, in nanoseconds. If it is 0, the size of each timestamp tells its unit.
	Unit int64
	// DefaultTime is the time of lines that have none, and Untimed counts those lines.
	DefaultTime int64
	Untimed     int

	linesRead    int
	sawTimestamp bool

	text string
	at   int // the offset of the next byte to read
	row  sample.Row
	// previousKeys holds the keys of the previous line in order, each with its "=". Most lines repeat them, and
	// comparing is faster than scanning.
	previousKeys []string
}

// errOpenString is for a string that has no closing quote. The quote may be in a part of the file still to come.
var errOpenString = errors.New("its closing quote is missing")

// Parse reads all of text.
func (p *Parser) Parse(text string, sink sample.Sink) error {
	_, err := p.ParsePart(text, true, sink)
	return err
}

// ParsePart reads a part of a file that ends with a whole line. Unless the part is the last, it may stop before a line
// whose string goes on in the next part. It returns the text that it did not read.
func (p *Parser) ParsePart(text string, last bool, sink sample.Sink) (rest string, err error) {
	p.text = text
	p.at = 0
	p.previousKeys = p.previousKeys[:0]
	for p.at < len(text) {
		start := p.at
		lineErr := p.parseLine()
		mayGoOn := lineErr != nil && !last && errors.Is(lineErr, errOpenString)
		if mayGoOn && len(text)-start <= sample.MaxRowBytes {
			return text[start:], nil
		}
		p.skipLine()
		line := text[start:p.at]
		p.row.Line = p.linesRead + 1
		p.linesRead += strings.Count(line, "\n")
		if err := p.deliver(line, lineErr, sink); err != nil {
			return "", err
		}
	}
	return "", nil
}

// deliver gives sink the row of a line, or the reason why the line is rejected. An error stops the parser.
func (p *Parser) deliver(line string, lineErr error, sink sample.Sink) error {
	if ambiguous, ok := errors.AsType[*AmbiguousTime](lineErr); ok {
		ambiguous.Line = p.row.Line
		return ambiguous
	}
	switch {
	case len(line) > sample.MaxRowBytes:
		sink.Reject(sample.Rejectf(p.row.Line, sample.TooLong, "the line is longer than 1 MiB"))
	case isTimeError(lineErr):
		sink.Reject(sample.Rejectf(p.row.Line, sample.BadTime, "%v", lineErr))
	case lineErr != nil:
		sink.Reject(sample.Rejectf(p.row.Line, sample.BadSyntax, "%v", lineErr))
	case p.row.Table == "":
		// The line is blank or a comment.
	case !utf8.ValidString(line):
		sink.Reject(sample.Rejectf(p.row.Line, sample.BadSyntax, "the line is not UTF-8"))
	default:
		return sink.Add(&p.row)
	}
	return nil
}

// parseLine reads a line into p.row, and stops at its end or at a fault. A blank line or a comment leaves the row with
// no table.
func (p *Parser) parseLine() error {
	row := &p.row
	row.Table = ""
	row.Tags = row.Tags[:0]
	row.Fields = row.Fields[:0]

	p.skipBlanks()
	if p.peek() == '\n' || p.peek() == '#' {
		return nil
	}
	row.Table = p.name(endsMeasurement)
	if row.Table == "" {
		return fmt.Errorf("expected a measurement, not %s", p.describeNext())
	}
	if err := p.parseTags(); err != nil {
		return err
	}
	if p.peek() != ' ' {
		return fmt.Errorf("expected a space and then fields, not %s", p.describeNext())
	}
	p.skipBlanks()
	if err := p.parseFields(); err != nil {
		return err
	}
	return p.parseTimestamp()
}

func (p *Parser) parseTags() error {
	for p.acceptComma() {
		key, err := p.key("tag")
		if err != nil {
			return err
		}
		value := p.name(endsKey)
		if value == "" || p.peek() == '=' {
			return fmt.Errorf("tag %.80q: expected a value, not %s", key, p.describeNext())
		}
		p.row.Tags = append(p.row.Tags, sample.Tag{Key: key, Value: value})
	}
	return nil
}

func (p *Parser) parseFields() error {
	for {
		key, err := p.key("field")
		if err != nil {
			return err
		}
		value, err := p.value()
		if err != nil {
			return fmt.Errorf("field %.80q: %w", key, err)
		}
		p.row.Fields = append(p.row.Fields, sample.Field{Key: key, Value: value})
		if !p.acceptComma() {
			return nil
		}
	}
}

// maxKeys limits the memory for a line that will be rejected as too long anyway, since each key takes at least as many
// bytes as ",a=1".
const maxKeys = sample.MaxRowBytes / len(",a=1")

// acceptComma consumes the comma before another tag or field, and reports whether there is one.
func (p *Parser) acceptComma() bool {
	if p.peek() != ',' || len(p.row.Tags)+len(p.row.Fields) > maxKeys {
		return false
	}
	p.at++
	return true
}

// key reads a key and the "=" after it. The kind is "tag" or "field", for error messages.
func (p *Parser) key(kind string) (string, error) {
	index := len(p.row.Tags) + len(p.row.Fields)
	start := p.at
	if index < len(p.previousKeys) {
		previous := p.previousKeys[index]
		if strings.HasPrefix(p.text[start:], previous) {
			p.at += len(previous)
			return previous[:len(previous)-len("=")], nil
		}
	}

	key := p.name(endsKey)
	if key == "" {
		return "", fmt.Errorf("expected the key of a %s, not %s", kind, p.describeNext())
	}
	if p.peek() != '=' {
		return "", fmt.Errorf("%s %.80q: expected =, not %s", kind, key, p.describeNext())
	}
	hasEscapes := len(key) != p.at-start
	p.at++
	if !hasEscapes && index <= len(p.previousKeys) {
		p.previousKeys = append(p.previousKeys[:index], p.text[start:p.at])
	}
	return key, nil
}
