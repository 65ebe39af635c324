package usage

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
)

func TestPackedDaysReadBackUnchanged(t *testing.T) {
	random, got := rand.New(rand.NewPCG(1, 2)), new(Day)
	// Few values, so that entries often repeat those before them.
	number := func() int64 {
		return []int64{0, 0, 0, -1, 1, int64(fleet.Hour), math.MaxInt32, math.MaxInt64}[random.IntN(8)]
	}
	interval := func() Interval {
		return Interval{random.Int32N(3) * int32(fleet.Hour), random.Int32N(3)*int32(fleet.Hour) + random.Int32N(2)}
	}
	for range 2000 {
		day := Day{Start: fleet.Time(number())}
		for range random.IntN(6) {
			peak := Peak{int32(number()), uint8(number())}
			day.Named = append(day.Named, Named{Name(number()), number(), interval(), peak, uint16(number()), uint16(number()), uint16(number()), number() == 0})
			day.Nameless = append(day.Nameless, Nameless{number(), number(), interval(), peak, int32(number()), int32(number()), int32(number()), int32(number())})
		}
		if day.Pack().Unpack(got); got.Start != day.Start || !slices.Equal(got.Named, day.Named) || !slices.Equal(got.Nameless, day.Nameless) {
			t.Fatalf("%+v\ncame back as\n%+v", day, got)
		}
	}
}
