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
	port, err := strconv.Atoi(freePort(t))
	check(t, err)
	monitor, err := train.NewMonitor(train.Options{Host: "127.0.0.1", Port: port, Namespace: "test"})
	check(t, err)
	go func() { _ = monitor.Serve(t.Context()) }() // If it does not serve, the scrapes below fail.
	for rank := range 4 {
		sample := train.Sample{Rank: rank}
		sample.Set(train.ForwardMS, 10.5*float64(rank+1))
		sample.Set(train.GPUMemoryUsedMB, 512)
		monitor.Record(&sample)
	}

	exporter := fmt.Sprintf("127.0.0.1:%d", port)
	waitForAnswer(t, "http://"+exporter+"/metrics", "")
	wantText(t, metricsOf(t, "http://"+exporter),
		`test_compute_forward_time_ms{rank="0"} 10.5`+"\n",
		`test_memory_gpu_used_mb{rank="0"} 512`+"\n",
	)

	dir := t.TempDir()
	prometheus := "127.0.0.1:" + freePort(t)
	config := writeFile(t, dir, "prometheus.yml", fmt.Sprintf(`
global: {scrape_interval: 1s}
scrape_configs: [{job_name: train, static_configs: [{targets: [%q]}]}]
`, exporter))
	start(t, io.Discard, "prometheus",
		"--web.listen-address", prometheus, "--storage.tsdb.path", dir+"/data", "--config.file", config)
	for _, c := range []struct{ query, want string }{
		{query: `test_compute_forward_time_ms{rank="0"}`, want: "10.5"},
		{query: "sum(test_memory_gpu_used_mb)", want: "2048"},
		{query: "histogram_quantile(0.5, test_compute_forward_time_histogram_ms_bucket)", want: "25"},
		// The histogram counts steps and not scrapes, so it still has four after three scrapes or more.
		{query: "test_compute_forward_time_histogram_ms_count and on() count_over_time(up[1m]) > 2", want: "4"},
	} {
		// Prometheus spells a value as [time,"value"].
		waitForAnswer(t, "http://"+prometheus+"/api/v1/query?query="+url.QueryEscape(c.query), `,"`+c.want+`"]`)
	}
}
