package detect_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/testkit/publicdata"
)

type collector struct{ sampletest.Sink }

func (*collector) Flush() error { return nil }

func readSamples(t testing.TB, text string, flags source.Flags) (*source.Result, *collector, error) {
	t.Helper()
	options, err := flags.Options(time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	rows := new(collector)
	options.Samples.Open = func(*source.Samples) (source.SampleWriter, error) { return rows, nil }
	file, err := detect.Read("f", strings.NewReader(text), 0, options)
	return file, rows, err
}

func TestOpenMetricsCases(t *testing.T) {
	cases := publicdata.JSON[[]struct {
		Name, Input string
		ShouldParse bool `json:"should_parse"`
	}](t, "openmetrics", "cases.json")
	for _, c := range cases {
		file, _, err := readSamples(t, c.Input, source.Flags{})
		if parsed := err == nil && file.ProblemCount == 0; parsed != c.ShouldParse || c.Input != "" && file.Kind != "openmetrics" {
			t.Errorf("%s, as %s: %v %v", c.Name, file.Kind, err, file.Problems)
		}
	}
	if len(cases) < 127 {
		t.Errorf("there are only %d cases", len(cases))
	}
}

func TestExporterScrapes(t *testing.T) {
	files := publicdata.JSON[struct {
		Files map[string]struct {
			Samples int
			Devices []struct {
				UUID   string
				Values map[string]float64
			}
		}
	}](t, "dcgm", "expected.json").Files
	for name, want := range files {
		file, rows, err := readSamples(t, publicdata.Text(t, "dcgm", name), source.Flags{})
		if err != nil || file.Kind != "prometheus-text" || file.ProblemCount > 0 || len(rows.Rows) != want.Samples {
			t.Errorf("%s, as %s: %d samples, %v %v", name, file.Kind, len(rows.Rows), err, file.Problems)
		}
		read := map[string]bool{}
		for _, row := range rows.Rows {
			for _, tag := range row.Tags {
				read[fmt.Sprint(row.Table, tag, row.Fields[0].Float())] = true
			}
		}
		for _, device := range want.Devices {
			for metric, value := range device.Values {
				if !read[fmt.Sprint(metric, struct{ k, v string }{"UUID", device.UUID}, value)] {
					t.Errorf("%s: %s of %s is not %v", name, metric, device.UUID, value)
				}
			}
		}
	}
}

func TestOTLPExamples(t *testing.T) {
	const tags, at = ",my.scope.attribute=some scope attribute,otel.scope.name=my.library,service.name=my.service ", " 1544712660300000000"
	for name, want := range map[string][]string{
		"metrics.json": {
			"my.counter,my.counter.attr=some value" + tags + `value=5,temporality="delta"` + at,
			"my.gauge,my.gauge.attr=some value" + tags + "value=10" + at,
			"my.histogram,my.histogram.attr=some value" + tags + `count=2u,sum=2,min=0,max=2,bounds="[1]",buckets="[1,1]",temporality="delta"` + at,
			"my.exponential.histogram,my.exponential.histogram.attr=some value" + tags +
				`count=3u,sum=10,min=0,max=5,scale=0i,zero_count=1u,zero_threshold=0,positive_offset=1i,positive_buckets="[0,2]",temporality="delta"` + at,
		},
		"logs.json": {`tf_system_log,component=my.service message="Example log record",timestamp="2018-12-13T14:51:00.3Z",severity="Information",` +
			`trace_id="5b8efff798038103d269b633813fc60c",span_id="eee19b7ec3c1b174",attributes=` + fmt.Sprintf("%q", `{"array.attribute":["many","values"],`+
			`"boolean.attribute":true,"double.attribute":637.704,"int.attribute":10,"map.attribute":{"some.map.key":"some value"},`+
			`"my.scope.attribute":"some scope attribute","string.attribute":"some string"}`) + at},
		"trace.json": nil,
	} {
		file, rows, err := readSamples(t, publicdata.Text(t, "otlp", name), source.Flags{})
		if err != nil || rows.String() != strings.Join(want, "\n") || (file.ProblemCount > 0) != (want == nil) {
			t.Errorf("%s: %v %v\n%s", name, err, file.Problems, rows)
		}
	}
}

// spellings are one reading, in every format and as people save it.
var spellings = map[string][]string{
	"influx-line-protocol": {
		"m,k=a\\ b value=1.5 1767225600000000000", "m,k=a\\ b value=1.5 1767225600000000\r\n", "\ufeffm,k=a\\ b value=1.5 1767225600000\n\n",
		"# DDL\nCREATE DATABASE gpus WITH NAME autogen\n# DML\n# CONTEXT-DATABASE:gpus\nm,k=a\\ b value=1.5 1767225600\n",
	},
	"json-lines": {
		`{"measure":"m","tag":{"k":"a b","none":null},"field":{"value":1.5,"none":null,"NaN":NaN},"ts":1767225600000}`,
		"\n" + `{"TS": "2026-01-01 01:00:00+01:00", "Measure": "m", "Tag": {"k": "a b"}, "Field": {"value": 15e-1}}` + "\r\n",
		"[\n {\n  \"measure\": \"m\",\n  \"tag\": {\"k\": \"a b\"},\n  \"field\": {\"value\": 1.5},\n  \"ts\": 1.7672256e12\n }\n]",
	},
	"prometheus-text": {
		"# TYPE m gauge\nm{k=\"a b\"} 1.5 1767225600000\nm{k=\"stale\"} NaN 1767225600000", "  m { k = \"a b\", empty=\"\", }\t1.5  1767225600000 \r\n",
		`{"m","k"="a b"} 1.5 1767225600 # {trace="x"} 1`,
	},
	"openmetrics": {"# TYPE m gauge\r\nm{k=\"a b\"} 1.5 1767225600.000\r\n# EOF\r\n\r\n"},
	"otlp-json": {`{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"m","futureField":1,"gauge":{"dataPoints":[` +
		`{"attributes":[{"key":"k","value":{"stringValue":"a b"}}],"timeUnixNano":1767225600000000000,"asDouble":1.5}]}}]}]}]}`},
}

func TestOneReadingInEverySpelling(t *testing.T) {
	for kind, texts := range spellings {
		for _, text := range texts {
			file, rows, err := readSamples(t, text, source.Flags{})
			if err != nil || file.Kind != kind || file.ProblemCount > 0 || rows.String() != "m,k=a b value=1.5 1767225600000000000" {
				t.Errorf("%q, as %s: %v %v\n%s", text, file.Kind, err, file.Problems, rows)
			}
		}
	}
}

func TestTagsThatSoundLikeColumnsMakeNoTable(t *testing.T) {
	if file, _, err := readSamples(t, strings.Repeat("gpu,node=n1,user=ann,state=up util=1,mem=2i 1767225600\n", 3), source.Flags{}); file.Samples != 3 {
		t.Error(file.Kind, err)
	}
}

func TestSampleFaultsAreNamed(t *testing.T) {
	const line = `{"measure":"m","field":{"v":1},"ts":1767225600000}` + "\n"
	for text, want := range map[string]string{
		"m v=1 12345":                                     "0 rows f:1: the unit of the timestamp 12345 cannot be told",
		"m v=1 1767225600\nm v=1 12345":                   "1 rows <nil> [f:2: the timestamp 12345 is not between 2001 and 2199",
		line + `{"measure":"m","fie` + "\n" + line:        "2 rows <nil> [f:2: not valid JSON",
		line + `{"measure":"m","field":{"v":[1]}}`:        `1 rows <nil> [f:2: field "v": it must be a number`,
		`{"measure":"m","field":{"v":1},"ts":1767225600}`: "looks like seconds",
		"a_b{c=\"d\"} 1\na_b{c=\"d} 2\na_b 1,5":           `1 rows <nil> [f:2: label "c": a closing quote is missing f:3: "1,5" is not a number]`,
		"m v=1\n" + strings.Repeat("x", 5<<20):            "f:2: this line is longer than 1 MiB",
	} {
		file, rows, err := readSamples(t, text, source.Flags{})
		if got := fmt.Sprint(len(rows.Rows), " rows ", err, " ", file.Problems); !strings.Contains(got, want) {
			t.Errorf("%.60q: %s", text, got)
		}
	}
	if _, rows, err := readSamples(t, "m v=1 12345\nn v=1", source.Flags{Precision: "s", Time: "2026-01-01"}); rows.String() != "m v=1 12345000000000\nn v=1 1767225600000000000" {
		t.Error(rows, err)
	}
}

func TestStringsSpanTheReadersParts(t *testing.T) {
	line := "m s=\"" + strings.Repeat("text\n", 1000) + "\" 1767225600\n"
	file, rows, err := readSamples(t, "m v=1\n"+strings.Repeat(line, 2000)+"bad", source.Flags{})
	if len(rows.Rows) != 2001 || len(file.Problems) != 1 || file.Problems[0].Line != 2+2000*1001 {
		t.Error(len(rows.Rows), err, file.Problems[:min(3, len(file.Problems))])
	}
}

func FuzzTelemetry(f *testing.F) {
	f.Add(lossAndRepeats)
	f.Add(summaryTable)
	f.Add("#Date Time gpu pwr sm\n20261103 10:00:00 0 218 -\n")
	f.Add("timestamp, utilization.gpu [%]\n2026/11/03 10:00:00.000, 95\n2026/11/03 10:00:00.004, 0\n2026/11/03 10:00:01.000, 9\n")
	f.Add("GPU 0: H100 (UUID: GPU-a)\n  MIG 1g.10gb  Device  0: (UUID: MIG-a)\n")
	f.Add("gpu_uuid, pid, process_name, used_gpu_memory [MiB]\nGPU-a, 1, a,b, 5 MiB\n")
	for _, texts := range slices.AppendSeq(slices.Collect(maps.Values(spellings)), maps.Values(captures)) {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Add("# TYPE a histogram\n# UNIT a \na_bucket{le=\"+Inf\"} 1 1e3 # {a=\"b\"} 0.5 1\na_count 1 1e3\na_sum 1 1e3\n# EOF\n")
	f.Fuzz(func(t *testing.T, text string) {
		if file, rows, _ := readSamples(t, text, source.Flags{}); file.Samples != len(rows.Rows) || len(rows.Rejected) > 0 {
			t.Fatalf("%d samples are counted, and these were passed on:\n%s", file.Samples, rows)
		}
	})
}
