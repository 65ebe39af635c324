//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/wire"
)

// ask returns the zero answer while there is none.
func ask[T any](t testing.TB, url string) (answer T) {
	if status, text := request(t, url, ""); status == 200 {
		check(t, json.Unmarshal([]byte(text), &answer))
	}
	return answer
}

// settles waits until got gives what is wanted.
func settles(t testing.TB, want string, got func() string) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(200 * time.Millisecond) {
		if last := got(); last == want {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("\n got %s\nwant %s", last, want)
		}
	}
}

func shown(text *string) string {
	if text == nil {
		return "null"
	}
	return *text
}

func timelineOf(t testing.TB, server, id string) (line jobs.Timeline) {
	if jobs := ask[jobs.Timelines](t, server+"/api/v1/jobs/"+url.PathEscape(id)).Jobs; len(jobs) > 0 {
		return jobs[0]
	}
	return line
}

// phasesOf spells a job's phases without their lengths.
func phasesOf(t testing.TB, server, id string) string {
	var names []string
	for _, phase := range timelineOf(t, server, id).Phases {
		names = append(names, strings.TrimSuffix(phase.Name+":"+shown(phase.Reason), ":null"))
	}
	return strings.Join(names, " ")
}

func queueOf(t testing.TB, server, name string) string {
	for _, q := range ask[jobs.QueueList](t, server+"/api/v1/queues").Queues {
		if shown(q.Name) == name {
			return fmt.Sprintf("%s of %s-%s, %d waiting for %s, %d started", q.Used, shown(q.Guaranteed), shown(q.Quota), q.Waiting, q.Backlog, q.Wait.Attempts)
		}
	}
	return "no such queue"
}

func clusterOf(t testing.TB, url, name string) (status ledger.ClusterStatus) {
	for _, c := range ask[wire.ClusterList](t, url+"/api/v1/clusters").Clusters {
		if c.Name == name {
			return c
		}
	}
	return status
}

// caughtUp waits until the server has all that has happened so far in a cluster.
func caughtUp(t testing.TB, url, cluster string) {
	t.Helper()
	now := stamp(time.Now())
	settles(t, "up to date", func() string {
		if c := clusterOf(t, url, cluster); c.Seen == nil || *c.Seen <= now || c.Stale {
			return fmt.Sprint("seen ", shown(c.Seen), ": ", shown(c.Error))
		}
		return "up to date"
	})
}

// metricsOf returns the page, having checked that Prometheus's parser takes it.
func metricsOf(t testing.TB, url string) string {
	t.Helper()
	_, page := request(t, url+"/metrics", "")
	parser := expfmt.NewTextParser(model.UTF8Validation)
	_, err := parser.TextToMetricFamilies(strings.NewReader(page))
	check(t, err)
	return page
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}
