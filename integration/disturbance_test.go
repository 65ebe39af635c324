//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
)

// relay is a network that can be cut.
type relay struct {
	address string
	mutex   sync.Mutex
	broken  bool
	open    []net.Conn
}

func startRelay(t *testing.T, target string) *relay {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{address: listener.Addr().String()}
	t.Cleanup(func() { _ = listener.Close(); r.cut(true) })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			r.mutex.Lock()
			if r.broken {
				_ = in.Close()
			} else if out, err := new(net.Dialer).DialContext(t.Context(), "tcp", target); err == nil {
				r.open = append(r.open, in, out)
				go pass(in, out)
				go pass(out, in)
			} else {
				_ = in.Close()
			}
			r.mutex.Unlock()
		}
	}()
	return r
}

func (r *relay) cut(broken bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.broken = broken
	for _, connection := range r.open {
		_ = connection.Close()
	}
	r.open = nil
}

// twins are two clusters in which the same happens. Only the second is disturbed.
type twins struct {
	calm, shaken *kubernetes
	noon         time.Time
	began        map[string]time.Time
}

func (w *twins) each(do func(*kubernetes)) {
	do(w.calm)
	do(w.shaken)
}

func (w *twins) begin(name string, count int) {
	w.each(func(k *kubernetes) {
		k.pod(name, gpus(count), "", onN1)
		k.run(name, w.noon)
	})
}

func (w *twins) finish(name string, length time.Duration) {
	w.each(func(k *kubernetes) { k.finish(name, w.noon, w.noon, w.noon.Add(length)) })
}

// beginNow starts a pod on the true clock, to be deleted while it runs.
func (w *twins) beginNow(name string) {
	w.began[name] = time.Now().Truncate(time.Second)
	w.each(func(k *kubernetes) {
		k.pod(name, gpus(2), "", onN1)
		k.run(name, w.began[name])
	})
}

func (w *twins) remove(name string) { w.each(func(k *kubernetes) { k.remove(name) }) }

// expireWatches makes etcd forget its history.
func (k *kubernetes) expireWatches() {
	k.call("POST", "/api/v1/namespaces/default/configmaps", `{"metadata": {"generateName": "later-"}}`)
	var status []struct {
		Status struct{ Header struct{ Revision int } }
	}
	check(k.t, json.Unmarshal([]byte(output(k.t, "", "etcdctl", "--endpoints", k.etcd, "endpoint", "status", "-w", "json")), &status))
	output(k.t, "", "etcdctl", "--endpoints", k.etcd, "compaction", "--physical", strconv.Itoa(status[0].Status.Header.Revision))
}

func kill(t *testing.T, program *exec.Cmd) {
	check(t, program.Process.Kill())
	_ = program.Wait()
}

func linesByJob(t *testing.T, url, cluster string) map[string]ledger.Figures {
	lines := map[string]ledger.Figures{}
	for _, line := range statement(t, "--server", url, "--by", "job", "--where", "cluster="+cluster).Lines {
		if line.Job != nil {
			lines[strings.TrimPrefix(*line.Key[ledger.Job], "default/")] = line.Figures
		}
	}
	return lines
}

func TestDisturbancesChangeOnlyEstimatedLines(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// With no cache, compacting etcd is enough to expire a watch.
	w := &twins{startKubernetes(t), startKubernetes(t, "--watch-cache=false"), time.Now().Add(4 * time.Minute).Truncate(time.Second), map[string]time.Time{}}
	w.each(func(k *kubernetes) { k.node("n1", `"nvidia.com/gpu.product": "H100"`, gpus(64)) })
	network := startRelay(t, strings.TrimPrefix(w.shaken.url, "https://"))
	const cluster = "clusters: [{name: prod, scheduler: kubernetes, kubeconfig: %q, period: 300ms}]"
	_, calm := serve(t, "--no-agent", "--rate", "3.60", "--config", writeFile(t, dir, "calm.yaml", fmt.Sprintf("{data: calm, "+cluster+"}", w.calm.reader)))
	_, target := serve(t, "--no-agent", "--config", writeFile(t, dir, "target.yaml", "{data: target, recorder: {enabled: false}}"))
	args := []string{"--no-agent", "--rate", "3.60", "--listen", "127.0.0.1:" + freePort(t), "--config", writeFile(t, dir, "shaken.yaml",
		fmt.Sprintf("{data: shaken, "+cluster+", forward: [{type: influx, url: %q}]}", w.shaken.kubeconfig("reader", "https://"+network.address), target+"/write"))}
	server, url := serve(t, args...)
	// The calm cluster also reports to the disturbed server, from elsewhere.
	start(t, nil, binary, "follow", "kubernetes", "--cluster", "remote", "--kubeconfig", w.calm.reader, "--period", "300ms", "--server", url, "--data", t.TempDir())
	goesStale := func() {
		t.Helper()
		eventually(t, "the cluster to be stale", func() bool { return clusterOf(t, url, "prod").Stale })
		s := statement(t, "--server", url, "--where", "cluster=prod")
		if wantText(t, strings.Join(s.Warnings, "\n"), "Cluster prod is stale since 20"); s.Total.Jobs == 0 || s.Total.Split.Capacity == nil {
			t.Errorf("a cluster that does not answer looks empty: %+v", s.Total)
		}
		wantText(t, metricsOf(t, url), `gputally_cluster_stale{cluster="prod"} 1`, `gputally_job_gpus{account="default",cluster="prod",job_id="default/throughout"`)
	}

	w.begin("throughout", 8)
	w.begin("ends-in-the-crash", 4)
	w.begin("ends-in-the-cut", 3)
	w.beginNow("lost-in-the-crash")
	w.beginNow("lost-in-the-cut")
	time.Sleep(2 * time.Second)
	caughtUp(t, url, "prod")
	caughtUp(t, url, "remote")

	kill(t, server)
	w.finish("ends-in-the-crash", 2*time.Minute)
	w.begin("all-in-the-crash", 1)
	w.finish("all-in-the-crash", 7*time.Second)
	time.Sleep(2 * time.Second)
	w.remove("lost-in-the-crash")
	server, _ = serve(t, args...)
	caughtUp(t, url, "prod")

	// Scenario K5.
	network.cut(true)
	goesStale()
	w.finish("ends-in-the-cut", 3*time.Minute)
	w.begin("begins-in-the-cut", 2)
	time.Sleep(2 * time.Second)
	w.remove("lost-in-the-cut")
	w.shaken.expireWatches()
	network.cut(false)
	caughtUp(t, url, "prod")
	if page := metricsOf(t, url); strings.Contains(page, `job_id="default/lost-in-the-cut"`) {
		t.Errorf("a pod that vanished still holds GPUs:\n%s", page)
	}

	check(t, w.shaken.server.Process.Signal(syscall.SIGSTOP))
	goesStale()
	kill(t, w.shaken.server)
	w.shaken.startServer()
	w.finish("begins-in-the-cut", 4*time.Minute)
	w.finish("throughout", 10*time.Minute)
	caughtUp(t, url, "prod")
	kill(t, server)
	serve(t, args...)
	for _, feed := range [][2]string{{url, "prod"}, {url, "remote"}, {calm, "prod"}} {
		caughtUp(t, feed[0], feed[1])
	}

	want, got, remote := linesByJob(t, calm, "prod"), linesByJob(t, url, "prod"), linesByJob(t, url, "remote")
	if len(want) != 7 || len(got) != 7 || want["throughout"].GPUSeconds != "4800" || want["all-in-the-crash"].GPUSeconds != "7" {
		t.Fatalf("undisturbed: %+v\ndisturbed: %+v", want, got)
	}
	bill := func(f ledger.Figures) string {
		return fmt.Sprint(f.Attempts, " ", f.GPUSeconds, " ", shown(f.CostPrecise), " estimated ", f.EstimatedGPUSeconds)
	}
	for job, line := range want {
		if _, lost := w.began[job]; !lost && bill(got[job]) != bill(line) || bill(remote[job]) != bill(line) || line.EstimatedGPUSeconds != "0" {
			t.Errorf("%s: undisturbed %s, disturbed %s, remote %s", job, bill(line), bill(got[job]), bill(remote[job]))
		} else if seconds := number(t, got[job].GPUSeconds); lost && (got[job].EstimatedGPUSeconds != got[job].GPUSeconds || seconds < 4 || seconds >= number(t, line.GPUSeconds)) {
			t.Errorf("%s is to end where it was last seen: undisturbed %s, disturbed %s", job, bill(line), bill(got[job]))
		}
	}
	checkRecorder(t, url, target)
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	value, err := strconv.ParseFloat(text, 64)
	check(t, err)
	return value
}

// checkRecorder waits for the end of this minute.
func checkRecorder(t *testing.T, url, target string) {
	t.Helper()
	cost := number(t, *statement(t, "--server", url, "--to", stamp(time.Now().Truncate(time.Minute).Add(time.Minute))).Total.CostPrecise)
	for _, server := range []string{url, target} {
		settles(t, fmt.Sprintf("[[%.0f,2]]", math.Round(cost*1e6)), func() string {
			return rowsOf(t, server, "SELECT round(sum(raw_cost) * 1e6)::BIGINT, count(DISTINCT worker) FROM tf_worker_resources")
		})
	}
}
