//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/url"
	"strconv"
	"testing"

	"github.com/gputally/gputally/train"
)

func TestPrometheusScrapesTheTrainingExporter(t *testing.T) {
	t.Parallel()
	port, _ := strconv.Atoi(freePort(t))
	monitor, err := train.NewMonitor(train.Options{Host: "127.0.0.1", Port: port, Namespace: "test"})
	check(t, err)
	go func() { _ = monitor.Serve(t.Context()) }() // Prometheus shows whether it serves
	for rank := range 4 {
		sample := train.Sample{Rank: rank}
		sample.Set(train.ForwardMS, 10.5*float64(rank+1))
		sample.Set(train.GPUMemoryUsedMB, 512)
		monitor.Record(&sample)
	}
	waitForAnswer(t, fmt.Sprint("http://127.0.0.1:", port, "/metrics"), "")
	wantText(t, metricsOf(t, fmt.Sprint("http://127.0.0.1:", port)), `test_compute_forward_time_ms{rank="0"} 10.5`+"\n", `test_memory_gpu_used_mb{rank="0"} 512`+"\n")

	dir, address := t.TempDir(), "127.0.0.1:"+freePort(t)
	start(t, io.Discard, "prometheus", "--web.listen-address", address, "--storage.tsdb.path", dir+"/data", "--config.file",
		writeFile(t, dir, "prometheus.yml", fmt.Sprintf(`{global: {scrape_interval: 1s}, scrape_configs: [{job_name: train, static_configs: [{targets: ["127.0.0.1:%d"]}]}]}`, port)))
	for query, want := range map[string]string{
		`test_compute_forward_time_ms{rank="0"}`: "10.5", "sum(test_memory_gpu_used_mb)": "2048",
		"histogram_quantile(0.5, test_compute_forward_time_histogram_ms_bucket)": "25",
		// The histogram counts steps, however often it is scraped.
		"test_compute_forward_time_histogram_ms_count and on() count_over_time(up[1m]) > 2": "4",
	} {
		waitForAnswer(t, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query), `,"`+want+`"]`)
	}
}
