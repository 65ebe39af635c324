package storetest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
)

// valueGenerators each make the values of one column. Between them they suit every encoding, and some suit none.
func valueGenerators(random *rand.Rand) []func(row int) sample.Value {
	oneOf := func(choices ...float64) sample.Value { return sample.FloatValue(choices[random.IntN(len(choices))]) }
	return []func(int) sample.Value{
		// These are a drifting reading, decimals with many digits, and floats that are not decimals.
		func(row int) sample.Value { return sample.FloatValue(float64(row*37+random.IntN(9)) / 1000) },
		func(int) sample.Value { return sample.FloatValue(float64(random.Int64N(2e14)-1e14) / 1e7) },
		func(int) sample.Value { return sample.FloatValue(random.NormFloat64()) },
		// These have a few levels, some of which cannot be scaled to integers.
		func(int) sample.Value { return oneOf(1.0/3, math.Copysign(0, -1), 5e-324, math.MaxFloat64) },
		func(int) sample.Value { return oneOf(0.5, 1e15, 7) },
		// These are integers of any size, and counters that run over the end of a signed integer.
		func(int) sample.Value { return sample.IntValue(int64(random.Uint64())) },
		func(row int) sample.Value { return sample.IntValue(math.MaxInt64 - 2000 + int64(row)) },
		func(row int) sample.Value { return sample.UintValue(1<<63 - 2000 + uint64(row)) },
		func(row int) sample.Value { return sample.UintValue(math.MaxUint64 - uint64(row%3)<<40) },

		func(int) sample.Value { return sample.BoolValue(random.IntN(2) == 0) },
		func(row int) sample.Value { return sample.TextValue(strings.Repeat("é", row%5)) },
	}
}

// ValuesReadBack checks that values of every kind read back exactly, however the store encodes them.
func ValuesReadBack(s *SampleStore) {
	random := rand.New(rand.NewPCG(5, 5))
	generators := valueGenerators(random)
	var rows []sample.Row
	var wantRows []string
	for i := range 20_000 {
		row := sample.Row{Table: "m", Time: (Noon + int64(i)) * int64(time.Second)}
		cells := make([]any, len(generators))
		for column, generate := range generators {
			value := generate(i)
			// One value in 20 is missing, but not in the first row or the first column.
			if i > 0 && random.IntN(20) == 0 && column > 0 {
				continue
			}
			row.Fields = append(row.Fields, sample.Field{Key: fmt.Sprint("c", column), Value: value})
			cells[column] = value.Any()
		}
		rows = append(rows, row)
		wantRows = append(wantRows, s.toJSON(cells))
	}
	_, rejected, err := s.Write(s.T.Context(), rows)
	s.Must(err)
	if len(rejected) > 0 {
		s.T.Fatal(rejected[0])
	}

	all := jsonList(wantRows)
	if s.trueAsJSON() == "1" {
		all = strings.NewReplacer("true", "1", "false", "0").Replace(all)
	}
	s.WantAlways("SELECT c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10 FROM m ORDER BY ts", all)
}

func jsonList(items []string) string { return "[" + strings.Join(items, ",") + "]" }
