package pipeline_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/pipeline"
)

func read(file string) (*source.Result, error) {
	return detect.Read("trace", strings.NewReader(file), 1<<20, source.Options{})
}

func TestBothForms(t *testing.T) {
	want := []step.Op{
		{Rank: 2, Replica: 1, Stage: 0, Step: 7, Name: "forward-compute", Seq: 0, Start: 0.5, Duration: 0.25},
		{Rank: 6, Replica: 1, Stage: 1, Step: 7, Name: "forward-recv", Seq: 3, Start: 0.75, Duration: 1.5},
	}
	// The last record of each file is impossible.
	for kind, file := range map[string]string{
		pipeline.Kind: `dp_rank,stage,rank,step,optype,start_ts,duration,seq_id
1,0,2,7,Forward_Compute,0.5,0.25,0
1,1,6,7,forward-recv,0.75,1.5,3
1,1,9999999,7,forward-recv,0.75,1.5,3
`,
		pipeline.KindTimeline: `[
{"name":"Forward_Compute","ph":"X","pid":1,"tid":10,"ts":500000,"dur":250000,"args":{"step":7,"model_chunk":0}},
{"name":"thread_name","ph":"M","pid":1,"tid":0},
{"name":"forward-recv","ph":"X","pid":1,"tid":34,"ts":750000,"dur":1500000,"args":{"step":7,"seq_id":3}},
{"name":"forward-recv","ph":"X","pid":1,"tid":34,"ts":-1,"dur":1}
]`,
	} {
		out, err := read(file)
		if err != nil {
			t.Fatalf("%s: %v", kind, err)
		}
		if out.Kind != kind || !slices.Equal(out.Training.Ops, want) || len(out.Problems) != 1 {
			t.Errorf("%s: got %s with %+v and the problems %v", kind, out.Kind, out.Training.Ops, out.Problems)
		}
	}
}

func TestAMissingColumnIsNamed(t *testing.T) {
	_, err := read("dp_rank,stage,rank,step,optype,start_ts,seq_id\n1,0,2,7,forward-compute,0.5,0\n")
	if err == nil || !strings.Contains(err.Error(), "lacks the column duration") {
		t.Errorf("got %v", err)
	}
}
