package step_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gputally/gputally/internal/model/step"
)

const (
	beat     = `{"run":"r","rank":0,"kind":"beat"`
	doneStep = `{"run":"r","rank":0,"step":1,"step_ms":100`
)

func TestDecodedLinesEncodeInCanonicalForm(t *testing.T) {
	// One decoder and one line serve all the cases, so nothing may be left over from the case before.
	var decoder step.Decoder
	var line step.Line
	for _, c := range []struct{ name, text, want string }{
		{"any letter case and quoted numbers", `{"RUN":" r ","Rank":"0","step":1.0,"STEP_MS":"1e2"}`, doneStep + `}`},
		{"unknown keys and nulls", doneStep + `,"colour":[1,{}],"wait_ms":null}`, doneStep + `}`},
		{"custom metrics", doneStep + `,"custom":{"a":1,"b":"x","a":2.5}}`, doneStep + `,"custom":{"a":2.5}}`},
		{"Python's NaN", doneStep + `,"custom":{"loss": NaN}}`, doneStep + `}`},
		{"a trailing comma", doneStep + `,}`, doneStep + `}`},
		{"an item of an array", doneStep + `},`, doneStep + `}`},
		{"other names of keys", beat + `,"world_size":8,"last_collective":7}`, beat + `,"world":8,"collective":7}`},
		{"a collective's name", beat + `,"collective":"barrier"}`, beat + `,"collective_name":"barrier"}`},
		{"a stack as an array", beat + `,"stack":["outer","inner"]}`, beat + `,"stack":"outer\ninner"}`},
		{"a time as text", beat + `,"ts_ms":"1970-01-01T00:00:02Z"}`, beat + `,"ts_ms":2000}`},
		{"a negative exit code", beat + `,"exit_code":-9}`, beat + `,"exit_code":-9}`},
	} {
		if err := decoder.Decode([]byte(c.text), &line); err != nil {
			t.Errorf("%s: %v", c.name, err)
			continue
		}
		if got := string(line.Append(nil)); got != c.want+"\n" {
			t.Errorf("%s:\n got %swant %s", c.name, got, c.want)
		}
	}
}

func TestDecodeSaysWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		`[1]`:                             "expected a JSON object",
		`{"run" "r"}`:                     "not valid JSON at column",
		doneStep + `} {}`:                 "there is more after the object",
		`{"run":"r","rank":0}`:            "a step also needs step and step_ms",
		`{"run":"r","rank":1.5}`:          `rank: "1.5" is not a whole number`,
		`{"run":"r","kind":"nap"}`:        "kind: use step, beat or exit",
		doneStep + `,"data_ms":"slow"}`:   `data_ms: "slow" is not a number`,
		doneStep + `,"data_ms":-1}`:       "data_ms is negative",
		doneStep + `,"wait_ms":104}`:      "wait_ms is more than step_ms",
		doneStep + `,"rank":8,"world":8}`: "rank 8 is not in a world of 8",
	} {
		err := new(step.Decoder).Decode([]byte(text), new(step.Line))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestEveryFieldSurvivesItsJSON(t *testing.T) {
	sent := step.Line{Kind: step.Heartbeat, Identity: step.Identity{Run: "r"}}
	for field := range step.FieldCount {
		sent.Set(field, float64(field)+0.5)
	}
	var received step.Line
	if err := new(step.Decoder).Decode(sent.Append(nil), &received); err != nil {
		t.Fatal(err)
	}
	for field := range step.FieldCount {
		if !received.Has(field) || received.Get(field) != float64(field)+0.5 {
			t.Errorf("field %d (%q) came back as %v", field, field.Names().Key, received.Get(field))
		}
	}
}

func TestTrafficUsesTheBusFactorsOfNCCLTests(t *testing.T) {
	var values step.Values
	for _, collective := range []step.Collective{step.AllReduce, step.AllGather, step.Broadcast} {
		values.Set(collective.Count(), 2)
		values.Set(collective.Bytes(), 800)
	}
	// Among 8 ranks, the three send 14/8, 7/8 and 8/8 of their buffers.
	count, bytes, busBytes := values.Traffic(8)
	if count != 6 || bytes != 2400 || busBytes != 1400+700+800 {
		t.Errorf("got %v collectives, %v bytes and %v over the bus", count, bytes, busBytes)
	}
}

func TestFlowRecord(t *testing.T) {
	// In a step of half a second, a rank waited 100 ms for 10 all-reduces of 50 MB in all.
	var values step.Values
	values.Set(step.StepMS, 500)
	values.Set(step.WaitMS, 100)
	values.Set(step.AllReduce.Count(), 10)
	values.Set(step.AllReduce.Bytes(), 50e6)
	var flow step.Flow
	flow.Add(&values)

	want := step.Communication{AllReduceOpsPerSec: 20, AvgLatencyUS: 10_000, BandwidthMBps: 500, TimestampMS: 7}
	if diff := cmp.Diff(want, flow.Communication(0, 7)); diff != "" {
		t.Error(diff)
	}

	// Data moved for half of the wait, at 100 MB in 50 ms, which is 2 GB/s.
	flow.AddStep(100, 50, 100e6)
	for linkGBps, wantScore := range map[float64]float64{0: 0.5, 1: 0.5, 4: 0.25} {
		got := flow.Communication(linkGBps, 7)
		if *got.EfficiencyScore != wantScore || !got.Degraded() {
			t.Errorf("on a link of %v GB/s the score is %v, want %v", linkGBps, *got.EfficiencyScore, wantScore)
		}
	}
}

func TestLinkExpectsNoMoreThanASmallerMessageGot(t *testing.T) {
	link := step.Link{Rows: []step.LinkRow{{Bytes: 1000, Bus: 90}, {Bytes: 10, Bus: 1}, {Bytes: 100, Bus: 20}}}
	for size, want := range map[float64]float64{9: 0, 10: 1, 999: 20, 5000: 90} {
		if got := link.BusGBps(size); got != want {
			t.Errorf("%v bytes: got %v, want %v", size, got, want)
		}
	}
}
