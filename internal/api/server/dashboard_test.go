//go:build cgo

package server_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/gputally/gputally/internal/api/views"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app/apptest"
)

func viewAt[T any](t *testing.T, url string, headers ...string) (view T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(expect(t, "GET "+url, "", 200, "", headers...)), &view))
	return view
}

func TestFleetMapTellsSilentGPUsFromIdleOnes(t *testing.T) {
	url, now := apptest.Start(t), time.Now().Unix()
	node := func(name, pool string) string {
		return fmt.Sprintf(`{"kind": "node", "id": %q, "node": {"pools": [%q], "gpus": [{"model": "a100", "count": "2"}]}}`, name, pool)
	}
	expect(t, "POST "+url+"/api/v1/events", batch(node("n10", "a"), node("n9", "a"), node("n1", "b")), 200, "")
	var lines strings.Builder
	for at := now - 600; at <= now; at += 60 {
		fmt.Fprintf(&lines, "gpu_readings,node=n9,uuid=GPU-a index=0,utilization_percent=0,holders=\"user ann\" %d\n", at)
		fmt.Fprintf(&lines, "gpu_readings,node=n9,uuid=GPU-b index=1,utilization_percent=80.6,memory_used_bytes=1e9,memory_total_bytes=4e9 %d\n", at)
	}
	expect(t, "POST "+url+"/write?precision=s", lines.String(), 204, "")

	all := viewAt[views.FleetMap](t, url+"/api/v1/fleet")
	if want := (views.FleetCounts{GPUs: 6, Active: 1, Idle: 1, Unknown: 4, Held: 1, HeldIdle: 1}); all.Total != want || !slices.Equal(all.Pools, []string{"a", "b"}) {
		t.Errorf("%+v", all)
	}
	get := "GET " + url + "/api/v1/fleet?pool=a&limit=1"
	expect(t, get, "", 200, `"state":["idle","active"],"utilization_percent":[0,81],"memory_percent":[null,25],"temperature_celsius":[null,null],"power_watts":[null,null],"holder":[0,null],"faults":[0,0],"node_faults":[],"holders_by_count":false}],"node_count":2`)
	expect(t, get+"&offset=1", "", 200, `"holders":[],"hung_holders":[],"nodes":[{"name":"n10","pool":"a","model":"a100","state":["unknown","unknown"],"utilization_percent":[null,null]`)
	expect(t, get+"&offset=2", "", 200, `"nodes":[]`)
}

func TestFleetMapKnowsThatAHungJobOnlyLooksBusy(t *testing.T) {
	url, now := apptest.Start(t), time.Now()
	for id := range 2 {
		expect(t, "POST "+url+"/api/v1/events", batch(fmt.Sprintf(`{"kind": "job", "id": "%d", "job": {"nodes": "n", "gpus": [{"count": "1"}], "start": %q}}`, id, now.Add(-time.Hour).Format(time.RFC3339))), 200, "")
		expect(t, "POST "+url+"/write", fmt.Sprintf(`gpu_readings,node=n,uuid=GPU-%d index=%[1]d,utilization_percent=100,period_seconds=300,holders="job %[1]d"`, id), 204, "")
	}
	var lines strings.Builder
	for ago := 3000; ago >= 0; ago -= 50 {
		for rank, phase := range []string{"wait", "data"} {
			at := now.UnixMilli() - 1000*int64(ago)
			if ago == 3000 {
				fmt.Fprintf(&lines, `{"run": "r", "job": "1", "rank": %d, "world": 2, "step": 8, "step_ms": 100, "ts_ms": %d}`+"\n", rank, at)
			}
			fmt.Fprintf(&lines, `{"run": "r", "job": "1", "rank": %d, "kind": "beat", "step": 9, "phase": %q, "ts_ms": %d}`+"\n", rank, phase, at)
		}
	}
	expect(t, "POST "+url+"/api/v1/steps", lines.String(), 200, "")
	expect(t, "GET "+url+"/api/v1/runs/r", "", 200, `"verdict":"hang"`)
	if m := viewAt[views.FleetMap](t, url+"/api/v1/fleet"); m.Total.Active != 2 || m.Total.Hung != 1 || len(m.HungHolders) != 1 || *m.Holders[m.HungHolders[0]].Job != "1" {
		t.Errorf("%+v", m)
	}
}

func TestHistoryPrefersTheAgentAndLeavesGaps(t *testing.T) {
	url := apptest.Start(t)
	hour := time.Now().UTC().Truncate(time.Hour).Add(-2 * time.Hour)
	at := hour.Unix()
	expect(t, "POST "+url+"/write?precision=s", fmt.Sprintf(`gpu_readings,node=n'1,uuid=GPU-a utilization_percent=10,power_watts=100 %[1]d
gpu_readings,node=n'1,uuid=GPU-a utilization_percent=30 %[2]d
DCGM_FI_DEV_GPU_UTIL,Hostname=n'1,UUID=GPU-a value=99 %[1]d
DCGM_FI_DEV_GPU_UTIL,Hostname=exporter-pod,UUID=GPU-a value=70 %[3]d
DCGM_FI_DEV_GPU_UTIL,Hostname=exporter-pod,UUID=GPU-a,pod=quiet,vgpu=1 value=0 %[3]d
DCGM_FI_DEV_FB_USED,Hostname=n'1,UUID=GPU-a value=1 %[3]d
gpu_readings,node=other,uuid=GPU-b utilization_percent=50 %[1]d`, at, at+1, at+3600), 204, "")
	for _, from := range []time.Time{hour, hour.Add(-100 * time.Hour)} { // raw rows, and roll-ups
		got := viewAt[views.NodeHistory](t, url+"/api/v1/gpus/history?node=n%271&from="+from.Format(time.RFC3339)+"&to="+hour.Add(2*time.Hour).Format(time.RFC3339))
		text, _ := json.Marshal(got.GPUs)
		want := `[{"uuid":"GPU-a","readings":{"memory_used_bytes":[null,1048576],"power_watts":[100,null],"utilization_percent":[20,70]}}]`
		if string(text) != want {
			t.Errorf("from %v: %s", from, text)
		}
	}
}

func TestStepMapIsBoundedAndKeepsTheStraggler(t *testing.T) {
	url := apptest.Start(t)
	var lines strings.Builder
	for step := range 240 {
		for rank := range 256 {
			wait := 50
			if rank == 77 && step >= 120 {
				wait = 0
			}
			if rank > 1 || step > 1 {
				fmt.Fprintf(&lines, `{"run": "it's", "rank": %d, "step": %d, "step_ms": 150, "wait_ms": %d}`+"\n", rank, step, wait)
			}
		}
	}
	expect(t, "POST "+url+"/api/v1/steps", lines.String(), 200, "")
	m := viewAt[views.StepMap](t, url+"/api/v1/steps/heatmap?run=it%27s")
	if len(m.Excess) != 128 || len(m.Columns) != 120 || m.RanksPerRow != 2 || m.StepsPerColumn != 2 || m.Slowest[0].Rank != 77 || *m.Typical.Wait != 50 {
		t.Fatalf("%d rows of %d, slowest %+v", len(m.Excess), len(m.Columns), m.Slowest)
	}
	for y, row := range m.Excess {
		for x, excess := range row {
			want := map[bool]float64{true: 50}[y == 77/2 && x >= 60]
			if missing := x == 0 && y == 0; missing != (excess == nil) || !missing && *excess != want {
				t.Fatalf("row %d, column %d has %v", y, x, excess)
			}
		}
	}
	for focus, want := range map[string]float64{"focus_first_step=200": 50, "focus_last_step=99": 0, "focus_first_step=999": 25} {
		if slowest := viewAt[views.StepMap](t, url+"/api/v1/steps/heatmap?run=it%27s&"+focus).Slowest[0]; *slowest.Excess != want {
			t.Errorf("with %s, rank %d has %v", focus, slowest.Rank, *slowest.Excess)
		}
	}
	// Peers that are not shown still set the median.
	expect(t, "GET "+url+"/api/v1/steps/heatmap?run=it%27s&first_rank=77&last_rank=77&first_step=119&last_step=120", "", 200, `"excess_percent":[[0,50]]`)
	expect(t, "GET "+url+"/api/v1/steps/heatmap?run=it%27s&first_step=240", "", 200, `"excess_percent":[]`)
	expect(t, "GET "+url+"/api/v1/steps/heatmap?run=other", "", 200, `"excess_percent":[]`)
}

func TestStepMapKeepsToTheTokensAccounts(t *testing.T) {
	url := apptest.Start(t, tokens...)
	for id, account := range []string{"vision", "speech"} {
		expect(t, "POST "+url+"/api/v1/events", batch(strings.Replace(job(fmt.Sprint(id), "11:00", "01:00"), `"gpus"`, `"account": "`+account+`", "gpus"`, 1)), 200, "", bearer("admin")...)
		expect(t, "POST "+url+"/api/v1/steps", fmt.Sprintf(`{"run": %q, "job": "%d", "rank": 0, "step": 0, "step_ms": 9, "wait_ms": 1}`, account, id), 200, "", bearer("admin")...)
	}
	expect(t, "GET "+url+"/api/v1/steps/heatmap?run=vision", "", 200, `"excess_percent":[[0]]`, bearer("lead")...)
	expect(t, "GET "+url+"/api/v1/steps/heatmap?run=speech", "", 403, "", bearer("lead")...)
}

func TestSearchPutsTheExactIDFirst(t *testing.T) {
	url, jobs := apptest.Start(t), []string{job("7", "10:30", "01:00")}
	for id := 700; id < 730; id++ {
		jobs = append(jobs, job(fmt.Sprint(id), "11:00", "01:00"))
	}
	expect(t, "POST "+url+"/api/v1/events", batch(append(jobs, job("8", "12:00", "01:00"), `{"kind": "node", "id": "GPU7", "node": {"gpus": [{"count": "8"}]}}`)...), 200, "")
	if m := viewAt[views.Matches](t, url+"/api/v1/search?q=7"); m.JobCount != 31 || len(m.Jobs) != 20 || m.Jobs[0].ID != "7" || len(m.Nodes) != 1 {
		t.Errorf("%+v", m)
	}
	expect(t, "GET "+url+"/api/v1/search?q=gpu", "", 200, `"job_count":0,"accounts":[],"users":[],"nodes":["GPU7"]`)
}

func TestSourcesListTroubledAgentsFirst(t *testing.T) {
	url, now := apptest.Start(t), time.Now().Unix()
	expect(t, "POST "+url+"/write?precision=s", fmt.Sprintf(`agent_status,node=a dropped_rows=0 %[1]d
agent_status,node=b dropped_rows=0 %[2]d
agent_status,node=c trouble="no driver" %[1]d
agent_status,node=d dropped_rows=3 %[1]d
agent_status,node=e clock_skew_seconds=-7200 %[3]d`, now, now-3600, now-7200), 204, "")
	sources, got := viewAt[views.Sources](t, url+"/api/v1/sources"), ""
	for _, agent := range sources.Agents {
		got += agent.Node + " " + agent.Health + ", "
	}
	if got != "b silent, c failing, d dropping, e skewed, a healthy, " || sources.Troubled != 4 {
		t.Error(got, sources.Troubled)
	}
}

func TestSnapshotPagesEachTablesRows(t *testing.T) {
	url := apptest.Start(t)
	expect(t, "POST "+url+"/write", "tf_gpu_usage,uuid=a rx=1\ntf_gpu_usage,uuid=b rx=1\ntf_gpu_usage,uuid=c rx=1", 204, "")
	all := viewAt[wire.Snapshot](t, url+"/api/snapshot").Tables[0]
	page := viewAt[wire.Snapshot](t, url+"/api/snapshot?offset=1&limit=1").Tables[0]
	if len(all.Latest) != 3 || page.LatestCount != 3 || len(page.Latest) != 1 || string(page.Latest[0]) != string(all.Latest[1]) {
		t.Errorf("%s of %s", page.Latest, all.Latest)
	}
}

func TestABrowserGivesItsTokenToTheWebSocketAsAProtocol(t *testing.T) {
	url := apptest.Start(t, tokens...)
	protocol := func(secret string) string { return "bearer." + hex.EncodeToString([]byte(secret)) }
	expect(t, "GET "+url+"/ws", "", 401, "token", "Sec-WebSocket-Protocol", protocol("wrong"))
	expect(t, "GET "+url+"/api/v1/jobs", "", 401, "token", "Sec-WebSocket-Protocol", protocol("admin"))
	conn, _, err := websocket.Dial(t.Context(), url+"/ws?topics=pulse", &websocket.DialOptions{Subprotocols: []string{"gputally", protocol("finance")}}) //nolint:bodyclose // the library does
	must(t, err)
	defer func() { _ = conn.CloseNow() }()
	expect(t, "POST "+url+"/write", "m v=1", 204, "", bearer("admin")...)
	for _, want := range []string{`{"kind":"pulse","samples":true}`, `{"kind":"pulse","samples":false}`} {
		for tries, got := 0, []byte(nil); string(got) != want; tries++ {
			if _, got, err = conn.Read(t.Context()); err != nil || tries > 30 || conn.Subprotocol() != "gputally" {
				t.Fatalf("%s %v, protocol %q", got, err, conn.Subprotocol())
			}
		}
	}
}
