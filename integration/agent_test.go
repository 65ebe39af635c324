//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	neturl "net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
)

func waitForRows(t *testing.T, url, sql, want string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("%s\n got %.1000s", sql, rowsOf(t, url, sql))
		}
	}()
	eventually(t, want, func() bool { return rowsOf(t, url, sql) == want })
}

func waitForFaults(t *testing.T, url string, want ...string) {
	t.Helper()
	var got []string
	defer func() {
		if t.Failed() {
			t.Logf("the faults: %q", got)
		}
	}()
	eventually(t, strings.Join(want, "; "), func() bool {
		var list activity.FaultList
		check(t, json.Unmarshal([]byte(output(t, "", binary, "faults", "--server", url, "--tz", "UTC", "--format", "json")), &list))
		got = nil
		for _, f := range list.Faults {
			got = append(got, fmt.Sprintf("%s %s%s open=%t %v", f.Name(), f.UUID, f.Port, f.End == nil, f.Holders))
		}
		return strings.Join(got, "; ") == strings.Join(want, "; ")
	})
}

func TestNVMLToStatement(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.serveKubelet(map[string]string{"train-0": "GPU-b::0", "eval-0": "GPU-b::3", "small": "MIG-a", "asleep": "nvidia1/vgpu0"})
	_, url := serve(t, "--data", t.TempDir(), "--rate", "3600")
	a := m.agent("--server", url)
	waitForRows(t, url, "SELECT uuid, utilization_percent, holders FROM gpu_readings WHERE ts = (SELECT max(ts) FROM gpu_readings) ORDER BY 1",
		`[["GPU-a",97,"user root"],["GPU-b",96,"vision/eval-0,vision/train-0"],["GPU-c",null,null],["GPU-d",null,"container cccccccccccc of root"],`+
			`["GPU-e",93,"user root"],["GPU-f",92,"unidentified"],["GPU-g",91,null],["GPU-h",0,"vision/asleep"]]`)
	waitForRows(t, url, `SELECT node, model, memory_used_bytes, temperature_celsius, memory_temperature_celsius, power_watts, power_limit_watts, sm_clock_mhz, throttle_reasons,
		pcie_tx_bytes_per_second, nvlink_rx_bytes, ecc_corrected_errors, remapped_rows_correctable, sm_active_percent, tensor_active_percent FROM gpu_readings WHERE uuid = 'GPU-a' ORDER BY ts DESC LIMIT 1`,
		`[["gpu17","Simulated H100",21474836480,40,55,312.5,700,1980,"sw_power_cap,hw_thermal_slowdown",4096000,4398046511104,3,1,12.5,15.5]]`)
	wantRows(t, url, "SELECT count(power_watts), count(*) > 0 FROM gpu_readings WHERE uuid = 'GPU-d'", "[[0,true]]")
	wantRows(t, url, "SELECT instance, profile, max(engine_active_percent), max(holders) FROM gpu_instance_readings GROUP BY ALL ORDER BY 1",
		`[["1","3g.40gb",11.5,"vision/small"],["2","3g.40gb",11.5,"job 42 of root"]]`)
	wantRows(t, url, "SELECT worker, max(compute_percentage), max(memory_bytes) FROM tf_worker_usage WHERE uuid = 'GPU-b' GROUP BY 1 ORDER BY 1",
		`[["eval-0",null,6442450944],["train-0",60,5368709120]]`)
	wantRows(t, url, "SELECT DISTINCT compute_percentage, memory_percentage, tx FROM tf_gpu_usage WHERE uuid = 'GPU-a'", "[[97,25,4000]]")
	waitForRows(t, url, "SELECT DISTINCT adapter, up, tx_bytes FROM network_ports", `[["mlx5_0",true,1000]]`)
	waitForRows(t, url, "SELECT max(abs(clock_skew_seconds)) < 2 FROM agent_status", "[[true]]")

	_, page := request(t, a.metrics, "")
	output(t, page, "promtool", "check", "metrics")
	for _, want := range []string{`gputally_gpu_utilization_ratio{uuid="GPU-a"} 0.97`, `pod="train-0",pod_uid="` + podUID + `1"`, `gputally_agent_source_up{source="kubelet"} 1`} {
		if !strings.Contains(page, want) {
			t.Errorf("no %s in:\n%s", want, page)
		}
	}
	if top := output(t, "", binary, "top", "--server", url); !strings.Contains(top, "28,800.00 USD an hour") {
		t.Error(top)
	}

	// One second, on a machine that no scheduler names, at a dollar for each GPU-second.
	var first [][]time.Time
	check(t, json.Unmarshal([]byte(rowsOf(t, url, "SELECT max(ts) FROM gpu_readings")), &first))
	from, to := first[0][0].Format(time.RFC3339Nano), first[0][0].Add(time.Second).Format(time.RFC3339Nano)
	waitForRows(t, url, "SELECT max(ts) > '"+to+"' FROM gpu_readings", "[[true]]")
	s := statement(t, "--server", url, "--from", from, "--to", to)
	var got []string
	for _, line := range s.Lines {
		account, _ := json.Marshal(line.Key["account"])
		got = append(got, fmt.Sprintf("%s %s %s", account, line.GPUSeconds, *line.Cost))
	}
	if fmt.Sprint(got) != `["root" 3.428571 3.43 "vision" 2.428571 2.43 null 1 1.00]` || *s.Total.Split.Capacity != "8" || *s.Total.Split.Unallocated != "1.142858" {
		t.Errorf("%v, of %s with %s unallocated", got, *s.Total.Split.Capacity, *s.Total.Split.Unallocated)
	}
}

// Scenarios D4 and D6.
func TestFaultsHaveAStartAndAnEnd(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	_, url := serve(t, "--data", t.TempDir())
	a := m.agent("--server", url)
	waitForAnswer(t, a.metrics, `gputally_gpu_lost{uuid="GPU-h"} 0`)
	m.put("state", "x")
	m.logKernel("4,2,2000,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=1000, name=python, Ch 00000008\n")
	const xid, link = "Xid 31 GPU-a open=false [user root]", "Link down mlx5_0/1 open="
	waitForFaults(t, url, xid)

	m.logKernel(`4,3,3000,-;NVRM: The NVIDIA GPU 0000:42:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.` + "\n")
	m.put("state", "l")
	waitForFaults(t, url, "Lost GPU GPU-h open=true []", xid)
	m.put("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n")
	waitForFaults(t, url, link+"true []", "Lost GPU GPU-h open=true []", xid)

	check(t, a.Process.Kill())
	_ = a.Wait()
	a = m.agent("--server", url)
	waitForAnswer(t, a.metrics, `gputally_gpu_lost{uuid="GPU-h"} 1`)
	since := time.Now().UTC()
	from, to := since.Format(time.RFC3339Nano), since.Add(time.Second).Format(time.RFC3339Nano)
	waitForRows(t, url, "SELECT count(*), count(lost) FROM gpu_readings WHERE ts > '"+to+"' AND ts = (SELECT max(ts) FROM gpu_readings)", "[[8,1]]")
	if split := statement(t, "--server", url, "--from", from, "--to", to).Total.Split; *split.Capacity != "8" || *split.Unavailable != "1" {
		t.Errorf("%s GPUs, %s unavailable", *split.Capacity, *split.Unavailable)
	}

	m.put("state", "")
	m.put("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n")
	waitForFaults(t, url, link+"false []", "Lost GPU GPU-h open=false []", xid)
}

// Scenario D5.
func TestHungDriverIsReportedAndStopsNothingElse(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	_, url := serve(t, "--data", t.TempDir())
	a := m.agent("--server", url)
	waitForAnswer(t, a.metrics, "gputally_gpu_utilization_ratio")
	m.put("state", "h")
	waitForAnswer(t, a.metrics, `gputally_agent_source_up{source="nvml"} 0`)
	if _, page := request(t, a.metrics, ""); strings.Contains(page, "gputally_gpu_") {
		t.Error("old readings are still served:", page)
	}
	m.put("sys/class/infiniband/mlx5_0/ports/1/counters/port_xmit_data", "500\n")
	waitForRows(t, url, "SELECT max(tx_bytes) FROM network_ports", "[[2000]]")
	waitForAnswer(t, url+"/api/v1/gpus", `"trouble":"nvml: it has not answered in 2s"`)
	m.put("state", "")
	waitForRows(t, url, "SELECT max(gap) > 2000 FROM (SELECT epoch_ms(ts - lag(ts) OVER (ORDER BY ts)) gap FROM gpu_readings)", "[[true]]")

	var summary activity.Summary
	check(t, json.Unmarshal([]byte(output(t, "", binary, "activity", "--server", url, "--tz", "UTC", "--by", "gpu,holder", "--format", "json")), &summary))
	line := summary.Lines[0]
	if unknown, _ := strconv.ParseFloat(line.Unknown, 64); *line.Key["holder"] != "user root" || unknown < 1.5 || line.Idle != "0" || *line.Utilization != 97 {
		t.Errorf("%+v", line)
	}
	waitForFaults(t, url)
}

// The fake's energy counter numbers each process's reads, so a lost sample is a hole in it.
var energy = regexp.MustCompile(`energy_joules_total{uuid="GPU-a"} (\S+)`)

func TestAgentLosesNothingToOutagesAndKills(t *testing.T) {
	t.Parallel()
	m, random := newMachine(t), rand.New(rand.NewPCG(4, 4))
	args := []string{"--data", t.TempDir(), "--listen", "127.0.0.1:" + freePort(t)}
	server, url := serve(t, args...)
	const rounds = 12
	var served int
	var faults []string
	for round := range rounds {
		switch round % 4 {
		case 1:
			check(t, server.Process.Kill())
			_ = server.Wait()
		case 3:
			server, _ = serve(t, args...)
		}
		m.logKernel(fmt.Sprintf("4,%d,0,-;NVRM: Xid (PCI:0000:99:00): %d, odd\n", round+2, 900+round))
		faults = append([]string{fmt.Sprintf("Xid %d  open=false []", 900+round)}, faults...)
		a := m.agent("--server", url)
		waitForAnswer(t, a.metrics, fmt.Sprintf(`fault="Xid %d"`, 900+round))
		time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond)
		_, page := request(t, a.metrics, "")
		check(t, a.Process.Kill())
		_ = a.Wait()
		if match := energy.FindStringSubmatch(page); match != nil {
			joules, _ := strconv.ParseFloat(match[1], 64)
			served += int(joules/312.5) - 1 // the last may not have reached the spool
		}
	}
	m.put("state", "h")
	m.agent("--server", url)
	waitForFaults(t, url, faults...)
	waitForRows(t, url, fmt.Sprintf(`SELECT count(*) >= %d, count(*) FILTER (read != 1 AND read != before + 1) FROM
		(SELECT energy_joules / 312.5 AS read, lag(energy_joules / 312.5, 1, 0) OVER (ORDER BY ts) AS before FROM gpu_readings WHERE uuid = 'GPU-a')`, max(served, rounds)), "[[true,0]]")
	if _, events := request(t, url+"/api/v1/events", ""); strings.Count(events, `"kind":"fault"`) != rounds {
		t.Error(events)
	}
}

func TestFullSpoolDropsOldSamplesAndNoEvents(t *testing.T) {
	t.Parallel()
	m, address := newMachine(t), "127.0.0.1:"+freePort(t)
	m.logKernel("4,2,0,-;NVRM: Xid (PCI:0000:99:00): 13, Graphics Exception\n")
	a := m.agent("--server", address, "--spool-size", "64KiB")
	eventually(t, "the warning", func() bool { return a.said("its oldest rows are being dropped") })
	eventually(t, "more to be dropped", func() bool {
		_, page := request(t, a.metrics, "")
		return regexp.MustCompile(`outcome="dropped"} \d{3}`).MatchString(page)
	})
	_, url := serve(t, "--data", t.TempDir(), "--listen", address)
	waitForFaults(t, url, "Xid 13  open=false []")
	waitForRows(t, url, "SELECT max(dropped_rows) >= 100 FROM agent_status", "[[true]]")
	if top := output(t, "", binary, "top", "--server", url); !strings.Contains(top, "gpu17: its agent had no room for") {
		t.Error(top)
	}
}

func TestSkewIsShownAndAStopSendsAll(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	_, url := serve(t, "--data", t.TempDir())
	target, err := neturl.Parse(url)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = func(r *http.Response) error {
		r.Header.Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
		return nil
	}
	slow := httptest.NewServer(proxy)
	defer slow.Close()
	a := m.agent("--server", slow.URL)
	eventually(t, "top to show it", func() bool {
		return regexp.MustCompile(`gpu17: its clock is 3[56]\d\d s ahead`).MatchString(output(t, "", binary, "top", "--server", url))
	})
	if report, err := exec.CommandContext(t.Context(), "env", m.command("doctor", "--server", slow.URL)...).Output(); !regexp.MustCompile(`problem +clock +\+3[56]\d\d s`).Match(report) {
		t.Errorf("%v\n%s", err, report)
	}
	var last []string
	eventually(t, "a reading", func() bool {
		_, page := request(t, a.metrics, "")
		last = energy.FindStringSubmatch(page)
		return last != nil
	})
	stop(t, a.Cmd)
	wantRows(t, url, "SELECT max(energy_joules) >= "+last[1]+" FROM gpu_readings", "[[true]]")
}

func TestShorterRetentionAtStartKeepsTheActivity(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	server, url := serve(t, "--data", data)
	write(t, url, fmt.Sprint("gpu_readings,node=n,uuid=a period_seconds=300,utilization_percent=9 ", time.Now().Add(-48*time.Hour).UnixMilli()))
	check(t, server.Process.Kill())
	_ = server.Wait()
	_, url = serve(t, "--data", data, "--config", writeFile(t, t.TempDir(), "config.yaml", "retention: 1h\nidle: {below_percent: 10, after: 15m}"))
	wantRows(t, url, "SELECT count(*) FROM gpu_readings", "[[0]]")
	waitForAnswer(t, url+"/api/v1/activity", `"idle":"900"`)
}

func TestAgentWaitsForADriver(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	library := "/libnvidia-ml.so.1"
	check(t, os.Rename(m.lib+library, m.lib+"/later"))
	a := m.agent("--dcgm-names")
	eventually(t, "the reason", func() bool { return a.said("libnvidia-ml.so.1 is not there") })
	waitForAnswer(t, a.metrics, `gputally_agent_source_up{source="nvml"} 0`)
	check(t, os.Rename(m.lib+"/later", m.lib+library))
	waitForAnswer(t, a.metrics, `DCGM_FI_PROF_GR_ENGINE_ACTIVE{GPU_I_ID="1",GPU_I_PROFILE="3g.40gb",Hostname="gpu17",UUID="GPU-c"`)

	// Its page is one that another agent can take for dcgm-exporter's.
	top := output(t, "", binary, "top", "--local", "--dcgm-exporter", a.metrics, "--host-root", t.TempDir())
	if !regexp.MustCompile(`(?m)^\S+ +0 +Simulated H100 +active +97% +20/80 +40 +312 `).MatchString(top) {
		t.Error(top)
	}
}

func TestServeWatchesItsOwnGPUs(t *testing.T) {
	t.Parallel()
	m, address := newMachine(t), "127.0.0.1:"+freePort(t)
	server := start(t, io.Discard, "env", m.command("serve", "--data", t.TempDir(), "--listen", address, "--period", "100ms")...)
	url := "http://" + address
	waitForAnswer(t, url+"/api/v1/statement", `"account": "root"`)
	m.put("state", "l")
	waitForFaults(t, url, "Lost GPU GPU-h open=true []")

	// Process 1005 has no owner that can be looked up.
	report, err := exec.CommandContext(t.Context(), "env", m.command("doctor", "--server", url)...).Output()
	for _, want := range []string{`ok +gpus +7 GPUs on node gpu17`, `problem +nvml +GPU 7 does not answer`, `problem +processes`, `ok +server`, `ok +clock`, `absent +kubelet.*\n +On a Kubernetes node`} {
		if !regexp.MustCompile(want).Match(report) || err == nil {
			t.Errorf("no %s in (%v):\n%s", want, err, report)
		}
	}
	stop(t, server)
}

func TestTopOnATerminal(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	screen := new(runningAgent)
	top := exec.CommandContext(t.Context(), "script", "--quiet", "--return", "--command", "stty rows 10 cols 120; env "+strings.Join(m.command("top", "--local", "--period", "100ms"), " "), "/dev/null")
	keys, err := top.StdinPipe()
	top.Stdout = screen
	check(t, err)
	check(t, top.Start())
	for _, step := range [][2]string{{"", "1-5 of 10, by node"}, {"\x1b[B", "2-6 of 10"}, {" ", "6-10 of 10"}, {"s", "1-5 of 10, by idle"}, {"q", "\x1b[?1049l"}} {
		_, err := io.WriteString(keys, step[0])
		check(t, err)
		eventually(t, step[1], func() bool { return screen.said(step[1]) })
	}
	check(t, top.Wait())
}

func TestAnAgentNeedsNoMoreThanItsNodesToken(t *testing.T) {
	t.Parallel()
	m, dir := newMachine(t), t.TempDir()
	admin := writeFile(t, dir, "admin.token", "first")
	_, url := serve(t, "--no-agent", "--data", t.TempDir(), "--token-file", admin)
	asAdmin := func(args ...string) string {
		said, _ := exec.CommandContext(t.Context(), binary, append(args, "--server", url, "--token-file", admin)...).Output() // a table may be missing yet
		return string(said)
	}
	token := writeFile(t, dir, "agent.token", asAdmin("token", "create", "gpu17", "--role", "agent", "--node", "gpu17"))
	m.agent("--server", url, "--token-file", token)
	m.put("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n")
	for _, table := range []string{"gpu_readings", "tf_gpu_usage", "tf_worker_usage", "network_ports", "agent_status"} {
		eventually(t, "rows in "+table, func() bool { return strings.Contains(asAdmin("query", "SELECT node FROM "+table+" LIMIT 1"), "gpu17") })
	}
	m.put("state", "l")
	eventually(t, "a fault", func() bool { return strings.Contains(asAdmin("faults"), "gpu17") })
}
