package sample_test

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
)

func TestConversionsAreExactOrRefused(t *testing.T) {
	for _, c := range []struct {
		from sample.Value
		to   sample.Kind
		want any // nil if the conversion would lose something
	}{
		{sample.FloatValue(8), sample.Int, int64(8)},
		{sample.FloatValue(0.5), sample.Int, nil},
		{sample.FloatValue(1 << 63), sample.Int, nil},
		{sample.FloatValue(1 << 63), sample.Uint, uint64(1 << 63)},
		{sample.FloatValue(-1), sample.Uint, nil},
		{sample.FloatValue(math.Inf(1)), sample.Uint, nil},
		{sample.IntValue(-1 << 53), sample.Float, float64(-1 << 53)},
		{sample.IntValue(1<<53 + 1), sample.Float, nil},
		{sample.IntValue(math.MaxInt64), sample.Float, nil},
		{sample.IntValue(-1), sample.Uint, nil},
		{sample.UintValue(1 << 63), sample.Int, nil},
		{sample.UintValue(math.MaxUint64), sample.Float, nil},
		{sample.BoolValue(true), sample.Int, nil},
		{sample.TextValue("1"), sample.Float, nil},
	} {
		var got any
		if converted, exact := c.from.As(c.to); exact {
			got = converted.Any()
		}
		if got != c.want {
			t.Errorf("%v as %v: got %v, want %v", c.from.Any(), c.to, got, c.want)
		}
	}
}

func TestRetentionText(t *testing.T) {
	const refused = "refused"
	for text, want := range map[string]string{
		"36h": "36h", "48 Hours": "2d", "2w": "14d", "1y": "365d", "FOREVER": "forever",
		"0d": refused, "30m": refused, "30": refused, "101y": refused,
	} {
		got := refused
		if retention, err := sample.ParseRetention(text); err == nil {
			got = retention.String()
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestRejectionStatesTheLimit(t *testing.T) {
	now := time.Now()
	for limit, want := range map[int]string{
		1:    `"m": this is a new series, and the limit of 1 set of tags in an hour is reached`,
		1200: `"m": this is a new series, and the limit of 1,200 sets of tags in an hour is reached`,
	} {
		rows := make([]sample.Row, limit+1)
		for i := range rows {
			rows[i] = sample.Row{Time: now.UnixNano(), Tags: []sample.Tag{{Key: "id", Value: strconv.Itoa(i)}}}
			rows[i].SetMetric("m", sample.FloatValue(1))
		}
		schema := sample.NewSchema(nil, sample.Limits{Series: limit}.OrDefault())
		accepted, rejected, _ := schema.Admit(rows, now)
		if len(accepted) != limit || len(rejected) != 1 || rejected[0].Message != want {
			t.Errorf("with a limit of %d, %d rows were accepted and %v rejected", limit, len(accepted), rejected)
		}
	}
}

// unpack returns the rows up to the end or the first damage.
func unpack(packed string) *sampletest.Sink {
	var rows sampletest.Sink
	var row sample.Row
	unpacker := sample.Unpack(packed)
	for unpacker.More() && unpacker.Next(&row) == nil {
		rows.Batch.Add(&row)
	}
	return &rows
}

// FuzzUnpack checks that damage does not cause a panic, and that whatever unpacks survives being packed again.
func FuzzUnpack(f *testing.F) {
	tags := []sample.Tag{{Key: "k", Value: "v"}}
	fields := []sample.Field{
		{Key: "f", Value: sample.FloatValue(0.1)},
		{Key: "i", Value: sample.IntValue(-2)},
		{Key: "u", Value: sample.UintValue(math.MaxUint64)},
		{Key: "b", Value: sample.BoolValue(true)},
		{Key: "s", Value: sample.TextValue("x")},
	}
	// The second row has the shape of the first, and the third has a new one.
	var packer sample.Packer
	packer.Add(&sample.Row{Table: "m", Time: 5, Tags: tags, Fields: fields})
	packer.Add(&sample.Row{Table: "m", Time: 4, Tags: tags, Fields: fields})
	packer.Add(&sample.Row{Table: "m", Time: 3, Tags: tags, Fields: fields[1:]})
	seed := string(packer.Bytes)

	const wantLast = `m,k=v i=-2i,u=18446744073709551615u,b=true,s="x" 3`
	if got := unpack(seed); len(got.Rows) != 3 || sampletest.Format(got.Rows[2]) != wantLast {
		f.Fatal(got)
	}

	f.Add(seed)
	f.Fuzz(func(t *testing.T, packed string) {
		first := unpack(packed)
		var again sample.Packer
		for i := range first.Rows {
			again.Add(&first.Rows[i])
		}
		if second := unpack(string(again.Bytes)); second.String() != first.String() {
			t.Fatalf("%s\nbecame\n%s", first, second)
		}
	})
}
