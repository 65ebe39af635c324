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

// largePod is as large as a real pod: about 5 KB with its managed fields. It is a format that takes four numbers:
// the job, the pod's index in the job, the team and the node.
const largePod = `{
	"metadata": {
		"name": "job-%[1]d-%[2]d",
		"labels": {
			"app": "train", "team": "team-%[3]d", "job-name": "job-%[1]d",
			"batch.kubernetes.io/job-completion-index": "%[2]d"},
		"annotations": {"example.org/notes": "%01000[1]d"},
		"ownerReferences": [
			{"apiVersion": "batch/v1", "kind": "Job", "name": "job-%[1]d", "uid": "uid-%[1]d", "controller": true}]},
	"spec": {
		"nodeName": "n%[4]d",
		"restartPolicy": "Never",
		"volumes": [{"name": "data", "emptyDir": {}}],
		"containers": [{
			"name": "main", "image": "train", "command": ["torchrun", "train.py"],
			"env": [{"name": "RANK", "value": "%[2]d"}, {"name": "OPTIONS", "value": "%0500[2]d"}],
			"volumeMounts": [{"name": "data", "mountPath": "/data"}],
			"resources": {"limits": {"nvidia.com/gpu": "1", "cpu": "1", "memory": "1Gi"}}}]}}`

const (
	largeClusterNodes = 2000
	largeClusterPods  = 50_000
)

// memoryMiB reads a field such as VmRSS from a running program's status.
func memoryMiB(b *testing.B, program *exec.Cmd, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.Process.Pid))
	check(b, err)
	match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)
	kibibytes, err := strconv.ParseFloat(string(match[1]), 64)
	check(b, err)
	return kibibytes / 1024
}

// fillLargeCluster creates the nodes, and pods that have been running since a given time.
func fillLargeCluster(k *kubernetes, since time.Time) {
	const (
		podsPerJob = 5
		teams      = 200
		writers    = 8
		nodeLabels = `"nvidia.com/gpu.product": "H100", "nvidia.com/gpu.replicas": "4", "pool": "big"`
	)
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for i := writer; i < largeClusterPods; i += writers {
				if i < largeClusterNodes {
					k.node(fmt.Sprint("n", i), nodeLabels, gpus(32))
				}
				job := i / podsPerJob
				pod := k.call("POST", pods, largePod, job, i%podsPerJob, job%teams, i%largeClusterNodes)
				k.run(pod.Name, since)
			}
		})
	}
	writing.Wait()
}

// BenchmarkLargeCluster measures the memory that it takes to follow 50,000 running pods with GPUs, on 2,000 nodes,
// in a real API server. The peer is kube-scheduler, whose informers keep the same pods and nodes.
func BenchmarkLargeCluster(b *testing.B) {
	k := startKubernetes(b, "--watch-cache=false")
	began := time.Now()
	fillLargeCluster(k, began)

	// One server follows the cluster itself. The other hears of it from a separate follower.
	peer := k.startScheduler()
	config := writeFile(b, b.TempDir(), "gputally.yaml",
		fmt.Sprintf("clusters: [{name: large, scheduler: kubernetes, kubeconfig: %q}]", k.reader))
	server, url := serve(b, "--no-agent", "--rate", "2", "--data", b.TempDir(), "--config", config)
	_, remoteURL := serve(b, "--no-agent", "--data", b.TempDir())
	follower := start(b, nil, binary+"-static", "follow", "kubernetes",
		"--cluster", "large", "--kubeconfig", k.reader, "--server", remoteURL, "--data", b.TempDir())
	urls := []string{url, remoteURL}
	for _, url := range urls {
		// The first listing may take longer than eventually waits.
		for clusterOf(b, url, "large").Seen == nil {
			time.Sleep(time.Second)
		}
		// A statement waits until the records are loaded, which the scrapes below do not.
		statement(b, "--server", url)
	}

	// The rounds make two minutes of use, which include two passes of the recorder.
	const (
		rounds        = 24
		roundInterval = 5 * time.Second
		endsPerRound  = 50
	)
	for round := range rounds {
		for i := range endsPerRound {
			k.finish(fmt.Sprintf("job-%d-0", round*endsPerRound+i), began, began, time.Now())
		}
		wantText(b, metricsOf(b, url), "gputally_running_jobs 10000")
		time.Sleep(roundInterval)
	}

	for _, url := range urls {
		total := statement(b, "--server", url).Total
		if total.Attempts != largeClusterPods {
			b.Errorf("%+v", total)
		}
	}
	for name, program := range map[string]*exec.Cmd{"server": server, "follower": follower, "peer": peer} {
		b.ReportMetric(memoryMiB(b, program, "VmHWM"), name+"-peak-MiB")
		b.ReportMetric(memoryMiB(b, program, "VmRSS"), name+"-MiB")
	}
	b.ReportMetric(0, "ns/op")
}
