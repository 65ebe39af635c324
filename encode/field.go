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

type field struct {
	key  string
	text string
	bits uint64
	kind kind
}

// set takes a value, or says why it cannot. It must not let value escape, or
// every caller would allocate.
func (f *field) set(value any) (reason string) {
	switch v := value.(type) {
	case float64:
		f.kind, f.bits = floatKind, math.Float64bits(v)
	case int64:
		f.kind, f.bits = intKind, uint64(v)
	case string:
		f.kind, f.text = textKind, v
	case []byte:
		f.kind, f.text = textKind, string(v)
	default:
		return f.setReflected(reflect.ValueOf(value))
	}
	return ""
}

func (f *field) setReflected(v reflect.Value) (reason string) {
	switch {
	case v.CanInt():
		f.kind, f.bits = intKind, uint64(v.Int())
	case v.CanUint():
		f.kind, f.bits = uintKind, v.Uint()
	case v.Kind() == reflect.Float32:
		// By way of its digits, so that float32(0.1) is not 0.10000000149011612.
		var digits [32]byte
		wide, _ := strconv.ParseFloat(string(strconv.AppendFloat(digits[:0], v.Float(), 'g', -1, 32)), 64)
		f.kind, f.bits = floatKind, math.Float64bits(wide)
	case v.CanFloat():
		f.kind, f.bits = floatKind, math.Float64bits(v.Float())
	case v.Kind() == reflect.String:
		f.kind, f.text = textKind, v.String()
	case v.Kind() == reflect.Bool:
		if f.kind = boolKind; v.Bool() {
			f.bits = 1
		}
	default:
		return "a " + v.Kind().String() + " is not a number, a boolean or text"
	}
	return ""
}

func (f *field) float() float64 { return math.Float64frombits(f.bits) }

func (f *field) isFinite() bool { return f.kind != floatKind || f.bits>>52&0x7ff != 0x7ff }

const notFinite = "the format has no NaN or infinity"

// notText says why f cannot be written in a format of Unicode text, or returns "".
func (f *field) notText() string {
	switch {
	case f.key == "":
		return "it has no key"
	case !utf8.ValidString(f.key) || !utf8.ValidString(f.text):
		return "it is not UTF-8"
	}
	return ""
}

// appendFloat writes the shortest digits that read back as v, which is finite.
func appendFloat(dst []byte, v float64) []byte {
	// Most readings have at most three decimals, and integers print far faster.
	if size := math.Abs(v); size < 1e11 {
		if thousandths := uint64(size*1000 + 0.5); float64(thousandths)/1000 == size {
			if math.Signbit(v) {
				dst = append(dst, '-')
			}
			dst = strconv.AppendUint(dst, thousandths/1000, 10)
			rest := thousandths % 1000
			if rest != 0 {
				dst = append(dst, '.')
			}
			for ; rest != 0; rest = rest % 100 * 10 {
				dst = append(dst, byte('0'+rest/100))
			}
			return dst
		}
	}
	return strconv.AppendFloat(dst, v, 'g', -1, 64)
}
