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

// BenchmarkMetrics scrapes 10,000 running jobs. The peer is client_golang, with gauges that
// were set beforehand to the series of those jobs.
func BenchmarkMetrics(b *testing.B) {
	url := apptest.Start(b)
	var reports []lifecycle.Report
	for i := range 10_000 {
		for point := lifecycle.T1; point <= lifecycle.T7; point++ {
			reports = append(reports, lifecycle.Report{
				Job: fmt.Sprint("job-", i), Point: point, Time: time.Now().Add(time.Duration(point-60) * time.Minute), GPUs: 2, GPUIndexes: []int{0, 1},
				Account: fmt.Sprint("team", i%200), User: fmt.Sprint("user", i%2000), Queue: fmt.Sprint("queue", i%20), Nodes: []string{fmt.Sprint("n", i%2500)},
			})
		}
	}
	if err := (&lifecycle.Client{Server: url}).Send(b.Context(), reports...); err != nil {
		b.Fatal(err)
	}
	fetch(b, url+"/api/v1/queues") // a scrape does not wait for the records
	parser, registry := expfmt.NewTextParser(model.UTF8Validation), prometheus.NewRegistry()
	families, err := parser.TextToMetricFamilies(strings.NewReader(fetch(b, url+"/metrics")))
	if err != nil || len(families["pf_metric_job_time"].GetMetric()) != 70_000 {
		b.Fatal("the jobs are missing", err)
	}
	for _, name := range []string{"pf_metric_job_time", "pf_metric_job_gpu_info", "gputally_job_gpus"} {
		var gauges *prometheus.GaugeVec
		for _, series := range families[name].GetMetric() {
			var names, values []string
			for _, label := range series.GetLabel() {
				names, values = append(names, label.GetName()), append(values, label.GetValue())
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
	var took [2]time.Duration
	for b.Loop() {
		for i, at := range []string{url, peer.URL} {
			began := time.Now()
			fetch(b, at+"/metrics")
			took[i] += time.Since(began)
		}
	}
	b.ReportMetric(float64(took[0].Milliseconds())/float64(b.N), "ms")
	b.ReportMetric(float64(took[1].Milliseconds())/float64(b.N), "peer-ms")
	b.ReportMetric(float64(took[0])/float64(took[1]), "ratio")
}
