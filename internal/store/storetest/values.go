package storetest

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"github.com/gputally/gputally/internal/model/sample"
)

// ValuesReadBack writes numbers that suit each encoding, and some that suit none.
func ValuesReadBack(s *SampleStore) {
	t, random := s.T, rand.New(rand.NewPCG(5, 5))
	columns := []func(i int) sample.Value{
		func(i int) sample.Value { return sample.FloatValue(float64(i*37+random.IntN(9)) / 1000) },
		func(int) sample.Value { return sample.FloatValue(float64(random.Int64N(2e14)-1e14) / 1e7) },
		func(int) sample.Value { return sample.FloatValue(random.NormFloat64()) },
		func(int) sample.Value {
			return sample.FloatValue([]float64{1.0 / 3, math.Copysign(0, -1), 5e-324, math.MaxFloat64}[random.IntN(4)])
		},
		func(int) sample.Value { return sample.FloatValue([]float64{0.5, 1e15, 7}[random.IntN(3)]) },
		func(int) sample.Value { return sample.IntValue(int64(random.Uint64())) },
		func(i int) sample.Value { return sample.IntValue(math.MaxInt64 - 2000 + int64(i)) },
		func(i int) sample.Value { return sample.UintValue(1<<63 - 2000 + uint64(i)) },
		func(i int) sample.Value { return sample.UintValue(math.MaxUint64 - uint64(i%3)<<40) },
		func(int) sample.Value { return sample.BoolValue(random.IntN(2) == 0) },
		func(i int) sample.Value { return sample.TextValue(strings.Repeat("é", i%5)) },
	}
	var rows []sample.Row
	var want []string
	for i := range 20_000 {
		row, cells := sample.Row{Table: "m", Time: (Noon + int64(i)) * 1e9}, []any{}
		for c, next := range columns {
			value := next(i)
			if i > 0 && random.IntN(20) == 0 && c > 0 {
				value = sample.Value{}
			} else {
				row.Fields = append(row.Fields, sample.Field{Key: fmt.Sprint("c", c), Value: value})
			}
			cells = append(cells, value.Any())
		}
		spelt, err := json.Marshal(cells)
		s.Must(err)
		rows, want = append(rows, row), append(want, string(spelt))
	}
	_, rejected, err := s.Write(t.Context(), rows)
	if s.Must(err); len(rejected) > 0 {
		t.Fatal(rejected[0])
	}
	all := "[" + strings.Join(want, ",") + "]"
	if s.truth() == "1" {
		all = strings.NewReplacer("true", "1", "false", "0").Replace(all)
	}
	s.WantAlways("SELECT c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10 FROM m ORDER BY ts", all)
}
