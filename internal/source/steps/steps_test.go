package steps_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/detect"
	"github.com/gputally/gputally/internal/source/steps"
)

const (
	first  = `{"run":"r","rank":0,"step":0,"step_ms":100}`
	second = `{"run":"r","rank":1,"step":0,"step_ms":90,"wait_ms":5}`
)

func TestRead(t *testing.T) {
	for name, c := range map[string]struct {
		file, kind string
		want       []string
		badLines   []int
	}{
		"JSON Lines below a prompt": {
			file:     "$ cat steps.jsonl\n" + first + "\n# a comment\nnonsense\n" + second + "\n",
			kind:     steps.Kind,
			want:     []string{first, second},
			badLines: []int{4},
		},
		"a list with an object on each line": {
			file: "[\n" + first + ",\n" + second + "\n]\n",
			kind: steps.Kind,
			want: []string{first, second},
		},
		"a list with objects on several lines": {
			file: strings.ReplaceAll("["+first+","+second+"]", ",", ",\n"),
			kind: steps.Kind,
			want: []string{first, second},
		},
		"a table": {
			file:     "run,rank,step,step_ms,wait_ms\nr,0,0,100 ms,\nr,1,0,90,5\nr,2,,90,5\nr,3,0,90,500\n",
			kind:     steps.KindTable,
			want:     []string{first, second},
			badLines: []int{4, 5},
		},
		"a table without step numbers": {
			file: "worker,batch_time_ms\n0,10\n1,20\n0,30\n",
			kind: steps.KindTable,
			want: []string{
				`{"run":"files","rank":0,"step":0,"step_ms":10}`,
				`{"run":"files","rank":1,"step":0,"step_ms":20}`,
				`{"run":"files","rank":0,"step":1,"step_ms":30}`,
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			options := source.Options{Steps: func(_ int, line *step.Line) error {
				got = append(got, strings.TrimSpace(string(line.Append(nil))))
				return nil
			}}
			out, err := detect.Read("steps", strings.NewReader(c.file), 1<<20, options)
			if err != nil {
				t.Fatal(err)
			}
			if out.Kind != c.kind || !slices.Equal(got, c.want) || out.Report.Records != len(c.want) {
				t.Errorf("got %s with %d records: %q", out.Kind, out.Report.Records, got)
			}

			var badLines []int
			for _, problem := range out.Problems {
				badLines = append(badLines, problem.Line)
			}
			if !slices.Equal(badLines, c.badLines) {
				t.Errorf("got the problems %v, want them on the lines %v", out.Problems, c.badLines)
			}
		})
	}
}
