package monitor_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/training/monitor"
)

type values = map[step.Field]float64

func stepOf(rank int, number int64, fields values) *step.Line {
	line := &step.Line{Rank: rank, Step: number}
	for field, value := range fields {
		line.Set(field, value)
	}
	return line
}

func TestLatestIgnoresRepeatsAndKeepsOccasionalReadings(t *testing.T) {
	m := monitor.New(nil)
	m.Record(stepOf(0, 1, values{step.StepMS: 100, step.DataMS: 5, step.GPUMemoryMB: 900}))
	m.Record(stepOf(0, 2, values{step.StepMS: 200}))
	m.Record(stepOf(0, 2, values{step.StepMS: 300}))
	m.Record(&step.Line{Kind: step.Heartbeat, Step: 3})

	var got step.Line
	if !m.Latest(0, &got) || m.Latest(1, new(step.Line)) {
		t.Fatalf("the ranks are %v, want only 0", m.Ranks())
	}
	want := stepOf(0, 2, values{step.StepMS: 200, step.GPUMemoryMB: 900})
	if got.Step != want.Step || got.Values != want.Values {
		t.Errorf("got %s, want %s", got.Append(nil), want.Append(nil))
	}
}

func TestANewAttemptReplacesTheRanks(t *testing.T) {
	m := monitor.New(nil)
	m.Record(stepOf(0, 50, nil))
	m.Record(&step.Line{Identity: step.Identity{Attempt: 1}, Rank: 1})
	m.Record(stepOf(2, 50, nil))
	if got := m.Ranks(); !slices.Equal(got, []int{1}) {
		t.Errorf("got the ranks %v, want [1]", got)
	}
}

func TestFlowMatchesTheWaitsOfAStep(t *testing.T) {
	m := monitor.New(nil)
	for rank, wait := range []float64{10, 30} {
		line := stepOf(rank, 0, values{step.StepMS: 100, step.WaitMS: wait})
		line.World = 2
		m.Record(line)
	}
	if flow := m.TakeFlow(); flow.Blocked != 20 || flow.Moving != 10 {
		t.Errorf("got %+v, want a mean wait of 20 and a least of 10", flow)
	}
	if flow := m.TakeFlow(); flow != (step.Flow{}) {
		t.Errorf("a second call got %+v, want nothing", flow)
	}
}

func TestAnomalies(t *testing.T) {
	// The history is a steady 100 ms, so a standard deviation counts as 1 ms.
	for name, c := range map[string]struct {
		history int64
		latest  float64
		want    []float64
	}{
		"far above":       {history: 10, latest: 110, want: []float64{10}},
		"below":           {history: 10, latest: 97, want: []float64{-3}},
		"within the band": {history: 10, latest: 102},
		"a short history": {history: 9, latest: 110},
	} {
		m := monitor.New(nil)
		for number := range c.history {
			m.Record(stepOf(0, number, values{step.StepMS: 100}))
		}
		m.Record(stepOf(0, c.history, values{step.StepMS: c.latest}))

		var got []float64
		for _, anomaly := range m.Anomalies() {
			got = append(got, anomaly.Deviations)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got the deviations %v, want %v", name, got, c.want)
		}
	}
}

func TestSeries(t *testing.T) {
	m := monitor.New([]float64{10, 100})
	m.Record(stepOf(3, 6, values{step.ForwardMS: 10}))
	m.Record(stepOf(3, 7, values{
		step.ForwardMS:         200,
		step.WaitMS:            50,
		step.AllReduce.Count(): 4,
		step.AllReduce.Bytes(): 1000,
	}))
	families, err := monitor.NewFamilies("t", nil, "run")
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		families.Collect(m, metrics, "r")
	}))
	gathered, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	var page strings.Builder
	for _, family := range gathered {
		if _, err := expfmt.MetricFamilyToText(&page, family); err != nil {
			t.Fatal(err)
		}
	}

	for _, want := range []string{
		`t_step{rank="3",run="r"} 7`,
		`t_communication_operations{rank="3",run="r"} 4`,
		`t_communication_message_size_bytes{rank="3",run="r"} 250`,
		`t_communication_bandwidth_mbps{rank="3",run="r"} 0.02`,
		`t_communication_compute_ratio{rank="3",run="r"} 0.25`,
		`t_compute_forward_time_histogram_ms_bucket{run="r",le="100"} 1`,
		`t_compute_forward_time_histogram_ms_count{run="r"} 2`,
	} {
		if !strings.Contains(page.String(), want+"\n") {
			t.Errorf("the page lacks %s:\n%s", want, page.String())
		}
	}
}

func TestLabelsThatClashAreRefused(t *testing.T) {
	for _, name := range []string{"le", "rank"} {
		if _, err := monitor.NewFamilies("t", map[string]string{name: "x"}); err == nil {
			t.Errorf("the label %s was accepted", name)
		}
	}
}
