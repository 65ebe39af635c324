package encode_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/influxdata/line-protocol/v2/lineprotocol"
	metrics "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/gputally/gputally/encode"
)

var (
	formats = []string{encode.Influx, encode.JSON, encode.OTel}
	instant = time.UnixMilli(1767225600123)
)

func mustNew(t testing.TB, format string) *encode.Encoder {
	t.Helper()
	e, err := encode.New(format)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

type celsius float64

func TestInfluxLines(t *testing.T) {
	for _, c := range []struct {
		name, measurement string
		tags              []string
		fields            []any
		want, wantErr     string
	}{
		{"every scalar", "m", nil, []any{"a", int8(-1), "b", uint16(2), "c", float32(0.1), "d", true, "e", []byte("x"), "f", celsius(1.5), "g", nil, "h", uint64(math.MaxUint64)},
			`m a=-1i,b=2u,c=0.1,d=true,e="x",f=1.5,h=18446744073709551615u`, ""},
		{"unsorted and empty tags", "m", []string{"z", "1", "e", "", "a", "2"}, []any{"v", 1.0}, "m,a=2,z=1 v=1", ""},
		{"delimiters", "m n,o=p", []string{"a b", `c,d=e\f`}, []any{"g=h", "say \"hi\"\n\\", "empty", ""}, `m\ n\,o=p,a\ b=c\,d\=e\f g\=h="say \"hi\"\n\\",empty=""`, ""},
		{"infinity", "m", nil, []any{"v", math.Inf(1), "w", 1}, "m w=1i", `field "v"`},
		{"repeated field", "m", nil, []any{"v", 1, "v", 2}, "m v=1i", "has it already"},
		{"no scalar", "m", nil, []any{"v", []int{1}, "w", 1}, "m w=1i", "a slice is not"},
		{"only NaN", "m", nil, []any{"v", math.NaN()}, "", "NaN"},
		{"newline in a tag", "m", []string{"a", "b\nc"}, []any{"v", 1}, "", `tag "a"`},
		{"backslash ends a tag", "m", []string{"a", `C:\`}, []any{"v", 1}, "", "backslash"},
		{"repeated tag", "m", []string{"a", "1", "a", "2"}, []any{"v", 1}, "", "twice"},
		{"comment", "#m", nil, []any{"v", 1}, "", "comment"},
		{"no measurement", "", nil, []any{"v", 1}, "", "no measurement"},
	} {
		e := mustNew(t, "Influx")
		e.StartLine(c.measurement)
		for i := 0; i < len(c.tags); i += 2 {
			e.AddTag(c.tags[i], c.tags[i+1])
		}
		for i := 0; i < len(c.fields); i += 2 {
			e.AddField(c.fields[i].(string), c.fields[i+1])
		}
		e.EndLine(instant)
		got := strings.TrimSuffix(string(e.Bytes()), " 1767225600123\n")
		if got != c.want || (e.Err() == nil) != (c.wantErr == "") || !strings.Contains(fmt.Sprint(e.Err()), c.wantErr) {
			t.Errorf("%s: %q, %v", c.name, got, e.Err())
		}
	}
}

func TestMisuseSpoilsNoOtherLine(t *testing.T) {
	for _, format := range formats {
		clean := mustNew(t, format)
		writeReading(clean, 1)
		writeReading(clean, 2)
		for name, misuse := range map[string]func(*encode.Encoder){
			"before StartLine": func(e *encode.Encoder) { e.AddField("v", 1) },
			"never ended":      func(e *encode.Encoder) { e.StartLine("lost"); e.AddField("v", 1) },
			"its time":         func(e *encode.Encoder) { e.StartLine("m"); e.AddField("v", 1); e.EndLine(time.Time{}) },
			"not a precision":  func(e *encode.Encoder) { e.SetPrecision(time.Hour) },
		} {
			e := mustNew(t, format)
			writeReading(e, 1)
			e.Bytes()
			misuse(e)
			writeReading(e, 2)
			if string(e.Bytes()) != string(clean.Bytes()) || !strings.Contains(fmt.Sprint(e.Err()), name) {
				t.Errorf("%s, %s: %v\n%s", format, name, e.Err(), e.Bytes())
			}
			e.Reset()
			if e.Bytes() != nil || e.Err() != nil {
				t.Errorf("%s: Reset left %q, %v", format, e.Bytes(), e.Err())
			}
		}
	}
	if _, err := encode.New("xml"); err == nil {
		t.Error("an unknown format was taken")
	}
}

func TestPrecision(t *testing.T) {
	for unit, want := range map[time.Duration]string{
		time.Second:      "-1",
		time.Millisecond: "-2",
		time.Microsecond: "-1235",
		time.Nanosecond:  "-1234567",
	} {
		e := mustNew(t, encode.Influx)
		e.SetPrecision(unit)
		e.StartLine("m")
		e.AddField("v", 1)
		e.EndLine(time.Unix(0, -1234567))
		if string(e.Bytes()) != "m v=1i "+want+"\n" {
			t.Errorf("%v: %s", unit, e.Bytes())
		}
	}
}

func TestFloatsReadBackExactly(t *testing.T) {
	random, e := rand.New(rand.NewPCG(3, 1)), mustNew(t, encode.Influx)
	for i := range 100_000 {
		v := float64(random.Int64N(1<<random.IntN(55))-100) / math.Pow10(random.IntN(5))
		if i%4 == 0 {
			v = math.Float64frombits(random.Uint64() &^ (1 << 62))
		}
		e.Reset()
		e.StartLine("m")
		e.AddField("v", v)
		e.EndLine(instant)
		digits := strings.Fields(string(e.Bytes()))[1][2:]
		if back, err := strconv.ParseFloat(digits, 64); err != nil || back != v {
			t.Fatalf("%v was written as %s", v, digits)
		}
	}
}

// FuzzOthersReadItBack holds each format to a reader that we did not write.
func FuzzOthersReadItBack(f *testing.F) {
	f.Add("m", "k", "v", "f", "text", 1.5)
	f.Add("a b,c", "é=", `x\y"`, `"`, "line\none\x00\\", math.Inf(-1))
	f.Add("#", "\t", `\ `, "\xff", "\xc3", math.NaN())
	f.Fuzz(func(t *testing.T, measurement, key, value, name, text string, number float64) {
		for _, format := range formats {
			e := mustNew(t, format)
			e.StartLine(measurement)
			e.AddTag(key, value)
			e.AddField(name, text)
			e.AddField("value", number)
			e.EndLine(instant)
			if e.Bytes() == nil {
				if e.Err() == nil {
					t.Fatalf("%s: the line vanished", format)
				}
				continue
			}
			want := fmt.Sprint(measurement, map[string]string{"t" + key: value}, map[string]string{"f" + name: text}, number)
			if got := readBack(t, format, e.Bytes(), key); e.Err() == nil && value != "" && key != name && got != want {
				t.Fatalf("%s: %q reads as %q, want %q", format, e.Bytes(), got, want)
			}
		}
	})
}

func readBack(t *testing.T, format string, data []byte, tagKey string) string {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %q: %v", format, data, err)
		}
	}
	var measurement string
	var number any
	tags, texts := map[string]string{}, map[string]string{}
	addField := func(key string, value any) {
		if text, ok := value.(string); ok {
			texts["f"+key] = text
		} else {
			number = value
		}
	}
	switch format {
	case encode.Influx:
		d := lineprotocol.NewDecoderWithBytes(data)
		d.Next()
		name, err := d.Measurement()
		must(err)
		measurement = string(name)
		for key, value, err := d.NextTag(); key != nil || err != nil; key, value, err = d.NextTag() {
			must(err)
			tags["t"+string(key)] = string(value)
		}
		for key, value, err := d.NextField(); key != nil || err != nil; key, value, err = d.NextField() {
			must(err)
			addField(string(key), value.Interface())
		}
	case encode.JSON:
		var line struct {
			Measure string
			Tag     map[string]string
			Field   map[string]any
		}
		must(json.Unmarshal(data, &line))
		measurement = line.Measure
		for key, value := range line.Tag {
			tags["t"+key] = value
		}
		for key, value := range line.Field {
			addField(key, value)
		}
	case encode.OTel:
		var request metrics.MetricsData
		must(protojson.Unmarshal(data, &request))
		metric := request.ResourceMetrics[0].ScopeMetrics[0].Metrics[0]
		point := metric.GetGauge().DataPoints[0]
		measurement, number = metric.Name, point.GetAsDouble()
		for _, attribute := range point.Attributes {
			if attribute.Key == tagKey {
				tags["t"+tagKey] = attribute.Value.GetStringValue()
			} else {
				addField(attribute.Key, attribute.Value.GetStringValue())
			}
		}
	}
	return fmt.Sprint(measurement, tags, texts, number)
}

func writeReading(e *encode.Encoder, i int) {
	e.StartLine("tf_gpu_usage")
	e.AddTag("node", "gpu-node-017")
	e.AddTag("pool", "shared")
	e.AddTag("uuid", "GPU-34319582-d595-d1c7-d1d2-179bcfa61660")
	e.AddField("compute_percentage", float64(i%101))
	e.AddField("compute_tflops", float64(i%9973)/7)
	e.AddField("memory_bytes", uint64(i)<<20)
	e.AddField("power_watts", float64(70_000+i%600_000)/1000)
	e.AddField("throttled_cnt", int64(i))
	e.AddField("temperature", float64(40+i%45))
	e.AddField("state", "busy")
	e.EndLine(instant)
}

func TestWarmEncoderDoesNotAllocate(t *testing.T) {
	for _, format := range formats {
		e, i := mustNew(t, format), 1000
		if allocations := testing.AllocsPerRun(100, func() {
			i++
			e.Reset()
			writeReading(e, i)
			e.StartLine("other")
			e.AddTag("z", "unsorted")
			e.AddTag("a", "with space")
			e.AddField("small", float32(i)/3)
			e.AddField("named", celsius(i))
			e.AddField("plain", i)
			e.EndLine(instant)
			e.Bytes()
		}); allocations > 0 || e.Err() != nil {
			t.Errorf("%s: %v allocations, %v", format, allocations, e.Err())
		}
	}
}

func BenchmarkLine(b *testing.B) {
	for _, format := range formats {
		b.Run(format, func(b *testing.B) {
			e := mustNew(b, format)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				e.Reset()
				writeReading(e, i)
			}
		})
	}
	b.Run("influxdata", func(b *testing.B) {
		var e lineprotocol.Encoder
		e.SetPrecision(lineprotocol.Millisecond)
		float := func(v float64) lineprotocol.Value { value, _ := lineprotocol.FloatValue(v); return value }
		busy, _ := lineprotocol.StringValue("busy")
		b.ReportAllocs()
		for i := 0; b.Loop(); i++ {
			e.Reset()
			e.StartLine("tf_gpu_usage")
			e.AddTag("node", "gpu-node-017")
			e.AddTag("pool", "shared")
			e.AddTag("uuid", "GPU-34319582-d595-d1c7-d1d2-179bcfa61660")
			e.AddField("compute_percentage", float(float64(i%101)))
			e.AddField("compute_tflops", float(float64(i%9973)/7))
			e.AddField("memory_bytes", lineprotocol.UintValue(uint64(i)<<20))
			e.AddField("power_watts", float(float64(70_000+i%600_000)/1000))
			e.AddField("throttled_cnt", lineprotocol.IntValue(int64(i)))
			e.AddField("temperature", float(float64(40+i%45)))
			e.AddField("state", busy)
			e.EndLine(instant)
		}
	})
}
