package detect_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// readSteps also returns the lines, as they would be written.
func readSteps(text string) (file *source.Result, lines string, err error) {
	file, err = detect.Read("rank3", strings.NewReader(text), 0, source.Options{Zone: time.UTC, Steps: func(_ int, l *step.Line) error {
		lines += string(l.Append(nil))
		return nil
	}})
	return file, lines, err
}

const oneStep = `{"run":"files","rank":3,"step":12,"step_ms":100.25,"wait_ms":8}` + "\n"

var stepSpellings = []string{
	oneStep,
	"\ufeff$ cat steps.jsonl\r\n\r\n" + `{"RUN": "files", "Rank": "3", "step": 12.0, "step_ms": 1.0025e2, "wait_ms": 8, "data_ms": null, "more": {"a": [1]}}` + "\r\n",
	"[\n {\n  \"run\": \"files\",\n  \"rank\": 3,\n  \"step\": 12,\n  \"step_ms\": 100.25,\n  \"wait_ms\": 8\n }\n]",
	`{"run": "files", "rank": 3, "step": 12, "step_ms": 100.25, "wait_ms": 8, "loss": NaN, }`,
	"rank,step,step_ms,wait_ms\n3,12,100.25 ms,8ms\n",
	"[" + strings.TrimSpace(oneStep) + "]",
	"Steps of last night\n\nRank;Step;Step_ms;Wait ms;Note\n3;12;100,25;8;\n;;;;\n",
	`{"distributedInfo": {"pg_config": []}, "traceEvents": [{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#12", "pid": "a", "ts": 5, "dur": 100250.0},
	{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 5, "dur": 2000}, {"ph": "X", "name": "gloo:all_reduce", "ts": 4.999, "dur": 10000.001}]}`,
}

func TestOneStepInEverySpelling(t *testing.T) {
	for _, text := range stepSpellings {
		if file, lines, err := readSteps(text); err != nil || file.ProblemCount > 0 || lines != oneStep {
			t.Errorf("%q, as %s: %v %v\n%s", text, file.Kind, err, file.Problems, lines)
		}
	}
}

func TestStepsThatCannotBeTrue(t *testing.T) {
	for line, want := range map[string]string{
		`{"run":"r","rank":0,"step":1}`: "needs", `{"run":"r","rank":-1,"step":1,"step_ms":1}`: "rank", `{"run":"r","rank":0,"step":1,"step_ms":NaN}`: "not valid JSON",
		`{"run":"r","rank":0,"step":1,"step_ms":5,"wait_ms":50}`: "more than", `{"run":"r","rank":0,"step":1,"step_ms":-5}`: "negative",
		`{"run":"r","rank":0,"step":1,"step_`: "not valid JSON", `{"run":"r","rank":0,"kind":"pulse"}`: "step, beat or exit", `{"run":"r","rank":99999999,"kind":"beat"}`: "at most",
	} {
		if file, lines, _ := readSteps(oneStep + line); lines != oneStep || len(file.Problems) != 1 || file.Problems[0].Line != 2 || !strings.Contains(file.Problems[0].Message, want) {
			t.Errorf("%s: %v", line, file.Problems)
		}
	}
}

// The first would run a command if Python loaded it, and the second holds itself.
var pickles = []string{"\x80\x02cposix\nsystem\nX\x05\x00\x00\x00false\x85R.", "\x80\x02}q\x00X\x07\x00\x00\x00entries]q\x01(h\x00h\x01es.", "\x80\x04}X\xff\xff\xff\x7fa"}

func TestAPickleIsOnlyData(t *testing.T) {
	for _, text := range pickles {
		if file, _, err := readSteps(text); err == nil && file.ProblemCount == 0 {
			t.Errorf("%q was taken for a dump", text)
		}
	}
}

// The newer layout, under a launcher that labels each line.
const linkTable = `0: # Collective test starting: reduce_scatter_perf
0: #  Rank  3 Group  0 Pid 1 on n2 device  1 [0x00] H100
0: #       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
0:     1000000         62500     float     sum      -1    10.00  100.00   75.00      0    20.00   50.00   37.50      0
`

func TestLinkTable(t *testing.T) {
	if file, _, err := readSteps(linkTable); err != nil || asJSON(file.Link) !=
		`{"collective":"reducescatter","ranks":4,"average_bus_gbps":56.25,"peak_bus_gbps":75,"rows":[{"bytes":1000000,"time_us":10,"algorithm_gbps":100,"bus_gbps":75}]}` {
		t.Error(err, asJSON(file.Link), file.Problems)
	}
}

func FuzzTraining(f *testing.F) {
	for _, text := range append(append(pickles, stepSpellings...), linkTable,
		"dp_rank,stage,rank,step,optype,start_ts,duration,seq_id\n0,0,0,1,forward-compute,0,1,0\n0,0,0,1,forward-send,1,1,0\n0,1,1,1,forward-recv,0,2,0\n",
		`[{"name":"forward-compute","ph":"X","pid":0,"tid":5,"ts":1,"dur":2,"args":{"step":1,"model_chunk":0,"seq_id":0}}]`,
		`{"pg_config":{"0":{"ranks":"[0, 3]"}},"entries":[{"process_group":["0","d"],"collective_seq_id":8,"state":"scheduled","frames":[{"line":1}]}]}`,
	) {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, _, err := readSteps(text)
		answers := []any{file.Report}
		if err == nil && file.Training != nil {
			answers = append(answers, diagnose.JudgePipeline("", file.Training.Ops, diagnose.Options{Zone: time.UTC}))
			if file.Training.Dump != nil {
				answers = append(answers, diagnose.JudgeDumps("", []step.FlightRecorderDump{*file.Training.Dump}, diagnose.Options{}))
			}
		}
		if _, err := json.Marshal(answers); err != nil || strings.Contains(asJSON(file.Problems), "met a bug") {
			t.Fatal(err, file.Problems)
		}
	})
}
