package encode

import (
	"bytes"
	"strconv"
)

// jsonLines writes an object on each line: {"measure":"m","tag":{"k":"v"},"field":{"f":1.5},"ts":1700000000000}
// It does so by hand because encoding/json would allocate for each line.
type jsonLines struct{}

func (jsonLines) trailer() string { return "" }

func (jsonLines) whyRefused(f *field) string {
	if !f.isFinite() {
		return reasonNotFinite
	}
	return f.whyNotUnicode()
}

func (jsonLines) appendLine(dst []byte, l *line) ([]byte, error) {
	if !l.isUTF8() {
		return dst, errNotUTF8
	}
	dst = append(dst, `{"measure":`...)
	dst = appendQuoted(dst, l.measurement)

	dst = append(dst, `,"tag":{`...)
	for _, t := range l.tags {
		dst = appendKey(dst, t.key)
		dst = appendQuoted(dst, t.value)
	}

	dst = append(dst, `},"field":{`...)
	for i := range l.fields {
		f := &l.fields[i]
		dst = appendKey(dst, f.key)
		dst = appendJSONValue(dst, f)
	}

	dst = append(dst, `},"ts":`...)
	dst = strconv.AppendInt(dst, l.time.UnixMilli(), 10)
	return append(dst, "}\n"...), nil
}

func appendJSONValue(dst []byte, f *field) []byte {
	switch f.kind {
	case floatKind:
		start := len(dst)
		dst = appendFloat(dst, f.float())
		// The point tells a reader that this is not an integer field.
		if !bytes.ContainsAny(dst[start:], ".e") {
			dst = append(dst, ".0"...)
		}
		return dst
	case intKind:
		return strconv.AppendInt(dst, int64(f.bits), 10)
	case uintKind:
		return strconv.AppendUint(dst, f.bits, 10)
	case boolKind:
		return strconv.AppendBool(dst, f.bits == 1)
	}
	return appendQuoted(dst, f.text)
}

// appendKey starts a member of an object.
func appendKey(dst []byte, key string) []byte {
	dst = appendComma(dst)
	dst = appendQuoted(dst, key)
	return append(dst, ':')
}

// appendComma writes a comma, unless the next member or item is the first of its object or list.
func appendComma(dst []byte) []byte {
	if len(dst) == 0 {
		return dst
	}
	if last := dst[len(dst)-1]; last == '{' || last == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendQuoted(dst []byte, text string) []byte {
	dst = append(dst, '"')
	dst = appendEscaped(dst, text)
	return append(dst, '"')
}

// appendEscaped writes the inside of a JSON string.
func appendEscaped(dst []byte, text string) []byte {
	const hexDigits = "0123456789abcdef"
	for i := range len(text) {
		c := text[i]
		switch {
		case shortEscapes[c] != 0:
			dst = append(dst, '\\', shortEscapes[c])
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c/16], hexDigits[c%16])
		default:
			dst = append(dst, c)
		}
	}
	return dst
}
