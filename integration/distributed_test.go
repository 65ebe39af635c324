//go:build integration

package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
	"github.com/gputally/gputally/internal/store/postgres/pgtest"
)

func serveAndLead(t *testing.T, binary string, args ...string) (*exec.Cmd, string) {
	t.Helper()
	server, url := serveWith(t, binary, append(args, "--no-agent")...)
	waitForAnswer(t, url+"/readyz", `"ok"`)
	return server, url
}

func mustAnswer(t *testing.T, url, body string) string {
	t.Helper()
	status, answer := request(t, url, body)
	for status == http.StatusTooManyRequests {
		time.Sleep(time.Second)
		status, answer = request(t, url, body)
	}
	if status/100 != 2 {
		t.Fatalf("%s: %d %.1000s", url, status, answer)
	}
	return answer
}

// lastMonth sends a simulated one to some servers. It returns the routes that must answer alike.
func lastMonth(t *testing.T, urls ...string) (bills, views []string) {
	now := time.Now().UTC()
	first := time.Date(now.Year(), now.Month()-1, 1, 0, 0, 0, 0, time.UTC)
	month := fleet.Span{From: fleet.At(first), To: fleet.At(first.AddDate(0, 1, 0))}
	simulated := sim.NewFleet(sim.Config{Seed: 9, Nodes: [3]int{2, 1, 1}, Open: fleet.Span{From: month.From, To: month.To.Add(-2 * fleet.Day)}, Trouble: 0.25, Pace: 0.5})
	post := func(route string, body []byte) {
		for i := 0; i < len(urls) && len(body) > 0; i++ {
			mustAnswer(t, urls[i]+route, string(body))
		}
	}
	post("/api/v1/import?name=prices.yaml", []byte(simulated.Prices()))
	traffic := simulated.Traffic(month, 15*fleet.Minute)
	post(sim.EventsRoute, sim.EventsBody(traffic.Events))
	for _, url := range urls {
		mustAnswer(t, url+"/api/v1/queues", "") // so that runs are priced as their jobs are
	}
	for _, lines := range traffic.Steps {
		post(sim.StepsRoute, lines)
	}
	for _, lines := range append(traffic.Samples, traffic.Logs, traffic.Samples[0]) {
		post(sim.SamplesRoute, lines)
	}
	for _, url := range urls {
		eventually(t, "the month's activity", func() bool {
			return !strings.Contains(mustAnswer(t, url+"/api/v1/activity", ""), "still being reduced")
		})
	}
	post("/api/v1/periods", []byte(`{"month": "last", "force": true}`))

	for _, route := range []string{"statement?by=account,job", "statement?by=node,day&format=csv", "statement?format=focus", "findings?limit=0", "nodes?limit=0"} {
		bills = append(bills, "/api/v1/"+route+"&month=last", "/api/v1/"+route+"&month=last&live=true")
	}
	var line struct{ Run string }
	check(t, json.NewDecoder(strings.NewReader(string(traffic.Steps[0]))).Decode(&line))
	return append(bills, "/api/v1/activity?month=last&by=gpu,user"), []string{
		"/api/v1/gpus/history?node=sim-h100-01&month=last",
		"/api/v1/gpus/history?node=sim-a100-01&from=" + first.AddDate(0, 0, 3).Format(time.DateOnly) + "&to=" + first.AddDate(0, 0, 5).Format(time.DateOnly),
		"/api/v1/steps/heatmap?run=" + line.Run,
		"/api/v1/logs?q=cuda&limit=1000",
	}
}

var (
	aDigest   = regexp.MustCompile(`sha256:\w{64}`)
	logCursor = regexp.MustCompile(`"next":"\d+"`)
	numeral   = regexp.MustCompile(`-?\d+(\.\d+)?`)
)

// nearly allows for engines that round the last digit of a mean differently.
func nearly(a, b string) bool {
	return numeral.ReplaceAllString(a, "") == numeral.ReplaceAllString(b, "") && slices.EqualFunc(numeral.FindAllString(a, -1), numeral.FindAllString(b, -1), func(a, b string) bool {
		var x, y float64
		_, err := fmt.Sscan(a+" "+b, &x, &y)
		return err == nil && max(x-y, y-x) < 0.11
	})
}

func answersOf(t *testing.T, url string, routes []string) map[string]string {
	answers := map[string]string{}
	for _, route := range routes {
		if answers[route] = logCursor.ReplaceAllString(mustAnswer(t, url+route, ""), ""); len(answers[route]) < 400 {
			t.Errorf("%s says too little to compare: %s", route, answers[route])
		}
	}
	return answers
}

func wantAnswers(t *testing.T, who, url string, want map[string]string, alike func(a, b string) bool) {
	for route, wanted := range want {
		if got := answersOf(t, url, []string{route})[route]; !alike(got, wanted) {
			same := 0
			for same < min(len(got), len(wanted)) && got[same] == wanted[same] {
				same++
			}
			t.Errorf("%s, %s:\n got %.400s\nwant %.400s", who, route, got[max(0, same-200):], wanted[max(0, same-200):])
		}
	}
}

func identical(a, b string) bool { return a == b }

func TestAMonthIsTheSameOnEveryPairOfStoresAndAfterAMove(t *testing.T) {
	t.Parallel()
	books, shards, data := pgtest.Start(t), chtest.Start(t), t.TempDir()
	pair := func(samples string) []string {
		return []string{"--books", books.URL(books.NewDatabase()), "--samples", samples}
	}
	embedded, embeddedURL := serveAndLead(t, binary, "--data", data)
	// With ClickHouse, the static binary lacks nothing of a server.
	_, shardedURL := serveAndLead(t, binary+"-static", append(pair(shards.URL()), "--data", t.TempDir())...)
	_, currentURL := serveAndLead(t, binary, append(pair(chtest.StartCurrent(t).URL()), "--data", t.TempDir())...)
	billRoutes, viewRoutes := lastMonth(t, embeddedURL, shardedURL, currentURL)
	bills, views := answersOf(t, embeddedURL, billRoutes), answersOf(t, embeddedURL, viewRoutes)
	for who, url := range map[string]string{"two shards": shardedURL, "the current engine": currentURL} {
		// A digest covers the moment of closing, which each server had its own of.
		wantAnswers(t, who, url, bills, func(a, b string) bool { return aDigest.ReplaceAllString(a, "") == aDigest.ReplaceAllString(b, "") })
		wantAnswers(t, who, url, views, nearly)
		t.Run("pages", func(t *testing.T) { walkSQLPages(t, url) }) // so that the browser is gone before the server
	}

	bills["/api/v1/periods"] = mustAnswer(t, embeddedURL+"/api/v1/periods", "")
	target := pair(shards.URL())
	migrate := append([]string{"migrate", "--data", data}, target...)
	wantFailure(t, "another gputally server is using it", migrate...)
	stop(t, embedded)
	killAtFirst(t, "samples ", migrate...)
	wantFailure(t, "has not finished", append([]string{"serve", "--listen", "127.0.0.1:0", "--data", t.TempDir()}, target...)...)
	killAtFirst(t, "books: events", migrate...)
	digest := aDigest.FindString(bills["/api/v1/periods"])
	if said := output(t, "", binary, migrate...); !strings.Contains(said, "is as it was closed: "+digest) {
		t.Error(said)
	}
	moved, movedURL := serveAndLead(t, binary, append(target, "--data", t.TempDir())...)
	wantAnswers(t, "moved", movedURL, bills, identical)
	wantAnswers(t, "moved", movedURL, views, nearly)
	stop(t, moved)
	wantFailure(t, "would be overwritten", migrate...)

	// The books outlive their samples: a late sample adds to its hour, and takes nothing away.
	_, bereftURL := serveAndLead(t, binary, target[0], target[1], "--data", t.TempDir())
	from := time.Now().UTC().AddDate(0, 0, -time.Now().UTC().Day()-10).Truncate(time.Hour)
	write(t, bereftURL, fmt.Sprint("gpu_readings,node=sim-h100-01 utilization_percent=1 ", from.UnixMilli()))
	wantAnswers(t, "with other samples", bereftURL, bills, identical)
}

func walkSQLPages(t *testing.T, url string) {
	write(t, url, "gpu_readings,node=n1,uuid=GPU-1 temperature_celsius=71\ntf_worker_usage,node=n1,uuid=GPU-1,worker=trainer memory_bytes=7u")
	if answer := mustAnswer(t, url+"/api/v1/gpus/processes?node=n1", ""); !strings.Contains(answer, `"worker":"trainer","busy_percent":null,"memory_bytes":7,`) {
		t.Error(answer)
	}
	b := openBrowser(t, url+"/?page=explore")
	b.shows("ClickHouse's dialect", "gpu_readings_hourly")
	for example, want := range map[string]string{"GPU-hours by account": "language", "Jobs started each day": "jobs", "Hottest nodes": "71"} {
		b.click("a.chip", example)
		b.shows(want)
	}
}

func wantFailure(t *testing.T, why string, args ...string) {
	t.Helper()
	said, err := exec.CommandContext(t.Context(), binary, args...).CombinedOutput()
	if text := string(said); err == nil || !strings.Contains(text, why) || hasAny(text, pgtest.Password, chtest.Password) {
		t.Errorf("%s: %v, %s; want %s", args[0], err, said, why)
	}
}

// killAtFirst ends a command as a crash would, at a line of its progress.
func killAtFirst(t *testing.T, prefix string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), binary, args...)
	progress, err := command.StderrPipe()
	check(t, err)
	check(t, command.Start())
	lines, said := bufio.NewScanner(progress), ""
	for lines.Scan() && !strings.HasPrefix(lines.Text(), prefix) {
		said += lines.Text() + "\n"
	}
	_ = command.Process.Kill() // it may have ended
	if _ = command.Wait(); !strings.HasPrefix(lines.Text(), prefix) {
		t.Fatalf("it never said %q:\n%s", prefix, said)
	}
}
