//go:build integration

package integration

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	check(t, err)
	return port
}

func TestRealKubectl(t *testing.T) {
	t.Parallel()
	kubectl, dir := startKubernetes(t).kubectl, t.TempDir()
	// The pods run after the API server has made them, within the skew that a record is allowed.
	noon := time.Now().UTC().Add(5 * time.Minute).Truncate(time.Second)
	at := func(seconds int) string { return noon.Add(time.Duration(seconds) * time.Second).Format(time.RFC3339) }
	kubectl(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1", "labels": {"nvidia.com/gpu.product": "H100"}},
		"status": {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "7"}}}`, "create", "-f", "-")
	runPod := func(name string, gpus, bound, ran, ended int) {
		kubectl(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}, "spec": {"nodeName": "n1", "restartPolicy": "Never",
			"containers": [{"name": "main", "image": "train", "args": ["a\n- b\n"], "resources": {"limits": {"nvidia.com/gpu": %d}}}]}}`, name, gpus), "apply", "-f", "-")
		kubectl("", "patch", "pod", name, "--subresource", "status", "--type", "merge", "-p", fmt.Sprintf(`{"status": {"phase": "Succeeded",
			"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": %q}],
			"containerStatuses": [{"name": "main", "state": {"terminated": {"exitCode": 0, "startedAt": %q, "finishedAt": %q}}}]}}`, at(bound), at(ran), at(ended)))
	}
	lists := map[string][]string{}
	takeLists := func() {
		for format, args := range map[string][]string{"json": {"pods", "-A", "-o", "json"}, "yaml": {"pods", "-A", "-o", "yaml"}, "api": {"--raw", "/api/v1/pods"}} {
			lists[format] = append(lists[format], writeFile(t, dir, fmt.Sprint(format, len(lists[format])), kubectl("", append([]string{"get"}, args...)...)))
		}
	}
	runPod("train-0", 4, 0, 30, 60)
	runPod("short", 1, 10, 10, 20)
	takeLists()
	kubectl("", "delete", "pod", "train-0", "--force")
	runPod("train-0", 2, 60, 60, 70)
	takeLists()

	for format, files := range lists {
		nodes := writeFile(t, dir, "nodes", kubectl("", "get", "nodes", "-o", strings.Replace(format, "api", "json", 1)))
		s := statement(t, append(files, "--nodes", nodes, "--by", "model", "--from", at(0), "--to", at(120))...)
		split := s.Total.Split
		got := fmt.Sprintln(s.Total.Jobs, *s.Lines[0].Key["model"], s.Total.GPUSeconds, split.Starting, *split.Capacity, *split.Unavailable)
		if want := fmt.Sprintln(3, "H100", 4*60+10+2*10, 4*30, 8*120, 120); got != want {
			t.Errorf("%s: jobs, model, held, starting, capacity, unavailable are %s, want %s", format, got, want)
		}
	}
}
