package findings_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/model/fleet"
)

var midnight = fleet.At(time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC))

// minute returns the instant n minutes after midnight.
func minute(n int) fleet.Time { return midnight.Add(fleet.Millis(n) * fleet.Minute) }

func minutes(from, to int) fleet.Span { return fleet.Span{From: minute(from), To: minute(to)} }

// job returns a Slurm job named "train" that held some A100s on the node n1, and ended in a state.
func job(id string, gpus fleet.Share, held fleet.Span, state string) *fleet.Attempt {
	a := fleet.NewAttempt()
	a.ID = id
	a.Name = "train"
	a.Nodes = "n1"
	a.Owner = &fleet.Owner{Account: "vision", User: "ada"}
	a.Class = &fleet.Class{Source: fleet.SourceSlurm, State: state}
	a.Grant = &fleet.Grant{Devices: []fleet.Device{{Model: "a100", Count: gpus * fleet.OneGPU}}}
	a.Submit = held.From
	a.Start = held.From
	a.End = held.To
	a.Status = fleet.Final
	return &a
}

// with returns an attempt after a change.
func with(a *fleet.Attempt, change func(*fleet.Attempt)) *fleet.Attempt {
	change(a)
	return a
}

// node returns one with four A100s.
func node(name string) fleet.Node {
	n := fleet.NewNode(name)
	n.Devices = []fleet.Device{{Model: "a100", Count: 4 * fleet.OneGPU}}
	return n
}

// lostGPU returns the fault "f1", of a GPU of the node n1.
func lostGPU(at int, holders ...string) []fleet.Fault {
	return []fleet.Fault{{
		ID:    "f1",
		Start: minute(at),
		End:   fleet.NoTime,
		FaultFacts: fleet.FaultFacts{
			Node:    "n1",
			Kind:    fleet.FaultLost,
			Class:   "hardware",
			UUID:    "GPU-1",
			Holders: holders,
		},
	}}
}

// run returns a training run of two ranks in the job "1".
func run(saved fleet.Time, losses ...fleet.Loss) []fleet.Losses {
	return []fleet.Losses{{
		Run:   "gpt",
		Job:   "1",
		Ranks: 2,
		Saved: saved,
		List:  losses,
	}}
}

// reading says how many GPUs of the job "1" were active and idle during a span. The active ones were
// 10% busy, and used memoryMiB.
type reading struct {
	span         fleet.Span
	active, idle uint16
	memoryMiB    int32
}

// telemetry returns the activity of the node n1, or nil if there are no readings.
func telemetry(readings []reading) usage.Source {
	if len(readings) == 0 {
		return nil
	}
	day := &usage.Day{Start: midnight}
	for _, r := range readings {
		day.Named = append(day.Named, usage.Named{
			Holder:   usage.HashName("1"),
			Energy:   activity.NoEnergy,
			Interval: usage.Interval{From: int32(r.span.From.Sub(midnight)), To: int32(r.span.To.Sub(midnight))},
			Peak:     usage.Peak{MemoryMiB: r.memoryMiB, Percent: 10},
			Active:   r.active,
			Idle:     r.idle,
		})
	}
	return func(_ fleet.Span, visit func(string, []*usage.Day)) error {
		visit("n1", []*usage.Day{day})
		return nil
	}
}

// pricedQuery asks for the first day at 6.00 a GPU-hour, which is 0.10 a GPU-minute.
func pricedQuery(t *testing.T) ledger.Query {
	t.Helper()
	book, err := pricing.Parse("book", []byte("prices: [{rate: 6}]"), time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	q := ledger.NewQuery()
	q.Prices = book
	q.Window = minutes(0, 24*60)
	return q
}

func list(t *testing.T, records fleet.Records, q ledger.Query, choice findings.Choice) *findings.FindingList {
	t.Helper()
	list, err := findings.List(fleet.Settle(records), q, findings.DefaultRules, choice)
	if err != nil {
		t.Fatal(err)
	}
	return list
}

// kindsAndCosts spells each finding as in "idle 6.00".
func kindsAndCosts(list *findings.FindingList) []string {
	var spelled []string
	for _, finding := range list.Findings {
		spelled = append(spelled, fmt.Sprintf("%s %s", finding.Kind, orNull(finding.Cost)))
	}
	return spelled
}

func orNull(text *string) string {
	if text == nil {
		return "null"
	}
	return *text
}
