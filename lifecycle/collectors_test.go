package lifecycle_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/lifecycle"
)

// scrape returns the series, having checked that Prometheus's parser takes them.
func scrape(t *testing.T, sources lifecycle.Sources) (series string) {
	t.Helper()
	page := httptest.NewRecorder()
	lifecycle.Handler(sources).ServeHTTP(page, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	for line := range strings.Lines(page.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			series += line
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	if _, err := parser.TextToMetricFamilies(page.Body); err != nil || page.Code != http.StatusOK {
		t.Fatal(page.Code, err)
	}
	return series
}

func TestFamilies(t *testing.T) {
	m := lifecycle.NewManager(lifecycle.Options{Now: func() time.Time { return at(5) }})
	m.Record("a", lifecycle.T5, at(0), lifecycle.Labels{lifecycle.QueueID: "q1", lifecycle.QueueName: "research", lifecycle.UserName: "u1"})
	m.Record("a", lifecycle.T6, at(2), nil)
	m.Record("done", lifecycle.T7, at(0), nil)
	m.Record("done", lifecycle.T8, at(1), lifecycle.Labels{lifecycle.FinishedStatus: "failed"})
	m.Record("vanished", lifecycle.T7, at(0), nil)
	got := scrape(t, lifecycle.Sources{
		Manager: m,
		Jobs: func() []lifecycle.Job {
			return []lifecycle.Job{{ID: "a", Annotations: map[string]string{"BAIDU_COM_GPU_IDX": "3, 1,3,x,-1"}}, {ID: "b", GPUIndexes: []int{7}}}
		},
		Queues: func() []lifecycle.Queue {
			q := lifecycle.Queue{
				Name:   "research",
				Min:    map[string]float64{"cpu": 1},
				Max:    map[string]float64{"cpu": 4},
				Scalar: map[string]float64{"nvidia.com/gpu": 8},
			}
			return []lifecycle.Queue{q, q}
		},
	})
	if want := `pf_metric_job_gpu_info{id="1",jobID="a"} 1
pf_metric_job_gpu_info{id="3",jobID="a"} 1
pf_metric_job_gpu_info{id="7",jobID="b"} 1
pf_metric_job_time{finishedStatus="",jobID="a",queueID="q1",queueName="research",status="5-Pending",userName="u1"} 2e+06
pf_metric_job_time{finishedStatus="",jobID="a",queueID="q1",queueName="research",status="6-Creating",userName="u1"} 3e+06
pf_metric_job_time{finishedStatus="failed",jobID="done",queueID="",queueName="",status="7-Running",userName=""} 1e+06
pf_metric_queue_info{queueName="research",resource="cpu",type="maxResource"} 4
pf_metric_queue_info{queueName="research",resource="cpu",type="minResource"} 1
pf_metric_queue_info{queueName="research",resource="nvidia.com/gpu",type="scalarResource"} 8
`; got != want {
		t.Error(got)
	}
}

// Scenario I4.
func TestAnOddNameSpoilsNothing(t *testing.T) {
	m := lifecycle.NewManager(lifecycle.Options{})
	m.Record("a\"b\nc\xe2\x82", lifecycle.T1, noon, nil)
	for i := range 100 {
		m.Record(strconv.Itoa(i), lifecycle.T1, noon, nil)
	}
	if n := strings.Count(scrape(t, lifecycle.Sources{Manager: m}), "\n"); n != 101 {
		t.Error(n)
	}
}

func TestASlowPrometheusCostsOnlyItsOwnSeries(t *testing.T) {
	release := make(chan struct{})
	slow := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-release }))
	defer slow.Close()
	defer close(release)
	got := scrape(t, lifecycle.Sources{
		Pods: &lifecycle.PodLookup{Prometheus: slow.URL, Timeout: 20 * time.Millisecond},
		Jobs: func() []lifecycle.Job { return []lifecycle.Job{{ID: "a", Pod: "a"}, {ID: "b", GPUIndexes: []int{0}}} },
	})
	if got != `pf_metric_job_gpu_info{id="0",jobID="b"} 1`+"\n" {
		t.Error(got)
	}
}

func TestServe(t *testing.T) {
	taken, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := taken.Addr().String()
	if lifecycle.Serve(t.Context(), address, lifecycle.Sources{}) == nil || taken.Close() != nil {
		t.Error("a port that is taken is no error")
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	m, served := lifecycle.NewManager(lifecycle.Options{}), make(chan error)
	m.Record("a", lifecycle.T1, noon, nil)
	go func() { served <- lifecycle.Serve(ctx, address, lifecycle.Sources{Manager: m}) }()
	for try := 0; !strings.Contains(get(t, fmt.Sprintf("http://%s/metrics", address)), `jobID="a"`); try++ {
		time.Sleep(20 * time.Millisecond)
		if try == 1000 {
			t.Fatal("nothing is served")
		}
	}
	stop()
	if err := <-served; err != nil {
		t.Error(err)
	}
}
