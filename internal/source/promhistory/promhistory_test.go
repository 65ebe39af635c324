package promhistory_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/sample"
	"github.com/gputally/gputally/internal/source/promhistory"
)

var rangeSeconds = regexp.MustCompile(`\[(\d+)s\]`)

// newHistory reads from a Prometheus that has one series with a sample each minute, and refuses any range of more
// than five minutes. Its answer to min_over_time is the time of the query.
func newHistory(t *testing.T) *promhistory.History {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.FormValue("query")
		length, _ := strconv.Atoi(rangeSeconds.FindStringSubmatch(query)[1])
		end, _ := strconv.ParseFloat(r.FormValue("time"), 64)
		succeed := func(resultType, samples string) {
			fmt.Fprintf(w, `{"status": "success", "warnings": ["partial"], "data": {"resultType": %q,
				"result": [{"metric": {"__name__": "m", "gpu": "0"}, %s}]}}`, resultType, samples)
		}
		switch {
		case r.Header.Get("Authorization") != "Bearer secret" || strings.HasPrefix(query, "forbidden"):
			w.WriteHeader(http.StatusUnauthorized)
		case length > 300:
			w.WriteHeader(http.StatusUnprocessableEntity)
			fmt.Fprint(w, `{"status": "error", "errorType": "execution", "error": "too many samples"}`)
		case strings.HasPrefix(query, "min_over_time"):
			succeed("vector", fmt.Sprintf(`"value": [%v, "%[1]v"]`, end))
		default:
			var values []string
			for at := 0; at <= int(end); at += 60 {
				if at > int(end)-length {
					values = append(values, fmt.Sprintf(`[%d, "1"]`, at))
				}
			}
			succeed("matrix", `"values": [`+strings.Join(values, ",")+`]`)
		}
	}))
	t.Cleanup(server.Close)
	history, err := promhistory.New(server.URL, "secret")
	if err != nil {
		t.Fatal(err)
	}
	return history
}

func TestReadGivesEachSampleOnceInPagesThatFit(t *testing.T) {
	history := newHistory(t)
	var minutes []time.Duration
	err := history.Read(t.Context(), "m", "", time.Unix(60, 0), time.Unix(660, 0), func(row *sample.Row) error {
		minutes = append(minutes, time.Duration(row.Time)/time.Minute)
		if !slices.Equal(row.Tags, []sample.Tag{{Key: "gpu", Value: "0"}}) {
			t.Error(row.Tags)
		}
		return nil
	})
	want := []time.Duration{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}
	if err != nil || !slices.Equal(minutes, want) || !history.Warnings["partial"] {
		t.Errorf("got the minutes %d, with %v and %v", minutes, err, history.Warnings)
	}
}

func TestSummariseHalvesARangeThatIsRefused(t *testing.T) {
	var ends []float64
	expression := func(length string) string { return "min_over_time(m[" + length + "])" }
	visit := func(_ map[string]string, value float64) { ends = append(ends, value) }
	err := newHistory(t).Summarise(t.Context(), expression, time.Unix(0, 0), time.Unix(800, 0), visit)
	if err != nil || !slices.Equal(ends, []float64{200, 400, 600, 800}) {
		t.Error(ends, err)
	}
}

func TestARefusalNamesTheMetric(t *testing.T) {
	err := newHistory(t).Read(t.Context(), "forbidden", "", time.Unix(0, 0), time.Unix(60, 0), nil)
	got := fmt.Sprint(err)
	if !strings.HasPrefix(got, "asking Prometheus for forbidden") || !strings.Contains(got, "401") {
		t.Error(err)
	}
}
