package train_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/internal/testkit/publicdata"
	"github.com/gputally/gputally/train"
)

func newMonitor(t testing.TB, options train.Options) *train.Monitor {
	t.Helper()
	m, err := train.NewMonitor(options)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func wantLines(t *testing.T, m *train.Monitor, lines ...string) string {
	t.Helper()
	text, err := m.Text()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if _, errParse := parser.TextToMetricFamilies(strings.NewReader(text)); err != nil || errParse != nil {
		t.Fatal(err, errParse)
	}
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("%s is missing from:\n%s", line, text)
		}
	}
	return text
}

func ExampleMonitor() {
	monitor, _ := train.NewMonitor(train.Options{Namespace: "test", NoHistograms: true})
	var sample train.Sample
	sample.Set(train.ForwardMS, 10.5)
	sample.Set(train.GPUMemoryUsedMB, 512)
	monitor.Record(&sample)

	text, _ := monitor.Text()
	for line := range strings.Lines(text) {
		if line[0] != '#' {
			fmt.Print(line)
		}
	}
	// Output:
	// test_compute_forward_time_ms{rank="0"} 10.5
	// test_memory_gpu_used_mb{rank="0"} 512
	// test_step{rank="0"} 0
}

func TestEveryRankAndFamily(t *testing.T) {
	m := newMonitor(t, train.Options{Labels: map[string]string{"team": "a\"b\n"}, Buckets: []float64{1, 10}})
	for rank := range 2 {
		s := train.Sample{Rank: rank}
		for range 2 {
			for metric := train.StepMS; metric <= train.Tokens; metric++ {
				value := 10 * float64(rank+1)
				if metric == train.WaitMS {
					value = 0 // AddCollective adds to it.
				}
				s.Set(metric, value)
			}
			s.AddCollective(train.AllReduce, 3000, time.Millisecond, nil)
			s.AddCollective(train.Broadcast, 1000, 2*time.Millisecond, errors.New("lost"))
			s.SetCustom("loss\xff", 0.25)
			s.SetCustom("diverged", math.NaN())
			m.Record(&s)
			m.Record(&s)
			s.Next()
		}
	}
	const labels = `{rank="1",team="a\"b\n"} `
	want := []string{
		`gputally_compute_forward_time_histogram_ms_bucket{team="a\"b\n",le="10"} 2`,
		`gputally_compute_backward_time_histogram_ms_bucket{team="a\"b\n",le="+Inf"} 4`,
		`gputally_communication_allreduce_time_histogram_ms_sum{team="a\"b\n"} 4`,
		`gputally_communication_broadcast_time_histogram_ms_count{team="a\"b\n"} 4`,
		"gputally_communication_allreduce_time_ms" + labels + "1",
		"gputally_communication_broadcast_time_ms" + labels + "2",
		"gputally_communication_operations" + labels + "2",
		"gputally_communication_message_size_bytes" + labels + "2000",
		"gputally_communication_compute_ratio" + labels + "0.05",
		"gputally_communication_failed_operations" + labels + "1",
		"gputally_custom{name=\"loss\uFFFD\"," + labels[1:] + "0.25",
	}
	for name := range strings.FieldsSeq("compute_forward_time_ms compute_backward_time_ms memory_gpu_used_mb memory_peak_mb io_data_load_time_ms io_disk_read_mbps io_disk_write_mbps") {
		want = append(want, "gputally_"+name+labels+"20")
	}
	if first := wantLines(t, m, want...); first != wantLines(t, m) || strings.Contains(first, "diverged") {
		t.Error("a scrape changed the page, or NaN is on it")
	}
}

func TestOptions(t *testing.T) {
	for _, bad := range []train.Options{
		{Namespace: "a-b"},
		{Labels: map[string]string{"rank": "1"}},
		{Labels: map[string]string{"le": "1"}},
		{Labels: map[string]string{"a b": "1"}},
		{Buckets: []float64{2, 1}},
	} {
		if _, err := train.NewMonitor(bad); err == nil {
			t.Errorf("%+v was taken", bad)
		}
	}
	m := newMonitor(t, train.Options{Path: "stats"})
	wantLines(t, m, `gputally_compute_forward_time_histogram_ms_bucket{le="0.1"} 0`, `gputally_compute_forward_time_histogram_ms_bucket{le="1000"} 0`)
	for path, want := range map[string]int{"/stats": 200, "/metrics": 404, "/stats/a": 404} {
		answer := httptest.NewRecorder()
		m.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		if answer.Code != want {
			t.Error(path, answer.Code)
		}
	}
}

func TestEfficiencyIsMeasured(t *testing.T) {
	for _, c := range []struct {
		late        time.Duration
		link, score float64
	}{{0, 0, 1}, {40 * time.Millisecond, 0, 0.25}, {0, 300, 0.5}} {
		m := newMonitor(t, train.Options{World: 4, LinkGBps: c.link})
		for i := range 40 {
			s := train.Sample{Rank: i % 4, Step: int64(i / 4)}
			s.Set(train.StepMS, 500)
			s.AddCollective(train.AllReduce, 1e9, 10*time.Millisecond+c.late*time.Duration(min(s.Rank, 1)), nil)
			m.Record(&s)
		}
		record := m.Communication()
		var back train.Communication
		text, _ := json.Marshal(record)
		if err := json.Unmarshal(text, &back); err != nil || !reflect.DeepEqual(back, record) || *record.EfficiencyScore != c.score || record.Degraded() != (c.score < 0.7) ||
			record.AllReduceOpsPerSec != 2 || c.late == 0 && !strings.Contains(string(text), `"avg_latency_us":10000,"comm_bandwidth_mbps":100000,"failed_ops_count":0`) {
			t.Errorf("%v: %s", c, text)
		}
		if next := m.Communication(); next.EfficiencyScore != nil || next.Degraded() {
			t.Error("an empty window has a score")
		}
	}
}

func TestBusBandwidthIsThatOfNCCLTests(t *testing.T) {
	kinds := map[string]train.Collective{"allreduce": train.AllReduce, "allgather": train.AllGather, "alltoall": train.AllToAll, "broadcast": train.Broadcast}
	for name, file := range publicdata.JSON[struct {
		Files map[string]struct{ Largest map[string]float64 }
	}](t, "nccl-tests", "expected.json").Files {
		row := file.Largest
		collective := strings.TrimSuffix(strings.TrimPrefix(name, "a100x8-"), ".txt")
		took := time.Duration(row["time_us"]) * time.Microsecond
		got := train.BusBandwidth(kinds[collective], int64(row["bytes"]), took, 8) / 1e9
		if math.Abs(got-row["busbw"]) > 0.011 {
			t.Error(name, got, row)
		}
	}
}

func TestAnomalies(t *testing.T) {
	m := newMonitor(t, train.Options{})
	for i, value := range []float64{9, 11, 9, 11, 9, 11, 9, 11, 9, 11, 12, 14} {
		s := train.Sample{Rank: 3, Step: int64(i)}
		s.Set(train.ForwardMS, value)
		m.Record(&s)
		if len(m.Anomalies()) != int(value)/14 {
			t.Fatal(value, m.Anomalies())
		}
	}
	if a := m.Anomalies()[0]; a.Rank != 3 || a.Metric != "forward_ms" || a.Deviations < 3 {
		t.Error(a)
	}
}

func TestSenderKeepsStepsWhileTheServerIsAway(t *testing.T) {
	m, away := newMonitor(t, train.Options{}), new(atomic.Bool)
	away.Store(true)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if away.Load() || r.Header.Get("Authorization") != "Bearer secret" {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			m.Receiver().ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	for rank, limit := range []int{0, 1000} {
		away.Store(true)
		sender := train.NewSender(train.SenderOptions{Server: server.URL, Token: "secret", Run: "r", Rank: rank, Period: time.Millisecond, MaxBytes: limit})
		for s := (train.Sample{}); s.Step < 100; s.Next() {
			s.Set(train.StepMS, 2)
			s.Set(train.ForwardMS, 1)
			sender.Send(&s)
		}
		for _, err := sender.Stats(); err == nil; _, err = sender.Stats() {
			time.Sleep(time.Millisecond)
		}
		away.Store(false)
		err := sender.Close(t.Context())
		latest, _ := m.Latest(rank)
		if dropped, _ := sender.Stats(); err != nil || (dropped == 0) != (limit == 0) || limit == 0 && latest.Step != 99 {
			t.Error(limit, dropped, latest.Step, err)
		}
		if rank == 0 {
			wantLines(t, m, "gputally_compute_forward_time_histogram_ms_count 100")
		}
	}
}

func TestSenderSaysWhatItsRankIsDoing(t *testing.T) {
	var last atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		last.Store(string(body))
	}))
	defer server.Close()
	for want, enter := range map[string]func(*train.Sender){
		`"phase":"checkpoint"`:                         func(s *train.Sender) { s.Enter("checkpoint") },
		`"collective_name":"allreduce","collective":1`: func(s *train.Sender) { s.EnterCollective(train.AllReduce) },
	} {
		sender := train.NewSender(train.SenderOptions{Server: server.URL, Run: "r", Period: time.Millisecond})
		enter(sender)
		for deadline := time.Now().Add(time.Minute); !strings.Contains(fmt.Sprint(last.Load()), want); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("no %s in %s", want, last.Load())
			}
		}
		if err := sender.Close(t.Context()); err != nil {
			t.Error(err)
		}
	}
}

// stalled is a network on which a post never ends.
type stalled chan struct{}

func (s stalled) RoundTrip(r *http.Request) (*http.Response, error) {
	s <- struct{}{}
	<-r.Context().Done()
	return nil, r.Context().Err()
}

// recorder returns a function that records a step, for a monitor and for a server.
func recorder(t testing.TB, options train.SenderOptions) func() {
	options.Run = "r"
	m, sender := newMonitor(t, train.Options{}), train.NewSender(options)
	t.Cleanup(func() { _ = sender.Close(t.Context()) }) // which has ended by then
	var s train.Sample
	return func() {
		s.Set(train.StepMS, 100)
		s.Set(train.ForwardMS, 30.25)
		s.SetCustom("loss", 0.5)
		s.AddCollective(train.AllReduce, 1<<20, time.Millisecond, nil)
		m.Record(&s)
		sender.Send(&s)
		s.Next()
	}
}

func TestRecordingNeitherAllocatesNorWaits(t *testing.T) {
	network := make(stalled, 10)
	record := recorder(t, train.SenderOptions{HTTP: &http.Client{Transport: network}})
	<-network
	if allocations := testing.AllocsPerRun(10_000, record); allocations != 0 {
		t.Error(allocations)
	}
}

func BenchmarkRecord(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	b.Cleanup(server.Close)
	record := recorder(b, train.SenderOptions{Server: server.URL, Period: 20 * time.Millisecond, MaxBytes: 1 << 30})
	b.ReportAllocs()
	for b.Loop() {
		record()
	}
}
