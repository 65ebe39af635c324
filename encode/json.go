package encode

import (
	"bytes"
	"strconv"
)

type jsonLines struct{}

func (jsonLines) closing() string { return "" }

func (jsonLines) refuses(f *field) string {
	if !f.isFinite() {
		return notFinite
	}
	return f.notText()
}

func (jsonLines) appendLine(dst []byte, l *line) ([]byte, error) {
	if !l.isUTF8() {
		return dst, errNotUTF8
	}
	dst = append(appendQuoted(append(dst, `{"measure":`...), l.measurement), `,"tag":{`...)
	for _, t := range l.tags {
		dst = appendQuoted(append(appendQuoted(appendComma(dst), t.key), ':'), t.value)
	}
	dst = append(dst, `},"field":{`...)
	for i := range l.fields {
		dst = appendJSONValue(append(appendQuoted(appendComma(dst), l.fields[i].key), ':'), &l.fields[i])
	}
	return append(strconv.AppendInt(append(dst, `},"ts":`...), l.time.UnixMilli(), 10), "}\n"...), nil
}

func appendJSONValue(dst []byte, f *field) []byte {
	switch f.kind {
	case floatKind:
		start := len(dst)
		// The point tells a reader that this is not an integer field.
		if dst = appendFloat(dst, f.float()); !bytes.ContainsAny(dst[start:], ".e") {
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

// appendComma starts a member of an object or an item of a list.
func appendComma(dst []byte) []byte {
	if last := len(dst) - 1; last < 0 || dst[last] == '{' || dst[last] == '[' {
		return dst
	}
	return append(dst, ',')
}

func appendQuoted(dst []byte, text string) []byte {
	return append(appendEscaped(append(dst, '"'), text), '"')
}

func appendEscaped(dst []byte, text string) []byte {
	const hex = "0123456789abcdef"
	for i := range len(text) {
		switch c := text[i]; {
		case shortEscapes[c] != 0:
			dst = append(dst, '\\', shortEscapes[c])
		case c < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			dst = append(dst, c)
		}
	}
	return dst
}
