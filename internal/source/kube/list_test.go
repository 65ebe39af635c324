package kube

import (
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
)

func listJSON(items ...string) string {
	return `{"apiVersion": "v1", "items": [` + strings.Join(items, ",\n") + `], "kind": "List"}` + "\n"
}

func readFile(t *testing.T, text string) *source.Result {
	t.Helper()
	options := &source.Options{Zone: time.UTC}
	out := source.NewResult("list.json")
	reader := NewReader(options, out, false)
	if err := document.ReadJSON(strings.NewReader(withTimes(text)), 1, out, reader.Read); err != nil {
		t.Fatal(err)
	}
	reader.Finish()
	out.Finish(options)
	return out
}

func attemptsIn(file *source.Result) []string {
	var shown []string
	for _, a := range file.Records.Attempts {
		shown = append(shown, showAttempt(a))
	}
	return shown
}

func TestPodTimes(t *testing.T) {
	const scheduled = `"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": @5}]`
	for _, test := range []struct {
		name          string
		pod           testPod
		want, running string
	}{
		{"pending", testPod{status: `"phase": "Pending"`}, "?-? open", "?"},
		{"held from the binding", testPod{status: members(scheduled, runningSince(8))}, "5-? open", "8"},
		{"pulling its image", testPod{status: members(scheduled, `"phase": "Pending"`)}, "5-? open", "never"},
		{"named its own node", testPod{spec: `"nodeName": "n1"`, status: runningSince(8)}, "8-? open", "8"},
		{"bound at creation", testPod{spec: `"nodeName": "n1"`, status: `"phase": "Pending"`}, "0-? open", "never"},
		{"finished", testPod{status: ranBetween(10, 30)}, "10-30 final", "10"},
		{"evicted", testPod{status: members(scheduled, `"phase": "Failed"`)}, "5-5 estimated", "?"},
		{"deleted", testPod{metadata: `"deletionTimestamp": @20`, status: runningSince(8)}, "8-20 estimated", "8"},
		{"deleted while pending", testPod{metadata: `"deletionTimestamp": @20`}, "?-? final", "?"},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.pod.name = "p"
			test.pod.limits = oneGPU
			file := readFile(t, listJSON(test.pod.json()))
			expect(t, attemptsIn(file), "p [1] "+test.want)
			expect(t, []string{showTime(file.Records.Attempts[0].Running)}, test.running)
		})
	}
}

func TestPodTags(t *testing.T) {
	pod := testPod{
		name:     "p",
		metadata: `"labels": {"team": "vision", "kueue.x-k8s.io/queue-name": "fast"}`,
		limits:   oneGPU,
		spec:     `"nodeSelector": {"karpenter.sh/nodepool": "spot"}`,
		status:   `"qosClass": "Burstable"`,
	}
	a := readFile(t, listJSON(pod.json())).Records.Attempts[0]
	got := []string{a.Alias, a.Name, a.Account, a.Queue, a.Pool, a.QoS, a.Labels["team"]}
	expect(t, got, "ml/p", "p", "ml", "fast", "spot", "Burstable", "vision")
}

func TestClaimsInAList(t *testing.T) {
	pod := testPod{name: "p", spec: ownClaim, status: members(claimStatus, runningSince(5))}.json()
	for _, test := range []struct {
		name, claim, want, unpriced string
	}{
		{name: "whole card", claim: claimJSON(`"device": "gpu-0"`, `"device": "gpu-0"`), want: "1 NVIDIA-H100"},
		{
			name:  "MIG devices",
			claim: claimJSON(`"device": "mig-a"`, `"device": "mig-b"`),
			want:  "1 NVIDIA-H100 1g.10gb, 1 NVIDIA-H100 3g.40gb",
		},
		{name: "MIG known only by name", claim: claimJSON(`"device": "gpu-7-mig-1g5gb-19-0"`), want: "1 1g.5gb"},
		{
			name:  "part of the memory",
			claim: claimJSON(`"device": "gpu-0", "consumedCapacity": {"gpu.nvidia.com/memory": "20Gi"}`),
			want:  "1 NVIDIA-H100 25%",
		},
		{
			name:     "part of an unknown card",
			claim:    claimJSON(`"device": "gpu-9", "consumedCapacity": {"memory": "20Gi"}`),
			want:     "1",
			unpriced: unsizedClaimReason,
		},
		{name: "admin access", claim: claimJSON(`"device": "gpu-0", "adminAccess": true`)},
		{name: "released", claim: claimJSON(), want: "1", unpriced: fleet.ClaimUnseen},
	} {
		t.Run(test.name, func(t *testing.T) {
			a := readFile(t, listJSON(pod, test.claim, sliceJSON)).Records.Attempts[0]
			expect(t, []string{showDevices(a.Devices), a.Unpriced}, test.want, test.unpriced)
		})
	}
}

func TestEachUseOfASharedClaimIsAnAttempt(t *testing.T) {
	file := readFile(t, listJSON(
		testPod{name: "a", spec: sharedUse, status: runningSince(5)}.json(),
		testPod{name: "b", spec: sharedUse, limits: oneGPU, status: runningSince(7)}.json(),
		claimJSON(`"device": "gpu-0"`),
		sliceJSON,
	))
	expect(t, attemptsIn(file),
		"ml/c/a [1 NVIDIA-H100] 5-? open", "ml/c/b [1 NVIDIA-H100] 7-? open", "b [1] 7-? open")
	expect(t, []string{file.Records.Attempts[0].SharedClaim}, "ml/c")
}

func TestANodeGetsItsCardsFromResourceSlices(t *testing.T) {
	file := readFile(t, listJSON(nodeJSON(0, "True", 1), sliceJSON))
	expect(t, []string{file.Kind, showDevices(file.Records.Nodes[0].Devices)}, KindNodes, "2 NVIDIA-H100")
}

func TestOnlyAFlawlessListHasCoverage(t *testing.T) {
	podsAt := func(latest int) string {
		return listJSON(testPod{name: "p", limits: oneGPU, status: runningSince(latest)}.json())
	}
	nodes := listJSON(nodeJSON(8, "True", 12))
	for _, test := range []struct {
		name, file string
		want       []string
	}{
		{"lists that were taken together", podsAt(10) + nodes, []string{"pods ml 12", "nodes  12"}},
		{"a later list", podsAt(10) + podsAt(20), []string{"pods ml 10", "pods ml 20"}},
		{"one page", strings.Replace(podsAt(10), `"kind": "List"`, `"metadata": {"continue": "x"}`, 1), nil},
		{"a malformed pod", strings.Replace(podsAt(10), "@0", `"soon"`, 1), nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			var got []string
			for _, coverage := range readFile(t, test.file).Coverage {
				got = append(got, coverage.Of+" "+coverage.Namespace+" "+showTime(coverage.To))
			}
			expect(t, got, test.want...)
		})
	}
}
