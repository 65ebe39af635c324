package usage

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gputally/gputally/internal/model/fleet"
)

func randomDay(random *rand.Rand) Day {
	// There are few values, so that entries often repeat those before them.
	values := []int64{0, 0, 0, -1, 1, int64(fleet.Hour), math.MaxInt32, math.MaxInt64}
	number := func() int64 { return values[random.IntN(len(values))] }
	wholeHour := func() int32 { return random.Int32N(3) * int32(fleet.Hour) }
	interval := func() Interval { return Interval{wholeHour(), wholeHour() + random.Int32N(2)} }

	day := Day{Start: fleet.Time(number())}
	for range random.IntN(6) {
		peak := Peak{int32(number()), uint8(number())}
		day.Named = append(day.Named, Named{
			Holder:   Name(number()),
			Energy:   number(),
			Interval: interval(),
			Peak:     peak,
			Active:   uint16(number()),
			Idle:     uint16(number()),
			Unread:   uint16(number()),
			Twice:    number() == 0,
		})
		day.Nameless = append(day.Nameless, Nameless{
			ActiveEnergy: number(),
			OtherEnergy:  number(),
			Interval:     interval(),
			Peak:         peak,
			Active:       int32(number()),
			Idle:         int32(number()),
			Unread:       int32(number()),
			Seen:         int32(number()),
		})
	}
	return day
}

func TestPackedDaysReadBackUnchanged(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var got Day // reused, as a cache does
	for range 2000 {
		day := randomDay(random)
		day.Pack().Unpack(&got)
		if got.Start != day.Start || !slices.Equal(got.Named, day.Named) || !slices.Equal(got.Nameless, day.Nameless) {
			t.Fatalf("%+v\ncame back as\n%+v", day, got)
		}
	}
}
