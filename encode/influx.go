package encode

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

type influx struct{}

func (influx) closing() string { return "" }

// plain marks the bytes that need no thought in a name or a tag.
var plain = func() (table [256]bool) {
	for c := '!'; c <= '~'; c++ {
		table[c] = !strings.ContainsRune(`,=\`, c)
	}
	return table
}()

func isPlain(name string) bool {
	for i := range len(name) {
		if !plain[name[i]] {
			return false
		}
	}
	return true
}

const notAName = "line protocol has no way to write a control character, bytes that are not UTF-8, " +
	"or a backslash at the end or before a comma, space or equals sign"

// isName reports whether readers would get name back. They differ on a backslash
// before a delimiter, which has no escape of its own.
func isName(name string) bool {
	for i := range len(name) {
		if c := name[i]; c < ' ' || c == 0x7f || c == '\\' && (i == len(name)-1 || strings.IndexByte(", =", name[i+1]) >= 0) {
			return false
		}
	}
	return utf8.ValidString(name)
}

func (influx) refuses(f *field) string {
	switch {
	case !f.isFinite():
		return notFinite
	case !isPlain(f.key) && !isName(f.key):
		return notAName
	case f.key == "" || f.kind == textKind:
		return f.notText()
	}
	return ""
}

// appendName escapes the delimiters in name.
func appendName(dst []byte, name, delimiters string) (_ []byte, ok bool) {
	if isPlain(name) {
		return append(dst, name...), true
	}
	for i := range len(name) {
		if strings.IndexByte(delimiters, name[i]) >= 0 {
			dst = append(dst, '\\')
		}
		dst = append(dst, name[i])
	}
	return dst, isName(name)
}

func (influx) appendLine(dst []byte, l *line) ([]byte, error) {
	if l.measurement[0] == '#' {
		return dst, errors.New("a line that starts with # is a comment")
	}
	out, ok := appendName(dst, l.measurement, ", ")
	if !ok {
		return dst, errors.New(notAName)
	}
	for _, t := range l.tags {
		var valueOK bool
		out, ok = appendName(append(out, ','), t.key, ", =")
		if out, valueOK = appendName(append(out, '='), t.value, ", ="); !ok || !valueOK {
			return dst, fmt.Errorf("tag %.80q: %s", t.key, notAName)
		}
	}
	separator := byte(' ')
	for i := range l.fields {
		out, _ = appendName(append(out, separator), l.fields[i].key, ", =")
		out, separator = appendInfluxValue(append(out, '='), &l.fields[i]), ','
	}
	ticks := l.time.Unix()*int64(time.Second/l.unit) + int64(l.time.Nanosecond())/int64(l.unit)
	return append(strconv.AppendInt(append(out, ' '), ticks, 10), '\n'), nil
}

func appendInfluxValue(dst []byte, f *field) []byte {
	switch f.kind {
	case floatKind:
		return appendFloat(dst, f.float())
	case intKind:
		return append(strconv.AppendInt(dst, int64(f.bits), 10), 'i')
	case uintKind:
		return append(strconv.AppendUint(dst, f.bits, 10), 'u')
	case boolKind:
		return strconv.AppendBool(dst, f.bits == 1)
	}
	dst = append(dst, '"')
	for i := range len(f.text) {
		if c := f.text[i]; shortEscapes[c] != 0 {
			dst = append(dst, '\\', shortEscapes[c])
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}

// shortEscapes follow a backslash in the strings of both line protocol and JSON.
var shortEscapes = [256]byte{'"': '"', '\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}
