//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/wire"
)

// methodFor returns GET for a request without a body, and POST for one with a body.
func methodFor(body string) string {
	if body == "" {
		return http.MethodGet
	}
	return http.MethodPost
}

// request sends a GET, or a POST if there is a body. The status is 0 if nothing answered.
func request(t testing.TB, url, body string) (status int, answer string) {
	request, err := http.NewRequestWithContext(t.Context(), methodFor(body), url, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // If the answer is cut off, the caller's check of its text fails.
	return response.StatusCode, string(text)
}

// mustAnswer is like request, but it retries while the server is busy, and stops the test on any other failure.
func mustAnswer(t *testing.T, url, body string) string {
	t.Helper()
	const retryDelay = time.Second
	status, answer := request(t, url, body)
	for status == http.StatusTooManyRequests {
		time.Sleep(retryDelay)
		status, answer = request(t, url, body)
	}
	if status/100 != 2 {
		t.Fatalf("%s: %d %.1000s", url, status, answer)
	}
	return answer
}

// ask gets a URL and decodes the JSON answer. It returns the zero value unless the status is 200.
func ask[T any](t testing.TB, url string) (answer T) {
	status, text := request(t, url, "")
	if status != http.StatusOK {
		return answer
	}
	return fromJSON[T](t, text)
}

// waitForAnswer waits until a GET of the URL succeeds with an answer that contains the wanted text.
func waitForAnswer(t testing.TB, url, want string) {
	t.Helper()
	var last string
	defer func() {
		if t.Failed() {
			t.Logf("the last answer: %.1000s", last)
		}
	}()
	eventually(t, want+" from "+url, func() bool {
		var status int
		status, last = request(t, url, "")
		return status/100 == 2 && strings.Contains(last, want)
	})
}

// write sends samples in line protocol, with times in milliseconds.
func write(t testing.TB, url, lines string) {
	t.Helper()
	status, answer := request(t, url+"/write?precision=ms", lines)
	if status != http.StatusNoContent {
		t.Fatal(status, answer)
	}
}

// rowsOf returns the rows of a query as JSON, or the server's whole answer if the query failed.
func rowsOf(t testing.TB, url, sql string) string {
	_, answer := request(t, url+"/api/v1/sql", fmt.Sprintf(`{"sql": %q}`, sql))
	var result struct{ Rows json.RawMessage }
	err := json.Unmarshal([]byte(answer), &result)
	if err != nil || result.Rows == nil {
		return answer
	}
	return string(result.Rows)
}

func wantRows(t testing.TB, url, sql, want string) {
	t.Helper()
	got := rowsOf(t, url, sql)
	if got != want {
		t.Fatalf("%s\n got %.1000s\nwant %.1000s", sql, got, want)
	}
}

func waitForRows(t *testing.T, url, sql, want string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("%s\n got %.1000s", sql, rowsOf(t, url, sql))
		}
	}()
	eventually(t, want, func() bool { return rowsOf(t, url, sql) == want })
}

// shown returns the text, or "null" for nil.
func shown(text *string) string {
	if text == nil {
		return "null"
	}
	return *text
}

// number parses a decimal that the API gives as a string.
func number(t *testing.T, text string) float64 {
	t.Helper()
	value, err := strconv.ParseFloat(text, 64)
	check(t, err)
	return value
}

// stamp formats a time as the APIs do: in UTC, to the second.
func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func parseStamp(t *testing.T, text string) time.Time {
	at, err := time.Parse(time.RFC3339, text)
	check(t, err)
	return at
}

// timelineOf returns a job's timeline, which is empty if the server does not know the job.
func timelineOf(t testing.TB, server, id string) jobs.Timeline {
	found := ask[jobs.Timelines](t, server+"/api/v1/jobs/"+url.PathEscape(id)).Jobs
	if len(found) == 0 {
		return jobs.Timeline{}
	}
	return found[0]
}

// phasesOf lists a job's phases with their reasons, for example "pending starting:ImagePullBackOff running".
func phasesOf(t testing.TB, server, id string) string {
	var names []string
	for _, phase := range timelineOf(t, server, id).Phases {
		name := phase.Name
		if phase.Reason != nil {
			name += ":" + *phase.Reason
		}
		names = append(names, name)
	}
	return strings.Join(names, " ")
}

// queueOf describes a queue. For example, "4 of 6-8, 1 waiting for 2, 3 started" means that 4 GPUs are in use, of
// 6 guaranteed and a quota of 8, that 1 job waits for 2 GPUs, and that 3 attempts have started.
func queueOf(t testing.TB, server, name string) string {
	for _, q := range ask[jobs.QueueList](t, server+"/api/v1/queues").Queues {
		if shown(q.Name) == name {
			return fmt.Sprintf("%s of %s-%s, %d waiting for %s, %d started",
				q.Used, shown(q.Guaranteed), shown(q.Quota), q.Waiting, q.Backlog, q.Wait.Attempts)
		}
	}
	return "no such queue"
}

// clusterOf returns a cluster's status, which is empty if the server does not know the cluster.
func clusterOf(t testing.TB, url, name string) ledger.ClusterStatus {
	for _, cluster := range ask[wire.ClusterList](t, url+"/api/v1/clusters").Clusters {
		if cluster.Name == name {
			return cluster
		}
	}
	return ledger.ClusterStatus{}
}

// caughtUp waits until the server knows everything that has happened in a cluster so far.
func caughtUp(t testing.TB, url, cluster string) {
	t.Helper()
	now := stamp(time.Now())
	settles(t, "up to date", func() string {
		status := clusterOf(t, url, cluster)
		if status.Seen == nil || *status.Seen <= now || status.Stale {
			return fmt.Sprint("seen ", shown(status.Seen), ": ", shown(status.Error))
		}
		return "up to date"
	})
}

// metricsOf returns a server's metrics page, after checking that Prometheus's parser accepts it.
func metricsOf(t testing.TB, url string) string {
	t.Helper()
	_, page := request(t, url+"/metrics", "")
	parser := expfmt.NewTextParser(model.UTF8Validation)
	_, err := parser.TextToMetricFamilies(strings.NewReader(page))
	check(t, err)
	return page
}

// wantText checks that the text contains every part.
func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}
