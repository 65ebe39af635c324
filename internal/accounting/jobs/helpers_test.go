package jobs_test

import (
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

var midnight = fleet.At(time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC))

// minute returns the instant n minutes after midnight.
func minute(n int) fleet.Time { return midnight.Add(fleet.Millis(n) * fleet.Minute) }

// queued returns a job of the account "vision" that waits for some GPUs, and was last seen at 02:00.
func queued(id string, gpus fleet.Share, submitted int) *fleet.Attempt {
	a := fleet.NewAttempt()
	a.ID = id
	a.Owner = &fleet.Owner{Account: "vision"}
	a.Class = &fleet.Class{Source: fleet.SourceSlurm, Queue: "batch"}
	a.Grant = &fleet.Grant{Devices: []fleet.Device{{Model: "a100", Count: gpus * fleet.OneGPU}}}
	a.Submit = minute(submitted)
	a.Status = fleet.Open
	a.Observed = minute(120)
	return &a
}

// running returns a job that has started on the node n1, and was last seen running at 02:00.
func running(id string, gpus fleet.Share, submitted, started int) *fleet.Attempt {
	a := queued(id, gpus, submitted)
	a.Start = minute(started)
	a.Nodes = "n1"
	return a
}

func finished(id string, gpus fleet.Share, submitted, started, ended int) *fleet.Attempt {
	a := running(id, gpus, submitted, started)
	a.End = minute(ended)
	a.Status = fleet.Final
	a.Observed = a.End
	return a
}

// withReasons gives an attempt the reasons for which it waited.
func withReasons(a *fleet.Attempt, reasons ...fleet.WaitReason) *fleet.Attempt {
	a.History = fleet.NewSchedulingHistory()
	a.History.WaitReasons = reasons
	return a
}

// podOf makes an attempt a pod of a Kubernetes job of some kind, whose id is "j".
func podOf(kind string, a *fleet.Attempt) *fleet.Attempt {
	a.Class = &fleet.Class{Source: fleet.SourceKubernetes}
	a.History = fleet.NewSchedulingHistory()
	a.History.Group = fleet.JobGroup{ID: "uid", Kind: kind, Name: "j"}
	return a
}

func settle(attempts ...*fleet.Attempt) *fleet.Fleet {
	return fleet.Settle(fleet.Records{Attempts: attempts})
}

// pricedQuery asks for all the records at 3.00 a GPU-hour.
func pricedQuery(t *testing.T) ledger.Query {
	t.Helper()
	book, err := pricing.Parse("book", []byte("prices: [{rate: 3}]"), time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	q := ledger.NewQuery()
	q.Prices = book
	return q
}

func orNull(text *string) string {
	if text == nil {
		return "null"
	}
	return *text
}
