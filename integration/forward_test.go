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

// influxConfig takes the address for InfluxDB's backups, its folder, and the address of its HTTP API.
const influxConfig = `reporting-enabled = false
bind-address = "%[1]s"
[meta]
dir = "%[2]s/meta"
[data]
dir = "%[2]s/data"
wal-dir = "%[2]s/wal"
[http]
bind-address = "%[3]s"
`

// forwardingConfig takes the addresses of VictoriaMetrics and InfluxDB.
const forwardingConfig = `data: tally
forward:
  - {type: victoriametrics, url: "http://%s", tables: [tf_gpu_usage, notes]}
  - {type: influx, url: "http://%s/write?db=gpus"}
`

// forwardedRows returns a sample for each of 1,000 GPUs, a row with a text field, and a row of a table that is not
// forwarded to VictoriaMetrics. Each round's samples are one millisecond after those of the round before.
func forwardedRows(began time.Time, round int) string {
	var lines strings.Builder
	for gpu := range 1000 {
		fmt.Fprintf(&lines, `tf_gpu_usage,node=a\ b,uuid=%d temperature=0.5,memory_bytes=%du %d`+"\n",
			gpu, gpu, began.UnixMilli()+int64(round))
	}
	fmt.Fprintf(&lines, `notes text="a \"b\"",n=1 %d`+"\n", began.UnixMilli())
	lines.WriteString("private v=1")
	return lines.String()
}

func TestForwardingSurvivesRestartsOfBothEnds(t *testing.T) {
	dir := t.TempDir()
	victoria := freeAddress(t)
	influx := freeAddress(t)
	influxConfigFile := writeFile(t, dir, "influxdb.conf", fmt.Sprintf(influxConfig, freeAddress(t), dir, influx))
	startTargets := func() []*exec.Cmd {
		targets := []*exec.Cmd{
			start(t, io.Discard, "victoria-metrics", "-httpListenAddr", victoria, "-storageDataPath", dir+"/victoria"),
			start(t, io.Discard, "influxd", "-config", influxConfigFile),
		}
		waitForAnswer(t, "http://"+victoria+"/health", "")
		waitForAnswer(t, "http://"+influx+"/ping", "")
		return targets
	}
	config := writeFile(t, dir, "gputally.yaml", fmt.Sprintf(forwardingConfig, victoria, influx))
	server, url := serve(t, "--config", config)
	began := time.Now().Add(-time.Hour).Truncate(time.Second)
	const emptyQueues = `gputally_forward_queued_rows{target="influx"} 0` + "\n" +
		`gputally_forward_queued_rows{target="victoriametrics"} 0`

	// The first rows are sent before InfluxDB has their database.
	targets := startTargets()
	write(t, url, forwardedRows(began, 0))
	status, answer := request(t, "http://"+influx+"/query?q=CREATE+DATABASE+gpus", " ")
	if status != http.StatusOK {
		t.Fatal(status, answer)
	}
	waitForAnswer(t, url+"/metrics", emptyQueues)

	// While the targets are down, the server crashes with rows in its queues.
	for _, target := range targets {
		stop(t, target)
	}
	write(t, url, forwardedRows(began, 1))
	kill(t, server)
	_, url = serve(t, "--config", config)
	write(t, url, forwardedRows(began, 2))
	startTargets()
	write(t, url, forwardedRows(began, 3))
	waitForAnswer(t, url+"/metrics", emptyQueues)

	checkForwardedToInflux(t, influx)
	checkForwardedToVictoria(t, victoria)
}

func checkForwardedToInflux(t *testing.T, address string) {
	queryURL := func(query string) string {
		return "http://" + address + "/query?db=gpus&q=" + neturl.QueryEscape(query)
	}
	const sums = `SELECT count(temperature), sum(temperature), sum(memory_bytes) FROM tf_gpu_usage WHERE node = 'a b'`
	waitForAnswer(t, queryURL(sums), ",4000,2000,1998000]]")
	waitForAnswer(t, queryURL("SELECT text FROM notes"), `"a \"b\""`)
}

func checkForwardedToVictoria(t *testing.T, address string) {
	request(t, "http://"+address+"/internal/force_flush", "")
	for query, want := range map[string]string{
		`sum(count_over_time(tf_gpu_usage_temperature{node="a b"}[2h]))`: "4000",
		`sum(sum_over_time(tf_gpu_usage_memory_bytes[2h]))`:              "1998000",
		`count(last_over_time({__name__=~"notes.*|private.*"}[2h]))`:     "1",
	} {
		waitForAnswer(t, "http://"+address+"/api/v1/query?nocache=1&query="+neturl.QueryEscape(query), `,"`+want+`"]`)
	}
}
