//go:build cgo

package server_test

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/service/access"
	"github.com/gputally/gputally/internal/store/sqlite"
)

// stepsOf returns the 36-second steps of the four ranks of job 7. If slow is set, the others wait 18 s for rank 1.
func stepsOf(run string, from time.Time, first, last int, slow bool) string {
	const format = `{"run": %q, "job": 7, "rank": %d, "world": 4, "host": "n1", "gpu": "GPU-%[2]d", "step": %d, ` +
		`"ts_ms": %d, "step_ms": 36000, "wait_ms": %d, "forward_ms": 10.5}` + "\n"
	var lines strings.Builder
	for step := first; step <= last; step++ {
		end := from.UnixMilli() + int64(step+1)*36_000
		for rank := range 4 {
			waitMS := 1
			if slow && rank != 1 {
				waitMS += 18_000
			}
			fmt.Fprintf(&lines, format, run, rank, step, end, waitMS)
		}
	}
	return lines.String()
}

func TestARunIsPricedAsItsJobAndExplainedByTheAgent(t *testing.T) {
	url := apptest.Start(t,
		apptest.Token("all", access.Admin),
		apptest.Token("vision", access.Viewer, "vision"),
		apptest.Token("speech", access.Viewer, "speech"))
	get := "GET " + url + "/api/v1/"
	post := "POST " + url + "/api/v1/"
	all := bearer("all")
	from := time.Now().Add(-time.Hour).Truncate(time.Second).UTC()
	start := from.Format(time.RFC3339)
	expect(t, post+"import", "prices: [{rate: 1}, {model: h100, rate: 3}]", 200, "", all...)
	job := fmt.Sprintf(`{"kind": "job", "id": "7",
		"job": {"account": "vision", "gpus": [{"model": "h100", "count": "4"}], "start": %q}}`, start)
	xid := fmt.Sprintf(`{"kind": "fault", "id": "f",
		"fault": {"node": "n1", "kind": "xid", "xid": 63, "uuid": "GPU-1", "class": "hardware", "start": %q}}`, start)
	expect(t, post+"events", batch(job, xid), 200, "", all...)
	var samples strings.Builder
	for i := range 4 {
		at := from.Add(55*time.Minute + time.Duration(i)*time.Second).UnixNano()
		fmt.Fprintf(&samples, "gpu_readings,node=n1,uuid=GPU-%d throttle_reasons=\"hw_thermal_slowdown\" %d\n", i%2, at)
		fmt.Fprintf(&samples, "network_ports,node=n1,adapter=mlx5_0,port=1 symbol_errors=%d %d\n", 5*i, at)
	}
	expect(t, "POST "+url+"/write", samples.String(), 204, "", all...)
	for range 2 {
		expect(t, post+"steps", stepsOf("a/b", from, 0, 99, true), 200, `"accepted":400`, all...)
	}

	answer := expect(t, get+"runs/a%2Fb", "", 200, `"gpu_seconds":"7200","cost":"6.00"`, bearer("vision")...)
	if strings.Contains(answer, "GPU-0") {
		t.Errorf("the evidence names a GPU that is not the slow rank's: %s", answer)
	}
	for _, part := range []string{
		`"culprits":[1]`,
		"Xid 63 on n1",
		"GPU-1 on n1 was throttled by hw_thermal_slowdown in 2 of 2 samples",
		"mlx5_0/1 on n1 counted 15 more symbol_errors",
	} {
		if !strings.Contains(answer, part) {
			t.Errorf("%s: %s", part, answer)
		}
	}
	expect(t, get+"runs/a%2Fb?rate=10", "", 200, `"cost":"20.00"`, all...)
	expect(t, get+"runs/a%2Fb", "", 404, "", bearer("speech")...)
	expect(t, get+"runs", "", 200, `"runs":[]`, bearer("speech")...)
	expect(t, get+"runs?job=7", "", 200, `"run_count":1`, bearer("vision")...)
	expect(t, get+"events", "", 200, `"verdict":{"verdict":"rank","job":"7","culprits":[1]`, all...)
	wantRows(t, url, "SELECT count(*), sum(wait_ms)::INT FROM training_steps", "[[400,5400400]]", all...)
}

func TestLiveRunsHaveMetricsAndBadLinesAreNamed(t *testing.T) {
	url := apptest.Start(t)
	post := "POST " + url + "/api/v1/steps"
	const badLines = `{"run": "r", "rank": 9, "world": 4, "step": 1, "step_ms": 1}` + "\n{"
	expect(t, post, stepsOf("r", time.Now(), 0, 19, false)+badLines, 400,
		`"accepted":80,"problems":[{"file":"body","line":81,"message":"rank 9 is not in a world of 4"}`)
	page := fetch(t, url+"/metrics")
	for _, series := range []string{
		`gputally_compute_forward_time_ms{rank="3",run="r"} 10.5`,
		`gputally_compute_forward_time_histogram_ms_count{run="r"} 80`,
		`gputally_run_verdict{run="r",verdict="none"} 1`,
	} {
		if !strings.Contains(page, series) {
			t.Error(series, "is missing")
		}
	}
	for rank := range 4 {
		expect(t, post, fmt.Sprintf(`{"run": "r", "rank": %d, "kind": "exit"}`, rank), 200, "")
	}
	expect(t, "GET "+url+"/api/v1/runs", "", 200, `"state":"finished"`)
	if strings.Contains(fetch(t, url+"/metrics"), `run="r"`) {
		t.Error("a finished run still has series")
	}
}

func TestARunOutlivesTheServerAndSilenceIsNoHang(t *testing.T) {
	books, err := sqlite.Open(t.Context(), t.TempDir())
	must(t, err)
	defer books.Close()
	from := time.Now().Truncate(time.Second)
	// after starts another server on the same books, with its clock at some minutes later, and returns its API's URL.
	after := func(minutes time.Duration) string {
		s, err := app.New(t.Context(), app.Options{
			Books: books,
			Zone:  time.UTC,
			Log:   slog.New(slog.DiscardHandler),
			Now:   func() time.Time { return from.Add(minutes * time.Minute) },
		})
		must(t, err)
		listening := httptest.NewServer(s.API.Handler(true))
		t.Cleanup(listening.Close)
		return listening.URL + "/api/v1/"
	}
	const beat = `{"run": "r", "rank": 0, "kind": "beat", "step": 20}`
	expect(t, "POST "+after(12)+"steps", stepsOf("r", from, 0, 19, false)+beat, 200, "")
	for _, path := range []string{"runs", "runs/r"} {
		expect(t, "GET "+after(60)+path, "", 200, `"verdict":"unknown","summary":"Nothing has been heard since`)
	}
	expect(t, "POST "+after(60)+"steps", stepsOf("r", from, 10, 99, false), 200, "")
	expect(t, "GET "+after(60)+"runs/r", "", 200, `"total":"14400","productive":"14400"`)
}

func TestALongRunThatComesRankByRank(t *testing.T) {
	url := apptest.Start(t)
	began := time.Now().Add(-time.Hour).UnixMilli()
	const format = `{"run": %q, "world": 4, "rank": %d, "step": %d, "ts_ms": %d, "step_ms": 100, "wait_ms": %d}` + "\n"
	// Each run is named after the route by which it is sent.
	for route, verdict := range map[string]string{
		"import": `"verdict":"rank"`,
		"steps":  `"verdict":"unknown","summary":"Many steps came too late`,
	} {
		for rank := range 4 {
			var lines strings.Builder
			for step := range 22_000 {
				wait := 1
				if step < 5000 && rank != 3 {
					wait = 30
				}
				fmt.Fprintf(&lines, format, route, rank, step, began+100*int64(step), wait)
			}
			fmt.Fprintf(&lines, `{"run": %q, "rank": %d, "kind": "exit"}`, route, rank)
			expect(t, "POST "+url+"/api/v1/"+route, lines.String(), 200, "")
		}
		expect(t, "GET "+url+"/api/v1/runs/"+route, "", 200, verdict)
	}
}
