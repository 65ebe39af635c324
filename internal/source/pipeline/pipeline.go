// Package pipeline reads traces with a row for each operation of a pipeline-parallel run, in
// the form that was published with "Understanding Stragglers in Large Model Training".
package pipeline

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/document"
	"github.com/gputally/gputally/internal/source/stream"
	"github.com/gputally/gputally/internal/source/table"
)

// The kinds of file.
const (
	Kind         = "pipeline-trace"
	KindTimeline = "pipeline-timeline"
)

const maxOps = 20_000_000

// The columns, of which all but the last two hold whole numbers.
var columnNames = [...]string{"rank", "dp_rank", "stage", "step", "seq_id", "start_ts", "duration"}

// IsColumn reports whether such a trace has it.
func IsColumn(key string) bool {
	return key == "optype" || slices.ContainsFunc(columnNames[:], func(name string) bool { return strings.ReplaceAll(name, "_", "") == key })
}

// IsTable reports whether a header is that of one.
func IsTable(layout *table.Layout) bool {
	return layout.Column("optype", "seqid") >= 0 && layout.Column("startts", "dprank") >= 0
}

func opName(text string) string { return strings.ReplaceAll(strings.ToLower(text), "_", "-") }

// ReadTable reads one.
func ReadTable(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind, out.Training, out.Layout = Kind, &source.Training{}, append(out.Layout, layout.String())
	columns, err := layout.NewColumns(options)
	if err != nil {
		return err
	}
	var at [len(columnNames)]int
	for i, name := range columnNames {
		if at[i] = columns.Find(name, strings.ReplaceAll(name, "_", "")); at[i] < 0 {
			return out.Errorf(layout.Line, "this trace of operations lacks the column %s", name)
		}
	}
	kind, habits := columns.Find("optype", "optype"), layout.NewHabits(options, nil, at[5:])
	if kind < 0 {
		return out.Errorf(layout.Line, "this trace of operations lacks the column optype")
	}
	var mutex sync.Mutex
	err = layout.Read(out, maxOps, func(part *source.Result) table.Parser {
		numbers := habits.Clock().Numbers
		return func(r *table.Row) (err error) {
			var n [len(at)]float64
			for i, column := range at {
				if n[i], err = table.Number(r, column, numbers, i < 5, ""); err == nil && (n[i] < 0 || i < 3 && n[i] >= step.MaxRanks) {
					err = errors.New("it is missing, or too large")
				}
				if err != nil {
					return columns.Blame(column, err)
				}
			}
			op := step.Op{Rank: int(n[0]), Replica: int(n[1]), Stage: int(n[2]), Step: int64(n[3]), Name: opName(part.Text(r.Cell(kind))), Seq: int(n[4]), Start: n[5], Duration: n[6]}
			mutex.Lock()
			defer mutex.Unlock()
			out.Training.Ops = append(out.Training.Ops, op)
			return nil
		}
	})
	columns.Report(out)
	habits.Report(out)
	return err
}

var timelineStart = regexp.MustCompile(`(?s)^\s*\[.*"model_chunk"\s*:`)

// IsTimeline reports whether the top of a file is such a trace, drawn for Chrome's viewer.
func IsTimeline(top []byte) bool { return timelineStart.Match(top) }

// ReadTimeline reads one. A process is a replica, and each rank has five threads.
func ReadTimeline(text *stream.Text, out *source.Result) error {
	const lanes = 5
	out.Kind, out.Training = KindTimeline, &source.Training{}
	ranks := map[int]map[int]bool{} // by replica
	err := document.ReadJSON(text, 1, out, func(item document.Item) error {
		var e struct {
			Name, Ph string
			Pid, Tid uint32
			Ts, Dur  float64
			Args     struct {
				Step uint32
				Seq  uint32 `json:"seq_id"`
			}
		}
		err := item.Decode(&e)
		if err == nil && (e.Tid/lanes >= step.MaxRanks || min(e.Ts, e.Dur) < 0 || max(e.Ts, e.Dur) > 1<<53) {
			err = errors.New("its thread or its times cannot be true")
		} else if err == nil && e.Ph == "X" {
			op := step.Op{Rank: int(e.Tid / lanes), Replica: int(e.Pid), Step: int64(e.Args.Step), Name: opName(e.Name), Seq: int(e.Args.Seq), Start: e.Ts / 1e6, Duration: e.Dur / 1e6}
			if ranks[op.Replica] == nil {
				ranks[op.Replica] = map[int]bool{}
			}
			ranks[op.Replica][op.Rank], out.Training.Ops = true, append(out.Training.Ops, op)
			err = out.CheckCount(len(out.Training.Ops), maxOps)
		}
		return out.Done(item.Line, err)
	})
	stages := map[int]int{}
	for _, replica := range ranks {
		for stage, rank := range slices.Sorted(maps.Keys(replica)) {
			stages[rank] = stage
		}
	}
	for i, op := range out.Training.Ops {
		out.Training.Ops[i].Stage = stages[op.Rank]
	}
	return err
}
