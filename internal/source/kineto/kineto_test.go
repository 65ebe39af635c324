package kineto

import (
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
)

// In milliseconds: the loader runs from 0 to 20, compute from 10 to 60, and NCCL from 50 to 90.
const gpuTrace = `{"distributedInfo": {"rank": 2, "world_size": 4}, "baseTimeNanoseconds": 1700000000000000000,
"traceEvents": [
 {"ph": "X", "name": "ProfilerStep#5", "ts": 0, "dur": 100000},
 {"ph": "X", "cat": "gpu_user_annotation", "name": "ProfilerStep#5", "ts": 10000, "dur": 80000},
 {"ph": "X", "name": "enumerate(DataLoader)#next", "ts": 0, "dur": 20000},
 {"ph": "X", "cat": "kernel", "name": "gemm", "ts": 10000, "dur": 50000},
 {"ph": "X", "cat": "kernel", "name": "ncclDevKernel", "ts": 50000, "dur": 40000,
  "args": {"Collective name": "allreduce", "In msg nelems": 100, "Out msg nelems": 100, "dtype": "Half"}}
]}`

// In milliseconds: an operator runs from 0 to 30, backward from 30 to 70, and gloo from 60 to 95.
const cpuTrace = `[
 {"ph": "X", "name": "ProfilerStep#5", "ts": 0, "dur": 100000},
 {"ph": "X", "name": "aten::mm", "ts": 0, "dur": 30000},
 {"ph": "X", "name": "autograd::engine::evaluate_function: MmBackward", "ts": 30000, "dur": 40000},
 {"ph": "X", "name": "gloo:broadcast", "ts": 60000, "dur": 35000}
]`

func TestRead(t *testing.T) {
	for name, c := range map[string]struct{ trace, want string }{
		"on a GPU": {
			trace: gpuTrace,
			want: `{"run":"files","rank":2,"step":5,"world":4,"ts_ms":1700000000100,` +
				`"step_ms":100,"data_ms":10,"wait_ms":30,"allreduce_count":1,"allreduce_bytes":200}`,
		},
		"on a CPU": {
			trace: cpuTrace,
			want: `{"run":"files","rank":7,"step":5,` +
				`"step_ms":100,"backward_ms":40,"wait_ms":25,"broadcast_count":1,"broadcast_bytes":0}`,
		},
	} {
		var got []byte
		options := &source.Options{Steps: func(_ int, line *step.Line) error {
			got = line.Append(got)
			return nil
		}}
		if !Is([]byte(c.trace)) {
			t.Errorf("%s: the trace is not recognised", name)
		}
		if err := Read(strings.NewReader(c.trace), 1, options, source.NewResult("rank7.json")); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if string(got) != c.want+"\n" {
			t.Errorf("%s:\ngot  %swant %s", name, got, c.want)
		}
	}
}

func TestProfile(t *testing.T) {
	out := source.NewResult("trace.json")
	if err := Read(strings.NewReader(gpuTrace), 1, &source.Options{}, out); err != nil {
		t.Fatal(err)
	}
	p := out.Profile
	if p.Kernels != 2 || p.Busy != 80e6 || p.Compute != 50e6 || p.NCCL != 40e6 || p.Exposed != 30e6 {
		t.Errorf("got %+v", p)
	}
}

func TestTimesKeepEveryDigit(t *testing.T) {
	for text, want := range map[string]nanoseconds{
		`1700000000123456.789`: 1700000000123456789,
		`"12.5"`:               12500,
		`1.2345e3`:             1234500,
		`null`:                 0,
	} {
		var got nanoseconds
		if err := got.UnmarshalJSON([]byte(text)); err != nil || got != want {
			t.Errorf("%s: got %d and %v, want %d", text, got, err, want)
		}
	}
	if err := new(nanoseconds).UnmarshalJSON([]byte(`"soon"`)); err == nil {
		t.Error("a word was taken for a time")
	}
}
