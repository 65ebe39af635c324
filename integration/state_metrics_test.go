//go:build integration

package integration

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/lifecycle"
)

// stateHistoryMinutes is the length of the simulated history, which ends now.
const stateHistoryMinutes = 600

// stateHistory holds simulated series of kube-state-metrics, with a sample each minute.
type stateHistory struct {
	from  time.Time
	lines []string
}

// minuteRange counts minutes from the start of a history. It includes both ends.
type minuteRange struct{ first, last int }

// unix returns the Unix time of a minute of the history.
func (h *stateHistory) unix(minute float64) float64 { return float64(h.from.Unix()) + 60*minute }

// add adds samples of the metric "kube_" + name.
func (h *stateHistory) add(name, labels string, value float64, during minuteRange) {
	for minute := during.first; minute <= during.last; minute++ {
		h.lines = append(h.lines, fmt.Sprintf("kube_%s{%s} %f %.0f\n", name, labels, value, h.unix(float64(minute))))
	}
}

// scrapedPod is a pod in the namespace "ml".
type scrapedPod struct {
	name     string
	uid      string
	resource string
	count    float64
	boundAt  int // This is the minute at which it is bound to the node n1.
	exists   minuteRange
}

// addPod adds the series that every pod has, and returns the labels that identify the pod. Its own name and
// namespace are "exported_", as they are when the scrape adds those of kube-state-metrics itself.
func (h *stateHistory) addPod(pod scrapedPod) string {
	labels := fmt.Sprintf(`namespace="monitoring",pod="ksm",exported_namespace="ml",exported_pod=%q,uid=%q`,
		pod.name, pod.uid)
	limitLabels := labels + fmt.Sprintf(`,container="main",resource=%q`, pod.resource)
	h.add("pod_container_resource_limits", limitLabels, pod.count, pod.exists)
	h.add("pod_created", labels, h.unix(float64(pod.exists.first)-0.5), pod.exists)
	whileBound := minuteRange{pod.boundAt + 1, pod.exists.last}
	h.add("pod_status_scheduled_time", labels, h.unix(float64(pod.boundAt)), whileBound)
	h.add("pod_info", labels+`,node="n1",host_ip="192.0.2.1"`, 1, whileBound)
	return labels
}

// openMetrics returns the history with the samples of each series together, as the format requires.
func (h *stateHistory) openMetrics() string {
	series := func(line string) string { return strings.Fields(line)[0] }
	slices.SortStableFunc(h.lines, func(a, b string) int { return cmp.Compare(series(a), series(b)) })
	return strings.Join(h.lines, "")
}

func simulateStateHistory() *stateHistory {
	const now = stateHistoryMinutes
	h := &stateHistory{from: time.Now().Truncate(time.Second).Add(-now * time.Minute)}
	always := minuteRange{0, now}

	// The node has eight GPUs, and is cordoned for ten minutes.
	h.add("node_status_capacity", `node="n1",resource="nvidia_com_gpu"`, 8, always)
	h.add("node_status_allocatable", `node="n1",resource="nvidia_com_gpu"`, 8, always)
	h.add("node_labels", `node="n1",label_nvidia_com_gpu_product="H100"`, 1, always)
	h.add("node_spec_unschedulable", `node="n1"`, 0, minuteRange{0, 499})
	h.add("node_spec_unschedulable", `node="n1"`, 1, minuteRange{500, 509})
	h.add("node_spec_unschedulable", `node="n1"`, 0, minuteRange{510, now})

	// This pod finishes, and stays in the cluster for hours.
	const gpu = "nvidia_com_gpu"
	listed := minuteRange{10, 400}
	finished := minuteRange{81, 400}
	done := h.addPod(scrapedPod{name: "done", uid: "u1", resource: gpu, count: 4, boundAt: 20, exists: listed})
	h.add("pod_completion_time", done, h.unix(80.5), finished)
	h.add("pod_status_phase", done+`,phase="Succeeded"`, 0, minuteRange{10, 80})
	h.add("pod_status_phase", done+`,phase="Succeeded"`, 1, finished)
	h.add("pod_labels", done+`,label_example_org_team="vision"`, 1, listed)

	// Two pods of one name are deleted while they run, as in scenario K2.
	early := minuteRange{100, 110}
	late := minuteRange{460, 470}
	h.addPod(scrapedPod{name: "train-0", uid: "u2", resource: gpu, count: 1, boundAt: 100, exists: early})
	h.addPod(scrapedPod{name: "train-0", uid: "u3", resource: gpu, count: 1, boundAt: 460, exists: late})

	h.addPod(scrapedPod{name: "cpu", uid: "u4", resource: "cpu", count: 1, boundAt: 0, exists: always})

	// This pod is still running, so it counts up to its last sample before --to.
	const mig = "nvidia_com_mig_1g_10gb"
	lastHour := minuteRange{540, now}
	web := h.addPod(scrapedPod{name: "web-1-a", uid: "u5", resource: mig, count: 7, boundAt: 540, exists: lastHour})
	const ownedBy = `,owner_kind=%q,owner_name=%q,owner_is_controller="true"`
	h.add("pod_owner", web+fmt.Sprintf(ownedBy, "ReplicaSet", "web-1"), 1, lastHour)
	const replicaSet = `namespace="ml",replicaset="web-1"`
	h.add("replicaset_owner", replicaSet+fmt.Sprintf(ownedBy, "Deployment", "web"), 1, lastHour)
	h.add("pod_labels", web+`,label_app="web"`, 1, lastHour)
	h.add("pod_annotations", web+`,annotation_baidu_com_gpu_idx="2,5"`, 1, lastHour)
	return h
}

func TestPodsFromKubeStateMetrics(t *testing.T) {
	t.Parallel()
	history := simulateStateHistory()
	address := prometheusWith(t, history.openMetrics())
	config := writeFile(t, t.TempDir(), "gputally.yaml", "{data: data, accounts: [{from_label: example.org/team}]}")
	_, url := serve(t, "--no-agent", "--rate", "3.60", "--config", config)
	to := history.from.Add(stateHistoryMinutes * time.Minute)
	window := []string{"--server", url, "--from", stamp(history.from), "--to", stamp(to)}

	// A second import of the same window bills nothing twice.
	backfill := append([]string{"import", "--prometheus", address}, window...)
	for range 2 {
		wantText(t, cliOutput(t, backfill...), "4 pods and 1 node rebuilt")
	}

	bill := statement(t, append(window, "--by", "account,model")...)
	var lines string
	for _, line := range bill.Lines {
		lines += fmt.Sprintln(shown(line.Key["account"]), shown(line.Key["model"]), line.Jobs, line.GPUSeconds)
	}
	if lines != "vision H100 1 14520\nml H100 3 4740\n" {
		t.Errorf("the lines are:\n%s", lines)
	}
	estimated := bill.Total.EstimatedGPUSeconds
	split := bill.Total.Split
	if estimated != "19260" || *split.Capacity != "288000" || *split.Unavailable != "4800" {
		t.Errorf("estimated %s, capacity %s, unavailable %s", estimated, *split.Capacity, *split.Unavailable)
	}
	web := timelineOf(t, url, "ml/web")
	if shown(web.Kind) != "Deployment" {
		t.Errorf("%+v", web)
	}
	checkPodLookup(t, address)
}

// checkPodLookup runs the public package's lookup against a Prometheus that has the simulated history.
func checkPodLookup(t *testing.T, address string) {
	lookup := &lifecycle.PodLookup{Prometheus: address, Timeout: time.Minute}
	labels, err := lookup.Labels(t.Context(), "ml", "web-1-a")
	check(t, err)
	annotations, err := lookup.Annotations(t.Context(), "ml", "web-1-a")
	check(t, err)
	if !maps.Equal(labels, map[string]string{"app": "web"}) || annotations["baidu_com_gpu_idx"] != "2,5" {
		t.Error(labels, annotations)
	}

	for _, absent := range []struct{ namespace, pod string }{
		{namespace: "ml", pod: "done"},         // This pod was deleted hours ago.
		{namespace: "monitoring", pod: "ksm"},  // These labels come from the scrape.
		{namespace: "ml", pod: `a"} or {b="\`}, // This name must not be read as PromQL.
	} {
		_, err := lookup.Labels(t.Context(), absent.namespace, absent.pod)
		if !errors.Is(err, lifecycle.ErrNoPod) {
			t.Error(absent, err)
		}
	}

	jobs := func() []lifecycle.Job { return []lifecycle.Job{{ID: "j", Namespace: "ml", Pod: "web-1-a"}} }
	exporter := httptest.NewServer(lifecycle.Handler(lifecycle.Sources{Pods: lookup, Jobs: jobs}))
	defer exporter.Close()
	wantText(t, metricsOf(t, exporter.URL), `pf_metric_job_gpu_info{id="5",jobID="j"} 1`)
}

// prometheusWith starts a Prometheus that has a history, which is given in OpenMetrics, and returns its address.
func prometheusWith(t *testing.T, history string, flags ...string) string {
	dir := t.TempDir()
	data := dir + "/data"
	address := freeAddress(t)
	historyFile := writeFile(t, dir, "history", history+"# EOF\n")
	output(t, "", "promtool", "tsdb", "create-blocks-from", "openmetrics", historyFile, data)
	flags = append(flags,
		"--web.listen-address", address,
		"--storage.tsdb.path", data,
		"--storage.tsdb.retention.time", "1y",
		"--config.file", writeFile(t, dir, "prometheus.yml", ""))
	start(t, io.Discard, "prometheus", flags...)
	waitForAnswer(t, "http://"+address+"/-/ready", "Ready")
	return address
}
