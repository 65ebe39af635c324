//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"
)

// largePod has the bulk of a real one: about 5 KB, with its managed fields.
const largePod = `{"metadata": {"name": "job-%[1]d-%[2]d", "labels": {"app": "train", "team": "team-%[3]d", "job-name": "job-%[1]d", "batch.kubernetes.io/job-completion-index": "%[2]d"},
	"annotations": {"example.org/notes": "%01000[1]d"}, "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "job-%[1]d", "uid": "uid-%[1]d", "controller": true}]},
	"spec": {"nodeName": "n%[4]d", "restartPolicy": "Never", "volumes": [{"name": "data", "emptyDir": {}}], "containers": [{"name": "main", "image": "train", "command": ["torchrun", "train.py"],
	"env": [{"name": "RANK", "value": "%[2]d"}, {"name": "OPTIONS", "value": "%0500[2]d"}], "volumeMounts": [{"name": "data", "mountPath": "/data"}],
	"resources": {"limits": {"nvidia.com/gpu": "1", "cpu": "1", "memory": "1Gi"}}}]}}`

func mebibytes(b *testing.B, program *exec.Cmd, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.Process.Pid))
	check(b, err)
	kibibytes, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	check(b, err)
	return kibibytes / 1024
}

// BenchmarkLargeCluster follows 50,000 running pods with GPUs, on 2,000 nodes, in a real API
// server. The peer is kube-scheduler, whose informers keep the same pods and nodes.
func BenchmarkLargeCluster(b *testing.B) {
	const nodeCount, podCount, perJob, writers = 2000, 50_000, 5, 8
	k, began := startKubernetes(b, "--watch-cache=false"), time.Now()
	var writing sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			for i := w; i < podCount; i += writers {
				if i < nodeCount {
					k.node(fmt.Sprint("n", i), `"nvidia.com/gpu.product": "H100", "nvidia.com/gpu.replicas": "4", "pool": "big"`, gpus(32))
				}
				k.run(k.call("POST", pods, largePod, i/perJob, i%perJob, i/perJob%200, i%nodeCount).Name, began)
			}
		})
	}
	writing.Wait()

	peer := start(b, nil, "kube-scheduler", "--kubeconfig", k.admin, "--secure-port", "0", "--leader-elect=false")
	server, url := serve(b, "--no-agent", "--rate", "2", "--data", b.TempDir(), "--config",
		writeFile(b, b.TempDir(), "gputally.yaml", fmt.Sprintf("clusters: [{name: large, scheduler: kubernetes, kubeconfig: %q}]", k.reader)))
	_, remote := serve(b, "--no-agent", "--data", b.TempDir())
	follower := start(b, nil, binary+"-static", "follow", "kubernetes", "--cluster", "large", "--kubeconfig", k.reader, "--server", remote, "--data", b.TempDir())
	for _, at := range []string{url, remote} {
		for clusterOf(b, at, "large").Seen == nil {
			time.Sleep(time.Second)
		}
		statement(b, "--server", at) // a scrape does not wait for the records
	}
	// Two minutes of use, which take in two passes of the recorder.
	for i := range 24 {
		for j := range 50 {
			k.finish(fmt.Sprintf("job-%d-0", 50*i+j), began, began, time.Now())
		}
		wantText(b, metricsOf(b, url), "gputally_running_jobs 10000")
		time.Sleep(5 * time.Second)
	}
	for _, at := range []string{url, remote} {
		if total := statement(b, "--server", at).Total; total.Attempts != podCount {
			b.Errorf("%+v", total)
		}
	}
	for name, program := range map[string]*exec.Cmd{"server": server, "follower": follower, "peer": peer} {
		b.ReportMetric(mebibytes(b, program, "VmHWM"), name+"-peak-MiB")
		b.ReportMetric(mebibytes(b, program, "VmRSS"), name+"-MiB")
	}
	b.ReportMetric(0, "ns/op")
}
