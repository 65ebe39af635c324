package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Times in these tests are minutes after midnight on one day. JSON writes minute 10 as @10.

var midnight = time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)

func minute(n int) time.Time { return midnight.Add(time.Duration(n) * time.Minute) }

// withTimes replaces each @N with a quoted timestamp.
func withTimes(text string) string {
	for n := 99; n >= 0; n-- {
		text = strings.ReplaceAll(text, fmt.Sprint("@", n), `"`+minute(n).Format(time.RFC3339)+`"`)
	}
	return text
}

func showTime(at fleet.Time) string {
	switch {
	case at == fleet.Forever:
		return "never"
	case !at.Known():
		return "?"
	default:
		return fmt.Sprint(int64(at.Sub(fleet.At(midnight)) / fleet.Minute))
	}
}

// showDevices gives, for example, "2 A100 1g.5gb, 1 T4".
func showDevices(devices []fleet.Device) string {
	var parts []string
	for _, d := range devices {
		parts = append(parts, strings.Join(strings.Fields(d.Count.String()+" "+d.Model+" "+d.Slice), " "))
	}
	return strings.Join(parts, ", ")
}

// showAttempt gives, for example, "p1 [2 A100] 10-30 final".
func showAttempt(a *fleet.Attempt) string {
	return fmt.Sprintf("%s [%s] %s-%s %s", a.ID, showDevices(a.Devices), showTime(a.Start), showTime(a.End), a.Status)
}

func decodeObject(t *testing.T, text string) *object {
	t.Helper()
	o := new(object)
	if err := json.Unmarshal([]byte(withTimes(text)), o); err != nil {
		t.Fatal(err)
	}
	return o
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

// testPod describes a pod in the namespace "ml" that was created at minute 0. Its name is also its UID. Each other
// field is a list of JSON members.
type testPod struct{ name, metadata, limits, spec, status string }

const (
	oneGPU      = `"nvidia.com/gpu": "1"`
	ownClaim    = `"resourceClaims": [{"name": "gpu"}]`
	sharedUse   = `"resourceClaims": [{"name": "gpu", "resourceClaimName": "c"}]`
	claimStatus = `"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}]`
)

func members(lists ...string) string {
	return strings.Join(slices.DeleteFunc(lists, func(list string) bool { return list == "" }), ", ")
}

func (p testPod) json() string {
	metadata := fmt.Sprintf(`"name": %q, "uid": %[1]q, "namespace": "ml", "creationTimestamp": @0`, p.name)
	containers := `"containers": [{"name": "main", "resources": {"limits": {` + p.limits + `}}}]`
	return fmt.Sprintf(`{"kind": "Pod", "metadata": {%s}, "spec": {%s}, "status": {%s}}`,
		members(metadata, p.metadata), members(containers, p.spec), p.status)
}

func runningSince(start int) string {
	return fmt.Sprintf(`"phase": "Running", "startTime": @%d,
		"containerStatuses": [{"name": "main", "state": {"running": {"startedAt": @%[1]d}}}]`, start)
}

func ranBetween(start, end int) string {
	return fmt.Sprintf(`"phase": "Succeeded", "startTime": @%d,
		"containerStatuses": [{"name": "main", "state": {"terminated": {"startedAt": @%[1]d, "finishedAt": @%d}}}]`,
		start, end)
}

// nodeJSON returns the node "n1". It was created at minute 0, and its Ready condition has had a status since
// some minute.
func nodeJSON(gpus int, ready string, since int) string {
	return fmt.Sprintf(`{"kind": "Node",
		"metadata": {"name": "n1", "creationTimestamp": @0, "labels": {"nvidia.com/gpu.product": "A100"}},
		"status": {"capacity": {"nvidia.com/gpu": "%d"},
			"conditions": [{"type": "Ready", "status": %q, "lastTransitionTime": @%d}]}}`, gpus, ready, since)
}

// sliceJSON gives the node "n1" two H100s, the second of which is cut into two MIG devices.
const sliceJSON = `{"kind": "ResourceSlice", "metadata": {"name": "s"},
	"spec": {"driver": "gpu.nvidia.com", "nodeName": "n1", "pool": {"name": "n1"}, "devices": [
		{"name": "gpu-0", "capacity": {"memory": {"value": "80Gi"}},
			"attributes": {"productName": {"string": "NVIDIA H100"}, "uuid": {"string": "GPU-0"}}},
		{"name": "mig-a", "attributes": {"productName": {"string": "NVIDIA H100"}, "parentUUID": {"string": "GPU-1"},
			"type": {"string": "mig"}, "profile": {"string": "3g.40gb"}}},
		{"name": "mig-b", "basic": {"attributes": {"gpu.nvidia.com/productName": {"string": "NVIDIA H100"},
			"parentUUID": {"string": "GPU-1"}, "type": {"string": "mig"}, "profile": {"string": "1g.10gb"}}}}]}}`

// claimJSON returns the claim "ml/c", which asks for two GPUs. Each result is some JSON members of an allocation.
func claimJSON(results ...string) string {
	var objects []string
	for _, result := range results {
		objects = append(objects, `{"driver": "gpu.nvidia.com", "pool": "n1", `+result+`}`)
	}
	return `{"kind": "ResourceClaim", "metadata": {"name": "c", "namespace": "ml", "uid": "c"},
		"spec": {"devices": {"requests": [{"exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}]}},
		"status": {"allocation": {"devices": {"results": [` + strings.Join(objects, ", ") + `]}}}}`
}
