package findings_test

import (
	"slices"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

func runsAt(n int) func(*fleet.Attempt) {
	return func(a *fleet.Attempt) { a.Running = minute(n) }
}

// Each cost is GPU-minutes times 0.10.
func TestWhatIsFound(t *testing.T) {
	hang := fleet.Loss{Cause: fleet.CauseHang, Span: minutes(30, 60), Lost: 30 * fleet.Minute}
	stall := fleet.Loss{Cause: fleet.CauseInput, Span: minutes(0, 60), Lost: 30 * fleet.Minute}
	tests := []struct {
		name     string
		jobs     []*fleet.Attempt
		nodes    []fleet.Node
		faults   []fleet.Fault
		runs     []fleet.Losses
		readings []reading
		want     []string
	}{{
		name: "a slow start",
		jobs: []*fleet.Attempt{with(job("1", 2, minutes(0, 60), "COMPLETED"), runsAt(10))},
		want: []string{"slow_start 2.00"},
	}, {
		name: "a start of under five minutes is not slow",
		jobs: []*fleet.Attempt{with(job("1", 2, minutes(0, 60), "COMPLETED"), runsAt(4))},
	}, {
		name:   "a fault costs all of a job with no checkpoint",
		jobs:   []*fleet.Attempt{job("1", 2, minutes(0, 60), "FAILED")},
		faults: lostGPU(59),
		want:   []string{"fault 12.00"},
	}, {
		name:   "a fault costs the work since the last checkpoint",
		jobs:   []*fleet.Attempt{job("1", 2, minutes(0, 60), "FAILED")},
		faults: lostGPU(59),
		runs:   run(minute(45)),
		want:   []string{"fault 3.00"},
	}, {
		name:   "a fault does not take the time of a slow start",
		jobs:   []*fleet.Attempt{with(job("1", 2, minutes(0, 60), "FAILED"), runsAt(10))},
		faults: lostGPU(59),
		want:   []string{"fault 10.00", "slow_start 2.00"},
	}, {
		name:   "a job that completed outlived the fault",
		jobs:   []*fleet.Attempt{job("1", 2, minutes(0, 60), "COMPLETED")},
		faults: lostGPU(59),
	}, {
		name:   "a fault on another job's GPU",
		jobs:   []*fleet.Attempt{job("1", 2, minutes(0, 60), "FAILED")},
		faults: lostGPU(59, "job 2"),
	}, {
		name:   "a failure 20 minutes later, on a GPU that may not be the job's",
		jobs:   []*fleet.Attempt{job("1", 2, minutes(0, 60), "FAILED")},
		faults: lostGPU(40),
	}, {
		name:   "a failure 20 minutes later, on the job's own GPU",
		jobs:   []*fleet.Attempt{job("1", 2, minutes(0, 60), "FAILED")},
		faults: lostGPU(40, "job 1"),
		want:   []string{"fault 12.00"},
	}, {
		name: "a node failure that only the scheduler saw",
		jobs: []*fleet.Attempt{job("1", 1, minutes(0, 60), "NODE_FAIL")},
		want: []string{"fault 6.00"},
	}, {
		name: "three crashes in a row",
		jobs: []*fleet.Attempt{
			job("1", 1, minutes(0, 2), "FAILED"),
			job("2", 1, minutes(5, 7), "FAILED"),
			job("3", 1, minutes(10, 12), "FAILED"),
		},
		want: []string{"crash_loop 0.60"},
	}, {
		name: "three crashes side by side are one",
		jobs: []*fleet.Attempt{
			job("1", 1, minutes(0, 2), "FAILED"),
			job("2", 1, minutes(0, 2), "FAILED"),
			job("3", 1, minutes(0, 2), "FAILED"),
		},
	}, {
		name: "a run that has half of its job's GPUs",
		jobs: []*fleet.Attempt{job("1", 4, minutes(0, 60), "COMPLETED")},
		runs: run(fleet.NoTime, hang),
		want: []string{"hang 6.00"},
	}, {
		name: "a stall gets only the time that a hang leaves",
		jobs: []*fleet.Attempt{job("1", 2, minutes(0, 60), "COMPLETED")},
		runs: run(fleet.NoTime, stall, hang),
		want: []string{"hang 6.00", "input_stall 3.00"},
	}, {
		name: "a run in no job has no price",
		runs: run(fleet.NoTime, hang),
		want: []string{"hang null"},
	}, {
		name:     "idle GPUs",
		jobs:     []*fleet.Attempt{job("1", 2, minutes(0, 60), "COMPLETED")},
		readings: []reading{{span: minutes(0, 40), active: 2}, {span: minutes(40, 60), idle: 2}},
		want:     []string{"idle 4.00"},
	}, {
		name:     "a short pause",
		jobs:     []*fleet.Attempt{job("1", 2, minutes(0, 60), "COMPLETED")},
		readings: []reading{{span: minutes(0, 56), active: 2}, {span: minutes(56, 60), idle: 2}},
	}, {
		name:     "one GPU of four at work",
		jobs:     []*fleet.Attempt{job("1", 4, minutes(0, 60), "COMPLETED")},
		readings: []reading{{span: minutes(0, 60), active: 1, idle: 3}},
		want:     []string{"partial_use 18.00"},
	}, {
		name:     "idle time in a hang is the hang's",
		jobs:     []*fleet.Attempt{job("1", 2, minutes(0, 60), "COMPLETED")},
		runs:     run(fleet.NoTime, hang),
		readings: []reading{{span: minutes(0, 20), active: 2}, {span: minutes(20, 60), idle: 2}},
		want:     []string{"hang 6.00", "idle 2.00"},
	}, {
		name:     "a job that fits a seventh of its card",
		jobs:     []*fleet.Attempt{job("1", 1, minutes(0, 70), "COMPLETED")},
		readings: []reading{{span: minutes(0, 70), active: 1, memoryMiB: 2048}},
		want:     []string{"oversized 6.00"},
	}, {
		name:     "a job that needs the memory of its card",
		jobs:     []*fleet.Attempt{job("1", 1, minutes(0, 70), "COMPLETED")},
		readings: []reading{{span: minutes(0, 70), active: 1, memoryMiB: 30_000}},
	}, {
		name:  "two nodes have two GPUs free each while a job waits for four on one",
		nodes: []fleet.Node{node("n1"), node("n2")},
		jobs: []*fleet.Attempt{
			job("1", 2, minutes(0, 60), "COMPLETED"),
			with(job("2", 2, minutes(0, 60), "COMPLETED"), func(a *fleet.Attempt) { a.Nodes = "n2" }),
			with(job("3", 4, minutes(60, 90), "COMPLETED"), func(a *fleet.Attempt) { a.Submit = minute(30) }),
		},
		want: []string{"stranded 12.00"},
	}}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			records := fleet.Records{
				Attempts: test.jobs,
				Nodes:    test.nodes,
				Faults:   test.faults,
				Losses:   test.runs,
			}
			q := pricedQuery(t)
			q.Usage = telemetry(test.readings)
			if got := kindsAndCosts(list(t, records, q, findings.Choice{})); !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

// Reviews and closed months store ids. These are the first digits of the SHA-256 of
// slow_start["1" "ada"] and of slow_start["1" "ada" "hpc"].
const (
	idWithoutCluster = "c93f4e0a96f4"
	idInCluster      = "3a7e848564a3"
)

func slowStartIn(cluster string) fleet.Records {
	a := with(job("1", 2, minutes(0, 60), "COMPLETED"), runsAt(10))
	a.Cluster = cluster
	return fleet.Records{Attempts: []*fleet.Attempt{a}}
}

func TestIDsAreTheSameInEveryWindow(t *testing.T) {
	for cluster, want := range map[string]string{"": idWithoutCluster, "hpc": idInCluster} {
		for _, window := range []fleet.Span{minutes(0, 60), minutes(5, 8)} {
			q := pricedQuery(t)
			q.Window = window
			got := list(t, slowStartIn(cluster), q, findings.Choice{}).Findings
			if len(got) != 1 || got[0].ID != want {
				t.Errorf("cluster %q in %v: got %+v, want the id %s", cluster, window, got, want)
			}
		}
	}
}

func TestMuting(t *testing.T) {
	tests := []struct {
		name      string
		id        string
		at        int
		wantMuted int
	}{
		{name: "by its id", id: idInCluster, at: 5, wantMuted: 1},
		{name: "by its id from before the cluster was known", id: idWithoutCluster, at: 5, wantMuted: 1},
		{name: "by that id before the job began, so of another job", id: idWithoutCluster, at: -5},
	}
	for _, test := range tests {
		review := findings.Review{ID: test.id, Status: findings.Muted, At: minute(test.at).Format(time.UTC)}
		choice := findings.Choice{Reviews: map[string]findings.Review{test.id: review}}
		got := list(t, slowStartIn("hpc"), pricedQuery(t), choice)
		if got.Muted != test.wantMuted || len(got.Findings) != 1-test.wantMuted {
			t.Errorf("%s: %d are muted and %d listed", test.name, got.Muted, len(got.Findings))
		}
		if total := orNull(got.Total.Cost); total != "2.00" {
			t.Errorf("%s: the total is %s, want 2.00 whatever is muted", test.name, total)
		}
	}
}

func TestScopeHidesOtherAccounts(t *testing.T) {
	for account, want := range map[string]int{"vision": 1, "speech": 0} {
		q := ledger.NewQuery()
		q.Scope = fleet.Accounts(account)
		if got := list(t, slowStartIn(""), q, findings.Choice{}).FindingCount; got != want {
			t.Errorf("a reader of %s has %d findings, want %d", account, got, want)
		}
	}
}

func TestParseChoice(t *testing.T) {
	choice, err := findings.ParseChoice("Slow-Start, partial use", "ALL")
	if err != nil || !slices.Equal(choice.Kinds, []string{"slow_start", "partial_use"}) || len(choice.Statuses) != 3 {
		t.Errorf("got %+v, %v", choice, err)
	}
	if _, err := findings.ParseChoice("idel", ""); err == nil {
		t.Error("an unknown kind was accepted")
	}
	if _, err := findings.ParseChoice("", "closed"); err == nil {
		t.Error("an unknown status was accepted")
	}
}
