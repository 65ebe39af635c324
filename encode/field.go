package encode

import (
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"
)

type kind uint8

const (
	floatKind kind = iota
	intKind
	uintKind
	boolKind
	textKind
)

// field is a key with a value of any kind, in a form that needs no allocation.
type field struct {
	key string
	// text is the value of a textKind, and bits has that of any other kind. A boolean is 0 or 1.
	text string
	bits uint64
	kind kind
}

// set takes a value, or says why it cannot. It must not let value escape to the heap, or
// every caller would allocate.
func (f *field) set(value any) (reason string) {
	// The commonest types avoid the cost of reflection.
	switch v := value.(type) {
	case float64:
		f.setFloat(v)
	case int64:
		f.setBits(intKind, uint64(v))
	case string:
		f.setText(v)
	case []byte:
		f.setText(string(v))
	default:
		return f.setReflected(reflect.ValueOf(value))
	}
	return ""
}

func (f *field) setReflected(v reflect.Value) (reason string) {
	switch {
	case v.CanInt():
		f.setBits(intKind, uint64(v.Int()))
	case v.CanUint():
		f.setBits(uintKind, v.Uint())
	case v.Kind() == reflect.Float32:
		f.setFloat(widenFloat32(v.Float()))
	case v.CanFloat():
		f.setFloat(v.Float())
	case v.Kind() == reflect.String:
		f.setText(v.String())
	case v.Kind() == reflect.Bool:
		f.kind = boolKind
		if v.Bool() {
			f.bits = 1
		}
	default:
		return "a " + v.Kind().String() + " is not a number, a boolean or text"
	}
	return ""
}

// widenFloat32 returns the float64 with the same decimal digits as a float32, so that float32(0.1) becomes 0.1
// and not 0.10000000149011612.
func widenFloat32(v float64) float64 {
	var buffer [32]byte
	digits := strconv.AppendFloat(buffer[:0], v, 'g', -1, 32)
	wide, _ := strconv.ParseFloat(string(digits), 64) // It reads whatever AppendFloat writes.
	return wide
}

func (f *field) setBits(k kind, bits uint64) {
	f.kind = k
	f.bits = bits
}

func (f *field) setFloat(v float64) { f.setBits(floatKind, math.Float64bits(v)) }

func (f *field) setText(text string) {
	f.kind = textKind
	f.text = text
}

func (f *field) float() float64 { return math.Float64frombits(f.bits) }

func (f *field) isFinite() bool {
	// NaN and the infinities are the floats whose exponent is all ones.
	const exponentMask = 0x7ff << 52
	return f.kind != floatKind || f.bits&exponentMask != exponentMask
}

const reasonNotFinite = "the format has no NaN or infinity"

// whyNotUnicode says why f cannot be written in a format of Unicode text, or returns "" if it can.
func (f *field) whyNotUnicode() string {
	switch {
	case f.key == "":
		return "it has no key"
	case !utf8.ValidString(f.key) || !utf8.ValidString(f.text):
		return "it is not UTF-8"
	}
	return ""
}

// appendFloat writes the shortest digits that read back as v, which must be finite.
func appendFloat(dst []byte, v float64) []byte {
	// Most readings have at most three decimals. Those are written as integers, which is far faster.
	const fastLimit = 1e11
	magnitude := math.Abs(v)
	if magnitude < fastLimit {
		thousandths := uint64(magnitude*1000 + 0.5)
		if float64(thousandths)/1000 == magnitude {
			return appendThousandths(dst, thousandths, math.Signbit(v))
		}
	}
	return strconv.AppendFloat(dst, v, 'g', -1, 64)
}

// appendThousandths writes 61500 as 61.5, and 61000 as 61.
func appendThousandths(dst []byte, thousandths uint64, isNegative bool) []byte {
	if isNegative {
		dst = append(dst, '-')
	}
	dst = strconv.AppendUint(dst, thousandths/1000, 10)

	fraction := thousandths % 1000
	if fraction != 0 {
		dst = append(dst, '.')
	}
	for fraction != 0 {
		dst = append(dst, byte('0'+fraction/100))
		fraction = fraction % 100 * 10
	}
	return dst
}
