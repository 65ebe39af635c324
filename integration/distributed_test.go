//go:build integration

package integration

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
	"github.com/gputally/gputally/internal/store/postgres/pgtest"
)

// serveAndLead starts a server without an agent, and waits until it is the leader.
func serveAndLead(t *testing.T, program string, args ...string) (*exec.Cmd, string) {
	t.Helper()
	server, url := serveWith(t, program, append(args, "--no-agent")...)
	waitForAnswer(t, url+"/readyz", `"ok"`)
	return server, url
}

// sendLastMonth simulates last month, sends it to each server and closes it there. It returns the month's start
// and the name of one training run.
func sendLastMonth(t *testing.T, urls ...string) (first time.Time, run string) {
	now := time.Now().UTC()
	first = time.Date(now.Year(), now.Month()-1, 1, 0, 0, 0, 0, time.UTC)
	month := fleet.Span{From: fleet.At(first), To: fleet.At(first.AddDate(0, 1, 0))}
	simulated := sim.NewFleet(sim.Config{
		Seed:    9,
		Nodes:   [3]int{2, 1, 1},
		Open:    fleet.Span{From: month.From, To: month.To.Add(-2 * fleet.Day)},
		Trouble: 0.25,
		Pace:    0.5,
	})
	postToAll := func(route string, body []byte) {
		if len(body) == 0 {
			return
		}
		for _, url := range urls {
			mustAnswer(t, url+route, string(body))
		}
	}

	postToAll("/api/v1/import?name=prices.yaml", []byte(simulated.Prices()))
	traffic := simulated.Traffic(month, 15*fleet.Minute)
	postToAll(sim.EventsRoute, sim.EventsBody(traffic.Events))
	// A question makes each server load the jobs, so that the runs that follow are priced as their jobs are.
	for _, url := range urls {
		mustAnswer(t, url+"/api/v1/queues", "")
	}
	for _, lines := range traffic.Steps {
		postToAll(sim.StepsRoute, lines)
	}
	for _, lines := range traffic.Samples {
		postToAll(sim.SamplesRoute, lines)
	}
	postToAll(sim.SamplesRoute, traffic.Logs)
	postToAll(sim.SamplesRoute, traffic.Samples[0]) // Samples that arrive twice must count once.
	for _, url := range urls {
		eventually(t, "the month's activity", func() bool {
			return !strings.Contains(mustAnswer(t, url+"/api/v1/activity", ""), "still being reduced")
		})
	}
	postToAll("/api/v1/periods", []byte(`{"month": "last", "force": true}`))

	var firstStep struct{ Run string }
	check(t, json.NewDecoder(bytes.NewReader(traffic.Steps[0])).Decode(&firstStep))
	return first, firstStep.Run
}

// billRoutes are the questions about last month that every store must answer exactly alike.
func billRoutes() []string {
	var routes []string
	for _, route := range []string{
		"statement?by=account,job",
		"statement?by=node,day&format=csv",
		"statement?format=focus",
		"findings?limit=0",
		"nodes?limit=0",
	} {
		closed := "/api/v1/" + route + "&month=last"
		routes = append(routes, closed, closed+"&live=true")
	}
	return append(routes, "/api/v1/activity?month=last&by=gpu,user")
}

// viewRoutes are the questions that the sample store answers itself, so that rounding may differ between engines.
func viewRoutes(monthStart time.Time, run string) []string {
	day := func(offset int) string { return monthStart.AddDate(0, 0, offset).Format(time.DateOnly) }
	return []string{
		"/api/v1/gpus/history?node=sim-h100-01&month=last",
		"/api/v1/gpus/history?node=sim-a100-01&from=" + day(3) + "&to=" + day(5),
		"/api/v1/steps/heatmap?run=" + run,
		"/api/v1/logs?q=cuda&limit=1000",
	}
}

var (
	digestPattern    = regexp.MustCompile(`sha256:\w{64}`)
	logCursorPattern = regexp.MustCompile(`"next":"\d+"`)
	numberPattern    = regexp.MustCompile(`-?\d+(\.\d+)?`)
)

func identical(a, b string) bool { return a == b }

// sameButForDigests ignores digests. A digest covers the moment of closing, which differs from server to server.
func sameButForDigests(a, b string) bool {
	return digestPattern.ReplaceAllString(a, "") == digestPattern.ReplaceAllString(b, "")
}

// sameButForRounding allows for engines that round the last digit of a mean differently.
func sameButForRounding(a, b string) bool {
	if numberPattern.ReplaceAllString(a, "") != numberPattern.ReplaceAllString(b, "") {
		return false
	}
	return slices.EqualFunc(numberPattern.FindAllString(a, -1), numberPattern.FindAllString(b, -1), withinATenth)
}

func withinATenth(a, b string) bool {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	return errA == nil && errB == nil && math.Abs(x-y) < 0.11
}

// comparableAnswer returns an answer without its log cursor, which each store numbers in its own way.
func comparableAnswer(t *testing.T, url, route string) string {
	answer := logCursorPattern.ReplaceAllString(mustAnswer(t, url+route, ""), "")
	if len(answer) < 400 {
		t.Errorf("%s says too little to compare: %s", route, answer)
	}
	return answer
}

func answersOf(t *testing.T, url string, routes []string) map[string]string {
	answers := map[string]string{}
	for _, route := range routes {
		answers[route] = comparableAnswer(t, url, route)
	}
	return answers
}

// wantAnswers compares a server's answers with the wanted ones, and shows the text around the first difference.
func wantAnswers(t *testing.T, who, url string, wantByRoute map[string]string, alike func(a, b string) bool) {
	for route, want := range wantByRoute {
		got := comparableAnswer(t, url, route)
		if alike(got, want) {
			continue
		}
		common := 0
		for common < min(len(got), len(want)) && got[common] == want[common] {
			common++
		}
		from := max(0, common-200)
		t.Errorf("%s, %s:\n got %.400s\nwant %.400s", who, route, got[from:], want[from:])
	}
}

func TestAMonthIsTheSameOnEveryPairOfStoresAndAfterAMove(t *testing.T) {
	t.Parallel()
	postgres := pgtest.Start(t)
	shards := chtest.Start(t)
	data := t.TempDir()
	newBooks := func() string { return postgres.URL(postgres.NewDatabase()) }
	serveOn := func(program, books, samples string) (*exec.Cmd, string) {
		return serveAndLead(t, program, "--books", books, "--samples", samples, "--data", t.TempDir())
	}
	embedded, embeddedURL := serveAndLead(t, binary, "--data", data)
	// With ClickHouse for its samples, the static build can do everything that a server does.
	_, shardedURL := serveOn(binary+"-static", newBooks(), shards.URL())
	currentSamples := chtest.StartCurrent(t).URL()
	_, currentURL := serveOn(binary, newBooks(), currentSamples)

	monthStart, run := sendLastMonth(t, embeddedURL, shardedURL, currentURL)
	bills := answersOf(t, embeddedURL, billRoutes())
	views := answersOf(t, embeddedURL, viewRoutes(monthStart, run))
	for who, url := range map[string]string{"two shards": shardedURL, "the current engine": currentURL} {
		wantAnswers(t, who, url, bills, sameButForDigests)
		wantAnswers(t, who, url, views, sameButForRounding)
		// In a subtest, the browser closes before the server does.
		t.Run("pages", func(t *testing.T) { walkSQLPages(t, url) })
	}

	// The embedded stores move to PostgreSQL and ClickHouse. The move is killed twice before it finishes.
	periods := mustAnswer(t, embeddedURL+"/api/v1/periods", "")
	bills["/api/v1/periods"] = periods
	books := newBooks()
	samples := shards.URL()
	migrate := []string{"migrate", "--data", data, "--books", books, "--samples", samples}
	wantFailure(t, "another gputally server is using it", migrate...)
	stop(t, embedded)
	killAtFirst(t, "samples ", migrate...)
	wantFailure(t, "has not finished",
		"serve", "--listen", "127.0.0.1:0", "--data", t.TempDir(), "--books", books, "--samples", samples)
	killAtFirst(t, "books: events", migrate...)
	wantText(t, cliOutput(t, migrate...), "is as it was closed: "+digestPattern.FindString(periods))

	moved, movedURL := serveOn(binary, books, samples)
	wantAnswers(t, "moved", movedURL, bills, identical)
	wantAnswers(t, "moved", movedURL, views, sameButForRounding)
	stop(t, moved)
	wantFailure(t, "would be overwritten", migrate...)

	// The books outlive their samples. With an empty sample store, a late sample adds to its hour and takes
	// nothing away.
	_, booksOnlyURL := serveAndLead(t, binary, "--books", books, "--data", t.TempDir())
	now := time.Now().UTC()
	inLastMonth := now.AddDate(0, 0, -now.Day()-10).Truncate(time.Hour)
	write(t, booksOnlyURL, fmt.Sprint("gpu_readings,node=sim-h100-01 utilization_percent=1 ", inLastMonth.UnixMilli()))
	wantAnswers(t, "with other samples", booksOnlyURL, bills, identical)
}

// walkSQLPages checks the parts of the dashboard whose queries depend on the dialect, on a server with ClickHouse.
func walkSQLPages(t *testing.T, url string) {
	write(t, url, "gpu_readings,node=n1,uuid=GPU-1 temperature_celsius=71\n"+
		"tf_worker_usage,node=n1,uuid=GPU-1,worker=trainer memory_bytes=7u")
	processes := mustAnswer(t, url+"/api/v1/gpus/processes?node=n1", "")
	wantText(t, processes, `"worker":"trainer","busy_percent":null,"memory_bytes":7,`)

	b := openBrowser(t, url+"/?page=explore")
	b.shows("ClickHouse's dialect", "gpu_readings_hourly")
	for example, want := range map[string]string{
		"GPU-hours by account":  "language",
		"Jobs started each day": "jobs",
		"Hottest nodes":         "71",
	} {
		b.click("a.chip", example)
		b.shows(want)
	}
}

// killAtFirst runs gputally and kills it at the first line of progress that starts with the prefix.
func killAtFirst(t *testing.T, prefix string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), binary, args...)
	progress, err := command.StderrPipe()
	check(t, err)
	check(t, command.Start())
	var said string
	lines := bufio.NewScanner(progress)
	for lines.Scan() && !strings.HasPrefix(lines.Text(), prefix) {
		said += lines.Text() + "\n"
	}
	_ = command.Process.Kill() // It may have ended already.
	_ = command.Wait()
	if !strings.HasPrefix(lines.Text(), prefix) {
		t.Fatalf("it never said %q:\n%s", prefix, said)
	}
}
