package pipeline

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
)

var timelineStart = regexp.MustCompile(`(?s)^\s*\[.*"model_chunk"\s*:`)

// IsTimeline reports whether the top of a file is that of a trace for Chrome's viewer.
func IsTimeline(top []byte) bool { return timelineStart.Match(top) }

// timelineEvent has the field names of Chrome's format. Its times are microseconds.
// A process (Pid) stands for a replica, and each rank has threadsPerRank threads (Tid).
type timelineEvent struct {
	Name, Ph string
	Pid, Tid uint32
	Ts, Dur  float64
	Args     struct {
		Step uint32
		Seq  uint32 `json:"seq_id"`
	}
}

const (
	threadsPerRank = 5
	// completeEvent is the phase (Ph) of the events that have both a start and a duration.
	completeEvent = "X"
)

// ReadTimeline reads a trace for Chrome's viewer.
func ReadTimeline(text *stream.Text, out *source.Result) error {
	out.Kind = KindTimeline
	out.Training = &source.Training{}
	err := document.ReadJSON(text, 1, out, func(item document.Item) error {
		return out.CountRecord(item.Line, addEvent(item, out))
	})
	assignStages(out.Training.Ops)
	return err
}

func addEvent(item document.Item, out *source.Result) error {
	var e timelineEvent
	if err := item.Decode(&e); err != nil {
		return err
	}
	rank := e.Tid / threadsPerRank
	if rank >= step.MaxRanks || min(e.Ts, e.Dur) < 0 || max(e.Ts, e.Dur) > 1<<53 {
		return errors.New("its thread or its times cannot be true")
	}
	if e.Ph != completeEvent {
		return nil
	}

	out.Training.Ops = append(out.Training.Ops, step.Op{
		Rank:     int(rank),
		Replica:  int(e.Pid),
		Step:     int64(e.Args.Step),
		Name:     normalOpName(e.Name),
		Seq:      int(e.Args.Seq),
		Start:    e.Ts / 1e6,
		Duration: e.Dur / 1e6,
	})
	return out.CheckCount(len(out.Training.Ops), maxOps)
}

// assignStages numbers the ranks of each replica in their order, since a timeline does not name the stages.
func assignStages(ops []step.Op) {
	ranksByReplica := map[int]map[int]bool{}
	for _, op := range ops {
		if ranksByReplica[op.Replica] == nil {
			ranksByReplica[op.Replica] = map[int]bool{}
		}
		ranksByReplica[op.Replica][op.Rank] = true
	}

	stageOfRank := map[int]int{}
	for _, ranks := range ranksByReplica {
		for stage, rank := range slices.Sorted(maps.Keys(ranks)) {
			stageOfRank[rank] = stage
		}
	}
	for i := range ops {
		ops[i].Stage = stageOfRank[ops[i].Rank]
	}
}
