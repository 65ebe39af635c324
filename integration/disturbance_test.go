//go:build integration

package integration

import (
	"context"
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

// relay forwards TCP connections to a target. It stands for a network that can be cut.
type relay struct {
	address string
	target  string

	mutex       sync.Mutex
	isCut       bool
	connections []net.Conn
}

func startRelay(t *testing.T, target string) *relay {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{address: listener.Addr().String(), target: target}
	t.Cleanup(func() {
		_ = listener.Close()
		r.cut(true)
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.forward(t.Context(), client)
		}
	}()
	return r
}

// forward joins a client to the target, or closes the connection if it cannot.
func (r *relay) forward(ctx context.Context, client net.Conn) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.isCut {
		_ = client.Close()
		return
	}
	server, err := new(net.Dialer).DialContext(ctx, "tcp", r.target)
	if err != nil {
		_ = client.Close()
		return
	}
	r.connections = append(r.connections, client, server)
	copyAndClose := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go copyAndClose(client, server)
	go copyAndClose(server, client)
}

// cut closes the open connections, and sets whether new ones are refused.
func (r *relay) cut(isCut bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.isCut = isCut
	for _, connection := range r.connections {
		_ = connection.Close()
	}
	r.connections = nil
}

// twinClusters are two Kubernetes clusters that run the same pods. Only one of them is disturbed.
type twinClusters struct {
	calm      *kubernetes
	disturbed *kubernetes
	// origin is the start time of most pods. It is a few minutes ahead, and so after their real creation.
	origin time.Time
	// deletedUnseen has the pods that are deleted while the disturbed cluster is not being watched.
	deletedUnseen map[string]bool
}

func (c *twinClusters) inBoth(do func(*kubernetes)) {
	do(c.calm)
	do(c.disturbed)
}

func (c *twinClusters) begin(name string, gpuCount int) {
	c.beginAt(name, gpuCount, c.origin)
}

// beginNow starts a pod with two GPUs on the real clock, so that its deletion can end it.
func (c *twinClusters) beginNow(name string) {
	c.beginAt(name, 2, time.Now().Truncate(time.Second))
}

func (c *twinClusters) beginAt(name string, gpuCount int, at time.Time) {
	c.inBoth(func(k *kubernetes) {
		k.pod(name, gpus(gpuCount), "", onN1)
		k.run(name, at)
	})
}

func (c *twinClusters) finish(name string, length time.Duration) {
	c.inBoth(func(k *kubernetes) { k.finish(name, c.origin, c.origin, c.origin.Add(length)) })
}

// deleteUnseen deletes a running pod. It first lets the pod run on, so that its real end is measurably later than
// the moment when the disturbed follower last saw it.
func (c *twinClusters) deleteUnseen(name string) {
	time.Sleep(measurableRunTime)
	c.deletedUnseen[name] = true
	c.inBoth(func(k *kubernetes) { k.remove(name) })
}

// measurableRunTime is long enough to show in the times of Kubernetes, which are whole seconds.
const measurableRunTime = 2 * time.Second

// expireWatches makes etcd forget its history, so that no watch can resume.
func (k *kubernetes) expireWatches() {
	// One more write takes the revision past the last one that a watcher has seen.
	k.call("POST", "/api/v1/namespaces/default/configmaps", `{"metadata": {"generateName": "later-"}}`)
	etcdctl := func(args ...string) string {
		return output(k.t, "", "etcdctl", append([]string{"--endpoints", k.etcd}, args...)...)
	}
	type endpoint struct {
		Status struct{ Header struct{ Revision int } }
	}
	endpoints := fromJSON[[]endpoint](k.t, etcdctl("endpoint", "status", "-w", "json"))
	etcdctl("compaction", "--physical", strconv.Itoa(endpoints[0].Status.Header.Revision))
}

// disturbanceRig has a server for each of the twin clusters. The disturbed server reaches its cluster through a
// relay, and forwards its rows to a third server. It also hears of the calm cluster, under the name "remote", from
// a separate follower.
type disturbanceRig struct {
	t            *testing.T
	clusters     *twinClusters
	network      *relay
	server       *exec.Cmd // This is the disturbed server.
	serverArgs   []string
	disturbedURL string
	calmURL      string
	forwardedURL string
}

func newDisturbanceRig(t *testing.T) *disturbanceRig {
	dir := t.TempDir()
	calm := startKubernetes(t)
	// Without a watch cache, compacting etcd is enough to expire a watch.
	disturbed := startKubernetes(t, "--watch-cache=false")
	r := &disturbanceRig{t: t}
	r.clusters = &twinClusters{
		calm:          calm,
		disturbed:     disturbed,
		origin:        time.Now().Add(4 * time.Minute).Truncate(time.Second),
		deletedUnseen: map[string]bool{},
	}
	r.clusters.inBoth(func(k *kubernetes) { k.node("n1", `"nvidia.com/gpu.product": "H100"`, gpus(64)) })
	r.network = startRelay(t, strings.TrimPrefix(disturbed.url, "https://"))

	const follows = "clusters: [{name: prod, scheduler: kubernetes, kubeconfig: %q, period: 300ms}]"
	calmConfig := writeFile(t, dir, "calm.yaml", fmt.Sprintf("{data: calm, "+follows+"}", calm.reader))
	_, r.calmURL = serve(t, "--no-agent", "--rate", "3.60", "--config", calmConfig)

	targetConfig := writeFile(t, dir, "target.yaml", "{data: target, recorder: {enabled: false}}")
	_, r.forwardedURL = serve(t, "--no-agent", "--config", targetConfig)

	throughRelay := disturbed.kubeconfig("reader", "https://"+r.network.address)
	disturbedConfig := writeFile(t, dir, "disturbed.yaml", fmt.Sprintf(
		"{data: disturbed, "+follows+", forward: [{type: influx, url: %q}]}", throughRelay, r.forwardedURL+"/write"))
	r.serverArgs = []string{"--no-agent", "--rate", "3.60", "--listen", freeAddress(t), "--config", disturbedConfig}
	r.startServer()

	start(t, nil, binary, "follow", "kubernetes", "--cluster", "remote", "--kubeconfig", calm.reader,
		"--period", "300ms", "--server", r.disturbedURL, "--data", t.TempDir())
	return r
}

func (r *disturbanceRig) startServer() {
	r.server, r.disturbedURL = serve(r.t, r.serverArgs...)
}

// wantStaleButNotEmpty waits until the disturbed cluster is stale, and checks that its last known jobs still count.
func (r *disturbanceRig) wantStaleButNotEmpty() {
	t := r.t
	t.Helper()
	eventually(t, "the cluster to be stale", func() bool { return clusterOf(t, r.disturbedURL, "prod").Stale })
	bill := statement(t, "--server", r.disturbedURL, "--where", "cluster=prod")
	wantText(t, strings.Join(bill.Warnings, "\n"), "Cluster prod is stale since 20")
	if bill.Total.Jobs == 0 || bill.Total.Split.Capacity == nil {
		t.Errorf("a cluster that does not answer looks empty: %+v", bill.Total)
	}
	wantText(t, metricsOf(t, r.disturbedURL),
		`gputally_cluster_stale{cluster="prod"} 1`,
		`gputally_job_gpus{account="default",cluster="prod",job_id="default/throughout"`)
}

func TestDisturbancesChangeOnlyEstimatedLines(t *testing.T) {
	t.Parallel()
	rig := newDisturbanceRig(t)
	clusters := rig.clusters
	url := rig.disturbedURL

	clusters.begin("throughout", 8)
	clusters.begin("ends-in-the-crash", 4)
	clusters.begin("ends-in-the-cut", 3)
	clusters.beginNow("lost-in-the-crash")
	clusters.beginNow("lost-in-the-cut")
	time.Sleep(measurableRunTime) // The pods that will be lost are seen running for this long.
	caughtUp(t, url, "prod")
	caughtUp(t, url, "remote")

	// Our server crashes.
	kill(t, rig.server)
	clusters.finish("ends-in-the-crash", 2*time.Minute)
	clusters.begin("all-in-the-crash", 1)
	clusters.finish("all-in-the-crash", 7*time.Second)
	clusters.deleteUnseen("lost-in-the-crash")
	rig.startServer()
	caughtUp(t, url, "prod")

	// The network is cut until the watches have expired. This is scenario K5.
	rig.network.cut(true)
	rig.wantStaleButNotEmpty()
	clusters.finish("ends-in-the-cut", 3*time.Minute)
	clusters.begin("begins-in-the-cut", 2)
	clusters.deleteUnseen("lost-in-the-cut")
	clusters.disturbed.expireWatches()
	rig.network.cut(false)
	caughtUp(t, url, "prod")
	page := metricsOf(t, url)
	if strings.Contains(page, `job_id="default/lost-in-the-cut"`) {
		t.Errorf("a pod that vanished still holds GPUs:\n%s", page)
	}

	// The API server freezes, and then crashes.
	check(t, clusters.disturbed.server.Process.Signal(syscall.SIGSTOP))
	rig.wantStaleButNotEmpty()
	kill(t, clusters.disturbed.server)
	clusters.disturbed.startServer()
	clusters.finish("begins-in-the-cut", 4*time.Minute)
	clusters.finish("throughout", 10*time.Minute)
	caughtUp(t, url, "prod")

	// Our server crashes once more.
	kill(t, rig.server)
	rig.startServer()
	caughtUp(t, url, "prod")
	caughtUp(t, url, "remote")
	caughtUp(t, rig.calmURL, "prod")

	rig.checkBills()
	rig.checkRecorder()
}

// checkBills compares each job's line on the disturbed server with its line on the calm one.
func (r *disturbanceRig) checkBills() {
	t := r.t
	calm := linesByJob(t, r.calmURL, "prod")
	disturbed := linesByJob(t, r.disturbedURL, "prod")
	remote := linesByJob(t, r.disturbedURL, "remote")
	hasAllJobs := len(calm) == 7 && len(disturbed) == 7
	if !hasAllJobs || calm["throughout"].GPUSeconds != "4800" || calm["all-in-the-crash"].GPUSeconds != "7" {
		t.Fatalf("undisturbed: %+v\ndisturbed: %+v", calm, disturbed)
	}

	bill := func(f ledger.Figures) string {
		return fmt.Sprintf("%d %s %s estimated %s",
			f.Attempts, f.GPUSeconds, shown(f.CostPrecise), f.EstimatedGPUSeconds)
	}
	for job, want := range calm {
		if want.EstimatedGPUSeconds != "0" || bill(remote[job]) != bill(want) {
			t.Errorf("%s: undisturbed %s, remote %s", job, bill(want), bill(remote[job]))
		}
		got := disturbed[job]
		if !r.clusters.deletedUnseen[job] {
			if bill(got) != bill(want) {
				t.Errorf("%s: undisturbed %s, disturbed %s", job, bill(want), bill(got))
			}
			continue
		}
		// The pod was seen with its two GPUs for at least two seconds, and then ran on unseen.
		seconds := number(t, got.GPUSeconds)
		if got.EstimatedGPUSeconds != got.GPUSeconds || seconds < 4 || seconds >= number(t, want.GPUSeconds) {
			t.Errorf("%s is to end where it was last seen: undisturbed %s, disturbed %s", job, bill(want), bill(got))
		}
	}
}

// linesByJob returns the statement's lines for one cluster, by the pod's name.
func linesByJob(t *testing.T, url, cluster string) map[string]ledger.Figures {
	lines := map[string]ledger.Figures{}
	for _, line := range statement(t, "--server", url, "--by", "job", "--where", "cluster="+cluster).Lines {
		if line.Job != nil {
			name := strings.TrimPrefix(*line.Key[ledger.Job], "default/")
			lines[name] = line.Figures
		}
	}
	return lines
}

// checkRecorder checks that the recorder's rows add up to the statement, on the disturbed server and on the one that
// it forwards to. The last rows are written at the end of the current minute, so this waits until then.
func (r *disturbanceRig) checkRecorder() {
	t := r.t
	endOfMinute := time.Now().Truncate(time.Minute).Add(time.Minute)
	cost := number(t, *statement(t, "--server", r.disturbedURL, "--to", stamp(endOfMinute)).Total.CostPrecise)
	const costAndWorkers = "SELECT round(sum(raw_cost) * 1e6)::BIGINT, count(DISTINCT worker) FROM tf_worker_resources"
	want := fmt.Sprintf("[[%.0f,2]]", math.Round(cost*1e6))
	for _, url := range []string{r.disturbedURL, r.forwardedURL} {
		settles(t, want, func() string { return rowsOf(t, url, costAndWorkers) })
	}
}
