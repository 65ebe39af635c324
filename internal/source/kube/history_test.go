package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/promhistory"
)

// scraped returns a series of a range query, with a sample of one value in each of some minutes.
func scraped(labels string, value, from, to int) string {
	var samples []string
	for n := from; n <= to; n++ {
		samples = append(samples, fmt.Sprintf(`[%d, "%d"]`, minute(n).Unix(), value))
	}
	return `{"metric": {` + labels + `}, "values": [` + strings.Join(samples, ",") + `]}`
}

// lowest returns a series of the answer to min_over_time.
func lowest(labels string, value int64) string {
	return fmt.Sprintf(`{"metric": {%s}, "value": [0, "%d"]}`, labels, value)
}

var metricName = regexp.MustCompile(`kube_\w+`)

// historyOf reads an hour from a Prometheus that answers every query about a metric with the same series.
func historyOf(t *testing.T, ranges, minimums map[string][]string) *History {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.FormValue("query")
		resultType := "matrix"
		answers := ranges
		if strings.HasPrefix(query, "min_over_time") {
			resultType = "vector"
			answers = minimums
		}
		fmt.Fprintf(w, `{"status": "success", "data": {"resultType": %q, "result": [%s]}}`,
			resultType, strings.Join(answers[metricName.FindString(query)], ","))
	}))
	defer server.Close()
	prometheus, err := promhistory.New(server.URL, "")
	if err != nil {
		t.Fatal(err)
	}
	history := NewHistory(prometheus, "", &source.Options{Zone: time.UTC})
	if err := history.Read(t.Context(), minute(0), minute(60)); err != nil {
		t.Fatal(err)
	}
	return history
}

func TestPodsFromStateMetrics(t *testing.T) {
	limit := func(uid, resource string, gpus, from, to int) string {
		labels := fmt.Sprintf(`"uid": %q, "pod": %[1]q, "namespace": "monitoring", "exported_namespace": "ml",
			"container": "main", "resource": %q`, uid, resource)
		return scraped(labels, gpus, from, to)
	}
	timeOf := func(uid string, n int) string { return lowest(`"uid": "`+uid+`"`, minute(n).Unix()) }
	records, warnings := historyOf(t, map[string][]string{
		"kube_pod_container_resource_limits": {
			limit("done", "nvidia_com_gpu", 2, 5, 59),
			limit("gone", "nvidia_com_mig_1g_5gb", 1, 5, 30),
			limit("running", "nvidia_com_gpu", 1, 10, 59),
			limit("waiting", "nvidia_com_gpu", 1, 50, 59),
			limit("", "nvidia_com_gpu", 1, 5, 59),
		},
	}, map[string][]string{
		"kube_pod_start_time":      {timeOf("done", 5), timeOf("gone", 5), timeOf("running", 10)},
		"kube_pod_completion_time": {timeOf("done", 20)},
		"kube_pod_status_phase":    {lowest(`"uid": "done", "phase": "Succeeded"`, minute(21).Unix())},
		"kube_pod_labels":          {lowest(`"uid": "done", "label_kueue_x_k8s_io_queue_name": "fast"`, 1)},
		"kube_pod_owner":           {lowest(`"uid": "running", "owner_kind": "ReplicaSet", "owner_name": "web-1"`, 1)},
		"kube_replicaset_owner": {
			lowest(`"namespace": "ml", "replicaset": "web-1", "owner_kind": "Deployment", "owner_name": "web"`, 1),
		},
	}).Records()

	var got []string
	for _, a := range records.Attempts {
		got = append(got, strings.TrimSpace(showAttempt(a)+" "+a.History.Group.ID+" "+a.Queue))
	}
	slices.Sort(got)
	expect(t, got,
		"done [2] 5-20 estimated done fast",
		"gone [1 1g.5gb] 5-30 estimated gone",
		"running [1] 10-? open Deployment/ml/web",
	)
	expect(t, warnings,
		"Pods are left out because kube-state-metrics does not give their uid; it does from version 2.1.")
}

func TestNodesFromStateMetrics(t *testing.T) {
	const gpus = `, "resource": "nvidia_com_gpu"`
	records, warnings := historyOf(t, map[string][]string{
		"kube_node_status_capacity":    {scraped(`"node": "a"`+gpus, 8, 0, 59), scraped(`"node": "b"`+gpus, 4, 5, 40)},
		"kube_node_spec_unschedulable": {scraped(`"node": "a"`, 1, 20, 29), scraped(`"node": "a"`, 0, 30, 59)},
		"kube_node_status_condition":   {scraped(`"node": "b"`, 1, 5, 34), scraped(`"node": "b"`, 0, 35, 40)},
	}, map[string][]string{
		"kube_node_labels": {lowest(`"node": "a", "label_nvidia_com_gpu_product": "A100"`, 1)},
	}).Records()

	var got []string
	for _, n := range records.Nodes {
		got = append(got, fmt.Sprintf("%s %s-%s [%s] %s down",
			n.Name, showTime(n.From), showTime(n.To), showDevices(n.Devices), n.Unavailable))
	}
	slices.Sort(got)
	expect(t, got,
		"a 0-? [8 A100] 0 down", "a 20-? [8 A100] 8 down", "a 30-? [8 A100] 0 down",
		"b 35-40 [4] 4 down", "b 5-? [4] 0 down",
	)
	if len(warnings) != 1 || !strings.HasPrefix(warnings[0], "Some nodes have no GPU model") {
		t.Errorf("%q", warnings)
	}
}
