package encode

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// influx writes line protocol: measurement,tag=value field=1.5,other=2i 1700000000000
type influx struct{}

// These have to be escaped with a backslash: in a measurement, and in the key of a tag or field or a tag's value.
const (
	measurementDelimiters = ", "
	keyDelimiters         = ", ="
)

func (influx) trailer() string { return "" }

func (influx) whyRefused(f *field) string {
	switch {
	case !f.isFinite():
		return reasonNotFinite
	case !isPlain(f.key) && !isValidName(f.key):
		return reasonInvalidName
	case f.key == "" || f.kind == textKind:
		return f.whyNotUnicode()
	}
	return ""
}

func (influx) appendLine(dst []byte, l *line) ([]byte, error) {
	if l.measurement[0] == '#' {
		return dst, errors.New("a line that starts with # is a comment")
	}
	out, isValid := appendName(dst, l.measurement, measurementDelimiters)
	if !isValid {
		return dst, errors.New(reasonInvalidName)
	}

	for _, t := range l.tags {
		var keyIsValid, valueIsValid bool
		out = append(out, ',')
		out, keyIsValid = appendName(out, t.key, keyDelimiters)
		out = append(out, '=')
		out, valueIsValid = appendName(out, t.value, keyDelimiters)
		if !keyIsValid || !valueIsValid {
			return dst, fmt.Errorf("tag %.80q: %s", t.key, reasonInvalidName)
		}
	}

	separator := byte(' ')
	for i := range l.fields {
		f := &l.fields[i]
		out = append(out, separator)
		out, _ = appendName(out, f.key, keyDelimiters) // whyRefused has checked the key.
		out = append(out, '=')
		out = appendInfluxValue(out, f)
		separator = ','
	}

	// The seconds and their fraction are scaled apart, so that a time before 1970 is rounded down too.
	timestamp := l.time.Unix()*int64(time.Second/l.precision) + int64(l.time.Nanosecond())/int64(l.precision)
	out = append(out, ' ')
	out = strconv.AppendInt(out, timestamp, 10)
	return append(out, '\n'), nil
}

// isPlainByte marks the bytes that are valid anywhere in a name, and are never escaped.
var isPlainByte = func() (table [256]bool) {
	for c := '!'; c <= '~'; c++ {
		table[c] = !strings.ContainsRune(`,=\`, c)
	}
	return table
}()

// isPlain is the fast path, which nearly all names take.
func isPlain(name string) bool {
	for i := range len(name) {
		if !isPlainByte[name[i]] {
			return false
		}
	}
	return true
}

const reasonInvalidName = "line protocol has no way to write a control character, bytes that are not UTF-8, " +
	"or a backslash at the end or before a comma, space or equals sign"

// isValidName reports whether readers would get a name back. A backslash has no escape of its own, so they
// disagree about one that comes before a delimiter.
func isValidName(name string) bool {
	const del = 0x7f
	for i := range len(name) {
		c := name[i]
		if c < ' ' || c == del {
			return false
		}
		if c != '\\' {
			continue
		}
		if i == len(name)-1 || strings.IndexByte(keyDelimiters, name[i+1]) >= 0 {
			return false
		}
	}
	return utf8.ValidString(name)
}

// appendName writes a name with its delimiters escaped. It checks the name too, so that a plain one is read once.
func appendName(dst []byte, name, delimiters string) (_ []byte, isValid bool) {
	if isPlain(name) {
		return append(dst, name...), true
	}
	for i := range len(name) {
		if strings.IndexByte(delimiters, name[i]) >= 0 {
			dst = append(dst, '\\')
		}
		dst = append(dst, name[i])
	}
	return dst, isValidName(name)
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
		c := f.text[i]
		if shortEscapes[c] != 0 {
			dst = append(dst, '\\', shortEscapes[c])
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, '"')
}

// shortEscapes has the letter that stands for a byte after a backslash, in the strings of line protocol and JSON.
var shortEscapes = [256]byte{'"': '"', '\\': '\\', '\n': 'n', '\r': 'r', '\t': 't'}
