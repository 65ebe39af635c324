//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/activity"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/store/clickhouse/chtest"
	"github.com/gputally/gputally/internal/store/postgres/pgtest"
)

const pairToken = "pair-token"

// member is one of two servers that share their stores.
type member struct {
	*host
	transcript
	arguments []string
	process   *exec.Cmd
}

func (m *member) start() {
	m.process = start(m.t, m, "nsenter", m.enter(append([]string{"env", "GPUTALLY_TOKEN=" + pairToken, binary}, m.arguments...)...)...)
}

// ask returns the status 0 if nothing answered in time.
func (m *member) ask(route, body string) (status int, answer string) {
	ctx, cancel := context.WithTimeout(m.t.Context(), 5*time.Second)
	defer cancel()
	method := map[bool]string{false: http.MethodPost, true: http.MethodGet}[body == ""]
	request, _ := http.NewRequestWithContext(ctx, method, "http://"+m.address(toClients)+":8231"+route, strings.NewReader(body))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + pairToken}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

func (m *member) answers(route string, want int) func() bool {
	return func() bool {
		status, _ := m.ask(route, "")
		return status == want
	}
}

// installation is two servers under load, and what was acknowledged by them and heard from them.
type installation struct {
	t       *testing.T
	members [2]*member
	batches atomic.Int64
	flags   int

	mutex sync.Mutex
	ids   map[string]map[string]bool // of the alerts about each flag
}

// insist asks each server in turn until one has done it, as a client behind a balancer would.
func (in *installation) insist(route, body string) string {
	for turn := 0; in.t.Context().Err() == nil; turn++ {
		switch status, answer := in.members[turn%2].ask(route, body); {
		case status/100 == 2:
			return answer
		case status != 0 && status != http.StatusServiceUnavailable:
			in.t.Errorf("%s: %d %s", route, status, answer)
		}
		time.Sleep(50 * time.Millisecond)
	}
	return ""
}

const gpusInBatch = 64

// sendBatch has ten seconds of each GPU, and a job of one GPU-second. It sends some twice.
func (in *installation) sendBatch(origin time.Time) {
	number := in.batches.Load()
	at := origin.Add(time.Duration(number) * 10 * time.Second)
	var lines strings.Builder
	for gpu := range gpusInBatch {
		fmt.Fprintf(&lines, "gpu_readings,node=n%d,uuid=GPU-%d utilization_percent=90,period_seconds=10 %d\n", gpu/8, gpu, at.Unix())
	}
	for range 1 + number%2 {
		in.insist("/write?precision=s", lines.String())
		in.insist("/api/v1/events", fmt.Sprintf(`{"events": [{"kind": "job", "id": "%d", "job": {"gpus": [{"count": "1"}], "start": %q, "end": %q}}]}`,
			number, at.Format(time.RFC3339), at.Add(time.Second).Format(time.RFC3339)))
	}
	in.batches.Add(1)
}

func (in *installation) totals() (rows, jobs int64) {
	var result struct{ Rows [][]int64 }
	var s ledger.Statement
	if json.Unmarshal([]byte(in.insist("/api/v1/sql", `{"sql": "SELECT count() FROM gpu_readings"}`)), &result) != nil ||
		json.Unmarshal([]byte(in.insist("/api/v1/statement", "")), &s) != nil {
		return -1, -1
	}
	return result.Rows[0][0], int64(s.Total.Jobs)
}

func (in *installation) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var message struct {
		Alerts []struct {
			ID     string
			Labels map[string]string
		}
	}
	if json.NewDecoder(r.Body).Decode(&message) != nil {
		return // its sender was killed
	}
	in.mutex.Lock()
	defer in.mutex.Unlock()
	for _, a := range message.Alerts {
		if in.ids[a.Labels["flag"]] == nil {
			in.ids[a.Labels["flag"]] = map[string]bool{}
		}
		in.ids[a.Labels["flag"]][a.ID] = true
	}
}

// disturb raises an alert as the trouble begins, and returns once all is well again.
func (in *installation) disturb(what string, trouble func(leader, standby *member)) {
	leader, standby := in.roles()
	in.insist("/write", fmt.Sprintf("flags,flag=%d up=1", in.flags))
	time.Sleep(time.Duration(in.flags) * 150 * time.Millisecond) // so that it meets each stage of an alert's way
	in.flags++
	trouble(leader, standby)
	in.makeProgress("writes after " + what)
}

func (in *installation) makeProgress(what string) {
	before := in.batches.Load()
	eventually(in.t, what, func() bool { return in.batches.Load() > before+3 })
}

func (in *installation) roles() (leader, standby *member) {
	eventually(in.t, "a leader and a standby", func() bool {
		if leader, standby = in.members[0], in.members[1]; !leader.answers("/readyz", http.StatusOK)() {
			leader, standby = standby, leader
		}
		return leader.answers("/readyz", http.StatusOK)() && standby.answers("/readyz", http.StatusServiceUnavailable)() && standby.answers("/healthz", http.StatusOK)()
	})
	return leader, standby
}

func (in *installation) awaitTakeover(by *member, after string) {
	began := time.Now()
	eventually(in.t, "a takeover after "+after, by.answers("/readyz", http.StatusOK))
	in.t.Logf("the standby took over %.1f s after %s", time.Since(began).Seconds(), after)
}

func (m *member) wantNoWrite() {
	for route, body := range map[string]string{"/write": "deposed v=1", "/api/v1/import?name=jobs.csv": batch(1)} {
		if status, answer := m.ask(route, body); status != http.StatusServiceUnavailable && status != 0 {
			m.t.Errorf("%s, of a server that no longer leads: %d %s", route, status, answer)
		}
	}
}

func newInstallation(t *testing.T, books, samples string) *installation {
	in := &installation{t: t, ids: map[string]map[string]bool{}}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", ":8080") // this namespace has only the test's hosts
	check(t, err)
	receiver := &http.Server{Handler: in}
	go func() { _ = receiver.Serve(listener) }()
	t.Cleanup(func() { _ = receiver.Close() })
	for i := range in.members {
		h, dir := newHost(t, i+1), t.TempDir()
		config := writeFile(t, dir, "gputally.yaml", fmt.Sprintf(`{data: data, listen: "%s:8231", books: %q, samples: %q, alerts: {every: 1s, builtin: false,
			receivers: [{type: webhook, url: "http://%s:8080"}], rules: [{name: flagged, sql: SELECT flag FROM flags, awaits_tables: true}]}}`,
			h.address(toClients), h.through(toBooks, books), h.through(toSamples, samples), h.peer(toClients)))
		m := &member{host: h, arguments: []string{"serve", "--no-agent", "--config", config}}
		in.members[i] = m
		m.start()
		t.Cleanup(func() {
			if said := m.String(); t.Failed() || hasAny(said, pgtest.Password, chtest.Password, pairToken) {
				t.Errorf("server %d said:\n%s", i+1, said)
			}
		})
	}
	return in
}

func TestKillsAndCutsLoseNothing(t *testing.T) {
	if t.Parallel(); !inOwnNetwork(t) {
		return
	}
	books, shards := pgtest.Start(t, "0.0.0.0"), chtest.StartWith(t, chtest.Options{AnyAddress: true})
	in := newInstallation(t, strings.Replace(books.URL(books.NewDatabase()), "0.0.0.0", "127.0.0.1", 1), shards.URL()+"&timeout=3s")
	origin := time.Now().UTC().Add(-5 * 24 * time.Hour).Truncate(time.Hour)
	in.roles()
	in.sendBatch(origin)
	loading, finish := context.WithCancel(t.Context())
	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	defer finish()
	load.Go(func() {
		for ; loading.Err() == nil; time.Sleep(100 * time.Millisecond) {
			in.sendBatch(origin)
		}
	})
	load.Go(func() {
		for ; loading.Err() == nil; time.Sleep(300 * time.Millisecond) {
			least := in.batches.Load()
			rows, jobs := in.totals()
			if most := in.batches.Load() + 1; loading.Err() == nil && (rows < least*gpusInBatch || rows > most*gpusInBatch || jobs < least || jobs > most) {
				t.Errorf("%d rows and %d jobs, of %d to %d batches", rows, jobs, least, most)
			}
		}
	})

	in.disturb("a leader was killed", func(leader, standby *member) {
		in.insist("/write", "tf_gpu_usage,node=live,uuid=GPU-live compute_percentage=77")
		check(t, leader.process.Process.Kill())
		in.awaitTakeover(standby, "kill -9")
		eventually(t, "the board", func() bool { return strings.Contains(in.insist("/api/v1/gpus", ""), "GPU-live") })
		leader.start()
	})
	in.disturb("a shard was killed", func(leader, _ *member) {
		shards.Kill(1)
		if status, answer := leader.ask("/api/v1/sql", `{"sql": "SELECT count() FROM gpu_readings"}`); status != http.StatusServiceUnavailable {
			t.Errorf("with a shard down: %d %s", status, answer)
		}
		shards.Restart(1)
	})
	in.disturb("PostgreSQL was killed", func(leader, _ *member) {
		books.Kill()
		leader.wantNoWrite()
		books.Restart()
	})
	in.disturb("a leader was cut off from PostgreSQL", func(leader, standby *member) {
		leader.cut(toBooks)
		in.awaitTakeover(standby, "a cut")
		leader.wantNoWrite()
		in.makeProgress("writes during the cut")
		leader.mend(toBooks)
	})
	in.disturb("a leader was cut off from ClickHouse", func(leader, _ *member) {
		leader.cut(toSamples)
		if status, answer := leader.ask("/write", "flags,flag=0 up=1"); status/100 == 2 {
			t.Errorf("during the cut: %d %s", status, answer)
		}
		leader.mend(toSamples)
	})
	in.disturb("a leader was frozen", func(leader, standby *member) {
		check(t, leader.process.Process.Signal(syscall.SIGSTOP))
		in.awaitTakeover(standby, "a freeze")
		time.AfterFunc(300*time.Millisecond, func() { _ = leader.process.Process.Signal(syscall.SIGCONT) })
		leader.wantNoWrite()
	})
	in.disturb("a leader was stopped", func(leader, standby *member) {
		stop(t, leader.process)
		in.awaitTakeover(standby, "SIGTERM")
		leader.start()
	})
	finish()
	load.Wait()
	in.roles()
	in.checkAllIsThereOnce()
}

func (in *installation) checkAllIsThereOnce() {
	t, batches := in.t, in.batches.Load()
	if rows, jobs := in.totals(); rows != batches*gpusInBatch || jobs != batches {
		t.Errorf("%d batches left %d rows and %d jobs", batches, rows, jobs)
	}
	var summary activity.Summary
	check(t, json.Unmarshal([]byte(in.insist("/api/v1/activity?by=model&to="+time.Now().UTC().Add(-time.Hour).Format(time.RFC3339), "")), &summary))
	if want := fmt.Sprint(gpusInBatch * (10*batches + 20)); summary.Total.Active != want { // the last sample speaks for three periods
		t.Errorf("%+v, want %s active seconds", summary, want)
	}
	if tables := in.insist("/api/v1/tables", ""); strings.Contains(tables, "deposed") {
		t.Error("a server wrote that no longer led:", tables)
	}
	eventually(t, "every alert", func() bool {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		return len(in.ids) == in.flags
	})
	in.mutex.Lock()
	defer in.mutex.Unlock()
	for flag, ids := range in.ids {
		if len(ids) != 1 {
			t.Errorf("the alert about flag %s came as %v", flag, ids)
		}
	}
	t.Logf("%d batches and %d alerts", batches, in.flags)
}
