package flightrecorder_test

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"

	pickle "github.com/kisielk/og-rek"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/flightrecorder"
)

const dumpInJSON = `The dump of rank 3:
{"pg_config": {"0": {"ranks": "[3, 1]"}}, "entries": [
  {"process_group": ["0", "default_pg"], "seq_id": 6, "profiling_name": "nccl:send", "is_p2p": true, "retired": true},
  {"process_group": ["0", "default_pg"], "collective_seq_id": 7, "profiling_name": "nccl:all_reduce",
   "state": "scheduled", "time_created_ns": 1700000000123456789,
   "frames": [{"filename": "inner.py", "line": 2, "name": "f"}, {"filename": "outer.py", "line": 9, "name": "main"}]},
  {"profiling_name": "an entry without a group"}
]}`

func TestReadJSON(t *testing.T) {
	out := source.NewResult("rank_3.json")
	if err := flightrecorder.ReadJSON(strings.NewReader(dumpInJSON), out); err != nil {
		t.Fatal(err)
	}
	want := &step.FlightRecorderDump{
		Rank:   3,
		Groups: map[string]step.Group{"0": {Description: "default_pg", Ranks: []int{1, 3}}},
		Entries: []step.FlightRecorderEntry{
			{Group: "0", Name: "nccl:send", Seq: 6, P2P: true, Finished: true},
			{
				Group: "0",
				Name:  "nccl:all_reduce",
				Seq:   7,
				Time:  1700000000123,
				Stack: "outer.py:9 in main\ninner.py:2 in f",
			},
		},
	}
	if !reflect.DeepEqual(out.Training.Dump, want) {
		t.Errorf("got %+v, want %+v", out.Training.Dump, want)
	}
	if len(out.Problems) != 1 {
		t.Errorf("got the problems %v, want one for the last entry", out.Problems)
	}
}

func TestReadPickle(t *testing.T) {
	var file bytes.Buffer
	err := pickle.NewEncoder(&file).Encode(map[string]any{
		"pg_config": map[string]any{"1": map[string]any{"desc": "tp", "ranks": []any{0, 1}}},
		"entries": []any{
			map[string]any{"process_group": pickle.Tuple{"1", "tp"}, "collective_seq_id": 4, "state": "completed"},
		},
	})
	if err != nil {
		t.Fatal(err)
	}

	out := source.NewResult("unnamed.pickle")
	if err := flightrecorder.ReadPickle(&file, out); err != nil {
		t.Fatal(err)
	}
	want := &step.FlightRecorderDump{
		Rank:    -1,
		Groups:  map[string]step.Group{"1": {Description: "tp", Ranks: []int{0, 1}}},
		Entries: []step.FlightRecorderEntry{{Group: "1", Seq: 4, Finished: true}},
	}
	if !reflect.DeepEqual(out.Training.Dump, want) {
		t.Errorf("got %+v, want %+v", out.Training.Dump, want)
	}
}

func TestBadFiles(t *testing.T) {
	for _, c := range []struct {
		read       func(io.Reader, *source.Result) error
		file, want string
	}{
		{read: flightrecorder.ReadJSON, file: dumpInJSON[:100], want: "cut off"},
		{read: flightrecorder.ReadJSON, file: `{"entries": ]}`, want: "damaged"},
		{read: flightrecorder.ReadJSON, file: `{"other": 1}`, want: "flight recorder"},
		{read: flightrecorder.ReadPickle, file: "\x80\x02}", want: "cut off"},
	} {
		err := c.read(strings.NewReader(c.file), source.NewResult("rank_0"))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want an error with %q", c.file, err, c.want)
		}
	}
}
