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
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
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
	// appendLine returns dst unchanged if it returns an error.
	appendLine(dst []byte, l *line) ([]byte, error)
	// refuses says why the format cannot hold a field, or returns "".
	refuses(f *field) string
	// closing follows the last line.
	closing() string
}

// Encoder collects lines in a buffer. It is not safe for concurrent use.
type Encoder struct {
	format format
	out    []byte
	line   line
	open   bool
	// seen has a bit for each field of the line, so that few keys need comparing.
	seen [4]uint64
	err  error
}

// line has its tags sorted, and only fields that its format takes.
type line struct {
	measurement string
	tags        []tag
	fields      []field
	time        time.Time
	unit        time.Duration
}

type tag struct{ key, value string }

// New returns an encoder for Influx, JSON or OTel, in any letter case.
func New(name string) (*Encoder, error) {
	e := &Encoder{line: line{unit: time.Millisecond}}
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
		e.line.unit = unit
	default:
		e.fail(fmt.Errorf("%v is not a precision of line protocol", unit))
	}
}

// StartLine begins a line.
func (e *Encoder) StartLine(measurement string) {
	if e.open {
		e.dropLine(errors.New("it was never ended"))
	}
	l := &e.line
	l.measurement, l.tags, l.fields = measurement, l.tags[:0], l.fields[:0]
	e.open, e.seen = true, [4]uint64{}
}

// AddTag adds a tag, in any order, before or after the fields. A tag with an
// empty value is the same as none, and is left out.
func (e *Encoder) AddTag(key, value string) {
	if e.inLine("AddTag") && value != "" {
		e.line.tags = append(e.line.tags, tag{key, value})
	}
}

// AddField adds a number, boolean, string or []byte, or a value of a type
// defined as one. A nil value is no field. NaN and the infinities are left out
// and reported, except by OTel, which can hold them.
func (e *Encoder) AddField(key string, value any) {
	if !e.inLine("AddField") || value == nil {
		return
	}
	earlier := e.line.fields
	e.line.fields = append(earlier, field{key: key}) //nolint:gocritic // earlier is kept to undo this
	f := &e.line.fields[len(earlier)]
	reason := f.set(value)
	switch {
	case reason != "":
	case e.isRepeat(key, earlier):
		reason = "the line has it already"
	default:
		reason = e.format.refuses(f)
	}
	if reason != "" {
		e.fail(fmt.Errorf("field %.80q of %.80q was left out: %s", key, e.line.measurement, reason))
		e.line.fields = earlier
	}
}

func (e *Encoder) isRepeat(key string, earlier []field) bool {
	if key == "" {
		return false
	}
	hash := byte(len(key))*37 + key[0]*11 + key[len(key)/2]*5 + key[len(key)-1]
	word, bit := &e.seen[hash>>6], uint64(1)<<(hash&63)
	if *word&bit == 0 {
		*word |= bit
		return false
	}
	return slices.ContainsFunc(earlier, func(f field) bool { return f.key == key })
}

// The times that fit in 64 bits of nanoseconds.
var earliest, latest = time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64)

// EndLine writes the line.
func (e *Encoder) EndLine(t time.Time) {
	if !e.inLine("EndLine") {
		return
	}
	e.open, e.line.time = false, t
	err := e.line.check()
	if err == nil {
		e.out, err = e.format.appendLine(e.out, &e.line)
	}
	if err != nil {
		e.dropLine(err)
	}
}

func (l *line) check() error {
	switch {
	case l.measurement == "":
		return errors.New("it has no measurement")
	case len(l.fields) == 0:
		return errors.New("it has no fields")
	case l.time.Before(earliest) || l.time.After(latest):
		return errors.New("its time is not between the years 1678 and 2261")
	}
	slices.SortFunc(l.tags, func(a, b tag) int { return strings.Compare(a.key, b.key) })
	for i, t := range l.tags {
		if t.key == "" {
			return errors.New("a tag has no key")
		}
		if i > 0 && t.key == l.tags[i-1].key {
			return fmt.Errorf("it has the tag %.80q twice", t.key)
		}
	}
	return nil
}

var errNotUTF8 = errors.New("its measurement or a tag is not UTF-8")

func (l *line) isUTF8() bool {
	return utf8.ValidString(l.measurement) &&
		!slices.ContainsFunc(l.tags, func(t tag) bool { return !utf8.ValidString(t.key) || !utf8.ValidString(t.value) })
}

// Bytes returns the lines that were ended since Reset. The slice is valid until
// the next call of EndLine or Reset.
func (e *Encoder) Bytes() []byte {
	if len(e.out) == 0 {
		return nil
	}
	whole := append(e.out, e.format.closing()...) //nolint:gocritic // the next line overwrites the closing
	e.out = whole[:len(e.out)]
	return whole
}

// Err returns the first thing that was left out since Reset, or nil.
func (e *Encoder) Err() error { return e.err }

// Reset empties the buffer and clears the error. It keeps the memory and the
// precision.
func (e *Encoder) Reset() { e.out, e.open, e.err = e.out[:0], false, nil }

func (e *Encoder) inLine(method string) bool {
	if !e.open {
		e.fail(errors.New(method + " was called before StartLine"))
	}
	return e.open
}

func (e *Encoder) dropLine(reason error) {
	e.fail(fmt.Errorf("a line of %.80q was left out: %w", e.line.measurement, reason))
}

func (e *Encoder) fail(err error) {
	if e.err == nil {
		e.err = fmt.Errorf("encode: %w", err)
	}
}
