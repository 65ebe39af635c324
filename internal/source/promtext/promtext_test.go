package promtext_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/sample/sampletest"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/promtext"
	"github.com/gputally/gputally/internal/source/stream"
)

type collector struct{ sampletest.Sink }

func (*collector) Flush() error { return nil }

// read returns the rows of a file as text, and the lines that were rejected.
func read(t *testing.T, file string) (rows string, badLines []int) {
	t.Helper()
	text, err := stream.Open(strings.NewReader(file), 0)
	if err != nil {
		t.Fatal(err)
	}
	stored := new(collector)
	options := source.Options{Zone: time.UTC}
	options.Samples.Open = func(*source.Samples) (source.SampleWriter, error) { return stored, nil }
	out := source.NewResult("f")
	err = source.ReadSamples(promtext.KindOf(text), &options, out, func(samples *source.Samples) error {
		return promtext.Read(text, samples)
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, problem := range out.Problems {
		badLines = append(badLines, problem.Line)
	}
	return stored.String(), badLines
}

func TestTimestamps(t *testing.T) {
	for file, wantNanos := range map[string]string{
		"m 1 1767225600123\n":               "1767225600123000000",
		"m 1 1767225600.123456789\n# EOF\n": "1767225600123456789",
		// These two are OpenMetrics whose end was not seen.
		"m 1 1767225600.5\n":            "1767225600500000000",
		"m 1 1.7672256e9 # {a=\"b\"} 1": "1767225600000000000",
	} {
		rows, badLines := read(t, file)
		if rows != "m value=1 "+wantNanos || len(badLines) > 0 {
			t.Errorf("%q: got %q, and bad lines %v", file, rows, badLines)
		}
	}
}

func TestABadLineSpoilsOnlyItself(t *testing.T) {
	for _, bad := range []string{`m{a="1} 2`, `m{a="1",a="2"} 2`, `m{a="1" b="2"} 2`, "m 0x10", "m", "m-x 2", "m 2 9e99"} {
		rows, badLines := read(t, "a 1 1000\n"+bad+"\nb 3 1000\n")
		if rows != "a value=1 1000000000\nb value=3 1000000000" || !slices.Equal(badLines, []int{2}) {
			t.Errorf("%q: got %q, and bad lines %v", bad, rows, badLines)
		}
	}
}

func TestRulesOfOpenMetrics(t *testing.T) {
	for name, c := range map[string]struct {
		lines    string
		badLines []int
	}{
		"a good histogram":    {"# TYPE h histogram\nh_bucket{le=\"1\"} 1\nh_bucket{le=\"+Inf\"} 2\n", nil},
		"no +Inf bucket":      {"# TYPE h histogram\nh_bucket{le=\"1\"} 1\nh_bucket{le=\"2\"} 2\n", []int{2}},
		"a negative counter":  {"# TYPE c counter\nc_total -1\n", []int{2}},
		"a family in two":     {"a 1\nb 1\na 2\n", []int{3}},
		"time goes backwards": {"a 1 20\na 1 10\n", []int{2}},
		"a late type":         {"a 1\n# TYPE a gauge\n", []int{2}},
		"two spaces":          {"a  1\n", []int{1}},
	} {
		if _, got := read(t, c.lines+"# EOF\n"); !slices.Equal(got, c.badLines) {
			t.Errorf("%s: got bad lines %v, want %v", name, got, c.badLines)
		}
	}
}
