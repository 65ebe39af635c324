package fleet

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// The causes of a Loss.
const (
	CauseHang      = "hang"
	CauseStraggler = "straggler"
	CauseInput     = "input_stall"
	CauseImbalance = "imbalance"
	CauseNetwork   = "network"
)

var causes = []string{CauseHang, CauseStraggler, CauseInput, CauseImbalance, CauseNetwork}

// LossesEvent is all the time that one attempt of a training run has lost. The run is the
// event's id, and the version that was observed latest counts.
type LossesEvent struct {
	Attempt int64       `json:"attempt,omitempty"`
	Origin  string      `json:"origin,omitempty" doc:"Any text that tells it from other runs' attempts of the same name and number."`
	Job     string      `json:"job,omitempty" doc:"The id of the job, or the name of one of its pods."`
	Host    string      `json:"host,omitempty" doc:"One of its nodes, for a run that names no job."`
	Ranks   int         `json:"ranks" minimum:"1"`
	Saved   string      `json:"saved,omitempty" doc:"Up to when its work outlives it, as in a checkpoint (RFC 3339)."`
	Losses  []LossEvent `json:"losses,omitempty" maxItems:"200"`
}

// LossEvent is time that a run lost to one cause. Times are RFC 3339.
type LossEvent struct {
	Cause   string `json:"cause" enum:"hang,straggler,input_stall,imbalance,network"`
	From    string `json:"from"`
	To      string `json:"to"`
	Seconds string `json:"lost_seconds" doc:"How much of that time every rank lost."`
	LossFacts
}

// LossFacts say who is to blame for a loss.
type LossFacts struct {
	Ongoing  bool     `json:"ongoing,omitempty"`
	Summary  string   `json:"summary,omitempty"`
	Culprits []int    `json:"culprits,omitempty"`
	Nodes    []string `json:"nodes,omitempty"`
	GPUs     []string `json:"gpus,omitempty"`
	Phase    string   `json:"phase,omitempty"`
	Step     *int64   `json:"step,omitempty" doc:"At which a hang stopped the run."`
	Evidence []string `json:"evidence,omitempty"`
	NextStep string   `json:"next_step,omitempty"`
}

// Loss is a LossEvent that was checked.
type Loss struct {
	Cause string
	Span
	Lost Millis
	LossFacts
}

// Losses is a LossesEvent that was checked.
type Losses struct {
	Cluster, Run, Job, Host string
	Origin                  string
	Attempt                 int64
	Ranks                   int
	Saved, Observed         Time
	List                    []Loss
}

// MaxLosses is the most that one attempt lists.
const MaxLosses = 200

// Event returns l in its wire form.
func (l *Losses) Event() Event {
	e := &LossesEvent{Attempt: l.Attempt, Origin: l.Origin, Job: l.Job, Host: l.Host, Ranks: l.Ranks, Saved: wireTime(l.Saved)}
	for _, loss := range l.List {
		e.Losses = append(e.Losses, LossEvent{loss.Cause, loss.From.Format(time.UTC), loss.To.Format(time.UTC), loss.Lost.Seconds(), loss.LossFacts})
	}
	return Event{Kind: KindLosses, Cluster: l.Cluster, ID: l.Run, Observed: wireTime(l.Observed), Losses: e}
}

func (f *fields) losses(e Event) Losses {
	l := Losses{
		Cluster: e.Cluster, Run: e.ID, Origin: e.Losses.Origin, Job: e.Losses.Job, Host: e.Losses.Host, Attempt: e.Losses.Attempt, Ranks: e.Losses.Ranks,
		Saved: f.time("saved", e.Losses.Saved), Observed: f.time("observed", e.Observed),
	}
	f.check(l.Observed.Known() && l.Ranks > 0 && Share(l.Ranks) <= 2*MaxShare/OneGPU, "losses need observed, and from 1 to 2,000,000 ranks")
	for _, event := range e.Losses.Losses {
		loss := Loss{event.Cause, Span{f.time("from", event.From), f.time("to", event.To)}, Millis(f.number("lost_seconds", event.Seconds, 3, 0, int64(MaxMillis))), event.LossFacts}
		f.check(slices.Contains(causes, loss.Cause) && loss.From.Known() && !loss.Empty(), "a loss needs a cause such as hang, and a from that is before its to")
		f.check(f.err != nil || loss.Lost <= loss.Length(), "lost_seconds is more than the time between from and to")
		l.List = append(l.List, loss)
	}
	return l
}

// Spelt is a text that differs if anything in l does.
func (l Losses) Spelt() string {
	text, _ := json.Marshal(l) // plain values
	return string(text)
}

// settleLosses keeps the latest version for each attempt of each run.
func settleLosses(versions []Losses) []Losses {
	byIdentity := func(a, b Losses) int {
		return cmp.Or(cmp.Compare(a.Run, b.Run), cmp.Compare(a.Attempt, b.Attempt), cmp.Compare(a.Origin, b.Origin))
	}
	slices.SortFunc(versions, func(a, b Losses) int {
		if order := cmp.Or(byIdentity(a, b), cmp.Compare(b.Observed, a.Observed)); order != 0 {
			return order
		}
		return cmp.Compare(a.Spelt(), b.Spelt())
	})
	return slices.CompactFunc(versions, func(a, b Losses) bool { return byIdentity(a, b) == 0 })
}

// WithLosses returns f with more versions of them.
func (f *Fleet) WithLosses(more []Losses) *Fleet {
	if len(more) == 0 {
		return f
	}
	with := *f
	with.Losses = settleLosses(slices.Concat(f.Losses, more))
	return &with
}
