package influx_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/influxdata/line-protocol/v2/lineprotocol"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source/influx"
	"github.com/gputally/gputally/internal/testkit/publicdata"
)

func parse(t testing.TB, text string, unit, defaultTime int64) *sampletest.Sink {
	t.Helper()
	var sink sampletest.Sink
	if err := (&influx.Parser{Unit: unit, DefaultTime: defaultTime}).Parse(text, &sink); err != nil {
		t.Fatal(err)
	}
	return &sink
}

// text is a string of the public cases, which may be given as bytes.
type text string

func (s *text) UnmarshalJSON(data []byte) error {
	var bytes struct{ Binary []byte }
	if json.Unmarshal(data, &bytes) == nil {
		*s = text(bytes.Binary)
		return nil
	}
	return json.Unmarshal(data, (*string)(s))
}

type point struct {
	Time   int64
	Name   text
	Tags   []struct{ Key, Value text }
	Fields []struct {
		Key   text
		Value struct {
			Int    *int64
			Uint   *uint64
			Float  *float64
			Bool   *bool
			String *text
		}
	}
}

func (p point) spell() string {
	row := sample.Row{Table: string(p.Name), Time: p.Time}
	for _, tag := range p.Tags {
		row.Tags = append(row.Tags, sample.Tag{Key: string(tag.Key), Value: string(tag.Value)})
	}
	for _, f := range p.Fields {
		var value sample.Value
		switch v := f.Value; {
		case v.Int != nil:
			value = sample.IntValue(*v.Int)
		case v.Uint != nil:
			value = sample.UintValue(*v.Uint)
		case v.Float != nil:
			value = sample.FloatValue(*v.Float)
		case v.Bool != nil:
			value = sample.BoolValue(*v.Bool)
		default:
			value = sample.TextValue(string(*v.String))
		}
		row.Fields = append(row.Fields, sample.Field{Key: string(f.Key), Value: value})
	}
	return spell(row)
}

func spell(row sample.Row) string {
	slices.SortStableFunc(row.Fields, func(a, b sample.Field) int { return strings.Compare(a.Key, b.Key) })
	return sampletest.Format(row)
}

func TestPublicCases(t *testing.T) {
	cases := publicdata.JSON[[]struct {
		Input struct {
			Text        text
			Precision   string
			DefaultTime int64
		}
		Output struct {
			Error  string
			Result []point
		}
	}](t, "line-protocol", "cases.json")
	for _, c := range cases {
		unit, err := time.ParseDuration(c.Input.Precision)
		if err != nil {
			t.Fatal(err)
		}
		sink := parse(t, string(c.Input.Text), int64(unit), sample.Floor(c.Input.DefaultTime, int64(unit)))
		if (len(sink.Rejected) > 0) != (c.Output.Error != "") ||
			c.Output.Error == "" && !slices.EqualFunc(sink.Rows, c.Output.Result, func(row sample.Row, p point) bool { return spell(row) == p.spell() }) {
			t.Errorf("%q gives %s, want %+v", c.Input.Text, sink, c.Output)
		}
	}
	if len(cases) < 158 {
		t.Errorf("there are only %d cases", len(cases))
	}
}

func TestBadLineSpoilsOnlyItself(t *testing.T) {
	for line, want := range map[string]string{
		"gpu,uuid=GPU-b util=":      `field "util": it has no value`,
		`m s="never closed`:         `field "s": its closing quote is missing`,
		"m v=NaN":                   `"NaN" is not a number`,
		"m v=1e999":                 "out of range",
		"m v=0x10":                  "is not a number",
		"m,a=1,a=2 v=1":             `the tag "a" is there twice`,
		"m,a=b=c v=1":               `tag "a": expected a value, not '='`,
		"m v=1 2026-01-01":          "not an integer",
		"m v=1 1 2":                 "expected the end of the line",
		"m v=1 1767225600000000000": "the timestamp 1767225600000000000, in units of 1s, is not between",
		"m,a=\xe9 v=1":              "not UTF-8",
		`m s="` + strings.Repeat("x", 1<<20) + `"`: "longer than 1 MiB",
	} {
		sink := parse(t, "# a comment\r\n\r\n  a s=\"two\nlines\" 1\r\n"+line+"\nb s=\"x\",v=-1.5", 1e9, 7)
		got := sink.String()
		if !strings.HasPrefix(got, "a s=\"two\\nlines\" 1000000000\nb s=\"x\",v=-1.5 7\n! line 5: ") || !strings.Contains(got, want) || len(sink.Rejected) != 1 {
			t.Errorf("%.50s gives %.300s", line, got)
		}
	}
}

// FuzzParser also holds the parser to InfluxData's, wherever both take a line.
func FuzzParser(f *testing.F) {
	f.Add(`m\ n,a\==b\\\,c f=1i,g="x\"\n",h=T,u=1u,e=-1.e5 -1`)
	f.Add("m v=\"a\nb\" 1\r\n#c\nn v=.5")
	f.Fuzz(func(t *testing.T, input string) {
		ours := parse(t, input, 1, 0)
		if len(ours.Rejected) > 0 || strings.ContainsRune(input, '\r') {
			return
		}
		if theirs, err := decodeAsInfluxData(input); err == nil && theirs.String() != ours.String() {
			t.Fatalf("%q:\n%s\nwant\n%s", input, ours, theirs)
		}
	})
}

func decodeAsInfluxData(input string) (*sampletest.Sink, error) {
	var sink sampletest.Sink
	for d := lineprotocol.NewDecoderWithBytes([]byte(input)); d.Next(); {
		name, err := d.Measurement()
		row := sample.Row{Table: string(name)}
		for err == nil {
			var key, value []byte
			key, value, err = d.NextTag()
			if key == nil {
				break
			}
			row.Tags = append(row.Tags, sample.Tag{Key: string(key), Value: string(value)})
		}
		for err == nil {
			var key []byte
			var value lineprotocol.Value
			key, value, err = d.NextField()
			if key == nil {
				break
			}
			row.Fields = append(row.Fields, sample.Field{Key: string(key), Value: convert(value.Interface())})
		}
		at, errTime := d.Time(lineprotocol.Nanosecond, time.Unix(0, 0))
		row.Time = at.UnixNano()
		if err != nil || errTime != nil || sink.Add(&row) != nil {
			return nil, fmt.Errorf("%w %w", err, errTime)
		}
	}
	return &sink, nil
}

func convert(value any) sample.Value {
	switch v := value.(type) {
	case int64:
		return sample.IntValue(v)
	case uint64:
		return sample.UintValue(v)
	case float64:
		return sample.FloatValue(v)
	case bool:
		return sample.BoolValue(v)
	}
	return sample.TextValue(value.(string))
}
