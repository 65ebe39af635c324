package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"math/bits"
	"strconv"
	"strings"
)

// Share counts GPUs in millionths.
type Share int64

// OneGPU is a whole device. MaxShare is the most that one record may state.
const (
	OneGPU   Share = 1_000_000
	MaxShare       = 1_000_000 * OneGPU
)

// String spells s exactly, in GPUs.
func (s Share) String() string { return formatFixed(int64(s), 6) }

// Fraction is the part of a GPU that one slice of it stands for.
type Fraction struct{ Num, Den int64 }

// Of returns that fraction of s, rounded down. f must not exceed one.
func (f Fraction) Of(s Share) Share {
	hi, lo := bits.Mul64(uint64(s), uint64(f.Num))
	quotient, _ := bits.Div64(hi, lo, uint64(f.Den))
	return Share(quotient)
}

// GPUTime is a sum of share x milliseconds. A year of a large fleet needs more
// than 64 bits, so it has 128.
type GPUTime struct{ hi, lo uint64 }

// UnitsPerGPUHour is one GPU for one hour, in the units of GPUTime.
const UnitsPerGPUHour = int64(OneGPU) * int64(Hour)

// For returns the GPU time of s held for d. Neither may be negative.
func (s Share) For(d Millis) GPUTime {
	hi, lo := bits.Mul64(uint64(s), uint64(d))
	return GPUTime{hi, lo}
}

// Add adds u to t.
func (t *GPUTime) Add(u GPUTime) {
	var carry uint64
	t.lo, carry = bits.Add64(t.lo, u.lo, 0)
	t.hi += u.hi + carry
}

// Plus returns t + u.
func (t GPUTime) Plus(u GPUTime) GPUTime {
	t.Add(u)
	return t
}

// Minus returns t - u. u must not exceed t.
func (t GPUTime) Minus(u GPUTime) GPUTime {
	lo, borrow := bits.Sub64(t.lo, u.lo, 0)
	return GPUTime{t.hi - u.hi - borrow, lo}
}

// Times returns that fraction of t, rounded down. f must not exceed one.
func (t GPUTime) Times(f Fraction) GPUTime {
	carry, lo := bits.Mul64(t.lo, uint64(f.Num))
	top, middle := bits.Mul64(t.hi, uint64(f.Num))
	middle, over := bits.Add64(middle, carry, 0)
	hi, rest := bits.Div64(top+over, middle, uint64(f.Den))
	lo, _ = bits.Div64(rest, lo, uint64(f.Den))
	return GPUTime{hi, lo}
}

// Mean is the share that comes to t in a time, rounded down.
func (t GPUTime) Mean(over Millis) Share { return Share(t.Times(Fraction{1, int64(over)}).lo) }

// IsZero reports whether t is no time at all.
func (t GPUTime) IsZero() bool { return t == GPUTime{} }

// Compare orders t and u like cmp.Compare.
func (t GPUTime) Compare(u GPUTime) int {
	return cmp.Or(cmp.Compare(t.hi, u.hi), cmp.Compare(t.lo, u.lo))
}

// Seconds spells t exactly, in GPU-seconds.
func (t GPUTime) Seconds() string {
	if t.hi == 0 {
		return placePoint(strconv.FormatUint(t.lo, 10), 9)
	}
	return placePoint(t.Units().String(), 9)
}

// Units returns t in millionths of a GPU times milliseconds.
func (t GPUTime) Units() *big.Int {
	if t.hi == 0 {
		return new(big.Int).SetUint64(t.lo)
	}
	n := new(big.Int).SetUint64(t.hi)
	return n.Lsh(n, 64).Or(n, new(big.Int).SetUint64(t.lo))
}

// ParseFixed reads a plain non-negative decimal such as "12.5" as a count of
// 10^-places, dropping any digits beyond that.
func ParseFixed(text string, places int) (int64, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	if digits := whole + fraction; digits == "" || strings.Trim(digits, "0123456789") != "" {
		return 0, fmt.Errorf("%q is not a decimal number of zero or more", text)
	}
	fraction = (fraction + strings.Repeat("0", places))[:places]
	n, err := strconv.ParseInt("0"+whole+fraction, 10, 64)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%q is too large", text)
	}
	return n, err
}

func formatFixed(n int64, places int) string {
	return placePoint(strconv.FormatInt(n, 10), places)
}

// placePoint divides a string of digits by 10^places, with no trailing zeros.
func placePoint(digits string, places int) string {
	if len(digits) <= places {
		digits = strings.Repeat("0", places+1-len(digits)) + digits
	}
	point := len(digits) - places
	if fraction := strings.TrimRight(digits[point:], "0"); fraction != "" {
		return digits[:point] + "." + fraction
	}
	return digits[:point]
}
