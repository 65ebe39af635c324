package sample

import "math"

// Kind is the type of a value. The numbers are stored, so never change them.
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

var kindNames = [...]string{
	Null:  "null",
	Float: "float",
	Int:   "integer",
	Uint:  "unsigned integer",
	Bool:  "boolean",
	Text:  "text",
}

func (k Kind) String() string { return kindNames[k] }

func (k Kind) isNumber() bool { return k == Float || k == Int || k == Uint }

// Value is the value of a field. It is a struct and not an interface so that making one does not allocate.
type Value struct {
	Text string // of the kind Text
	Bits uint64 // of a number or a boolean
	Kind Kind
}

// FloatValue returns v as a Value. NaN stands for no reading, and is never stored.
func FloatValue(v float64) Value { return Value{Kind: Float, Bits: math.Float64bits(v)} }

// IntValue returns v as a Value.
func IntValue(v int64) Value { return Value{Kind: Int, Bits: uint64(v)} }

// UintValue returns v as a Value.
func UintValue(v uint64) Value { return Value{Kind: Uint, Bits: v} }

// TextValue returns v as a Value.
func TextValue(v string) Value { return Value{Kind: Text, Text: v} }

// BoolValue returns v as a Value.
func BoolValue(v bool) Value {
	if v {
		return Value{Kind: Bool, Bits: 1}
	}
	return Value{Kind: Bool}
}

// Float returns the float that is nearest to a number. True is 1.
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

// As converts a number to another kind of number, and reports whether that lost nothing. For example, 8.0 is
// exactly an Int, and 0.5 is not. Text and booleans are only ever of their own kind.
func (v Value) As(kind Kind) (converted Value, exact bool) {
	switch {
	case v.Kind == kind:
		return v, true
	case !v.Kind.isNumber() || !kind.isNumber():
		return v, false
	case v.Kind == Float:
		return floatToInteger(v.Float(), kind)
	case kind == Float:
		back, exact := floatToInteger(v.Float(), v.Kind)
		return FloatValue(v.Float()), exact && back == v
	default:
		// Between Int and Uint the bits stay, and mean the same as long as the top one is clear.
		return Value{Kind: kind, Bits: v.Bits}, v.Bits <= math.MaxInt64
	}
}

func floatToInteger(f float64, kind Kind) (converted Value, exact bool) {
	isWhole := f == math.Trunc(f)
	if kind == Int {
		return IntValue(int64(f)), isWhole && f >= -1<<63 && f < 1<<63
	}
	return UintValue(uint64(f)), isWhole && f >= 0 && f < 1<<64
}

// wouldRoundAsFloat reports whether v is an integer that no float equals.
func (v Value) wouldRoundAsFloat() bool {
	const allExactBelow = 1 << 53
	isInteger := v.Kind == Int || v.Kind == Uint
	if !isInteger || v.Bits < allExactBelow {
		return false
	}
	_, exact := v.As(Float)
	return !exact
}
