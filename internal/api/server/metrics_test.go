package server_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/lifecycle"
)

// fetch returns a page exactly as it is sent, uncompressed.
func fetch(t testing.TB, url string) string {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	request.Header.Set("Accept-Encoding", "identity")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// BenchmarkMetrics scrapes a server that has 10,000 running jobs. For comparison, it also scrapes a plain
// client_golang registry whose gauges already hold the same series.
func BenchmarkMetrics(b *testing.B) {
	url := apptest.Start(b)
	reportRunningJobs(b, url, 10_000)
	fetch(b, url+"/api/v1/queues") // This waits for the records to be read, which a scrape does not.
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(fetch(b, url+"/metrics")))
	if err != nil || len(families["pf_metric_job_time"].GetMetric()) != 70_000 {
		b.Fatal("the jobs are missing", err)
	}

	registry := prometheus.NewRegistry()
	for _, name := range []string{"pf_metric_job_time", "pf_metric_job_gpu_info", "gputally_job_gpus"} {
		var gauges *prometheus.GaugeVec
		for _, series := range families[name].GetMetric() {
			var names, values []string
			for _, label := range series.GetLabel() {
				names = append(names, label.GetName())
				values = append(values, label.GetValue())
			}
			if gauges == nil {
				gauges = prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name}, names)
				registry.MustRegister(gauges)
			}
			gauges.WithLabelValues(values...).Set(series.GetGauge().GetValue())
		}
	}
	peer := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer peer.Close()

	timeScrape := func(address string) time.Duration {
		began := time.Now()
		fetch(b, address+"/metrics")
		return time.Since(began)
	}
	var ours, peers time.Duration
	for b.Loop() {
		ours += timeScrape(url)
		peers += timeScrape(peer.URL)
	}
	b.ReportMetric(float64(ours.Milliseconds())/float64(b.N), "ms")
	b.ReportMetric(float64(peers.Milliseconds())/float64(b.N), "peer-ms")
	b.ReportMetric(float64(ours)/float64(peers), "ratio")
}

func reportRunningJobs(b *testing.B, url string, count int) {
	var reports []lifecycle.Report
	for i := range count {
		for point := lifecycle.T1; point <= lifecycle.T7; point++ {
			reports = append(reports, lifecycle.Report{
				Job:        fmt.Sprint("job-", i),
				Point:      point,
				Time:       time.Now().Add(time.Duration(point-60) * time.Minute),
				GPUs:       2,
				GPUIndexes: []int{0, 1},
				Account:    fmt.Sprint("team", i%200),
				User:       fmt.Sprint("user", i%2000),
				Queue:      fmt.Sprint("queue", i%20),
				Nodes:      []string{fmt.Sprint("n", i%2500)},
			})
		}
	}
	client := &lifecycle.Client{Server: url}
	if err := client.Send(b.Context(), reports...); err != nil {
		b.Fatal(err)
	}
}
