package jobs_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

func TestQueueStatus(t *testing.T) {
	array := withReasons(queued("4", 2, 90), fleet.WaitReason{Since: minute(90), Code: "Resources"})
	array.History.Tasks = 3
	f := fleet.Settle(fleet.Records{
		Attempts: []*fleet.Attempt{finished("1", 1, 0, 10, 20), running("2", 8, 0, 30), queued("3", 1, 60), array},
		Queues: []fleet.Queue{{
			Name:       "batch",
			QueueEvent: fleet.QueueEvent{Kind: "partition", Quota: "4"},
			Observed:   midnight,
		}},
	})
	list, err := jobs.ListQueues(f, ledger.NewQuery())
	if err != nil || len(list.Queues) != 1 {
		t.Fatalf("got %+v, %v", list, err)
	}
	queue := list.Queues[0]
	var sizes []string
	for _, size := range queue.Sizes {
		sizes = append(sizes, size.GPUs+":"+orNull(size.Median))
	}
	for _, check := range []struct {
		what      string
		got, want any
	}{
		{"GPUs used", queue.Used, "8"},
		{"over quota", queue.OverQuota, true},
		{"running jobs", queue.Running, 1},
		{"waiting jobs", queue.Waiting, 1 + 3},
		{"waiting GPUs", queue.Backlog, "7"},
		{"longest wait so far", orNull(queue.Oldest), "3600"},
		{"reasons", fmt.Sprint(queue.Reasons), "map[Resources:3 unknown:1]"},
		{"median wait", orNull(queue.Wait.Median), "600"},
		{"95th percentile", orNull(queue.Wait.P95), "1800"},
		{"median by size", fmt.Sprint(sizes), "[1:600 5-8:1800]"},
	} {
		if check.got != check.want {
			t.Errorf("%s: got %v, want %v", check.what, check.got, check.want)
		}
	}
}

func TestQueuesRefuseOtherFilters(t *testing.T) {
	q := ledger.NewQuery()
	q.Where = map[ledger.Key][]string{ledger.Model: {"a100"}}
	if _, err := jobs.ListQueues(settle(), q); err == nil {
		t.Error("a filter by model was accepted")
	}
}

func TestAdmissionsOfPods(t *testing.T) {
	wants := map[string][]string{
		"Job":        {"600s for 5-8"},
		"Deployment": {"1200s for 2-4", "600s for 2-4"},
	}
	for kind, want := range wants {
		f := settle(podOf(kind, finished("a", 4, 0, 10, 60)), podOf(kind, finished("b", 4, 0, 20, 60)))
		var got []string
		for admission := range jobs.Admissions(f) {
			got = append(got, admission.Wait.Seconds()+"s for "+admission.Size)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", kind, got, want)
		}
	}
}

func TestWaitsLeaveOutDeliberateOnes(t *testing.T) {
	f := settle(withReasons(queued("1", 1, 0),
		fleet.WaitReason{Since: minute(0), Code: "Dependency"},
		fleet.WaitReason{Since: minute(50), Code: "Priority"},
		fleet.WaitReason{Since: minute(70), Code: "Resources"},
	))
	tests := []struct {
		at     int
		reason string // "" if it does not wait
	}{
		{at: 30},
		{at: 60, reason: "Priority"},
		{at: 130, reason: "Resources"}, // it was last seen at 120
		{at: 140},
	}
	for _, test := range tests {
		waiters := slices.Collect(jobs.Waits(f, minute(test.at)))
		if test.reason == "" {
			if len(waiters) > 0 {
				t.Errorf("at %d: got %+v, want none", test.at, waiters)
			}
			continue
		}
		if len(waiters) != 1 || waiters[0].Reason != test.reason || waiters[0].Since != minute(50) {
			t.Errorf("at %d: got %+v, want a wait for %s since 50", test.at, waiters, test.reason)
		}
	}
}
