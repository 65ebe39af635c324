package sample_test

import (
	"math"
	"testing"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
)

func TestConversionsAreExactOrRefused(t *testing.T) {
	for _, c := range []struct {
		from sample.Value
		to   sample.Kind
		want any
	}{
		{sample.FloatValue(8), sample.Int, int64(8)}, {sample.FloatValue(0.5), sample.Int, nil}, {sample.FloatValue(1 << 63), sample.Int, nil},
		{sample.FloatValue(1 << 63), sample.Uint, uint64(1 << 63)}, {sample.FloatValue(-1), sample.Uint, nil}, {sample.FloatValue(math.Inf(1)), sample.Uint, nil},
		{sample.IntValue(-1 << 53), sample.Float, float64(-1 << 53)}, {sample.IntValue(1<<53 + 1), sample.Float, nil}, {sample.IntValue(math.MaxInt64), sample.Float, nil},
		{sample.IntValue(-1), sample.Uint, nil}, {sample.UintValue(1 << 63), sample.Int, nil}, {sample.UintValue(math.MaxUint64), sample.Float, nil},
		{sample.BoolValue(true), sample.Int, nil}, {sample.TextValue("1"), sample.Float, nil},
	} {
		if got, exact := c.from.As(c.to); exact != (c.want != nil) || exact && got.Any() != c.want {
			t.Errorf("%v as %v: %v, %v", c.from.Any(), c.to, got.Any(), exact)
		}
	}
}

func TestRetentionText(t *testing.T) {
	for text, want := range map[string]string{"36h": "36h", "48 Hours": "2d", "2w": "14d", "1y": "365d", "FOREVER": "forever", "0d": "", "30m": "", "30": "", "101y": ""} {
		if got, err := sample.ParseRetention(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%s: %v, %v", text, got, err)
		}
	}
}

// FuzzUnpack checks that damage is an error, and that what unpacks packs the same.
func FuzzUnpack(f *testing.F) {
	var packer sample.Packer
	for i := range int64(3) {
		packer.Add(&sample.Row{Table: "m", Time: 5 - i, Tags: []sample.Tag{{Key: "k", Value: "v"}}, Fields: []sample.Field{
			{Key: "f", Value: sample.FloatValue(0.1)}, {Key: "i", Value: sample.IntValue(-i)}, {Key: "u", Value: sample.UintValue(math.MaxUint64)}, {Key: "b", Value: sample.BoolValue(true)}, {Key: "s", Value: sample.TextValue("x")},
		}[i/2:]})
	}
	f.Add(string(packer.Bytes))
	unpack := func(packed string) (rows sampletest.Sink) {
		var row sample.Row
		for from := sample.Unpack(packed); from.More() && from.Next(&row) == nil; {
			rows.Batch.Add(&row)
		}
		return rows
	}
	if rows := unpack(string(packer.Bytes)); len(rows.Rows) != 3 || sampletest.Spell(rows.Rows[2]) != `m,k=v i=-2i,u=18446744073709551615u,b=true,s="x" 3` {
		f.Fatal(rows.String())
	}
	f.Fuzz(func(t *testing.T, packed string) {
		rows := unpack(packed)
		var again sample.Packer
		for i := range rows.Rows {
			again.Add(&rows.Rows[i])
		}
		if back := unpack(string(again.Bytes)); back.String() != rows.String() {
			t.Fatalf("%s\nbecame\n%s", &rows, &back)
		}
	})
}
