package diagnose_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/sim"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// BenchmarkVerdict takes in 100 steps of each rank and judges them. The peer is decoding them with encoding/json.
func BenchmarkVerdict(b *testing.B) {
	for _, ranks := range []int{1024, 4096, 16_384} {
		b.Run(fmt.Sprint(ranks), func(b *testing.B) {
			simulated := sim.NewRun(1, ranks)
			simulated.Bias[77] = 1.2
			lines := linesOf(simulated, 100)
			var text []byte
			for _, l := range lines {
				for f, value := range l.All {
					l.Set(f, float64(int(value*1000))/1000)
				}
				text = l.Append(text)
			}
			var ours, peer time.Duration
			for b.Loop() {
				began, run := time.Now(), &diagnose.Run{}
				for i := range lines {
					_ = run.Add(&lines[i])
				}
				if report := run.Judge(diagnose.Options{Final: true}); fmt.Sprint(report.Culprits) != "[77]" {
					b.Fatal(report.Summary)
				}
				ours += time.Since(began)
				peer += decodeAll(b, text)
			}
			b.ReportMetric(float64(ours)/float64(b.N*len(lines)), "ns/line")
			b.ReportMetric(float64(ours)/float64(peer), "ratio")
		})
	}
}

func decodeAll(b *testing.B, text []byte) time.Duration {
	began := time.Now()
	var into struct {
		Run, Host         string
		Rank, Step, World int
		Time              int64   `json:"ts_ms"`
		Length            float64 `json:"step_ms"`
		Data              float64 `json:"data_ms"`
		Forward           float64 `json:"forward_ms"`
		Backward          float64 `json:"backward_ms"`
		Wait              float64 `json:"wait_ms"`
	}
	for line := range bytes.Lines(text) {
		if err := json.Unmarshal(line, &into); err != nil {
			b.Fatal(err)
		}
	}
	return time.Since(began)
}

// Whatever lines pass their check, the report can be written.
func FuzzJudge(f *testing.F) {
	var seed []byte
	for _, l := range append(steady(2, 0, 12, 100, nil), stall(2, 1, in("wait"))[1002:]...) {
		seed = l.Append(seed)
	}
	f.Add(seed)
	f.Add([]byte(`{"run":"r","rank":0,"step":0,"step_ms":0}` + "\n" + `{"run":"r","rank":1,"kind":"exit","error":"x","stack":["a"],"custom":{"a":1}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var decoder step.Decoder
		var l, again step.Line
		run := &diagnose.Run{}
		for line := range bytes.Lines(text) {
			if decoder.Decode(line, &l) != nil {
				continue
			}
			if err := decoder.Decode(l.Append(nil), &again); err != nil || again.Values != l.Values || again.Identity != l.Identity {
				t.Fatalf("%s is written as %s: %v", line, l.Append(nil), err)
			}
			_ = run.Add(&l)
			if l.Step%5 == 0 {
				run.Settle()
			}
		}
		if _, err := json.Marshal(run.Judge(diagnose.Options{Final: len(text)%2 == 0})); err != nil {
			t.Fatal(err)
		}
	})
}
