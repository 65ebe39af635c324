package influx

import (
	"fmt"
	"strings"
)

// byteClass is a set of the roles that a byte can have. One look in byteClasses is faster than several comparisons.
type byteClass uint8

const (
	endsMeasurement byteClass = 1 << iota
	endsKey                   // a tag's value ends at the same bytes as a key
	endsValue
	startsEscape
)

var byteClasses = func() (classes [256]byteClass) {
	const endsAnything = endsMeasurement | endsKey | endsValue
	const del = 0x7f
	for control := range ' ' {
		classes[control] = endsAnything
	}
	classes[del] = endsAnything
	classes[' '] = endsAnything
	classes[','] = endsAnything
	classes['='] = endsKey
	classes['\\'] = startsEscape
	return classes
}()

// has reports whether c has any of the roles in the class.
func (class byteClass) has(c byte) bool { return byteClasses[c]&class != 0 }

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

func (p *Parser) skipLine() {
	end := strings.IndexByte(p.text[p.at:], '\n')
	if end < 0 {
		p.at = len(p.text)
		return
	}
	p.at += end + 1
}

// describeNext names the next byte for an error message.
func (p *Parser) describeNext() string {
	c := p.peek()
	if c == '\n' || c == '\r' {
		return "the end of the line"
	}
	return fmt.Sprintf("%q", rune(c))
}

// findClass returns the offset of the first byte from start on that is in the class, or the length of text.
func findClass(text string, start int, class byteClass) int {
	at := start
	for at < len(text) && !class.has(text[at]) {
		at++
	}
	return at
}

// word reads a value that is not in quotes.
func (p *Parser) word() string {
	start := p.at
	p.at = findClass(p.text, start, endsValue)
	return p.text[start:p.at]
}

// name reads a measurement, a key or a tag's value, up to a byte in the class ends.
func (p *Parser) name(ends byteClass) string {
	start := p.at
	end := findClass(p.text, start, ends|startsEscape)
	if end < len(p.text) && p.text[end] == '\\' {
		return p.nameWithBackslash(ends)
	}
	p.at = end
	return p.text[start:end]
}

// nameWithBackslash is the slow path of name. A backslash escapes a space, a comma or an equals sign that would end the
// name. Anywhere else it stands for itself.
func (p *Parser) nameWithBackslash(ends byteClass) string {
	var unescaped []byte
	start := p.at // of the text that is not in unescaped yet
	for {
		p.at = findClass(p.text, p.at, ends|startsEscape)
		if p.peek() != '\\' {
			break
		}
		backslashAt := p.at
		p.at++
		next := p.peek()
		if ends.has(next) && strings.IndexByte(" ,=", next) >= 0 {
			p.at++
			unescaped = append(unescaped, p.text[start:backslashAt]...)
			unescaped = append(unescaped, next)
			start = p.at
		}
	}
	if unescaped == nil {
		return p.text[start:p.at]
	}
	return string(append(unescaped, p.text[start:p.at]...))
}
