//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/jobs"
)

const (
	kueue   = "kueue.x-k8s.io/v1beta2"
	volcano = "scheduling.volcano.sh/v1beta1"
	dra     = "resource.k8s.io/v1"
)

// followedCluster is one that a server watches, with a real scheduler.
type followedCluster struct {
	*kubernetes
	url string
	// noon is tomorrow's, so that a pod's times can be set after its true creation.
	noon time.Time
}

// at is a time that is still to come, since the API server dates what is made by its own clock. All
// stay within the skew that a record is allowed.
func (c *followedCluster) at(seconds float64) time.Time {
	return c.noon.Add(time.Duration(seconds * float64(time.Second)))
}

func (c *followedCluster) billed(id string) func() string {
	return func() string {
		job := timelineOf(c.t, c.url, "default/"+id)
		return fmt.Sprint(shown(job.Kind), " ", job.GPUSeconds, " ", shown(job.Cost))
	}
}

func TestFollowKubernetes(t *testing.T) {
	t.Parallel()
	k, dir := startKubernetes(t), t.TempDir()
	for _, kind := range []string{"Workload", "LocalQueue"} {
		k.define("kueue.x-k8s.io", "v1beta2", kind, "Namespaced")
	}
	k.define("kueue.x-k8s.io", "v1beta2", "ClusterQueue", "Cluster")
	k.define("scheduling.volcano.sh", "v1beta1", "PodGroup", "Namespaced")
	k.define("scheduling.volcano.sh", "v1beta1", "Queue", "Cluster")
	k.define("jobset.x-k8s.io", "v1alpha2", "JobSet", "Namespaced")
	k.define("ray.io", "v1", "RayCluster", "Namespaced")
	start(t, nil, "kube-scheduler", "--kubeconfig", k.admin, "--secure-port", "0", "--leader-elect=false")
	writeFile(t, dir, "prices.yaml", "prices:\n  - rate: 3.60\n  - {pool: shared, tflops: 0.0069228, vram_gib: 0.01548}\n")
	_, url := serve(t, "--no-agent", "--config", writeFile(t, dir, "gputally.yaml", fmt.Sprintf(`{data: data, prices: prices.yaml,
accounts: [{from_label: example.org/team}], clusters: [{name: prod, scheduler: kubernetes, kubeconfig: %q, period: 300ms}]}`, k.reader)))
	k.node("n1", `"nvidia.com/gpu.product": "H100", "pool": "big"`, gpus(8))
	caughtUp(t, url, "prod")
	// The shipped role is enough. A kind that was just defined may fail for a moment.
	settles(t, "[]", func() string { return fmt.Sprint(clusterOf(t, url, "prod").Warnings) })
	for _, part := range []struct {
		name string
		test func(*followedCluster)
	}{
		{"scheduler", testScheduler}, {"scenarios", testPodScenarios}, {"resources", testResources}, {"owners", testOwners},
		{"Kueue", testKueue}, {"Volcano", testVolcano}, {"DRA", testDRA}, {"shared cards", testSharedCards}, {"nodes", testNodes},
	} {
		t.Run(part.name, func(t *testing.T) {
			own := *k
			own.t = t
			part.test(&followedCluster{&own, url, time.Now().UTC().Add(4 * time.Minute).Truncate(time.Second)})
		})
	}

	// The pods' times are some minutes ahead, and each of a job's has its own lines.
	ended, err := time.Parse(time.RFC3339, *timelineOf(t, url, "default/torch").Attempts[0].End)
	check(t, err)
	for i := range 2 {
		write(t, url, fmt.Sprintf(`tf_system_log,namespace=default,pod=torch-pod%d message="last words of %[1]d" %d`, i, ended.Add(time.Second).UnixMilli()))
	}
	b := openBrowser(t, url)
	b.open("page=jobs&job=default%2Ftorch")
	b.shows("last words of 0", "last words of 1", "Attempts or pods 2", "Cost 0.02 USD")
	b.walk("--from", stamp(time.Now().Add(-time.Hour)), "--to", stamp(time.Now()))
}

const onN1 = `"nodeName": "n1"`

// The real scheduler binds one pod, and the next only when that is gone.
func testScheduler(c *followedCluster) {
	state := func(name string) func() string {
		return func() string {
			a := append(timelineOf(c.t, c.url, "default/"+name).Attempts, jobs.AttemptCourse{})[0]
			return fmt.Sprint(shown(a.Nodes), " T6=", a.Points["T6"] != nil, " T2=", a.Points["T2"] != nil, " reasons=", len(a.Reasons))
		}
	}
	c.pod("first", gpus(8), `"labels": {"example.org/team": "vision"}, "annotations": {"BAIDU_COM_GPU_IDX": "1,0"}`, "")
	settles(c.t, "n1 T6=true T2=false reasons=0", state("first"))
	c.pod("second", gpus(2), "", "")
	settles(c.t, "null T6=false T2=false reasons=1", state("second"))
	wantText(c.t, metricsOf(c.t, c.url), `pf_metric_job_gpu_info{cluster="prod",jobID="default/first",node="n1",id="1"} 1`,
		`pf_metric_job_time{cluster="prod",jobID="default/second",status="5-Pending"`, `gputally_job_gpus{account="vision",cluster="prod",job_id="default/first"`)
	time.Sleep(time.Second)
	deleted := c.remove("first").DeletionTimestamp
	settles(c.t, "n1 T6=true T2=false reasons=1", state("second"))
	if a := timelineOf(c.t, c.url, "default/first").Attempts[0]; a.Status != "final" || *a.End != stamp(deleted) || *a.State != "Deleted" {
		c.t.Errorf("it was deleted at %s: %+v", deleted, a)
	}
	wantText(c.t, output(c.t, "", binary, "jobs", "default/second", "--server", c.url), "Unschedulable: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu")
	c.remove("second")
}

func testPodScenarios(c *followedCluster) {
	c.pod("k1", gpus(8), "", onN1)
	c.setPod("k1", "Pending", c.at(0), `"waiting": {"reason": "ImagePullBackOff"}`)
	caughtUp(c.t, c.url, "prod")
	c.finish("k1", c.at(0), c.at(30), c.at(60))
	settles(c.t, "Pod 480 0.48", c.billed("k1"))
	settles(c.t, "pending starting:ImagePullBackOff running", func() string { return phasesOf(c.t, c.url, "default/k1") })
	if s := statement(c.t, "--server", c.url, "--where", "job=default/k1"); s.Total.Split.Starting != "240" {
		c.t.Errorf("K1: %+v", s.Total)
	}

	for _, from := range []float64{60, 420} {
		c.pod("train-0", gpus(1), "", onN1)
		c.finish("train-0", c.at(from), c.at(from), c.at(from+10))
		c.remove("train-0")
	}
	settles(c.t, "2 20", func() string {
		total := statement(c.t, "--server", c.url, "--where", "job=default/train-0").Total
		return fmt.Sprint(total.Jobs, " ", total.GPUSeconds)
	})

	c.node("sliced", `"nvidia.com/gpu.product": "T4-SHARED", "nvidia.com/gpu.replicas": "4"`, gpus(4))
	for i := range 3 {
		c.pod(fmt.Sprint("k3-", i), gpus(1), "", `"nodeName": "sliced"`)
		c.finish(fmt.Sprint("k3-", i), c.at(0), c.at(0), c.at(240))
	}
	settles(c.t, "Pod 60 0.06", c.billed("k3-2"))
	if total := statement(c.t, "--server", c.url, "--where", "node=sliced", "--from", stamp(c.at(0)), "--to", stamp(c.at(240))).Total; total.GPUSeconds != "180" || *total.Split.Unallocated != "60" {
		c.t.Errorf("K3: %+v", total)
	}

	c.pod("k4", gpus(4), "", onN1)
	c.finish("k4", c.at(120), c.at(120), c.at(120).Add(10*time.Second))
	c.remove("k4")
	settles(c.t, "Pod 40 0.04", c.billed("k4"))
}

func testResources(c *followedCluster) {
	const fusion = `"annotations": {"tensor-fusion.ai/tflops-request": %q, "tensor-fusion.ai/tflops-limit": "20", "tensor-fusion.ai/vram-request": "8Gi",
		"tensor-fusion.ai/vram-limit": "16Gi", "tensor-fusion.ai/gpu-count": "2", "tensor-fusion.ai/qos": "medium", "tensor-fusion.ai/gpupool": "shared"}`
	inits := `"initContainers": [{"name": "side", "image": "a", "restartPolicy": "Always", "resources": {"limits": {"nvidia.com/gpu": 1}}},
		{"name": "warm", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 4}}}], ` + onN1
	for name, pod := range map[string][4]string{
		"mig":       {`"nvidia.com/mig-1g.10gb": "7"`, "", onN1, "Pod 60 0.06"},
		"amd":       {`"amd.com/gpu": "3"`, "", onN1, "Pod 180 0.18"},
		"sidecar":   {gpus(2), "", inits, "Pod 300 0.30"},
		"worker":    {"", fmt.Sprintf(fusion, "10"), onN1, "Pod 120 0.01"},
		"malformed": {"", fmt.Sprintf(fusion, "ten"), onN1, "Pod 120 null"},
	} {
		c.pod(name, pod[0], pod[1], pod[2])
		c.finish(name, c.at(200), c.at(200), c.at(260))
		defer settles(c.t, pod[3], c.billed(name))
	}
	c.pod("client", "", `"labels": {"tensor-fusion.ai/component": "client"}, `+fmt.Sprintf(fusion, "10"), onN1)
	c.finish("client", c.at(200), c.at(200), c.at(260))
	caughtUp(c.t, c.url, "prod")
	s := statement(c.t, "--server", c.url, "--where", "pool=shared")
	if *s.Total.CostPrecise != "0.00836628" || s.Total.Jobs != 2 || s.Total.UnpricedGPUSeconds != "120" {
		c.t.Errorf("%+v", s.Total)
	}
	wantText(c.t, strings.Join(s.Warnings, "\n"), `Unpriced: default/malformed, because the annotation tensor-fusion.ai/tflops-request: "ten"`)
}

func testSharedCards(c *followedCluster) {
	c.node("hami", `"nvidia.com/gpu.product": "A10"`, gpus(20))
	const register = "GPU-a,10,24576,100,NVIDIA-NVIDIA A10,0,true:GPU-b,10,24576,100,NVIDIA-NVIDIA A10,0,true:"
	c.call("PATCH", "/api/v1/nodes/hami", `{"metadata": {"annotations": {"hami.io/node-nvidia-register": %q}}}`, register)
	for name, pod := range map[string][3]string{
		"by-memory":  {`"nvidia.com/gpu": "1", "nvidia.com/gpumem": "6144"`, "", "Pod 60 0.06"},
		"by-percent": {`"volcano.sh/vgpu-number": "2", "volcano.sh/vgpu-memory-percentage": "25"`, "", "Pod 120 0.12"},
		"by-kai":     {"", `"annotations": {"gpu-fraction": "0.5"}`, "Pod 120 0.12"},
		"unknown":    {`"aliyun.com/gpu-mem": "4"`, "", "Pod 240 null"},
	} {
		c.pod(name, pod[0], pod[1], `"nodeName": "hami"`)
		c.finish(name, c.at(0), c.at(0), c.at(240))
		defer settles(c.t, pod[2], c.billed(name))
	}
	settles(c.t, "120", func() string {
		return shown(statement(c.t, "--server", c.url, "--where", "node=hami", "--from", stamp(c.at(0)), "--to", stamp(c.at(60))).Total.Split.Capacity)
	})
}

const template = `{"metadata": {"labels": {"a": "b"}}, "spec": {"restartPolicy": %q, "containers": [{"name": "main", "image": "train", "resources": {"limits": {"nvidia.com/gpu": 2}}}]}}`

func (c *followedCluster) job(name, metadata string) made {
	return c.custom("batch/v1", "Job", name, metadata, `"spec": {"template": `+fmt.Sprintf(template, "Never")+`}`)
}

func testOwners(c *followedCluster) {
	elsewhere := func(kind, name string) string { return made{Name: name, UID: "uid-" + name}.as("example.org/v1", kind) }
	set := c.custom("jobset.x-k8s.io/v1alpha2", "JobSet", "set", "", "").as("jobset.x-k8s.io/v1alpha2", "JobSet")
	replicas := c.custom("apps/v1", "ReplicaSet", "web-1", elsewhere("Deployment", "web"), `"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": `+fmt.Sprintf(template, "Always")+`}`)
	same := func(metadata string) [2]string { return [2]string{metadata, metadata} }
	for want, owners := range map[string][2]string{
		"Job nightly-1":    same(c.job("nightly-1", elsewhere("CronJob", "nightly")).as("batch/v1", "Job")),
		"JobSet set":       {c.job("set-a", set).as("batch/v1", "Job"), c.job("set-b", set).as("batch/v1", "Job")},
		"PyTorchJob torch": same(elsewhere("PyTorchJob", "torch")),
		"RayJob ray":       same(c.custom("ray.io/v1", "RayCluster", "ray-x", elsewhere("RayJob", "ray"), "").as("ray.io/v1", "RayCluster")),
		"Deployment web":   same(replicas.as("apps/v1", "ReplicaSet")),
		"PodGroup gang":    same(`"labels": {"scheduling.x-k8s.io/pod-group": "gang"}`),
	} {
		kind, name, _ := strings.Cut(want, " ")
		for i, metadata := range owners {
			c.pod(fmt.Sprint(name, "-pod", i), gpus(1), metadata, onN1)
			c.finish(fmt.Sprint(name, "-pod", i), c.at(300), c.at(300), c.at(310))
		}
		defer settles(c.t, kind+" 20 0.02", c.billed(name))
	}
}

func testKueue(c *followedCluster) {
	queue := func() string { return queueOf(c.t, c.url, "research") }
	c.custom(kueue, "ClusterQueue", "research", "", `"spec": {"cohortName": "all", "resourceGroups": [{"flavors": [
		{"resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4, "borrowingLimit": "2"}, {"name": "memory", "nominalQuota": "900Ti"}]},
		{"resources": [{"name": "nvidia.com/gpu", "nominalQuota": "2", "borrowingLimit": 0}]}]}]}`)
	c.custom(kueue, "LocalQueue", "local", "", `"spec": {"clusterQueue": "research"}`)
	job := c.job("queued", "").as("batch/v1", "Job")
	c.custom(kueue, "Workload", "job-queued", job, `"spec": {"queueName": "local", "podSets": [{"count": 2, "template": `+fmt.Sprintf(template, "Never")+`}]},
		"status": {"conditions": [{"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "insufficient unused quota"}]}`)
	settles(c.t, "0 of 6-8, 1 waiting for 4, 0 started", queue)
	wantText(c.t, metricsOf(c.t, c.url), `jobID="default/queued",status="3-Dequeue",queueID="research"`,
		`queueName="research",resource="memory",type="minResource"} 989560464998400`, `queueName="research",resource="nvidia.com/gpu",type="scalarResource"} 8`)

	set := func(conditions string, args ...any) {
		c.call("PATCH", customPath(kueue, "Workload")+"/job-queued", `{"status": {"admission": {"clusterQueue": "research"}, "conditions": [`+conditions+`]}}`, args...)
	}
	const admitted, requeued = `{"type": "Admitted", "status": "True", "lastTransitionTime": %q}`, `{"type": "Requeued", "status": "True", "lastTransitionTime": %q}`
	set(admitted, stamp(c.at(400)))
	for _, name := range []string{"queued-0", "queued-1"} {
		c.pod(name, gpus(2), job, onN1)
		c.run(name, c.at(401))
	}
	settles(c.t, "4 of 6-8, 0 waiting for 0, 1 started", queue)

	// It is preempted, and admitted again.
	for _, name := range []string{"queued-0", "queued-1"} {
		c.finish(name, c.at(401), c.at(401), c.at(410))
	}
	set(requeued+`, {"type": "QuotaReserved", "status": "False", "reason": "Preempted"}`, stamp(c.at(410)))
	settles(c.t, "0 of 6-8, 1 waiting for 4, 1 started", queue)
	set(requeued+","+admitted, stamp(c.at(410)), stamp(c.at(420)))
	c.pod("queued-2", gpus(2), job, onN1)
	c.finish("queued-2", c.at(420), c.at(421), c.at(430))
	settles(c.t, "Job 56 0.06", c.billed("queued"))
	line := timelineOf(c.t, c.url, "default/queued")
	if phases := strings.TrimPrefix(phasesOf(c.t, c.url, "default/queued"), "waiting "); phases != "queued:Pending pending running queued:Preempted starting running" || line.Seconds["running"] != "18" {
		c.t.Errorf("%s: %v", phases, line.Seconds)
	}
}

func testVolcano(c *followedCluster) {
	queue := func() string { return queueOf(c.t, c.url, "batch") }
	c.custom(volcano, "Queue", "batch", "", `"spec": {"capability": {"nvidia.com/gpu": 16}, "guarantee": {"resource": {"nvidia.com/gpu": "2"}}}, "status": {"state": "Open"}`)
	c.custom(volcano, "PodGroup", "mpi", "", `"spec": {"queue": "batch", "minResources": {"nvidia.com/gpu": "6"}},
		"status": {"phase": "Pending", "conditions": [{"type": "Unschedulable", "status": "True", "reason": "NotEnoughResources"}]}`)
	c.pod("mpi-0", gpus(3), `"annotations": {"scheduling.k8s.io/group-name": "mpi"}`, `"schedulerName": "volcano"`)
	settles(c.t, "0 of 2-16, 1 waiting for 6, 0 started", queue)
	c.call("PATCH", customPath(volcano, "PodGroup")+"/mpi", `{"status": {"phase": "Inqueue"}}`)
	settles(c.t, "0 of 2-16, 1 waiting for 3, 0 started", queue)
	c.call("POST", pods+"/mpi-0/binding", `{"metadata": {"name": "mpi-0"}, "target": {"name": "n1"}}`)
	c.finish("mpi-0", c.at(500), c.at(500), c.at(510))
	settles(c.t, "PodGroup 30 0.03", c.billed("mpi"))
	settles(c.t, "queued:NotEnoughResources pending:NotEnoughResources running", func() string { return phasesOf(c.t, c.url, "default/mpi") })
	c.call("DELETE", customPath(volcano, "Queue")+"/batch", "")
	settles(c.t, "0 of null-null, 0 waiting for 0, 1 started", queue)
}

// The real scheduler allocates the claims.
func testDRA(c *followedCluster) {
	c.node("dra", "", "")
	var devices []string
	for i := range 4 {
		devices = append(devices, fmt.Sprintf(`{"name": "gpu-%d", "attributes": {"type": {"string": "gpu"}, "uuid": {"string": "GPU-%[1]d"}, "productName": {"string": "NVIDIA L4"}}}`, i))
	}
	c.custom(dra, "ResourceSlice", "dra", "", `"spec": {"driver": "gpu.nvidia.com", "nodeName": "dra", "pool": {"name": "dra", "generation": 1, "resourceSliceCount": 1}, "devices": [`+strings.Join(devices, ",")+`]}`)
	c.call("POST", "/apis/"+dra+"/deviceclasses", `{"metadata": {"name": "gpu.nvidia.com"}, "spec": {}}`)
	const asks = `"spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": %d}}]}}`
	used := func() string {
		return rowsOf(c.t, c.url, "SELECT job, model, gpus::INT FROM holds WHERE node = 'dra' ORDER BY job")
	}

	own := c.pod("own", "", "", `"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]`)
	c.custom(dra, "ResourceClaim", "own-gpu", own.as("v1", "Pod"), fmt.Sprintf(asks, 2))
	c.call("PATCH", pods+"/own/status", `{"status": {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "own-gpu"}]}}`)
	c.custom(dra, "ResourceClaim", "common", "", fmt.Sprintf(asks, 1))
	const common = `"resourceClaims": [{"name": "gpu", "resourceClaimName": "common"}]`
	c.pod("sharer-a", "", "", common)
	both := `[["default/own","NVIDIA-L4",2],["default/sharer-a","NVIDIA-L4",1]]`
	settles(c.t, both, used)
	time.Sleep(time.Second)
	c.pod("sharer-b", "", "", common)
	eventually(c.t, "the second pod to be bound", func() bool {
		return c.kubectl("", "get", "pod", "sharer-b", "-o", "jsonpath={.spec.nodeName}") == "dra"
	})
	caughtUp(c.t, c.url, "prod")
	settles(c.t, both, used)

	ended := c.remove("sharer-a").DeletionTimestamp
	settles(c.t, stamp(ended), func() string {
		return shown(append(timelineOf(c.t, c.url, "default/sharer-b").Attempts, jobs.AttemptCourse{})[0].Start)
	})
	c.remove("own")
	c.remove("sharer-b")
	caughtUp(c.t, c.url, "prod")
	total := statement(c.t, "--server", c.url, "--where", "node=dra", "--from", stamp(c.at(0)), "--to", stamp(c.at(60))).Total
	if *total.Split.Capacity != "240" || total.GPUSeconds != "0" {
		c.t.Errorf("%+v", total.Split)
	}
}

func testNodes(c *followedCluster) {
	state := func() string {
		total := statement(c.t, "--server", c.url, "--where", "pool=spot", "--from", stamp(c.at(0)), "--to", stamp(c.at(0).Add(time.Second))).Total
		return shown(total.Split.Unavailable) + " of " + shown(total.Split.Capacity)
	}
	c.node("spot", `"karpenter.sh/nodepool": "spot"`, gpus(8))
	settles(c.t, "0 of 8", state)
	for _, step := range [][3]string{
		{"", `{"spec": {"unschedulable": true}}`, "8 of 8"},
		{"", `{"spec": {"unschedulable": false}}`, "0 of 8"},
		{"/status", `{"status": {"allocatable": {"nvidia.com/gpu": "7"}}}`, "1 of 8"},
		{"/status", `{"status": {"capacity": {"nvidia.com/gpu": "6"}, "allocatable": {"nvidia.com/gpu": "6"}}}`, "2 of 8"},
		{"/status", `{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`, "8 of 8"},
		{"/status", `{"status": {"conditions": [{"type": "Ready", "status": "True"}], "capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}}`, "0 of 8"},
	} {
		c.call("PATCH", "/api/v1/nodes/spot"+step[0], "%s", step[1])
		settles(c.t, step[2], state)
	}
	c.call("DELETE", "/api/v1/nodes/spot", "")
	settles(c.t, "0 of 0", state)
	if split := statement(c.t, "--server", c.url, "--where", "pool=spot").Total.Split; *split.Unavailable == "0" || *split.Unallocated == "0" {
		c.t.Errorf("its past is gone: %+v", split)
	}
}
