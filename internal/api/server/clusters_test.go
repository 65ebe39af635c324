package server_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/internal/app/apptest"
)

// feed returns the heartbeat of the follower of the cluster lab.
func feed(seen string) string {
	return fmt.Sprintf(`{"kind": "feed", "id": "lab",
		"feed": {"scheduler": "slurm", "seen": %q, "period_seconds": "60"}}`, seen)
}

func TestAStaleClusterIsShownAndCanBeRetired(t *testing.T) {
	url := apptest.Start(t)
	get := "GET " + url + "/api/v1/"
	post := "POST " + url + "/api/v1/"
	now := time.Now().UTC().Truncate(time.Second)
	ago := func(minutes time.Duration) string { return now.Add(-minutes * time.Minute).Format(time.RFC3339) }
	const node = `{"kind": "node", "cluster": "lab", "id": "n", "node": {"gpus": [{"count": "8"}]}}`
	running := fmt.Sprintf(`{"kind": "job", "cluster": "lab", "id": "1",
		"job": {"gpus": [{"count": "1"}], "nodes": "n", "start": %q, "course": {"live": true}}}`, ago(60))
	expect(t, post+"events", batch(feed(ago(0)), node, running), 200, "")
	expect(t, get+"statement", "", 200, `"gpu_seconds":"3600"`)
	expect(t, post+"clusters/retire?cluster=lab", "{}", 409, "still being followed")
	expect(t, post+"clusters/retire?cluster=other", "{}", 404, "")

	expect(t, post+"events", batch(feed(ago(10))), 200, "")
	expect(t, get+"clusters", "", 200, `"stale":true,"stale_since":"`+ago(10))
	expect(t, get+"queues", "", 200, "Cluster lab is stale since "+ago(10)+" (its follower is silent)")
	expect(t, get+"statement?to="+ago(0), "", 200, `"estimated_gpu_seconds":"600"`)

	expect(t, post+"clusters/retire?cluster=lab", "{}", 200, `"clusters":[]`)
	expect(t, get+"statement?to="+ago(0), "", 200, `"gpu_seconds":"3000"`)
	expect(t, get+"statement?to="+ago(0), "", 200, `"capacity":"24000"`)
}

func TestAQueuedJobWithNoPointsSaysWhyItWaits(t *testing.T) {
	url := apptest.Start(t)
	now := time.Now().UTC().Truncate(time.Second)
	submit := now.Add(-time.Hour).Format(time.RFC3339)
	waiting := fmt.Sprintf(`{"kind": "job", "cluster": "lab", "id": "1", "observed": %q,
		"job": {"gpus": [{"count": "1"}], "submit": %[1]q,
		"course": {"live": true, "reasons": [{"since": %[1]q, "code": "Resources"}]}}}`, submit)
	expect(t, "POST "+url+"/api/v1/events", batch(feed(now.Format(time.RFC3339)), waiting), 200, "")
	expect(t, "GET "+url+"/api/v1/jobs/1", "", 200, `"seconds":"3600","gpus":"0","reason":"Resources"`)
}

// The first job's id needs escaping, as in scenario I4.
func TestMetricsOfJobsAreBounded(t *testing.T) {
	url := apptest.Start(t)
	now := time.Now().UTC()
	point := func(id, point string, ago time.Duration, rest string) string {
		return fmt.Sprintf(`{"kind": "point", "id": "%s", "point": {"point": %q, "time": %q %s}}`,
			id, point, now.Add(-ago).Format(time.RFC3339), rest)
	}
	events := []string{
		point(`a\"b\nc\ud83d`, "T6", time.Minute, `, "gpus": [{"count": "1"}], "gpu_indexes": [3]`),
		point("lately", "T7", time.Hour, `, "gpus": [{"count": "1"}]`),
		point("lately", "T8", 30*time.Minute, `, "state": "Failed"`),
		point("long-ago", "T7", 3*time.Hour, `, "gpus": [{"count": "1"}]`),
		point("long-ago", "T8", 2*time.Hour, ""),
	}
	for i := range 600 {
		events = append(events,
			point(fmt.Sprint(i), "T1", 26*time.Hour, fmt.Sprintf(`, "account": "a%d", "queue": "q%[1]d"`, i)),
			point(fmt.Sprint(i), "T6", 25*time.Hour, `, "gpus": [{"count": "2"}]`))
	}
	expect(t, "POST "+url+"/api/v1/import", "prices: [{rate: 1}]", 200, "")
	expect(t, "POST "+url+"/api/v1/events", batch(events...), 200, "")
	page := fetch(t, url+"/metrics")
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(page))
	must(t, err)
	for name, want := range map[string]int{
		"pf_metric_job_time":          602,
		"pf_metric_job_gpu_info":      1,
		"gputally_cost_total":         501,
		"gputally_queue_wait_seconds": 51,
	} {
		if got := len(families[name].GetMetric()); got != want {
			t.Errorf("%s has %d series, want %d", name, got, want)
		}
	}
	const finished = `jobID="lately",status="7-Running",queueID="",queueName="",userName="",finishedStatus="Failed"}`
	if !strings.Contains(page, finished+" 1800000000") {
		t.Error("a job that lately finished is missing")
	}
}
