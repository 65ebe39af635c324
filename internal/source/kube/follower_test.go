package kube

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source/follow"
	"github.com/gputally/gputally/internal/source/kubeapi"
)

// cluster drives a follower by hand, in place of its watches, and keeps what it sends.
type cluster struct {
	*follower
	t     *testing.T
	now   time.Time
	books fleet.Records
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, now: minute(1)}
	c.restart()
	return c
}

// restart replaces the follower with one that resumes from the books.
func (c *cluster) restart() {
	log, err := follow.Open(c.t.Context(), follow.Options{
		Cluster: "k",
		Period:  time.Minute,
		Link:    c,
		Log:     slog.New(slog.DiscardHandler),
		Now:     func() time.Time { return c.now },
	}, Scheduler)
	if err != nil {
		c.t.Fatal(err)
	}
	c.follower = newFollower(log, new(kubeapi.Client))
}

func (c *cluster) Resume(context.Context, string) (fleet.Records, error) {
	records := fleet.Records{Nodes: c.books.Nodes, Queues: c.books.Queues, Feeds: c.books.Feeds}
	for _, a := range c.latestAttempts() {
		if a.Live() {
			records.Attempts = append(records.Attempts, a)
		}
	}
	return records, nil
}

func (c *cluster) Send(_ context.Context, events []fleet.Event) error {
	for _, event := range events {
		if err := c.books.Add(event, new(fleet.Interner)); err != nil {
			c.t.Error(err)
		}
	}
	return nil
}

// latestAttempts returns the last version of each attempt in the books, by id and then submit time.
func (c *cluster) latestAttempts() []*fleet.Attempt {
	latest := map[string]*fleet.Attempt{}
	for _, a := range c.books.Attempts {
		latest[fmt.Sprint(a.ID, " ", int64(a.Submit))] = a
	}
	var attempts []*fleet.Attempt
	for _, key := range slices.Sorted(maps.Keys(latest)) {
		attempts = append(attempts, latest[key])
	}
	return attempts
}

func decoded(handler kubeapi.Handler, object string) any {
	value, _ := handler.Decode([]byte(withTimes(object)))
	return value
}

// sync applies the changes, and reports that the records are complete.
func (c *cluster) sync() {
	c.applyChanges()
	c.log.Report(c.t.Context(), c.log.Time(), nil, nil)
}

func (c *cluster) put(at int, handler kubeapi.Handler, object string) {
	c.now = minute(at)
	handler.Put(decoded(handler, object))
	c.sync()
}

func (c *cluster) remove(at int, handler kubeapi.Handler, object string) {
	c.now = minute(at)
	handler.Delete(decoded(handler, object))
	c.sync()
}

func (c *cluster) list(at int, handler kubeapi.Handler, objects ...string) {
	c.now = minute(at)
	var all []any
	for _, object := range objects {
		all = append(all, decoded(handler, object))
	}
	handler.Replace(all)
	c.sync()
}

// expectAttempts checks each attempt in the books, with its state.
func (c *cluster) expectAttempts(want ...string) {
	c.t.Helper()
	var got []string
	for _, a := range c.latestAttempts() {
		got = append(got, showAttempt(a)+" "+a.State)
	}
	expect(c.t, got, want...)
}

func (c *cluster) attempt(id string) *fleet.Attempt {
	c.t.Helper()
	for _, a := range c.latestAttempts() {
		if a.ID == id {
			return a
		}
	}
	c.t.Fatal("the books lack", id)
	return nil
}

// expectNodes checks each version of a node that was sent, in order.
func (c *cluster) expectNodes(want ...string) {
	c.t.Helper()
	var got []string
	for _, n := range c.books.Nodes {
		got = append(got, fmt.Sprintf("%s-%s %s, %s down", showTime(n.From), showTime(n.To), n.GPUs(), n.Unavailable))
	}
	expect(c.t, got, want...)
}

func gpuPod(name, status string) string {
	return testPod{name: name, limits: oneGPU, status: status}.json()
}

func ownedBy(kind, name string) string {
	return fmt.Sprintf(`"ownerReferences": [{"kind": %q, "name": %q, "uid": %[2]q, "controller": true}]`, kind, name)
}

func TestAWatchedPodFromPendingToFinished(t *testing.T) {
	c := newCluster(t)
	c.put(1, c.pods, gpuPod("p", `"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Full"}]`))
	c.expectAttempts("p [1] ?-? open Pending")
	c.put(5, c.pods, gpuPod("p", runningSince(5)))
	c.put(6, c.pods, gpuPod("p", runningSince(5)))
	c.put(7, c.pods, testPod{name: "cpu-only", status: runningSince(7)}.json())
	c.put(30, c.pods, gpuPod("p", ranBetween(5, 29)))
	c.remove(40, c.pods, gpuPod("p", ranBetween(5, 29)))
	c.expectAttempts("p [1] 5-29 final Succeeded")
	expect(t, []string{c.attempt("p").History.WaitReasons[0].Code}, "Full")
	if sent := len(c.books.Attempts); sent != 3 {
		t.Errorf("%d versions were sent, want one for each change", sent)
	}
}

func TestTheEndOfADeletedPod(t *testing.T) {
	running := gpuPod("p", runningSince(5))
	terminating := testPod{name: "p", metadata: `"deletionTimestamp": @25`, limits: oneGPU, status: runningSince(5)}
	start := func(t *testing.T) *cluster {
		c := newCluster(t)
		c.list(10, c.pods, running)
		c.list(15, c.pods, running)
		return c
	}
	t.Run("seen by the watch", func(t *testing.T) {
		c := start(t)
		c.put(20, c.pods, terminating.json())
		c.expectAttempts("p [1] 5-? open Terminating")
		c.remove(22, c.pods, terminating.json())
		c.expectAttempts("p [1] 5-22 final Deleted")
	})
	t.Run("missing from a later list", func(t *testing.T) {
		c := start(t)
		c.list(50, c.pods)
		c.expectAttempts("p [1] 5-15 estimated Vanished")
	})
	t.Run("missing after a restart", func(t *testing.T) {
		c := start(t)
		c.restart()
		c.list(50, c.pods)
		c.expectAttempts("p [1] 5-15 estimated Vanished")
	})
}

func TestAPodJoinsItsTopmostOwner(t *testing.T) {
	c := newCluster(t)
	c.put(1, c.pods, testPod{name: "p", metadata: ownedBy("Job", "job"), limits: oneGPU}.json())
	expect(t, []string{c.attempt("p").History.Group.Name}, "ml/job")

	// The owners may arrive after the pod.
	jobs, jobSets := c.owners[0], c.owners[2]
	c.put(2, jobs, `{"metadata": {"uid": "job", `+ownedBy("JobSet", "set")+`}}`)
	c.put(3, jobSets, `{"metadata": {"uid": "set", `+ownedBy("CronJob", "nightly")+`}}`)
	want := fleet.JobGroup{ID: "set", Kind: "JobSet", Name: "ml/set"}
	if got := c.attempt("p").History.Group; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestPlainPodsAreGroupedByTheirPodGroup(t *testing.T) {
	c := newCluster(t)
	c.put(1, c.pods, testPod{name: "a", metadata: `"labels": {"pod-group-name": "g"}`, limits: oneGPU}.json())
	c.put(1, c.pods, gpuPod("b", ""))
	expect(t, []string{c.attempt("a").History.Group.ID, c.attempt("b").History.Group.ID}, "PodGroup/ml/g", "b")
}

// workloadJSON returns a Workload of four pods with one GPU each, which the Job "job" owns.
func workloadJSON(conditions string) string {
	return `{"metadata": {"name": "w", "uid": "w", "namespace": "ml", "creationTimestamp": @0,
		` + ownedBy("Job", "job") + `},
		"spec": {"queueName": "local", "podSets": [{"count": 4,
			"template": {"spec": {"containers": [{"resources": {"limits": {` + oneGPU + `}}}]}}}]},
		"status": {"conditions": [` + conditions + `]}}`
}

func TestEachWaitOfAWorkloadIsAnAttempt(t *testing.T) {
	c := newCluster(t)
	workloads := c.tickets[0]
	c.put(1, c.localQueues, `{"metadata": {"name": "local", "namespace": "ml"}, "spec": {"clusterQueue": "big"}}`)
	c.put(1, workloads, workloadJSON(""))
	c.expectAttempts("w [4] ?-? open Queued")

	c.put(11, workloads, workloadJSON(`{"type": "Admitted", "status": "True", "lastTransitionTime": @10}`))
	worker := testPod{name: "p", metadata: ownedBy("Job", "job"), limits: oneGPU, status: runningSince(12)}
	c.put(12, c.pods, worker.json())
	pod := c.attempt("p")
	early := pod.History.EarlyPoints
	expect(t, []string{pod.Queue, showTime(early[fleet.Enqueued]), showTime(early[fleet.Dequeued])}, "big", "0", "10")

	requeued := workloadJSON(`{"type": "Requeued", "status": "True", "lastTransitionTime": @20}`)
	c.put(20, workloads, requeued)
	c.remove(25, workloads, requeued)
	c.expectAttempts("p [1] 12-? open Running", "w [4] ?-10 final Admitted", "w [4] ?-25 final Withdrawn")
}

func TestAVolcanoWaitEndsWhenTheWatchSeesIt(t *testing.T) {
	podGroup := func(phase string) string {
		return `{"metadata": {"name": "g", "uid": "g", "creationTimestamp": @0},
			"spec": {"minResources": {"nvidia.com/gpu": 8}}, "status": {"phase": "` + phase + `"}}`
	}
	c := newCluster(t)
	c.put(1, c.tickets[1], podGroup("Pending"))
	c.put(9, c.tickets[1], podGroup("Inqueue"))
	c.put(30, c.tickets[1], podGroup("Running"))
	c.expectAttempts("g [8] ?-9 final Admitted")
}

func TestAPodKeepsTheGPUsOfItsReleasedClaim(t *testing.T) {
	c := newCluster(t)
	c.put(1, c.slices, sliceJSON)
	c.put(1, c.claims, claimJSON())
	c.put(1, c.pods, testPod{name: "p", spec: ownClaim, status: claimStatus}.json())
	c.expectAttempts("p [2] ?-? open Pending")
	c.put(2, c.claims, claimJSON(`"device": "gpu-0"`))
	c.put(4, c.claims, claimJSON())
	c.put(4, c.pods, testPod{name: "p", spec: ownClaim, status: members(claimStatus, ranBetween(2, 3))}.json())
	c.expectAttempts("p [1 NVIDIA-H100] 2-3 final Succeeded")
}

func TestPodsTakeTurnsToPayForASharedClaim(t *testing.T) {
	user := func(name, status string) string { return testPod{name: name, spec: sharedUse, status: status}.json() }
	c := newCluster(t)
	c.put(1, c.slices, sliceJSON)
	c.put(1, c.claims, claimJSON(`"device": "gpu-0"`))
	c.put(5, c.pods, user("a", runningSince(5)))
	c.put(8, c.pods, user("b", runningSince(8)))
	c.put(9, c.pods, user("brief", ranBetween(8, 9)))
	c.expectAttempts("ml/c/a [1 NVIDIA-H100] 5-? open Running")
	c.put(20, c.pods, user("a", ranBetween(5, 20)))
	c.put(30, c.pods, user("b", ranBetween(8, 30)))
	c.expectAttempts("ml/c/a [1 NVIDIA-H100] 5-20 final Succeeded", "ml/c/b [1 NVIDIA-H100] 20-30 final Succeeded")
}

func TestVersionsOfAWatchedNode(t *testing.T) {
	c := newCluster(t)
	c.list(10, c.nodes, nodeJSON(8, "True", 1))
	c.put(11, c.nodes, nodeJSON(8, "True", 1))
	c.put(21, c.nodes, nodeJSON(8, "False", 20))
	c.put(31, c.nodes, nodeJSON(8, "True", 30))
	c.put(40, c.nodes, nodeJSON(7, "True", 30))
	c.remove(50, c.nodes, nodeJSON(7, "True", 30))
	c.expectNodes(
		"0-? 8, 0 down", // It is assumed to have had its GPUs since it was created.
		"10-? 8, 0 down",
		"20-? 8, 8 down", // The node's own times are preferred to those of the events.
		"30-? 8, 0 down",
		"40-? 8, 1 down", // A GPU that is no longer offered is still installed.
		"40-50 8, 1 down",
	)
}

func TestANodeThatLeftBeforeARestartEndsWhenItWasLastSeen(t *testing.T) {
	c := newCluster(t)
	c.put(5, c.nodes, nodeJSON(8, "True", 1))
	c.put(15, c.nodes, nodeJSON(8, "True", 1))
	c.restart()
	c.list(50, c.nodes)
	c.expectNodes("5-? 8, 0 down", "5-15 8, 0 down")
}

func TestQuotasOfQueues(t *testing.T) {
	clusterQueue := func(cohort, borrowing string) string {
		flavor := `{"resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4,
			"borrowingLimit": "` + borrowing + `"}]}`
		return `{"metadata": {"name": "q"},
			"spec": {"cohortName": "` + cohort + `",
				"resourceGroups": [{"flavors": [` + flavor + `, ` + flavor + `]}]}}`
	}
	const volcanoQueue = `{"metadata": {"name": "q"}, "status": {"state": "Closed"},
		"spec": {"capability": {"nvidia.com/gpu": 6}, "deserved": {"nvidia.com/gpu": 3},
			"guarantee": {"resource": {"nvidia.com/gpu": 2}}}}`
	for _, test := range []struct{ kind, queue, state, guaranteed, quota string }{
		{"kueue", clusterQueue("", ""), "Open", "8", "8"},
		{"kueue", clusterQueue("all", "1"), "Open", "8", "10"},
		{"kueue", clusterQueue("all", ""), "Open", "8", ""},
		{"volcano", volcanoQueue, "Closed", "2", "6"},
	} {
		c := newCluster(t)
		c.list(1, c.queues[test.kind], test.queue)
		c.list(2, c.queues[test.kind])
		if len(c.books.Queues) != 2 || !c.books.Queues[1].Removed {
			t.Fatalf("%+v", c.books.Queues)
		}
		q := c.books.Queues[0]
		expect(t, []string{q.State, q.Guaranteed, q.Quota}, test.state, test.guaranteed, test.quota)
	}
}

func TestAPodThatCannotBeBilledGivesAWarning(t *testing.T) {
	c := newCluster(t)
	c.put(1, c.pods, testPod{name: "p", limits: `"nvidia.com/gpu": "lots"`}.json())
	c.expectAttempts()
	expect(t, c.currentWarnings(),
		`the bill may be low: ml/p is not billed, because `+
			`nvidia.com/gpu: "lots" is not a quantity that a node could have.`)
}

func TestDeletedObjectsAreKeptOnlyForAWhile(t *testing.T) {
	c := newCluster(t)
	c.put(1, c.claims, claimJSON())
	c.remove(10, c.claims, claimJSON())
	c.list(11, c.claims)
	if c.claims.get("ml/c") == nil {
		t.Error("the claim was forgotten after a minute")
	}
	c.list(13, c.claims)
	if len(c.claims.entries) > 0 || len(c.claims.deleted) > 0 {
		t.Error("the claim is still kept after three minutes")
	}
}
