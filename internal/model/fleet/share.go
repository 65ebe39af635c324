package fleet

import (
	"cmp"
	"math/big"
	"math/bits"
	"strconv"
)

// Share is an amount of GPUs, in millionths, so that parts of a GPU add up exactly. Eight GPUs are
// 8 * OneGPU, and a quarter of one is 250,000.
type Share int64

const (
	// OneGPU is a whole device.
	OneGPU Share = 1_000_000
	// MaxShare is the most that one record may state.
	MaxShare = 1_000_000 * OneGPU
)

// String returns s as an exact decimal number of GPUs, such as "0.25".
func (s Share) String() string { return formatFixed(int64(s), sharePlaces) }

// For returns the GPU time of holding s for d. Neither may be negative.
func (s Share) For(d Millis) GPUTime {
	hi, lo := bits.Mul64(uint64(s), uint64(d))
	return GPUTime{hi, lo}
}

// Fraction is Num/Den, and is at most one. For example, a 3g.20gb MIG slice is 3/7 of its card.
type Fraction struct{ Num, Den int64 }

// Of returns that fraction of s, rounded down. The product has 128 bits, so it cannot overflow.
func (f Fraction) Of(s Share) Share {
	hi, lo := bits.Mul64(uint64(s), uint64(f.Num))
	quotient, _ := bits.Div64(hi, lo, uint64(f.Den))
	return Share(quotient)
}

// GPUTime is an exact amount of GPU time, such as 12 GPU-hours. Its unit is a millionth of a GPU held
// for a millisecond. A year of a large fleet needs more than 64 bits, so it is an unsigned integer of
// 128. The zero value is no time.
type GPUTime struct{ hi, lo uint64 }

// UnitsPerGPUHour is one GPU for one hour, in the unit of GPUTime.
const UnitsPerGPUHour = int64(OneGPU) * int64(Hour)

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

// Times returns the fraction f of t, rounded down.
func (t GPUTime) Times(f Fraction) GPUTime {
	// Multiply by the numerator. The product has three words: top, middle and bottom.
	carry, bottom := bits.Mul64(t.lo, uint64(f.Num))
	top, middle := bits.Mul64(t.hi, uint64(f.Num))
	middle, overflow := bits.Add64(middle, carry, 0)
	top += overflow

	// Divide by the denominator, a word at a time. Since f is at most one, two words hold the result.
	hi, remainder := bits.Div64(top, middle, uint64(f.Den))
	lo, _ := bits.Div64(remainder, bottom, uint64(f.Den))
	return GPUTime{hi, lo}
}

// Mean returns the mean number of GPUs that t amounts to over a length of time, rounded down. For
// example, 12 GPU-hours over 3 hours are 4 GPUs.
func (t GPUTime) Mean(over Millis) Share {
	return Share(t.Times(Fraction{1, int64(over)}).lo)
}

// IsZero reports whether t is no time at all.
func (t GPUTime) IsZero() bool { return t == GPUTime{} }

// Compare orders t and u as cmp.Compare does.
func (t GPUTime) Compare(u GPUTime) int {
	return cmp.Or(cmp.Compare(t.hi, u.hi), cmp.Compare(t.lo, u.lo))
}

// Seconds returns t as an exact decimal number of GPU-seconds.
func (t GPUTime) Seconds() string {
	const places = sharePlaces + secondPlaces
	if t.hi == 0 { // the usual case needs no big.Int
		return insertDecimalPoint(strconv.FormatUint(t.lo, 10), places)
	}
	return insertDecimalPoint(t.Units().String(), places)
}

// Units returns t in millionths of a GPU times milliseconds.
func (t GPUTime) Units() *big.Int {
	lo := new(big.Int).SetUint64(t.lo)
	if t.hi == 0 {
		return lo
	}
	units := new(big.Int).SetUint64(t.hi)
	units.Lsh(units, 64)
	return units.Or(units, lo)
}
