// Package sample defines telemetry: rows of tags, fields and a time, the tables
// that they form, and the rules by which a table takes a row. It does no I/O.
package sample

import (
	"fmt"
	"math"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Kind is the type of a value. The numbers are stored: never change them.
type Kind uint8

// The kinds. The zero Value is Null.
const (
	Null Kind = iota
	Float
	Int
	Uint
	Bool
	Text
)

func (k Kind) String() string {
	return [...]string{"null", "float", "integer", "unsigned integer", "boolean", "text"}[k]
}

// Value is text, or the bits of a number or boolean.
type Value struct {
	Text string
	Bits uint64
	Kind Kind
}

// FloatValue makes a value. NaN stands for no reading, and is never stored.
func FloatValue(v float64) Value { return Value{Kind: Float, Bits: math.Float64bits(v)} }

// IntValue makes a value.
func IntValue(v int64) Value { return Value{Kind: Int, Bits: uint64(v)} }

// UintValue makes a value.
func UintValue(v uint64) Value { return Value{Kind: Uint, Bits: v} }

// TextValue makes a value.
func TextValue(v string) Value { return Value{Kind: Text, Text: v} }

// BoolValue makes a value.
func BoolValue(v bool) Value {
	if v {
		return Value{Kind: Bool, Bits: 1}
	}
	return Value{Kind: Bool}
}

// Float returns the nearest float to a number; true is 1.
func (v Value) Float() float64 {
	switch v.Kind {
	case Float:
		return math.Float64frombits(v.Bits)
	case Int:
		return float64(int64(v.Bits))
	}
	return float64(v.Bits)
}

// Any returns v as a float64, int64, uint64, bool, string or nil.
func (v Value) Any() any {
	switch v.Kind {
	case Float:
		return v.Float()
	case Int:
		return int64(v.Bits)
	case Uint:
		return v.Bits
	case Bool:
		return v.Bits == 1
	case Text:
		return v.Text
	}
	return nil
}

// As converts a number to another kind of number, if that loses nothing.
func (v Value) As(kind Kind) (_ Value, exact bool) {
	f := v.Float()
	switch {
	case v.Kind == kind:
		return v, true
	case !v.Kind.isNumber() || !kind.isNumber():
		return v, false
	case kind == Float:
		back, exact := FloatValue(f).As(v.Kind)
		return FloatValue(f), exact && back == v
	case v.Kind != Float:
		return Value{Kind: kind, Bits: v.Bits}, v.Bits <= math.MaxInt64
	case kind == Int:
		return IntValue(int64(f)), f == math.Trunc(f) && f >= -1<<63 && f < 1<<63
	}
	return UintValue(uint64(f)), f == math.Trunc(f) && f >= 0 && f < 1<<64
}

func (k Kind) isNumber() bool { return k == Float || k == Int || k == Uint }

// Tag is a part of a row's key.
type Tag struct{ Key, Value string }

// TagOf returns the value of one of some tags, or "".
func TagOf(tags []Tag, key string) string {
	for _, tag := range tags {
		if tag.Key == key {
			return tag.Value
		}
	}
	return ""
}

// Field is a reading.
type Field struct {
	Key string
	Value
}

// Row is the readings of one series at one time.
type Row struct {
	Table  string
	Tags   []Tag
	Fields []Field
	Time   int64 // UTC nanoseconds
	Line   int   // where it was in its input, from 1; 0 if that has no lines
}

// Lengths of time, in the unit of Row.Time.
const (
	Millisecond int64 = 1e6
	Hour              = 3_600_000 * Millisecond
	Day               = 24 * Hour
)

// The times that a row may have.
const (
	MinTime = int64(fleet.MinTime) * Millisecond
	MaxTime = int64(fleet.MaxTime)*Millisecond - 1
)

// Floor rounds t down to a multiple of unit.
func Floor(t, unit int64) int64 { return t - (t%unit+unit)%unit }

// Sink takes what a reader finds.
type Sink interface {
	// Add takes a row, whose slices it may reorder but not keep. Its error ends
	// the reading; a row that is merely bad is not one.
	Add(*Row) error
	// Reject notes something that could not be read.
	Reject(Rejection)
}

// Cause says why a row was rejected. The values are labels of a public metric.
type Cause string

// The causes.
const (
	BadSyntax      Cause = "syntax"
	BadTime        Cause = "time"
	BadName        Cause = "name"
	BadType        Cause = "type"
	Unsupported    Cause = "unsupported"
	TooLong        Cause = "row_limit"
	TooManyTables  Cause = "table_limit"
	TooManyColumns Cause = "column_limit"
	TooManySeries  Cause = "series_limit"
	TooManyDays    Cause = "day_limit"
)

// Causes lists them all.
var Causes = []Cause{BadSyntax, BadTime, BadName, BadType, Unsupported, TooLong, TooManyTables, TooManyColumns, TooManySeries, TooManyDays}

// Rejection is a row that was not taken.
type Rejection struct {
	Line    int
	Cause   Cause
	Message string
}

// Rejectf words a rejection.
func Rejectf(line int, cause Cause, format string, args ...any) Rejection {
	return Rejection{line, cause, fmt.Sprintf(format, args...)}
}

func (r Rejection) String() string {
	if r.Line == 0 {
		return r.Message
	}
	return fmt.Sprintf("line %d: %s", r.Line, r.Message)
}

func (r *Row) reject(cause Cause, format string, args ...any) *Rejection {
	return new(Rejectf(r.Line, cause, "%.80q: %s", r.Table, fmt.Sprintf(format, args...)))
}
