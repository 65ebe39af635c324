//go:build integration

package integration

import (
	"fmt"
	"net/http"
	neturl "net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

// untidy is a server with the last hours of a small cluster, as its own programs write them.
type untidy struct {
	*browser
	now time.Time
	// window is a query that has all of it, at any hour.
	window string
}

func (u *untidy) ago(minutes int) time.Time { return u.now.Add(-time.Duration(minutes) * time.Minute) }

func (u *untidy) load(text string) {
	u.t.Helper()
	output(u.t, text, binary, "import", "-", "--server", u.url, "--tz", "UTC")
}

func (u *untidy) send(events ...string) {
	u.t.Helper()
	if status, answer := request(u.t, u.url+"/api/v1/events", `{"events": [`+strings.Join(events, ",")+`]}`); status != http.StatusOK {
		u.t.Fatal(answer)
	}
}

func (u *untidy) loadSlurm() {
	dump := "JobID|JobName|User|Account|Partition|State|Submit|Start|End|NodeList|AllocTRES|ReqTRES\n"
	add := func(id int, user, state string, submit, start, end int, nodes string, gpus int) {
		at := func(minutes int) string {
			if minutes == 0 {
				return "Unknown"
			}
			return u.ago(minutes).Format("2006-01-02T15:04:05")
		}
		asked := fmt.Sprint("cpu=8,gres/gpu=", gpus)
		given := asked
		if start == 0 {
			given = ""
		}
		dump += fmt.Sprintf("%d|train|%s|vision|gpu|%s|%s|%s|%s|%s|%s|%s\n", id, user, state, at(submit), at(start), at(end), nodes, given, asked)
	}
	add(100, "ann", "NODE_FAIL", 200, 180, 120, "gpu[01-02]", 8)
	add(101, "bob", "TIMEOUT", 200, 119, 100, "gpu01", 1)
	add(102, "bob", "OUT_OF_MEMORY", 200, 99, 90, "gpu01", 1)
	add(103, "bob", "REQUEUED", 200, 89, 80, "gpu01", 1)
	add(103, "bob", "PENDING", 80, 0, 0, "None assigned", 1)
	add(104, "ann", "RUNNING", 70, 60, 0, "gpu01", 4)
	u.load(dump)

	var lines strings.Builder
	for minutes := 180; minutes >= 0; minutes-- {
		for gpu := range 8 {
			busy := 7
			if minutes <= 60 {
				busy = 0
			}
			labels := fmt.Sprintf(`{gpu="%d",UUID="GPU-%d",Hostname="gpu0%d"}`, gpu%4, gpu, 1+gpu/4)
			fmt.Fprintf(&lines, "DCGM_FI_DEV_GPU_UTIL%s %d %d\n", labels, busy, u.ago(minutes).UnixMilli())
		}
	}
	u.load(lines.String())
}

func (u *untidy) log(tags, message string, at time.Time) string {
	return fmt.Sprintf("tf_system_log,%s message=%q %d\n", tags, message, at.UnixMilli())
}

func TestDashboardOnUntidyRecords(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--data", t.TempDir(), "--rate", "2")
	u := &untidy{browser: openBrowser(t, url), now: time.Now().UTC().Truncate(time.Second)}
	u.window = "&from=" + stamp(u.ago(300)) + "&to=" + stamp(u.now)
	u.loadSlurm()
	for _, visit := range []func(){u.heldButIdle, u.lightUse, u.hostRange, u.podLogs, u.manyLinesAtOnce, u.filters, u.chart, u.muteTwice, u.stuckRun, u.hungNode, u.faultyNode} {
		visit()
	}
	u.walk("--from", stamp(u.ago(300)), "--to", stamp(u.now))
}

func (u *untidy) heldButIdle() {
	u.open("page=fleet")
	u.shows("4 are held but idle", "held but idle gpu01 GPUs 0-3 job 104 (vision)")
	u.click("tbody a", "gpu01")
	u.shows("0 of 4 GPUs are working. 4 are held but idle.", "job 104 (vision)")
	u.open("page=fleet&node=gpu99")
	u.shows("There is no node gpu99")
	u.excuse("status of 404")
}

func (u *untidy) lightUse() {
	u.open("page=overview" + u.window)
	u.shows("however lightly used")
	if strings.Contains(strings.ToLower(u.text()), "useful") {
		u.t.Error(u.text())
	}
	u.do(chromedp.EmulateViewport(1280, 800))
	u.fault("a caption is cut off", u.eval(`[...document.querySelectorAll(".waterfall *")].find((part) => part.scrollWidth > part.clientWidth + 1)?.innerText ?? ""`))
	u.do(chromedp.EmulateViewport(desktopWidth, 900))
}

func (u *untidy) hostRange() {
	end := u.ago(120)
	write(u.t, u.url, u.log("component=slurmd", "*** JOB 100 ON gpu01 CANCELLED DUE TO NODE FAILURE ***", end)+
		u.log("pod=100", "NCCL watchdog timeout", end.Add(20*time.Second))+u.log("component=trainer", "step 100", u.ago(130)))
	u.open("page=jobs&job=100")
	u.shows("Busy, %", "gpu01, gpu02", "DUE TO NODE FAILURE", "NCCL watchdog timeout")
	if strings.Contains(u.text(), "step 100") {
		u.t.Error("another's line is shown")
	}
	u.inspect()
	u.click("td a", "gpu02")
	u.shows("What is gpu02 doing")
}

func (u *untidy) podLogs() {
	var events []string
	var lines string
	for i := range 3 {
		events = append(events, fmt.Sprintf(`{"kind": "job", "id": "uid-%d", "job": {"alias": "ml/fit-%[1]d", "namespace": "ml", "account": "ml", "state": "Failed",
			"gpus": [{"count": "1"}], "start": %q, "end": %q, "course": {"group": {"id": "uid", "kind": "Job", "name": "ml/fit"}}}}`, i, stamp(u.ago(50)), stamp(u.ago(40))))
		lines += u.log(fmt.Sprint("namespace=ml,pod=fit-", i), fmt.Sprint("last words of ", i), u.ago(40).Add(time.Duration(i)*time.Second))
	}
	for i := range 200 {
		lines += u.log("namespace=ml,pod=fit-2", fmt.Sprint("retry ", i), u.ago(40).Add(time.Second))
	}
	u.send(events...)
	write(u.t, u.url, lines)
	u.open("page=jobs&job=ml%2Ffit")
	u.shows("last words of 0", "last words of 1", "last words of 2")
	u.click("a", "Search them")
	u.shows("of one job", "retry 199")
}

func (u *untidy) manyLinesAtOnce() {
	var lines string
	for i := range 250 {
		lines += u.log("pod=loud", fmt.Sprint("burst ", i), u.ago(10))
	}
	write(u.t, u.url, lines)
	u.open("page=explore&tab=logs&q=burst" + u.window)
	seen := map[string]bool{}
	for page := range 3 {
		if page > 0 {
			u.click("a", "Earlier lines")
		}
		for line := range strings.SplitSeq(u.eval(`[...document.querySelectorAll("td.code")].map((cell) => cell.innerText)`), ",") {
			seen[line] = true
		}
	}
	u.shows("50 earlier lines, and these are the first")
	if len(seen) != 250 || u.param("to") != stamp(u.now) {
		u.t.Error(len(seen), u.param("to"))
	}
}

func (u *untidy) filters() {
	u.open("page=jobs" + u.window)
	for choice, want := range map[string]string{"Pending": "103", "Failed": "100,101,102,ml/fit", "Running": "104"} {
		u.click(".segments a", choice)
		if got := u.eval(`[...document.querySelectorAll("tbody td:first-child")].map((cell) => cell.innerText).sort()`); got != want {
			u.t.Errorf("%s: %s, want %s", choice, got, want)
		}
	}
	u.send(`{"kind": "queue", "id": "gpu", "observed": "` + stamp(u.now) + `", "queue": {"kind": "partition", "quota_gpus": "2"}}`)
	u.click(".tabs a", "Queues")
	u.shows("over quota 2", "Only the filters by account, cluster and queue apply")
	u.inspect()
	u.do(chromedp.SendKeys("#search", "bob"+kb.Enter))
	u.shows("3 jobs, in all the records")
}

func (u *untidy) chart() {
	query := func(sql string) { u.open("page=explore&sql=" + neturl.QueryEscape(sql)) }
	var lines string
	for i := range 8 * 3 {
		lines += fmt.Sprintf("readings,node=n1,uuid=GPU-%d power_watts=%d %d\n", i%8, 100+i, u.ago(i/8).UnixMilli())
	}
	write(u.t, u.url, lines)
	query("SELECT ts, node, uuid, power_watts FROM readings")
	u.shows("n1 GPU-0 n1 GPU-1 n1 GPU-2 n1 GPU-3 n1 GPU-4 n1 GPU-5 n1 GPU-6 n1 GPU-7 ts")
	u.inspect()
	query("SELECT ts, power_watts FROM readings")
	u.shows("There is no chart")
	query("SELECT 9007199254740993 AS large")
	u.shows("large 9007199254740993")
}

func (u *untidy) muteTwice() {
	finding := printed[findings.FindingList](u.browser, "findings").Findings[0]
	u.open("page=findings&range=all&id=" + finding.ID)
	u.fill("reason", "Known")
	var x, y float64
	_, err := fmt.Sscan(u.eval(`(({x, y}) => [x + 20, y + 10].join(" "))(named("button", "Mute").getBoundingClientRect())`), &x, &y)
	check(u.t, err)
	for range 2 {
		u.do(chromedp.MouseClickXY(x, y))
		u.shows("Muted", ": Known")
		u.eval("settled()")
	}
	if now := printed[findings.FindingList](u.browser, "findings", "--id", finding.ID).Findings[0]; now.Status != findings.Muted || now.Review.Reason != "Known" {
		u.t.Errorf("%+v", now.Review)
	}
}

// stuckRun has one rank that stopped at the very line where the others wait.
func (u *untidy) stuckRun() {
	var lines string
	began := u.ago(240)
	for rank := range 4 {
		for step := range 30 {
			lines += fmt.Sprintf(`{"run": "stuck", "rank": %d, "world": 4, "step": %d, "step_ms": 1000, "wait_ms": 10, "tokens": %d, "ts_ms": %d}`+"\n",
				rank, step, 1000*step, began.Add(time.Duration(step)*time.Second).UnixMilli())
		}
		phase := "wait"
		if rank == 2 {
			phase = "backward"
		}
		lines += fmt.Sprintf(`{"run": "stuck", "kind": "beat", "rank": %d, "world": 4, "step": 30, "phase": %q, "stack": "train.py:9", "ts_ms": %d}`+"\n",
			rank, phase, began.Add(20*time.Minute).UnixMilli())
	}
	u.load(lines)
	u.open("page=runs&run=stuck")
	u.shows("Rank 2 holds the others up", "3 ranks: 0-1, 3 waiting", "last line at "+began.Add(20*time.Minute).Format(time.DateTime))
	u.inspect()
	if strings.Contains(u.text(), "tokens/s") {
		u.t.Error(u.text())
	}
}

func (u *untidy) hungNode() {
	u.send(fmt.Sprintf(`{"kind": "job", "id": "200", "job": {"account": "nlp", "nodes": "gpu03", "gpus": [{"count": "2"}], "start": %q}}`, stamp(u.ago(30))))
	u.open("page=jobs&job=200")
	var steps, readings string
	for rank := range 2 {
		const line = `{"run": "spins", "job": "200", "world": 2, "rank": %d, "step": %d, "ts_ms": %d, %s}` + "\n"
		for step := range 30 {
			steps += fmt.Sprintf(line, rank, step, u.ago(20).UnixMilli()+1000*int64(step), `"step_ms": 1000, "wait_ms": 10`)
		}
		steps += fmt.Sprintf(line, rank, 30, u.now.UnixMilli(), `"kind": "beat", "phase": "wait"`)
		readings += fmt.Sprintf("gpu_readings,node=gpu03,uuid=GPU-3%d index=%[1]d,utilization_percent=100,period_seconds=300\n", rank)
	}
	write(u.t, u.url, readings)
	request(u.t, u.url+"/api/v1/steps", steps)
	u.open("page=fleet")
	u.shows("hung gpu03 GPUs 0-1 job 200 (nlp)")
	u.click("tbody a", "gpu03")
	u.shows("0 of 2 GPUs are working. 2 are hung.", "GPU 0 hung job 200")
}

// faultyNode has never sent a reading. Its kernel log names no holder.
func (u *untidy) faultyNode() {
	u.send(
		fmt.Sprintf(`{"kind": "job", "id": "201", "job": {"account": "nlp", "state": "FAILED", "nodes": "gpu04", "gpus": [{"count": "1"}], "start": %q, "end": %q}}`,
			stamp(u.ago(30)), stamp(u.ago(19))),
		fmt.Sprintf(`{"kind": "fault", "id": "f", "fault": {"node": "gpu04", "kind": "xid", "xid": 79, "pci": "0000:3b:00", "class": "hardware",
			"meaning": "The GPU has fallen off the bus", "start": %q}}`, stamp(u.ago(20))))
	u.open("page=fleet" + u.window)
	u.shows("1 has a fault", "fault gpu04 The GPU has fallen off the bus")
	u.inspect()
	u.click("tbody a", "gpu04")
	u.shows("1 open fault: The GPU has fallen off the bus.", "Jobs killed 1", "hardware job 201 (nlp)")
	u.inspect()
}

// walk holds the figures of each page against the commands', in a window that is over. The flags are from and to.
func (b *browser) walk(flags ...string) {
	b.t.Helper()
	window := "&from=" + flags[1] + "&to=" + flags[3]
	ask := append([]string{"--tz", "UTC"}, flags...)
	total := printed[ledger.Statement](b, append([]string{"statement"}, ask...)...).Total
	found := printed[findings.FindingList](b, append([]string{"findings"}, ask...)...)

	b.open("page=overview" + window)
	b.shows("Charged "+usd(total.Cost), "Lost "+usd(found.Total.Cost), words.Count(total.Jobs, "job"))
	for _, by := range []string{"account", "outcome"} {
		b.open("page=costs&by=" + by + window)
		b.showsStatement(append([]string{"--server", b.url, "--by", by}, flags...)...)
	}
	b.open("page=findings" + window)
	for _, finding := range found.Findings[:min(len(found.Findings), 25)] {
		b.shows(finding.Summary + " " + usd(finding.Cost))
	}
	b.open("page=jobs&tab=queues" + window)
	for _, queue := range printed[jobs.QueueList](b, append([]string{"queues"}, ask...)...).Queues {
		if queue.Name != nil {
			b.shows(fmt.Sprint(*queue.Name, " ", queue.Wait.Attempts, " "))
		}
	}
	listed := printed[jobs.JobList](b, append([]string{"jobs", "--limit", "12"}, ask...)...).Jobs
	if len(listed) == 0 {
		b.t.Fatal("there is no job to compare")
	}
	b.open("page=jobs" + window)
	b.shows(words.Count(total.Jobs, "job")+" held", "which cost "+usd(total.Cost))
	for _, job := range listed {
		if job.Cost != nil {
			row := b.eval(`[...document.querySelectorAll("tbody tr")].filter((row) => row.cells[0].innerText === %q).map((row) => row.lastChild.innerText)`, job.ID)
			wantText(b.t, row, words.Group(*job.Cost))
		}
	}
	for _, job := range listed[:min(len(listed), 4)] {
		whole := printed[jobs.Timelines](b, "jobs", job.ID).Jobs[0]
		if whole.Cost != nil && whole.Attempts[len(whole.Attempts)-1].End != nil {
			b.open("page=jobs&job=" + neturl.QueryEscape(job.ID))
			b.shows("Cost " + usd(whole.Cost))
			b.inspectAsItIs()
		}
	}
}
