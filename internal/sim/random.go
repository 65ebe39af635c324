package sim

import (
	"math/rand/v2"

	"github.com/gputally/gputally/internal/model/fleet"
)

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// drawDuration returns a random duration in a range. It is whole seconds, as schedulers record them.
func (f *Fleet) drawDuration(least, most fleet.Millis) fleet.Millis {
	extra := fleet.Millis(f.random.Int64N(int64(most-least) + 1))
	return roundDown(least+extra, fleet.Second)
}

// happens returns true with some probability.
func (f *Fleet) happens(probability float64) bool { return f.random.Float64() < probability }

// noise returns a number from -1 to 1 that is a hash of its arguments. Unlike a random draw, it does
// not depend on what was asked before, so traffic is the same however time is cut into spans.
func noise(seed uint64, a, b, c int64) float64 {
	// The multipliers are those of the SplitMix64 generator.
	hash := seed
	for _, part := range [...]int64{a, b, c} {
		hash = (hash ^ uint64(part)) * 0x9e3779b97f4a7c15
		hash ^= hash >> 29
	}
	top53Bits := (hash * 0xbf58476d1ce4e5b9) >> 11
	return float64(top53Bits)/(1<<52) - 1
}
