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

// stateHistory is simulated series of kube-state-metrics, sampled each minute.
type stateHistory struct {
	from  time.Time
	lines []string
}

func (h *stateHistory) unix(minute float64) float64 { return float64(h.from.Unix()) + 60*minute }

func (h *stateHistory) add(metric, labels string, value float64, first, last int) {
	for minute := first; minute <= last; minute++ {
		h.lines = append(h.lines, fmt.Sprintf("kube_%s{%s} %f %.0f\n", metric, labels, value, h.unix(float64(minute))))
	}
}

// pod returns its labels, as a scrape that has a pod and a namespace of its own renames them.
func (h *stateHistory) pod(name, uid, resource string, count float64, bound float64, first, last int) string {
	labels := fmt.Sprintf(`namespace="monitoring",pod="ksm",exported_namespace="ml",exported_pod=%q,uid=%q`, name, uid)
	h.add("pod_container_resource_limits", labels+fmt.Sprintf(`,container="main",resource=%q`, resource), count, first, last)
	h.add("pod_created", labels, h.unix(float64(first)-0.5), first, last)
	h.add("pod_status_scheduled_time", labels, h.unix(bound), int(bound)+1, last)
	h.add("pod_info", labels+`,node="n1",host_ip="192.0.2.1"`, 1, int(bound)+1, last)
	return labels
}

func TestPodsFromKubeStateMetrics(t *testing.T) {
	t.Parallel()
	const now = 600
	h := &stateHistory{from: time.Now().Truncate(time.Second).Add(-now * time.Minute)}
	h.add("node_status_capacity", `node="n1",resource="nvidia_com_gpu"`, 8, 0, now)
	h.add("node_status_allocatable", `node="n1",resource="nvidia_com_gpu"`, 8, 0, now)
	h.add("node_labels", `node="n1",label_nvidia_com_gpu_product="H100"`, 1, 0, now)
	for _, span := range [][3]int{{0, 0, 499}, {1, 500, 509}, {0, 510, now}} {
		h.add("node_spec_unschedulable", `node="n1"`, float64(span[0]), span[1], span[2])
	}
	// It finishes, and stays for hours.
	done := h.pod("done", "u1", "nvidia_com_gpu", 4, 20, 10, 400)
	h.add("pod_completion_time", done, h.unix(80.5), 81, 400)
	h.add("pod_status_phase", done+`,phase="Succeeded"`, 0, 10, 80)
	h.add("pod_status_phase", done+`,phase="Succeeded"`, 1, 81, 400)
	h.add("pod_labels", done+`,label_example_org_team="vision"`, 1, 10, 400)
	// Scenario K2, with pods that are deleted as they run.
	h.pod("train-0", "u2", "nvidia_com_gpu", 1, 100, 100, 110)
	h.pod("train-0", "u3", "nvidia_com_gpu", 1, 460, 460, 470)
	h.pod("cpu", "u4", "cpu", 1, 0, 0, now)
	// It still runs, and counts up to its last sample before --to.
	web := h.pod("web-1-a", "u5", "nvidia_com_mig_1g_10gb", 7, 540, 540, now)
	h.add("pod_owner", web+`,owner_kind="ReplicaSet",owner_name="web-1",owner_is_controller="true"`, 1, 540, now)
	h.add("replicaset_owner", `namespace="ml",replicaset="web-1",owner_kind="Deployment",owner_name="web",owner_is_controller="true"`, 1, 540, now)
	h.add("pod_labels", web+`,label_app="web"`, 1, 540, now)
	h.add("pod_annotations", web+`,annotation_baidu_com_gpu_idx="2,5"`, 1, 540, now)

	slices.SortStableFunc(h.lines, func(a, b string) int { return cmp.Compare(strings.Fields(a)[0], strings.Fields(b)[0]) })
	dir := t.TempDir()
	address := prometheusWith(t, strings.Join(h.lines, ""))
	_, url := serve(t, "--no-agent", "--rate", "3.60", "--config", writeFile(t, dir, "gputally.yaml", "{data: data, accounts: [{from_label: example.org/team}]}"))
	window := []string{"--server", url, "--from", stamp(h.from), "--to", stamp(h.from.Add(now * time.Minute))}
	for range 2 {
		wantText(t, output(t, "", binary, append([]string{"import", "--prometheus", address}, window...)...), "4 pods and 1 node rebuilt")
	}
	s, got := statement(t, append(window, "--by", "account,model")...), ""
	for _, line := range s.Lines {
		got += fmt.Sprintln(shown(line.Key["account"]), shown(line.Key["model"]), line.Jobs, line.GPUSeconds)
	}
	if split := s.Total.Split; got != "vision H100 1 14520\nml H100 3 4740\n" || s.Total.EstimatedGPUSeconds != "19260" || *split.Capacity != "288000" || *split.Unavailable != "4800" {
		t.Errorf("%sestimated %s, capacity %s, unavailable %s", got, s.Total.EstimatedGPUSeconds, *split.Capacity, *split.Unavailable)
	}
	if job := timelineOf(t, url, "ml/web"); shown(job.Kind) != "Deployment" {
		t.Errorf("%+v", job)
	}
	checkLookup(t, address)
}

func checkLookup(t *testing.T, address string) {
	lookup := &lifecycle.PodLookup{Prometheus: address, Timeout: time.Minute}
	labels, errLabels := lookup.Labels(t.Context(), "ml", "web-1-a")
	annotations, errAnnotations := lookup.Annotations(t.Context(), "ml", "web-1-a")
	if check(t, errors.Join(errLabels, errAnnotations)); !maps.Equal(labels, map[string]string{"app": "web"}) || annotations["baidu_com_gpu_idx"] != "2,5" {
		t.Error(labels, annotations)
	}
	for _, pod := range [][2]string{{"ml", "done"}, {"monitoring", "ksm"}, {"ml", `a"} or {b="\`}} {
		if _, err := lookup.Labels(t.Context(), pod[0], pod[1]); !errors.Is(err, lifecycle.ErrNoPod) {
			t.Error(pod, err)
		}
	}
	own := httptest.NewServer(lifecycle.Handler(lifecycle.Sources{Pods: lookup, Jobs: func() []lifecycle.Job {
		return []lifecycle.Job{{ID: "j", Namespace: "ml", Pod: "web-1-a"}}
	}}))
	defer own.Close()
	wantText(t, metricsOf(t, own.URL), `pf_metric_job_gpu_info{id="5",jobID="j"} 1`)
}

// prometheusWith starts one that has some history, in OpenMetrics, and returns its address.
func prometheusWith(t *testing.T, history string, flags ...string) string {
	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	output(t, "", "promtool", "tsdb", "create-blocks-from", "openmetrics", writeFile(t, dir, "history", history+"# EOF\n"), dir+"/data")
	start(t, io.Discard, "prometheus", append(flags, "--web.listen-address", address, "--storage.tsdb.path", dir+"/data", "--storage.tsdb.retention.time", "1y",
		"--config.file", writeFile(t, dir, "prometheus.yml", ""))...)
	waitForAnswer(t, "http://"+address+"/-/ready", "Ready")
	return address
}
