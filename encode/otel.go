package encode

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// otel writes one OTLP/JSON request, with a gauge of one data point for each number of each line.
type otel struct {
	// shared is the text that all data points of the current line have: their attributes and their time.
	shared []byte
}

const otelHeader = `{"resourceMetrics":[{"scopeMetrics":[{"scope":{"name":"gputally"},"metrics":[`

func (*otel) trailer() string { return "]}]}]}\n" }

func (*otel) whyRefused(f *field) string { return f.whyNotUnicode() }

func (o *otel) appendLine(dst []byte, l *line) ([]byte, error) {
	switch {
	case !l.isUTF8():
		return dst, errNotUTF8
	case l.time.UnixNano() <= 0:
		return dst, errors.New("OTLP has no time before 1970")
	case !slices.ContainsFunc(l.fields, func(f field) bool { return f.kind != textKind }):
		return dst, errors.New("an OTLP metric needs a number, and it has only text")
	}
	if err := o.prepareShared(l); err != nil {
		return dst, err
	}

	if len(dst) == 0 {
		dst = append(dst, otelHeader...)
	}
	for i := range l.fields {
		if f := &l.fields[i]; f.kind != textKind {
			dst = o.appendGauge(dst, l.measurement, f)
		}
	}
	return dst, nil
}

func (o *otel) prepareShared(l *line) error {
	o.shared = o.shared[:0]
	for _, t := range l.tags {
		o.shared = appendAttribute(o.shared, t.key, t.value)
	}
	for i := range l.fields {
		f := &l.fields[i]
		if f.kind != textKind {
			continue
		}
		if l.hasTag(f.key) {
			return fmt.Errorf("%.80q is both a tag and a text field, and OTLP has one attribute for them", f.key)
		}
		o.shared = appendAttribute(o.shared, f.key, f.text)
	}

	o.shared = append(o.shared, `],"timeUnixNano":"`...)
	o.shared = strconv.AppendInt(o.shared, l.time.UnixNano(), 10)
	o.shared = append(o.shared, `",`...)
	return nil
}

func appendAttribute(dst []byte, key, value string) []byte {
	dst = appendComma(dst)
	dst = append(dst, `{"key":`...)
	dst = appendQuoted(dst, key)
	dst = append(dst, `,"value":{"stringValue":`...)
	dst = appendQuoted(dst, value)
	return append(dst, "}}"...)
}

func (o *otel) appendGauge(dst []byte, measurement string, f *field) []byte {
	dst = appendComma(dst)
	dst = append(dst, `{"name":"`...)
	dst = appendEscaped(dst, measurement)
	if f.key != "value" {
		dst = append(dst, '_')
		dst = appendEscaped(dst, f.key)
	}
	dst = append(dst, `","gauge":{"dataPoints":[{"attributes":[`...)
	dst = append(dst, o.shared...)
	dst = appendOTelValue(dst, f)
	return append(dst, "}]}}"...)
}

func appendOTelValue(dst []byte, f *field) []byte {
	switch {
	case f.kind == floatKind:
		return appendOTelDouble(dst, f.float())
	case f.kind == uintKind && f.bits > math.MaxInt64:
		// OTLP's integers are signed, so only a double can hold this.
		return appendOTelDouble(dst, float64(f.bits))
	}
	dst = append(dst, `"asInt":"`...)
	dst = strconv.AppendInt(dst, int64(f.bits), 10)
	return append(dst, '"')
}

func appendOTelDouble(dst []byte, v float64) []byte {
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
