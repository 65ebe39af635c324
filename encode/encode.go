// Package encode writes measurements as Influx line protocol, JSON lines or
// OTLP/JSON, through one set of methods.
//
//	e, err := encode.New("influx")
//	...
//	e.StartLine("tf_gpu_usage")
//	e.AddTag("node", "gpu-17")
//	e.AddField("temperature", 61.5)
//	e.EndLine(time.Now())
//	send(e.Bytes())
//	if err := e.Err(); err != nil { ... }
//	e.Reset()
//
// The output is always well formed. What a format cannot hold is left out, and
// Err says so: a bad field loses only itself, and a bad measurement, tag or time
// loses its line, since the rest would land in the wrong series.
//
// Once its buffers have grown, an Encoder allocates nothing for a good line.
package encode

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The formats that New takes.
const (
	// Influx is line protocol. Line ends and tabs in a text field are written as
	// \n, \r and \t. Names and tags cannot hold control characters, nor a
	// backslash at their end or before a comma, space or equals sign.
	Influx = "influx"
	// JSON is one object to a line: {"measure", "tag", "field", "ts"}.
	JSON = "json"
	// OTel is one OTLP/JSON metrics request, on one line. Each number or boolean
	// is a gauge named MEASUREMENT_FIELD, or MEASUREMENT for a field named
	// "value". Text fields become attributes, like tags.
	OTel = "otel"
)

// format writes the lines that an Encoder has checked.
type format interface {
	// appendLine adds a line to dst. If it returns an error, it returns dst unchanged.
	appendLine(dst []byte, l *line) ([]byte, error)
	// whyRefused says why the format cannot hold a field, or returns "" if it can.
	whyRefused(f *field) string
	// trailer returns the text that follows the last line.
	trailer() string
}

// Encoder collects lines in a buffer. It is not safe for concurrent use.
type Encoder struct {
	format format
	out    []byte
	// line is the one being built, while isOpen is set. Its slices are reused for the next.
	line   line
	isOpen bool
	// seenKeys has a bit for the hash of each field's key in the line, so that few keys need comparing.
	seenKeys [4]uint64
	err      error
}

// New returns an encoder for Influx, JSON or OTel, in any letter case.
func New(name string) (*Encoder, error) {
	e := &Encoder{line: line{precision: time.Millisecond}}
	switch strings.ToLower(name) {
	case Influx:
		e.format = influx{}
	case JSON:
		e.format = jsonLines{}
	case OTel:
		e.format = new(otel)
	default:
		return nil, fmt.Errorf("encode: there is no format %.40q; use influx, json or otel", name)
	}
	return e, nil
}

// SetPrecision sets the unit of Influx times: a nanosecond, a microsecond, a
// millisecond (the default) or a second. JSON times are always in milliseconds,
// and OTLP times in nanoseconds.
func (e *Encoder) SetPrecision(unit time.Duration) {
	switch unit {
	case time.Nanosecond, time.Microsecond, time.Millisecond, time.Second:
		e.line.precision = unit
	default:
		e.fail(fmt.Errorf("%v is not a precision of line protocol", unit))
	}
}

// StartLine begins a line.
func (e *Encoder) StartLine(measurement string) {
	if e.isOpen {
		e.dropLine(errors.New("it was never ended"))
	}
	e.isOpen = true
	e.seenKeys = [4]uint64{}
	e.line.measurement = measurement
	e.line.tags = e.line.tags[:0]
	e.line.fields = e.line.fields[:0]
}

// AddTag adds a tag, in any order, before or after the fields. A tag with an
// empty value is the same as none, and is left out.
func (e *Encoder) AddTag(key, value string) {
	if e.requireOpenLine("AddTag") && value != "" {
		e.line.tags = append(e.line.tags, tag{key, value})
	}
}

// AddField adds a number, boolean, string or []byte, or a value of a type
// defined as one. A nil value is no field. NaN and the infinities are left out
// and reported, except by OTel, which can hold them.
func (e *Encoder) AddField(key string, value any) {
	if !e.requireOpenLine("AddField") || value == nil {
		return
	}

	// The field is filled in place, which saves copying it, and is taken back if it is bad.
	earlier := e.line.fields
	e.line.fields = append(earlier, field{key: key}) //nolint:gocritic // earlier is kept to undo this
	f := &e.line.fields[len(earlier)]

	reason := f.set(value)
	if reason == "" && e.noteKey(key, earlier) {
		reason = "the line has it already"
	}
	if reason == "" {
		reason = e.format.whyRefused(f)
	}
	if reason != "" {
		e.fail(fmt.Errorf("field %.80q of %.80q was left out: %s", key, e.line.measurement, reason))
		e.line.fields = earlier
	}
}

// noteKey marks a key as seen, and reports whether an earlier field has it.
func (e *Encoder) noteKey(key string, earlier []field) (isRepeat bool) {
	if key == "" {
		return false
	}
	// The hash needs only to be cheap, so it takes the length and three of the bytes.
	hash := byte(len(key))*37 + key[0]*11 + key[len(key)/2]*5 + key[len(key)-1]
	word := &e.seenKeys[hash/64]
	bit := uint64(1) << (hash % 64)
	if *word&bit == 0 {
		*word |= bit
		return false
	}
	return slices.ContainsFunc(earlier, func(f field) bool { return f.key == key })
}

// EndLine writes the line, with its time.
func (e *Encoder) EndLine(t time.Time) {
	if !e.requireOpenLine("EndLine") {
		return
	}
	e.isOpen = false
	e.line.time = t
	if err := e.line.sortAndCheck(); err != nil {
		e.dropLine(err)
		return
	}
	out, err := e.format.appendLine(e.out, &e.line)
	if err != nil {
		e.dropLine(err)
		return
	}
	e.out = out
}

// Bytes returns the lines that were ended since Reset. The slice is valid until
// the next call of EndLine or Reset.
func (e *Encoder) Bytes() []byte {
	if len(e.out) == 0 {
		return nil
	}
	whole := append(e.out, e.format.trailer()...) //nolint:gocritic // the next line overwrites the trailer
	e.out = whole[:len(e.out)]
	return whole
}

// Err says what was first left out since Reset, or returns nil if nothing was.
func (e *Encoder) Err() error { return e.err }

// Reset empties the buffer and clears the error. It keeps the memory and the
// precision.
func (e *Encoder) Reset() {
	e.out = e.out[:0]
	e.isOpen = false
	e.err = nil
}

// requireOpenLine reports whether a line is open. If none is, it notes the misuse of a method.
func (e *Encoder) requireOpenLine(method string) bool {
	if !e.isOpen {
		e.fail(errors.New(method + " was called before StartLine"))
	}
	return e.isOpen
}

func (e *Encoder) dropLine(reason error) {
	e.fail(fmt.Errorf("a line of %.80q was left out: %w", e.line.measurement, reason))
}

// fail keeps only the first error.
func (e *Encoder) fail(err error) {
	if e.err == nil {
		e.err = fmt.Errorf("encode: %w", err)
	}
}
