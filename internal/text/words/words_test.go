package words_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/text/words"
)

func TestCount(t *testing.T) {
	for n, want := range map[int]string{0: "0 jobs", 1: "1 job", 2: "2 jobs", 1200: "1,200 jobs"} {
		if got := words.Count(n, "job"); got != want {
			t.Errorf("%d: got %q, want %q", n, got, want)
		}
	}
}

func TestLength(t *testing.T) {
	for length, want := range map[time.Duration]string{
		0:                             "0 seconds",
		1499 * time.Millisecond:       "1 second",
		1500 * time.Millisecond:       "2 seconds",
		99 * time.Second:              "99 seconds",
		100 * time.Second:             "2 minutes",
		99 * time.Minute:              "99 minutes",
		100 * time.Minute:             "1.7 hours",
		150 * time.Minute:             "2.5 hours",
		179 * time.Minute:             "3 hours",
		47 * time.Hour:                "47 hours",
		48 * time.Hour:                "2 days",
		60 * time.Hour:                "2.5 days",
		1500 * 24 * time.Hour:         "1,500 days",
		72*time.Hour + 10*time.Minute: "3 days",
	} {
		if got := words.Length(length.Milliseconds()); got != want {
			t.Errorf("%v: got %q, want %q", length, got, want)
		}
	}
}

func TestGroup(t *testing.T) {
	for decimal, want := range map[string]string{
		"":           "",
		"999":        "999",
		"1000":       "1,000",
		"-100":       "-100",
		"-123456":    "-123,456",
		"1234567.50": "1,234,567.50",
		"0.123456":   "0.123456",
	} {
		if got := words.Group(decimal); got != want {
			t.Errorf("%q: got %q, want %q", decimal, got, want)
		}
	}
}

func TestListNamesThreeAtMost(t *testing.T) {
	for items, want := range map[string]string{
		"":                         "",
		"a":                        "a",
		"a b":                      "a and b",
		"a b c":                    "a, b and c",
		"a b c d":                  "a, b, c and 1 more",
		strings.Repeat("a ", 1003): "a, a, a and 1,000 more",
	} {
		if got := words.List(strings.Fields(items), 3); got != want {
			t.Errorf("%.20q: got %q, want %q", items, got, want)
		}
	}
}

func TestSuggest(t *testing.T) {
	known := []string{"model", "QoS", "query_memory", "tz"}
	const all = "use one of model, QoS, query_memory, tz"
	for unknown, want := range map[string]string{
		"mdoel":                   `did you mean "model"?`,
		"MODELS":                  `did you mean "model"?`,
		"qs":                      `did you mean "QoS"?`,
		"memory":                  `did you mean "query_memory"?`,
		"colour":                  all,
		"abc":                     all,
		"":                        all,
		strings.Repeat("x", 1000): all,
	} {
		if got := words.Suggest(unknown, known); got != want {
			t.Errorf("%.20q: got %q, want %q", unknown, got, want)
		}
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"l'équipe 視覚": "l'équipe 視覚",
		"\x1b[31mred": `\x1b[31mred`,
		"a\r\nb\t":    `a\r\nb\t`,
		"a\u202eb":    `a\u202eb`,
	} {
		if got := words.Printable(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
