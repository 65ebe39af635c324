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

const (
	pairToken     = "pair-token"
	gpusInBatch   = 64
	countReadings = `{"sql": "SELECT count() FROM gpu_readings"}`
	// noAnswer is the status of a request that failed or timed out.
	noAnswer = 0
)

// pairMember is one of two servers that share their stores. Each runs on a host of its own.
type pairMember struct {
	*host
	log     transcript
	args    []string
	process *exec.Cmd
}

func (m *pairMember) start() {
	command := append([]string{"env", "GPUTALLY_TOKEN=" + pairToken, binary}, m.args...)
	m.process = start(m.t, &m.log, "nsenter", m.enter(command...)...)
}

// ask sends a GET, or a POST if there is a body, and waits five seconds at most.
func (m *pairMember) ask(route, body string) (status int, answer string) {
	ctx, cancel := context.WithTimeout(m.t.Context(), 5*time.Second)
	defer cancel()
	url := "http://" + m.address(toClients) + ":8231" + route
	request, err := http.NewRequestWithContext(ctx, methodFor(body), url, strings.NewReader(body))
	if err != nil {
		m.t.Error(err)
		return noAnswer, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Authorization", "Bearer "+pairToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return noAnswer, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return noAnswer, err.Error()
	}
	return response.StatusCode, string(text)
}

func (m *pairMember) statusOf(route string) int {
	status, _ := m.ask(route, "")
	return status
}

func (m *pairMember) leads() bool { return m.statusOf("/readyz") == http.StatusOK }

func (m *pairMember) standsBy() bool {
	return m.statusOf("/readyz") == http.StatusServiceUnavailable && m.statusOf("/healthz") == http.StatusOK
}

// wantNoWrite checks that a server that has lost the lead takes neither samples nor jobs.
func (m *pairMember) wantNoWrite() {
	for route, body := range map[string]string{"/write": "deposed v=1", "/api/v1/import?name=jobs.csv": batch(1)} {
		status, answer := m.ask(route, body)
		if status != http.StatusServiceUnavailable && status != noAnswer {
			m.t.Errorf("%s, of a server that no longer leads: %d %s", route, status, answer)
		}
	}
}

// alertReceiver is a webhook that records the ids of the alerts about each flag.
type alertReceiver struct {
	mutex     sync.Mutex
	idsByFlag map[string]map[string]bool
}

// startAlertReceiver listens on every address. Only the test's own hosts are in its network namespace.
func startAlertReceiver(t *testing.T) *alertReceiver {
	receiver := &alertReceiver{idsByFlag: map[string]map[string]bool{}}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", ":8080")
	check(t, err)
	server := &http.Server{Handler: receiver}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return receiver
}

func (r *alertReceiver) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	var message struct {
		Alerts []struct {
			ID     string
			Labels map[string]string
		}
	}
	if err := json.NewDecoder(request.Body).Decode(&message); err != nil {
		return // The sender was killed.
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, alert := range message.Alerts {
		flag := alert.Labels["flag"]
		if r.idsByFlag[flag] == nil {
			r.idsByFlag[flag] = map[string]bool{}
		}
		r.idsByFlag[flag][alert.ID] = true
	}
}

// wantOneAlertEach waits for an alert about every flag. One may be delivered twice, but always under the same id.
func (r *alertReceiver) wantOneAlertEach(t *testing.T, flags int) {
	eventually(t, "every alert", func() bool {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		return len(r.idsByFlag) == flags
	})
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for flag, ids := range r.idsByFlag {
		if len(ids) != 1 {
			t.Errorf("the alert about flag %s came as %v", flag, ids)
		}
	}
}

// serverPair is a leader and a standby, with a record of what was sent to them.
type serverPair struct {
	t       *testing.T
	members []*pairMember
	alerts  *alertReceiver
	batches atomic.Int64 // This counts the batches that were acknowledged.
	flags   int          // This counts the rows of the table "flags", each of which raises an alert.
}

// pairConfig takes a member's address, the URLs of the two stores, and the address of the alert receiver.
const pairConfig = `{data: data, listen: "%s:8231", books: %q, samples: %q,
  alerts: {every: 1s, builtin: false,
    receivers: [{type: webhook, url: "http://%s:8080"}],
    rules: [{name: flagged, sql: SELECT flag FROM flags, awaits_tables: true}]}}`

func startServerPair(t *testing.T, books, samples string) *serverPair {
	pair := &serverPair{t: t, alerts: startAlertReceiver(t)}
	for number := 1; number <= 2; number++ {
		h := newHost(t, number)
		config := writeFile(t, t.TempDir(), "gputally.yaml", fmt.Sprintf(pairConfig,
			h.address(toClients), h.through(toBooks, books), h.through(toSamples, samples), h.peer(toClients)))
		member := &pairMember{host: h, args: []string{"serve", "--no-agent", "--config", config}}
		pair.members = append(pair.members, member)
		member.start()
		t.Cleanup(func() {
			said := member.log.String()
			if t.Failed() || hasAny(said, pgtest.Password, chtest.Password, pairToken) {
				t.Errorf("server %d said:\n%s", number, said)
			}
		})
	}
	return pair
}

// askEither asks each server in turn until one succeeds, as a client behind a load balancer would.
func (p *serverPair) askEither(route, body string) string {
	const retryDelay = 50 * time.Millisecond
	for turn := 0; p.t.Context().Err() == nil; turn++ {
		status, answer := p.members[turn%2].ask(route, body)
		if status/100 == 2 {
			return answer
		}
		if status != noAnswer && status != http.StatusServiceUnavailable {
			p.t.Errorf("%s: %d %s", route, status, answer)
		}
		time.Sleep(retryDelay)
	}
	return ""
}

// sendBatch sends a sample of ten seconds for each GPU, and a job of one GPU-second. Every other batch goes twice.
func (p *serverPair) sendBatch(origin time.Time) {
	number := p.batches.Load()
	at := origin.Add(time.Duration(number) * 10 * time.Second)
	var samples strings.Builder
	for gpu := range gpusInBatch {
		fmt.Fprintf(&samples, "gpu_readings,node=n%d,uuid=GPU-%d utilization_percent=90,period_seconds=10 %d\n",
			gpu/8, gpu, at.Unix())
	}
	const jobFormat = `{"events": [
		{"kind": "job", "id": "%d", "job": {"gpus": [{"count": "1"}], "start": %q, "end": %q}}]}`
	job := fmt.Sprintf(jobFormat, number, stamp(at), stamp(at.Add(time.Second)))
	for range 1 + number%2 {
		p.askEither("/write?precision=s", samples.String())
		p.askEither("/api/v1/events", job)
	}
	p.batches.Add(1)
}

// totals returns how many samples and jobs are stored. Both are -1 if an answer cannot be read.
func (p *serverPair) totals() (rows, jobs int64) {
	var result struct{ Rows [][]int64 }
	if err := json.Unmarshal([]byte(p.askEither("/api/v1/sql", countReadings)), &result); err != nil {
		return -1, -1
	}
	var bill ledger.Statement
	if err := json.Unmarshal([]byte(p.askEither("/api/v1/statement", "")), &bill); err != nil {
		return -1, -1
	}
	return result.Rows[0][0], int64(bill.Total.Jobs)
}

// keepWriting sends batches until the context ends.
func (p *serverPair) keepWriting(ctx context.Context, origin time.Time) {
	const pace = 100 * time.Millisecond
	for ctx.Err() == nil {
		p.sendBatch(origin)
		time.Sleep(pace)
	}
}

// keepReading checks, until the context ends, that every acknowledged batch is there, and at most one more.
func (p *serverPair) keepReading(ctx context.Context) {
	const pace = 300 * time.Millisecond
	for ctx.Err() == nil {
		least := p.batches.Load()
		rows, jobs := p.totals()
		most := p.batches.Load() + 1
		if ctx.Err() != nil {
			return
		}
		if rows < least*gpusInBatch || rows > most*gpusInBatch || jobs < least || jobs > most {
			p.t.Errorf("%d rows and %d jobs, of %d to %d batches", rows, jobs, least, most)
		}
		time.Sleep(pace)
	}
}

// disturb raises an alert, causes some trouble, and returns once writes succeed again.
func (p *serverPair) disturb(what string, trouble func(leader, standby *pairMember)) {
	leader, standby := p.awaitRoles()
	p.askEither("/write", fmt.Sprintf("flags,flag=%d up=1", p.flags))
	// Each trouble comes a little later after its alert than the last, to hit a different stage of the delivery.
	const delayStep = 150 * time.Millisecond
	time.Sleep(time.Duration(p.flags) * delayStep)
	p.flags++
	trouble(leader, standby)
	p.awaitWrites("writes after " + what)
}

// awaitWrites waits until several more batches have been acknowledged.
func (p *serverPair) awaitWrites(what string) {
	before := p.batches.Load()
	eventually(p.t, what, func() bool { return p.batches.Load() > before+3 })
}

// awaitRoles waits until one server leads and the other stands by.
func (p *serverPair) awaitRoles() (leader, standby *pairMember) {
	eventually(p.t, "a leader and a standby", func() bool {
		leader = p.members[0]
		standby = p.members[1]
		if !leader.leads() {
			leader, standby = standby, leader
		}
		return leader.leads() && standby.standsBy()
	})
	return leader, standby
}

func (p *serverPair) awaitTakeover(standby *pairMember, cause string) {
	began := time.Now()
	eventually(p.t, "a takeover after "+cause, standby.leads)
	p.t.Logf("the standby took over %.1f s after %s", time.Since(began).Seconds(), cause)
}

func TestKillsAndCutsLoseNothing(t *testing.T) {
	t.Parallel()
	if !inOwnNetwork(t) {
		return
	}
	books := pgtest.Start(t, "0.0.0.0")
	shards := chtest.StartWith(t, chtest.Options{AnyAddress: true})
	booksURL := strings.Replace(books.URL(books.NewDatabase()), "0.0.0.0", "127.0.0.1", 1)
	pair := startServerPair(t, booksURL, shards.URL()+"&timeout=3s")
	origin := time.Now().UTC().Add(-5 * 24 * time.Hour).Truncate(time.Hour)
	pair.awaitRoles()
	pair.sendBatch(origin)

	loadContext, endLoad := context.WithCancel(t.Context())
	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	defer endLoad()
	load.Go(func() { pair.keepWriting(loadContext, origin) })
	load.Go(func() { pair.keepReading(loadContext) })

	pair.disturb("a leader was killed", pair.killLeader)
	pair.disturb("a shard was killed", func(leader, _ *pairMember) {
		shards.Kill(1)
		status, answer := leader.ask("/api/v1/sql", countReadings)
		if status != http.StatusServiceUnavailable {
			t.Errorf("with a shard down: %d %s", status, answer)
		}
		shards.Restart(1)
	})
	pair.disturb("PostgreSQL was killed", func(leader, _ *pairMember) {
		books.Kill()
		leader.wantNoWrite()
		books.Restart()
	})
	pair.disturb("a leader was cut off from PostgreSQL", pair.cutLeaderFromBooks)
	pair.disturb("a leader was cut off from ClickHouse", pair.cutLeaderFromSamples)
	pair.disturb("a leader was frozen", pair.freezeLeader)
	pair.disturb("a leader was stopped", pair.stopLeader)

	endLoad()
	load.Wait()
	pair.awaitRoles()
	pair.checkAllIsThereOnce()
}

// killLeader also checks that the new leader's live board has a GPU that only the old leader heard of.
func (p *serverPair) killLeader(leader, standby *pairMember) {
	p.askEither("/write", "tf_gpu_usage,node=live,uuid=GPU-live compute_percentage=77")
	check(p.t, leader.process.Process.Kill())
	p.awaitTakeover(standby, "kill -9")
	eventually(p.t, "the board", func() bool { return strings.Contains(p.askEither("/api/v1/gpus", ""), "GPU-live") })
	leader.start()
}

func (p *serverPair) cutLeaderFromBooks(leader, standby *pairMember) {
	leader.cut(toBooks)
	p.awaitTakeover(standby, "a cut")
	leader.wantNoWrite()
	p.awaitWrites("writes during the cut")
	leader.mend(toBooks)
}

func (p *serverPair) cutLeaderFromSamples(leader, _ *pairMember) {
	leader.cut(toSamples)
	status, answer := leader.ask("/write", "flags,flag=0 up=1")
	if status/100 == 2 {
		p.t.Errorf("during the cut: %d %s", status, answer)
	}
	leader.mend(toSamples)
}

// freezeLeader wakes the old leader while a write is waiting for it, before it can know that it lost the lead.
func (p *serverPair) freezeLeader(leader, standby *pairMember) {
	check(p.t, leader.process.Process.Signal(syscall.SIGSTOP))
	p.awaitTakeover(standby, "a freeze")
	time.AfterFunc(300*time.Millisecond, func() { _ = leader.process.Process.Signal(syscall.SIGCONT) })
	leader.wantNoWrite()
}

func (p *serverPair) stopLeader(leader, standby *pairMember) {
	stop(p.t, leader.process)
	p.awaitTakeover(standby, "SIGTERM")
	leader.start()
}

func (p *serverPair) checkAllIsThereOnce() {
	t := p.t
	batches := p.batches.Load()
	rows, jobs := p.totals()
	if rows != batches*gpusInBatch || jobs != batches {
		t.Errorf("%d batches left %d rows and %d jobs", batches, rows, jobs)
	}

	// Each sample holds for its period of 10 s. The last one has no successor, so it holds for two more periods.
	wantActive := fmt.Sprint(gpusInBatch * (10*batches + 20))
	anHourAgo := stamp(time.Now().Add(-time.Hour))
	summary := fromJSON[activity.Summary](t, p.askEither("/api/v1/activity?by=model&to="+anHourAgo, ""))
	if summary.Total.Active != wantActive {
		t.Errorf("%+v, want %s active seconds", summary, wantActive)
	}

	tables := p.askEither("/api/v1/tables", "")
	if strings.Contains(tables, "deposed") {
		t.Error("a server wrote after it had lost the lead:", tables)
	}
	p.alerts.wantOneAlertEach(t, p.flags)
	t.Logf("%d batches and %d alerts", batches, p.flags)
}
