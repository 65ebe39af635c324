//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	neturl "net/url"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestForwardingSurvivesRestartsOfBothEnds(t *testing.T) {
	dir, victoria, influx := t.TempDir(), "127.0.0.1:"+freePort(t), "127.0.0.1:"+freePort(t)
	influxConfig := writeFile(t, dir, "influxdb.conf", fmt.Sprintf(`reporting-enabled = false
bind-address = "127.0.0.1:%s"
[meta]
dir = "%s/meta"
[data]
dir = "%[2]s/data"
wal-dir = "%[2]s/wal"
[http]
bind-address = "%s"
`, freePort(t), dir, influx))
	startTargets := func() []*exec.Cmd {
		targets := []*exec.Cmd{
			start(t, io.Discard, "victoria-metrics", "-httpListenAddr", victoria, "-storageDataPath", dir+"/victoria"),
			start(t, io.Discard, "influxd", "-config", influxConfig),
		}
		waitForAnswer(t, "http://"+victoria+"/health", "")
		waitForAnswer(t, "http://"+influx+"/ping", "")
		return targets
	}
	config := writeFile(t, dir, "gputally.yaml", fmt.Sprintf(`data: tally
forward:
  - {type: victoriametrics, url: "http://%s", tables: [tf_gpu_usage, notes]}
  - {type: influx, url: "http://%s/write?db=gpus"}
`, victoria, influx))
	server, url := serve(t, "--config", config)
	began, round := time.Now().Add(-time.Hour).Truncate(time.Second), 0
	send := func() {
		var lines strings.Builder
		for gpu := range 1000 {
			fmt.Fprintf(&lines, "tf_gpu_usage,node=a\\ b,uuid=%d temperature=0.5,memory_bytes=%du %d\n", gpu, gpu, began.UnixMilli()+int64(round))
		}
		write(t, url, lines.String()+fmt.Sprintf("notes text=\"a \\\"b\\\"\",n=1 %d\nprivate v=1", began.UnixMilli()))
		round++
	}
	drain := func() {
		waitForAnswer(t, url+"/metrics", `gputally_forward_queued_rows{target="influx"} 0`+"\n"+`gputally_forward_queued_rows{target="victoriametrics"} 0`)
	}

	targets := startTargets()
	send() // before its database exists
	if status, answer := request(t, "http://"+influx+"/query?q=CREATE+DATABASE+gpus", " "); status != http.StatusOK {
		t.Fatal(status, answer)
	}
	drain()
	for _, target := range targets {
		stop(t, target)
	}
	send()
	check(t, server.Process.Kill())
	_ = server.Wait()
	_, url = serve(t, "--config", config)
	send()
	startTargets()
	send()
	drain()

	waitForAnswer(t, "http://"+influx+"/query?db=gpus&q="+neturl.QueryEscape(
		`SELECT count(temperature), sum(temperature), sum(memory_bytes) FROM tf_gpu_usage WHERE node = 'a b'`), ",4000,2000,1998000]]")
	waitForAnswer(t, "http://"+influx+"/query?db=gpus&q=SELECT+text+FROM+notes", `"a \"b\""`)
	request(t, "http://"+victoria+"/internal/force_flush", "")
	for query, want := range map[string]string{
		`sum(count_over_time(tf_gpu_usage_temperature{node="a b"}[2h]))`: "4000", "sum(sum_over_time(tf_gpu_usage_memory_bytes[2h]))": "1998000",
		`count(last_over_time({__name__=~"notes.*|private.*"}[2h]))`: "1",
	} {
		waitForAnswer(t, "http://"+victoria+"/api/v1/query?nocache=1&query="+neturl.QueryEscape(query), `,"`+want+`"]`)
	}
}
