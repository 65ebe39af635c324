package pbs_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/pbs"
)

// logged starts a record that was written at 1793703600 in Unix seconds.
const logged = "11/03/2026 11:00:00;"

// ended starts the record of a job that ran for an hour.
const ended = logged + "E;1.pbs;ctime=1793700000 start=1793700000 end=1793703600 Exit_status=0 "

func read(t *testing.T, lines ...string) *source.Result {
	t.Helper()
	options := &source.Options{Zone: time.UTC}
	out := source.NewResult("log")
	if err := pbs.Read(strings.NewReader(strings.Join(lines, "\n")), options, out); err != nil {
		t.Fatal(err)
	}
	out.Finish(options)
	return out
}

func lastAttempt(t *testing.T, out *source.Result) *fleet.Attempt {
	t.Helper()
	attempts := out.Records.Attempts
	if len(attempts) == 0 || len(out.Problems) > 0 {
		t.Fatalf("%d attempts, and the problems %v", len(attempts), out.Problems)
	}
	return attempts[len(attempts)-1]
}

func TestGPUCounts(t *testing.T) {
	for attributes, want := range map[string]fleet.Share{
		"exec_vnode=(g1:ncpus=4:ngpus=2)+(g2:ngpus=3) Resource_List.ngpus=1": 5,
		"exec_gpus=g1-gpu/0+g1-gpu/2-3 Resource_List.ngpus=1":                3,
		"Resource_List.ngpus=4 Resource_List.select=1:ngpus=1":               4,
		"Resource_List.select=2:ncpus=4:ngpus=3+1:ncpus=1":                   6,
		"Resource_List.nodes=2:ppn=8:gpus=4":                                 8,
	} {
		a := lastAttempt(t, read(t, ended+attributes))
		if len(a.Devices) != 1 || a.Devices[0].Count != want*fleet.OneGPU || a.Held().Length() != fleet.Hour {
			t.Errorf("%s: got %v for %v, want %d GPUs for an hour", attributes, a.Devices, a.Held(), want)
		}
	}
}

func TestAccounts(t *testing.T) {
	for attributes, want := range map[string]string{
		`group=g project=p account="a b"`:      "a b",
		"group=g project=p":                    "p",
		"group=g project=_pbs_project_default": "g",
	} {
		if a := lastAttempt(t, read(t, ended+"Resource_List.ngpus=1 "+attributes)); a.Account != want {
			t.Errorf("%s: got %q, want %q", attributes, a.Account, want)
		}
	}
}

func TestAJobDeletedInTheQueueStopsWaiting(t *testing.T) {
	a := lastAttempt(t, read(t,
		logged+"Q;1.pbs;ctime=1793700000 Resource_List.ngpus=1",
		logged+"D;1.pbs;requestor=ann"))
	if a.State != "CANCELLED" || a.Start.Known() || a.End.Sub(a.Submit) != fleet.Hour {
		t.Errorf("got %+v in the state %s", a, a.State)
	}
}

func TestBadRecordsAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		logged + "E;2.pbs;start=1793700000": "has no end",
		logged + "S;2.pbs;start=soon":       `start: "soon" is not a time`,
		ended + "Resource_List.ngpus=many":  `"many" is not a count of GPUs`,
		"11/03/2026 11:":                    "not a record of an accounting log",
	} {
		out := read(t, ended+"Resource_List.ngpus=1", line)
		if len(out.Problems) != 1 || out.Problems[0].Line != 2 || !strings.Contains(out.Problems[0].Message, want) {
			t.Errorf("%s: got %v, want %s", line, out.Problems, want)
		}
		if out.Report.Attempts != 1 {
			t.Errorf("%s: %d attempts were kept, want the good one", line, out.Report.Attempts)
		}
	}
}
