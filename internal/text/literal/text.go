// Package literal reads single values as people and programs spell them: text,
// numbers, durations, times and zones. It never guesses between two readings.
package literal

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

// AmbiguousError is a value with two readings. It concerns the whole file, so
// a reader stops at it instead of skipping the row.
type AmbiguousError struct{ Message string }

func (e *AmbiguousError) Error() string { return e.Message }

// IsAmbiguous reports whether err is an AmbiguousError.
func IsAmbiguous(err error) bool {
	_, ambiguous := errors.AsType[*AmbiguousError](err)
	return ambiguous
}

// Plain reports whether b is printable ASCII with no space at either end, and
// so is its own Text.
func Plain(b []byte) bool {
	for _, c := range b {
		if c < ' ' || c > '~' {
			return false
		}
	}
	return len(b) == 0 || b[0] != ' ' && b[len(b)-1] != ' '
}

var colourCode = regexp.MustCompile("\x1b\\[[0-9;]*m")

// UTF8 reads the bytes of b that are not UTF-8 as Windows-1252, which is how
// spreadsheets write them.
func UTF8(b []byte) []byte {
	if utf8.Valid(b) {
		return b
	}
	var text []byte
	for len(b) > 0 {
		r, size := utf8.DecodeRune(b)
		if r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(b[0])
		}
		text, b = utf8.AppendRune(text, r), b[size:]
	}
	return text
}

// Text returns b as composed UTF-8, without padding or colour codes.
func Text(b []byte) string {
	if Plain(b) {
		return string(b)
	}
	return norm.NFC.String(strings.TrimFunc(string(UTF8(colourCode.ReplaceAll(b, nil))), func(r rune) bool {
		return unicode.IsSpace(r) || r == 0 || r == '\ufeff' || r == '\u200b'
	}))
}

// Keyword is Text with full-width and other look-alike characters made plain.
func Keyword(b []byte) string {
	if Plain(b) {
		return string(b)
	}
	return norm.NFKC.String(Text(b))
}

// Key reduces a column or key name to lower-case letters and digits, so that
// "Start Time", "start_time" and "StartTime" are one name.
func Key(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, Keyword([]byte(name)))
}

// Absent reports whether b is one of the ways to write that there is no value.
func Absent(b []byte) bool {
	if len(b) == 0 {
		return true
	}
	if len(b) > 16 || isDigit(b[0]) {
		return false
	}
	for _, word := range absentWords {
		if len(b) == len(word) && bytes.EqualFold(b, word) {
			return true
		}
	}
	return false
}

var absentWords = bytes.Split([]byte(`unknown,none,n/a,na,null,(null),<none>,nan,nat,-,--,\N,#n/a,none assigned`), []byte(","))

func isDigit(c byte) bool { return c-'0' <= 9 }

// Digits reads a string of 1 to 18 digits and nothing else.
func Digits(b []byte) (int64, bool) {
	if len(b) == 0 || len(b) > 18 {
		return 0, false
	}
	var n int64
	for _, c := range b {
		if !isDigit(c) {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return n, true
}
