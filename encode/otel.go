package encode

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
)

type otel struct {
	point []byte // what the line's data points share
}

const otelOpening = `{"resourceMetrics":[{"scopeMetrics":[{"scope":{"name":"gputally"},"metrics":[`

func (*otel) closing() string { return "]}]}]}\n" }

func (*otel) refuses(f *field) string { return f.notText() }

func (o *otel) appendLine(dst []byte, l *line) ([]byte, error) {
	switch {
	case !l.isUTF8():
		return dst, errNotUTF8
	case l.time.UnixNano() <= 0:
		return dst, errors.New("OTLP has no time before 1970")
	case !slices.ContainsFunc(l.fields, func(f field) bool { return f.kind != textKind }):
		return dst, errors.New("an OTLP metric needs a number, and it has only text")
	}
	if err := o.describePoint(l); err != nil {
		return dst, err
	}
	if len(dst) == 0 {
		dst = append(dst, otelOpening...)
	}
	for i := range l.fields {
		f := &l.fields[i]
		if f.kind == textKind {
			continue
		}
		dst = appendEscaped(append(appendComma(dst), `{"name":"`...), l.measurement)
		if f.key != "value" {
			dst = appendEscaped(append(dst, '_'), f.key)
		}
		dst = append(append(dst, `","gauge":{"dataPoints":[{"attributes":[`...), o.point...)
		dst = append(appendOTelValue(dst, f), "}]}}"...)
	}
	return dst, nil
}

func (o *otel) describePoint(l *line) error {
	o.point = o.point[:0]
	for _, t := range l.tags {
		o.addAttribute(t.key, t.value)
	}
	for i := range l.fields {
		if f := &l.fields[i]; f.kind == textKind {
			if slices.ContainsFunc(l.tags, func(t tag) bool { return t.key == f.key }) {
				return fmt.Errorf("%.80q is both a tag and a text field, and OTLP has one attribute for them", f.key)
			}
			o.addAttribute(f.key, f.text)
		}
	}
	o.point = append(strconv.AppendInt(append(o.point, `],"timeUnixNano":"`...), l.time.UnixNano(), 10), `",`...)
	return nil
}

func (o *otel) addAttribute(key, value string) {
	o.point = appendQuoted(append(appendComma(o.point), `{"key":`...), key)
	o.point = append(appendQuoted(append(o.point, `,"value":{"stringValue":`...), value), "}}"...)
}

func appendOTelValue(dst []byte, f *field) []byte {
	v := f.float()
	switch {
	case f.kind == uintKind && f.bits > math.MaxInt64:
		v = float64(f.bits) // OTLP's integers are signed
	case f.kind != floatKind:
		return append(strconv.AppendInt(append(dst, `"asInt":"`...), int64(f.bits), 10), '"')
	}
	dst = append(dst, `"asDouble":`...)
	switch {
	case math.IsNaN(v):
		return append(dst, `"NaN"`...)
	case math.IsInf(v, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(v, -1):
		return append(dst, `"-Infinity"`...)
	}
	return appendFloat(dst, v)
}
