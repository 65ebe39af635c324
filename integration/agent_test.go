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
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
)

// waitForFaults waits until the server lists exactly these faults, newest first. Each is written as its name, its
// GPU or port, whether it is open, and its holders: "Xid 31 GPU-a open=false [user root]".
func waitForFaults(t *testing.T, url string, want ...string) {
	t.Helper()
	var got []string
	defer func() {
		if t.Failed() {
			t.Logf("the faults: %q", got)
		}
	}()
	wanted := strings.Join(want, "; ")
	eventually(t, wanted, func() bool {
		text := cliOutput(t, "faults", "--server", url, "--tz", "UTC", "--format", "json")
		list := fromJSON[activity.FaultList](t, text)
		got = nil
		for _, f := range list.Faults {
			got = append(got, fmt.Sprintf("%s %s%s open=%t %v", f.Name(), f.UUID, f.Port, f.End == nil, f.Holders))
		}
		return strings.Join(got, "; ") == wanted
	})
}

func TestNVMLToStatement(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	m.serveKubelet(map[string]string{
		"train-0": "GPU-b::0",
		"eval-0":  "GPU-b::3",
		"small":   "MIG-a",
		"asleep":  "nvidia1/vgpu0",
	})
	// At this rate a GPU-second costs a dollar.
	_, url := serve(t, "--data", t.TempDir(), "--rate", "3600")
	agent := m.agent("--server", url)
	checkAgentTables(t, url)

	_, page := request(t, agent.metrics, "")
	output(t, page, "promtool", "check", "metrics")
	wantText(t, page,
		`gputally_gpu_utilization_ratio{uuid="GPU-a"} 0.97`,
		`pod="train-0",pod_uid="`+podUID+`1"`,
		`gputally_agent_source_up{source="kubelet"} 1`)
	wantText(t, cliOutput(t, "top", "--server", url), "28,800.00 USD an hour")
	checkBillOfOneSecond(t, url)
}

// checkAgentTables checks that the fake driver's readings arrive in every table that an agent writes.
func checkAgentTables(t *testing.T, url string) {
	waitForRows(t, url,
		`SELECT uuid, utilization_percent, holders FROM gpu_readings
		WHERE ts = (SELECT max(ts) FROM gpu_readings) ORDER BY 1`,
		`[["GPU-a",97,"user root"],`+
			`["GPU-b",96,"vision/eval-0,vision/train-0"],`+
			`["GPU-c",null,null],`+
			`["GPU-d",null,"container cccccccccccc of root"],`+
			`["GPU-e",93,"user root"],`+
			`["GPU-f",92,"unidentified"],`+
			`["GPU-g",91,null],`+
			`["GPU-h",0,"vision/asleep"]]`)
	waitForRows(t, url,
		`SELECT node, model, memory_used_bytes, temperature_celsius, memory_temperature_celsius, power_watts,
			power_limit_watts, sm_clock_mhz, throttle_reasons, pcie_tx_bytes_per_second, nvlink_rx_bytes,
			ecc_corrected_errors, remapped_rows_correctable, sm_active_percent, tensor_active_percent
		FROM gpu_readings WHERE uuid = 'GPU-a' ORDER BY ts DESC LIMIT 1`,
		`[["gpu17","Simulated H100",21474836480,40,55,312.5,`+
			`700,1980,"sw_power_cap,hw_thermal_slowdown",4096000,4398046511104,`+
			`3,1,12.5,15.5]]`)
	wantRows(t, url, "SELECT count(power_watts), count(*) > 0 FROM gpu_readings WHERE uuid = 'GPU-d'", "[[0,true]]")
	wantRows(t, url,
		`SELECT instance, profile, max(engine_active_percent), max(holders) FROM gpu_instance_readings
		GROUP BY ALL ORDER BY 1`,
		`[["1","3g.40gb",11.5,"vision/small"],["2","3g.40gb",11.5,"job 42 of root"]]`)
	wantRows(t, url,
		`SELECT worker, max(compute_percentage), max(memory_bytes) FROM tf_worker_usage
		WHERE uuid = 'GPU-b' GROUP BY 1 ORDER BY 1`,
		`[["eval-0",null,6442450944],["train-0",60,5368709120]]`)
	wantRows(t, url,
		"SELECT DISTINCT compute_percentage, memory_percentage, tx FROM tf_gpu_usage WHERE uuid = 'GPU-a'",
		"[[97,25,4000]]")
	waitForRows(t, url, "SELECT DISTINCT adapter, up, tx_bytes FROM network_ports", `[["mlx5_0",true,1000]]`)
	waitForRows(t, url, "SELECT max(abs(clock_skew_seconds)) < 2 FROM agent_status", "[[true]]")
}

// checkBillOfOneSecond checks the statement of a machine that no scheduler knows, which comes from readings alone.
func checkBillOfOneSecond(t *testing.T, url string) {
	latest := fromJSON[[][]time.Time](t, rowsOf(t, url, "SELECT max(ts) FROM gpu_readings"))[0][0]
	from := latest.Format(time.RFC3339Nano)
	to := latest.Add(time.Second).Format(time.RFC3339Nano)
	waitForRows(t, url, "SELECT max(ts) > '"+to+"' FROM gpu_readings", "[[true]]")

	bill := statement(t, "--server", url, "--from", from, "--to", to)
	var got []string
	for _, line := range bill.Lines {
		account, _ := json.Marshal(line.Key["account"])
		got = append(got, fmt.Sprintf("%s %s %s", account, line.GPUSeconds, *line.Cost))
	}
	want := []string{`"root" 3.428571 3.43`, `"vision" 2.428571 2.43`, `null 1 1.00`}
	split := bill.Total.Split
	if !slices.Equal(got, want) || *split.Capacity != "8" || *split.Unallocated != "1.142858" {
		t.Errorf("%v, of %s with %s unallocated", got, *split.Capacity, *split.Unallocated)
	}
}

// This covers scenarios D4 and D6.
func TestFaultsHaveAStartAndAnEnd(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	_, url := serve(t, "--data", t.TempDir())
	agent := m.agent("--server", url)
	waitForAnswer(t, agent.metrics, `gputally_gpu_lost{uuid="GPU-h"} 0`)

	// The driver and the kernel log report the same Xid.
	m.setDriver(driverReportsXid)
	m.logKernel("4,2,2000,-;NVRM: Xid (PCI:0000:3b:00): 31, pid=1000, name=python, Ch 00000008\n")
	const xid = "Xid 31 GPU-a open=false [user root]"
	waitForFaults(t, url, xid)

	m.logKernel(`4,3,3000,-;NVRM: The NVIDIA GPU 0000:42:00.0\x0a` +
		`NVRM: (PCI ID: 10de:2330) installed in this system has\x0a` +
		`NVRM: fallen off the bus and is not responding to commands.` + "\n")
	m.setDriver(driverLosesAGPU)
	waitForFaults(t, url, "Lost GPU GPU-h open=true []", xid)
	m.put(infinibandPort+"/state", "1: DOWN\n")
	waitForFaults(t, url, "Link down mlx5_0/1 open=true []", "Lost GPU GPU-h open=true []", xid)

	// After a restart, the agent still knows the lost GPU.
	kill(t, agent.Cmd)
	agent = m.agent("--server", url)
	waitForAnswer(t, agent.metrics, `gputally_gpu_lost{uuid="GPU-h"} 1`)
	restarted := time.Now().UTC()
	from := restarted.Format(time.RFC3339Nano)
	to := restarted.Add(time.Second).Format(time.RFC3339Nano)
	waitForRows(t, url,
		`SELECT count(*), count(lost) FROM gpu_readings
		WHERE ts > '`+to+`' AND ts = (SELECT max(ts) FROM gpu_readings)`,
		"[[8,1]]")
	split := statement(t, "--server", url, "--from", from, "--to", to).Total.Split
	if *split.Capacity != "8" || *split.Unavailable != "1" {
		t.Errorf("%s GPUs, %s unavailable", *split.Capacity, *split.Unavailable)
	}

	m.setDriver(driverWorks)
	m.put(infinibandPort+"/state", "4: ACTIVE\n")
	waitForFaults(t, url, "Link down mlx5_0/1 open=false []", "Lost GPU GPU-h open=false []", xid)
}

// This covers scenario D5.
func TestHungDriverIsReportedAndStopsNothingElse(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	_, url := serve(t, "--data", t.TempDir())
	agent := m.agent("--server", url)
	waitForAnswer(t, agent.metrics, "gputally_gpu_utilization_ratio")

	m.setDriver(driverHangs)
	waitForAnswer(t, agent.metrics, `gputally_agent_source_up{source="nvml"} 0`)
	_, page := request(t, agent.metrics, "")
	if strings.Contains(page, "gputally_gpu_") {
		t.Error("old readings are still served:", page)
	}
	m.put(infinibandPort+"/counters/port_xmit_data", "500\n")
	waitForRows(t, url, "SELECT max(tx_bytes) FROM network_ports", "[[2000]]")
	waitForAnswer(t, url+"/api/v1/gpus", `"trouble":"nvml: it has not answered in 2s"`)

	// The gap in the readings counts as unknown time. It is neither idle time nor a fault.
	m.setDriver(driverWorks)
	waitForRows(t, url,
		"SELECT max(gap) > 2000 FROM (SELECT epoch_ms(ts - lag(ts) OVER (ORDER BY ts)) gap FROM gpu_readings)",
		"[[true]]")
	summary := cliOutput(t, "activity", "--server", url, "--tz", "UTC", "--by", "gpu,holder", "--format", "json")
	line := fromJSON[activity.Summary](t, summary).Lines[0]
	unknownSeconds := number(t, line.Unknown)
	if *line.Key["holder"] != "user root" || unknownSeconds < 1.5 || line.Idle != "0" || *line.Utilization != 97 {
		t.Errorf("%+v", line)
	}
	waitForFaults(t, url)
}

// energyCounter finds the energy of GPU-a on an agent's metrics page. The fake driver's counter starts at zero in
// each process and grows by joulesPerRead at every read, so a lost sample shows as a skipped value.
var energyCounter = regexp.MustCompile(`energy_joules_total{uuid="GPU-a"} (\S+)`)

const joulesPerRead = 312.5

func TestAgentLosesNothingToOutagesAndKills(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	random := rand.New(rand.NewPCG(4, 4))
	args := []string{"--data", t.TempDir(), "--listen", freeAddress(t)}
	server, url := serve(t, args...)

	const rounds = 12
	var samplesTaken int
	var faults []string
	for round := range rounds {
		// The server is down for two rounds out of four.
		switch round % 4 {
		case 1:
			kill(t, server)
		case 3:
			server, _ = serve(t, args...)
		}
		xid := 900 + round
		m.logKernel(fmt.Sprintf("4,%d,0,-;NVRM: Xid (PCI:0000:99:00): %d, odd\n", round+2, xid))
		faults = slices.Insert(faults, 0, fmt.Sprintf("Xid %d  open=false []", xid))
		agent := m.agent("--server", url)
		waitForAnswer(t, agent.metrics, fmt.Sprintf(`fault="Xid %d"`, xid))

		// The agent is killed at a random moment.
		time.Sleep(time.Duration(random.IntN(900)) * time.Millisecond)
		_, page := request(t, agent.metrics, "")
		kill(t, agent.Cmd)
		match := energyCounter.FindStringSubmatch(page)
		if match != nil {
			reads := int(number(t, match[1]) / joulesPerRead)
			samplesTaken += reads - 1 // The last sample may not have reached the spool.
		}
	}

	// With a hung driver, the last agent only sends what is in the spool.
	m.setDriver(driverHangs)
	m.agent("--server", url)
	waitForFaults(t, url, faults...)
	const enoughAndNoneSkipped = `SELECT count(*) >= %d, count(*) FILTER (read != 1 AND read != before + 1) FROM
		(SELECT energy_joules / %[2]v AS read, lag(energy_joules / %[2]v, 1, 0) OVER (ORDER BY ts) AS before
		FROM gpu_readings WHERE uuid = 'GPU-a')`
	waitForRows(t, url, fmt.Sprintf(enoughAndNoneSkipped, max(samplesTaken, rounds), joulesPerRead), "[[true,0]]")
	_, events := request(t, url+"/api/v1/events", "")
	if strings.Count(events, `"kind":"fault"`) != rounds {
		t.Error(events)
	}
}

func TestFullSpoolDropsOldSamplesAndNoEvents(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	address := freeAddress(t)
	m.logKernel("4,2,0,-;NVRM: Xid (PCI:0000:99:00): 13, Graphics Exception\n")
	agent := m.agent("--server", address, "--spool-size", "64KiB")
	eventually(t, "the warning", func() bool { return agent.said("its oldest rows are being dropped") })
	hundredsDropped := regexp.MustCompile(`outcome="dropped"} \d{3}`)
	eventually(t, "more to be dropped", func() bool {
		_, page := request(t, agent.metrics, "")
		return hundredsDropped.MatchString(page)
	})

	_, url := serve(t, "--data", t.TempDir(), "--listen", address)
	waitForFaults(t, url, "Xid 13  open=false []")
	waitForRows(t, url, "SELECT max(dropped_rows) >= 100 FROM agent_status", "[[true]]")
	wantText(t, cliOutput(t, "top", "--server", url), "gpu17: its agent had no room for")
}

func TestSkewIsShownAndAStopSendsAll(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	_, url := serve(t, "--data", t.TempDir())

	// Through this proxy, the server's clock appears to be an hour behind.
	target, err := neturl.Parse(url)
	check(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ModifyResponse = func(r *http.Response) error {
		r.Header.Set("Date", time.Now().Add(-time.Hour).UTC().Format(http.TimeFormat))
		return nil
	}
	skewed := httptest.NewServer(proxy)
	defer skewed.Close()

	agent := m.agent("--server", skewed.URL)
	anHourAhead := regexp.MustCompile(`gpu17: its clock is 3[56]\d\d s ahead`)
	eventually(t, "top to show it", func() bool {
		return anHourAhead.MatchString(cliOutput(t, "top", "--server", url))
	})
	report, err := m.doctor(skewed.URL)
	if !regexp.MustCompile(`problem +clock +\+3[56]\d\d s`).Match(report) {
		t.Errorf("%v\n%s", err, report)
	}

	var lastEnergy []string
	eventually(t, "a reading", func() bool {
		_, page := request(t, agent.metrics, "")
		lastEnergy = energyCounter.FindStringSubmatch(page)
		return lastEnergy != nil
	})
	stop(t, agent.Cmd)
	wantRows(t, url, "SELECT max(energy_joules) >= "+lastEnergy[1]+" FROM gpu_readings", "[[true]]")
}

func TestShorterRetentionAtStartKeepsTheActivity(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	server, url := serve(t, "--data", data)
	twoDaysAgo := time.Now().Add(-48 * time.Hour).UnixMilli()
	write(t, url, fmt.Sprint("gpu_readings,node=n,uuid=a period_seconds=300,utilization_percent=9 ", twoDaysAgo))
	kill(t, server)

	config := writeFile(t, t.TempDir(), "config.yaml", "retention: 1h\nidle: {below_percent: 10, after: 15m}")
	_, url = serve(t, "--data", data, "--config", config)
	wantRows(t, url, "SELECT count(*) FROM gpu_readings", "[[0]]")
	waitForAnswer(t, url+"/api/v1/activity", `"idle":"900"`)
}

func TestAgentWaitsForADriver(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	library := m.lib + "/libnvidia-ml.so.1"
	hidden := m.lib + "/later"
	check(t, os.Rename(library, hidden))
	agent := m.agent("--dcgm-names")
	eventually(t, "the reason", func() bool { return agent.said("libnvidia-ml.so.1 is not there") })
	waitForAnswer(t, agent.metrics, `gputally_agent_source_up{source="nvml"} 0`)

	check(t, os.Rename(hidden, library))
	waitForAnswer(t, agent.metrics,
		`DCGM_FI_PROF_GR_ENGINE_ACTIVE{GPU_I_ID="1",GPU_I_PROFILE="3g.40gb",Hostname="gpu17",UUID="GPU-c"`)

	// Another agent can read this agent's page as if it were dcgm-exporter's.
	top := cliOutput(t, "top", "--local", "--dcgm-exporter", agent.metrics, "--host-root", t.TempDir())
	if !regexp.MustCompile(`(?m)^\S+ +0 +Simulated H100 +active +97% +20/80 +40 +312 `).MatchString(top) {
		t.Error(top)
	}
}

func TestServeWatchesItsOwnGPUs(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	address := freeAddress(t)
	url := "http://" + address
	command := m.command("serve", "--data", t.TempDir(), "--listen", address, "--period", "100ms")
	server := start(t, io.Discard, "env", command...)
	waitForAnswer(t, url+"/api/v1/statement", `"account": "root"`)
	m.setDriver(driverLosesAGPU)
	waitForFaults(t, url, "Lost GPU GPU-h open=true []")

	report, err := m.doctor(url)
	if err == nil {
		t.Errorf("doctor succeeded despite the problems:\n%s", report)
	}
	for _, want := range []string{
		`ok +gpus +7 GPUs on node gpu17`,
		`problem +nvml +GPU 7 does not answer`,
		`problem +processes`, // The owner of process 1005 cannot be looked up.
		`ok +server`,
		`ok +clock`,
		`absent +kubelet.*\n +On a Kubernetes node`,
	} {
		if !regexp.MustCompile(want).Match(report) {
			t.Errorf("no %s in (%v):\n%s", want, err, report)
		}
	}
	stop(t, server)
}

func TestTopOnATerminal(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	command := "stty rows 10 cols 120; env " + strings.Join(m.command("top", "--local", "--period", "100ms"), " ")
	top := exec.CommandContext(t.Context(), "script", "--quiet", "--return", "--command", command, "/dev/null")
	screen := new(transcript)
	top.Stdout = screen
	keyboard, err := top.StdinPipe()
	check(t, err)
	check(t, top.Start())

	const arrowDown = "\x1b[B"
	const leaveAlternateScreen = "\x1b[?1049l"
	for _, step := range []struct{ key, want string }{
		{key: "", want: "1-5 of 10, by node"},
		{key: arrowDown, want: "2-6 of 10"},
		{key: " ", want: "6-10 of 10"},
		{key: "s", want: "1-5 of 10, by idle"},
		{key: "q", want: leaveAlternateScreen},
	} {
		_, err := io.WriteString(keyboard, step.key)
		check(t, err)
		eventually(t, step.want, func() bool { return strings.Contains(screen.String(), step.want) })
	}
	check(t, top.Wait())
}

func TestAnAgentNeedsNoMoreThanItsNodesToken(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	dir := t.TempDir()
	adminToken := writeFile(t, dir, "admin.token", "first")
	_, url := serve(t, "--no-agent", "--data", t.TempDir(), "--token-file", adminToken)
	asAdmin := func(args ...string) string {
		args = append(args, "--server", url, "--token-file", adminToken)
		said, _ := exec.CommandContext(t.Context(), binary, args...).Output() // A table may not exist yet.
		return string(said)
	}
	secret := asAdmin("token", "create", "gpu17", "--role", "agent", "--node", "gpu17")
	m.agent("--server", url, "--token-file", writeFile(t, dir, "agent.token", secret))

	m.put(infinibandPort+"/state", "1: DOWN\n")
	for _, table := range []string{"gpu_readings", "tf_gpu_usage", "tf_worker_usage", "network_ports", "agent_status"} {
		eventually(t, "rows in "+table, func() bool {
			return strings.Contains(asAdmin("query", "SELECT node FROM "+table+" LIMIT 1"), "gpu17")
		})
	}
	m.setDriver(driverLosesAGPU)
	eventually(t, "a fault", func() bool { return strings.Contains(asAdmin("faults"), "gpu17") })
}
