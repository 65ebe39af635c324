//go:build integration

package integration

import (
	"fmt"
	neturl "net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/gputally/gputally/internal/accounting/findings"
)

// untidy shows a server that has the last hours of a small cluster, as the cluster's own programs would write them.
type untidy struct {
	*browser
	now time.Time
	// window is the part of a query that covers all the records, at whatever time of day the test runs.
	window string
}

// Each step adds to the records of the steps before it, so their order matters.
func TestDashboardOnUntidyRecords(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--data", t.TempDir(), "--rate", "2")
	u := &untidy{browser: openBrowser(t, url)}
	u.now = time.Now().UTC().Truncate(time.Second)
	from := stamp(u.minutesAgo(300))
	to := stamp(u.now)
	u.window = "&from=" + from + "&to=" + to
	u.importSlurmJobs()
	u.importDCGMReadings()

	u.visitHeldButIdleGPUs()
	u.visitLightUse()
	u.visitJobOnHostRange()
	u.visitPodLogs()
	u.pageThroughLogBurst()
	u.filterJobs()
	u.chartQueries()
	u.muteTwice()
	u.visitStuckRun()
	u.visitHungNode()
	u.visitFaultyNode()
	u.walk("--from", from, "--to", to)
}

func (u *untidy) minutesAgo(minutes int) time.Time {
	return u.now.Add(-time.Duration(minutes) * time.Minute)
}

func (u *untidy) importText(text string) {
	u.t.Helper()
	output(u.t, text, binary, "import", "-", "--server", u.url, "--tz", "UTC")
}

// logLine returns a line of a log as line protocol.
func (u *untidy) logLine(tags, message string, at time.Time) string {
	return fmt.Sprintf("tf_system_log,%s message=%q %d\n", tags, message, at.UnixMilli())
}

func (u *untidy) importSlurmJobs() {
	// Times are in minutes ago. A time that is left out has not come yet.
	attempts := []struct {
		id                 int
		user, state, nodes string
		submit, start, end int
		gpus               int
	}{
		{id: 100, user: "ann", state: "NODE_FAIL", submit: 200, start: 180, end: 120, nodes: "gpu[01-02]", gpus: 8},
		{id: 101, user: "bob", state: "TIMEOUT", submit: 200, start: 119, end: 100, nodes: "gpu01", gpus: 1},
		{id: 102, user: "bob", state: "OUT_OF_MEMORY", submit: 200, start: 99, end: 90, nodes: "gpu01", gpus: 1},
		{id: 103, user: "bob", state: "REQUEUED", submit: 200, start: 89, end: 80, nodes: "gpu01", gpus: 1},
		{id: 103, user: "bob", state: "PENDING", submit: 80, nodes: "None assigned", gpus: 1},
		{id: 104, user: "ann", state: "RUNNING", submit: 70, start: 60, nodes: "gpu01", gpus: 4},
	}
	at := func(minutes int) string {
		if minutes == 0 {
			return "Unknown"
		}
		return u.minutesAgo(minutes).Format("2006-01-02T15:04:05")
	}
	dump := "JobID|JobName|User|Account|Partition|State|Submit|Start|End|NodeList|AllocTRES|ReqTRES\n"
	for _, a := range attempts {
		requested := fmt.Sprint("cpu=8,gres/gpu=", a.gpus)
		allocated := requested
		if a.start == 0 {
			allocated = ""
		}
		dump += fmt.Sprintf("%d|train|%s|vision|gpu|%s|%s|%s|%s|%s|%s|%s\n",
			a.id, a.user, a.state, at(a.submit), at(a.start), at(a.end), a.nodes, allocated, requested)
	}
	u.importText(dump)
}

// importDCGMReadings gives gpu01 and gpu02 four GPUs each. They were lightly used for two hours, and have been idle
// for the last hour.
func (u *untidy) importDCGMReadings() {
	const gpusPerNode = 4
	var lines strings.Builder
	for minutes := 180; minutes >= 0; minutes-- {
		at := u.minutesAgo(minutes)
		busyPercent := 7
		if minutes <= 60 {
			busyPercent = 0
		}
		for gpu := range 2 * gpusPerNode {
			labels := fmt.Sprintf(`{gpu="%d",UUID="GPU-%d",Hostname="gpu0%d"}`, gpu%gpusPerNode, gpu, 1+gpu/gpusPerNode)
			fmt.Fprintf(&lines, "DCGM_FI_DEV_GPU_UTIL%s %d %d\n", labels, busyPercent, at.UnixMilli())
		}
	}
	u.importText(lines.String())
}

func (u *untidy) visitHeldButIdleGPUs() {
	u.open("page=fleet")
	u.shows("4 are held but idle", "held but idle gpu01 GPUs 0-3 job 104 (vision)")
	u.click("tbody a", "gpu01")
	u.shows("0 of 4 GPUs are working. 4 are held but idle.", "job 104 (vision)")

	u.open("page=fleet&node=gpu99")
	u.shows("There is no node gpu99")
	u.excuse("status of 404")
}

// visitLightUse checks that the overview does not call time useful merely because the GPUs were not idle.
func (u *untidy) visitLightUse() {
	u.open("page=overview" + u.window)
	u.shows("however lightly used")
	if strings.Contains(strings.ToLower(u.text()), "useful") {
		u.t.Error("light use is called useful:", u.text())
	}

	u.resize(laptopViewport)
	u.wantNone("a caption is cut off", u.script(`
		const parts = [...document.querySelectorAll(".waterfall *")];
		return parts.find((part) => part.scrollWidth > part.clientWidth + 1)?.innerText ?? "";`))
	u.resize(desktopViewport)
}

// visitJobOnHostRange checks that the job on "gpu[01-02]" links to each node, and shows only its own log lines.
func (u *untidy) visitJobOnHostRange() {
	end := u.minutesAgo(120)
	lines := u.logLine("component=slurmd", "*** JOB 100 ON gpu01 CANCELLED DUE TO NODE FAILURE ***", end) +
		u.logLine("pod=100", "NCCL watchdog timeout", end.Add(20*time.Second)) +
		u.logLine("component=trainer", "step 100", u.minutesAgo(130))
	write(u.t, u.url, lines)

	u.open("page=jobs&job=100")
	u.shows("Busy, %", "gpu01, gpu02", "DUE TO NODE FAILURE", "NCCL watchdog timeout")
	if strings.Contains(u.text(), "step 100") {
		u.t.Error("a line that is not about the job is shown")
	}
	u.inspect()
	u.click("td a", "gpu02")
	u.shows("What is gpu02 doing")
}

// visitPodLogs checks that a job of three pods shows the last line of each, although one pod has logged far more.
func (u *untidy) visitPodLogs() {
	const podEvent = `{"kind": "job", "id": "uid-%[1]d", "job": {
		"alias": "ml/fit-%[1]d", "namespace": "ml", "account": "ml", "state": "Failed",
		"gpus": [{"count": "1"}], "start": %[2]q, "end": %[3]q,
		"course": {"group": {"id": "uid", "kind": "Job", "name": "ml/fit"}}}}`
	start := u.minutesAgo(50)
	end := u.minutesAgo(40)
	var events []string
	var lines string
	for pod := range 3 {
		events = append(events, fmt.Sprintf(podEvent, pod, stamp(start), stamp(end)))
		tags := fmt.Sprint("namespace=ml,pod=fit-", pod)
		lines += u.logLine(tags, fmt.Sprint("last words of ", pod), end.Add(time.Duration(pod)*time.Second))
	}
	for i := range 200 {
		lines += u.logLine("namespace=ml,pod=fit-2", fmt.Sprint("retry ", i), end.Add(time.Second))
	}
	postEventList(u.t, u.url, events...)
	write(u.t, u.url, lines)

	u.open("page=jobs&job=ml%2Ffit")
	u.shows("last words of 0", "last words of 1", "last words of 2")
	u.click("a", "Search them")
	u.shows("of one job", "retry 199")
}

// pageThroughLogBurst checks that paging loses none of many lines that all have the same time.
func (u *untidy) pageThroughLogBurst() {
	const (
		burstLines = 250
		pages      = 3
	)
	var lines string
	for i := range burstLines {
		lines += u.logLine("pod=loud", fmt.Sprint("burst ", i), u.minutesAgo(10))
	}
	write(u.t, u.url, lines)

	u.open("page=explore&tab=logs&q=burst" + u.window)
	seen := map[string]bool{}
	for page := range pages {
		if page > 0 {
			u.click("a", "Earlier lines")
		}
		messages := u.eval(`[...document.querySelectorAll("td.code")].map((cell) => cell.innerText)`)
		for message := range strings.SplitSeq(messages, ",") {
			seen[message] = true
		}
	}
	u.shows("50 earlier lines, and these are the first")
	if len(seen) != burstLines {
		u.t.Errorf("the pages have %d different lines, want %d", len(seen), burstLines)
	}
	if u.param("to") != stamp(u.now) {
		u.t.Error("paging has moved the end of the window to", u.param("to"))
	}
}

func (u *untidy) filterJobs() {
	u.open("page=jobs" + u.window)
	for _, filter := range []struct{ name, wantJobs string }{
		{name: "Pending", wantJobs: "103"},
		{name: "Failed", wantJobs: "100,101,102,ml/fit"},
		{name: "Running", wantJobs: "104"},
	} {
		u.click(".segments a", filter.name)
		got := u.eval(`[...document.querySelectorAll("tbody td:first-child")].map((cell) => cell.innerText).sort()`)
		if got != filter.wantJobs {
			u.t.Errorf("%s: %s, want %s", filter.name, got, filter.wantJobs)
		}
	}

	const queueEvent = `{"kind": "queue", "id": "gpu", "observed": %q, "queue": {
		"kind": "partition", "quota_gpus": "2"}}`
	postEventList(u.t, u.url, fmt.Sprintf(queueEvent, stamp(u.now)))
	u.click(".tabs a", "Queues")
	u.shows("over quota 2", "Only the filters by account, cluster and queue apply")
	u.inspect()

	u.do(chromedp.SendKeys("#search", "bob"+kb.Enter))
	u.shows("3 jobs, in all the records")
}

func (u *untidy) chartQueries() {
	const (
		gpus    = 8
		minutes = 3
	)
	var lines string
	for i := range gpus * minutes {
		at := u.minutesAgo(i / gpus)
		lines += fmt.Sprintf("readings,node=n1,uuid=GPU-%d power_watts=%d %d\n", i%gpus, 100+i, at.UnixMilli())
	}
	write(u.t, u.url, lines)
	query := func(sql string) { u.open("page=explore&sql=" + neturl.QueryEscape(sql)) }

	// The legend has a series for each GPU.
	query("SELECT ts, node, uuid, power_watts FROM readings")
	u.shows("n1 GPU-0 n1 GPU-1 n1 GPU-2 n1 GPU-3 n1 GPU-4 n1 GPU-5 n1 GPU-6 n1 GPU-7 ts")
	u.inspect()

	// Without the GPU's name, each time has eight values that no line could join.
	query("SELECT ts, power_watts FROM readings")
	u.shows("There is no chart")

	// This is 2^53 + 1, which a JavaScript number would round.
	query("SELECT 9007199254740993 AS large")
	u.shows("large 9007199254740993")
}

// muteTwice clicks twice at the place of the Mute button. The second click must not undo the first.
func (u *untidy) muteTwice() {
	finding := printed[findings.FindingList](u.browser, "findings").Findings[0]
	u.open("page=findings&range=all&id=" + finding.ID)
	u.fill("reason", "Known")
	insideButton := u.script(`
		const {x, y} = named("button", "Mute").getBoundingClientRect();
		return [x + 20, y + 10].join(" ");`)
	var x, y float64
	_, err := fmt.Sscan(insideButton, &x, &y)
	check(u.t, err)
	for range 2 {
		u.do(chromedp.MouseClickXY(x, y))
		u.shows("Muted", ": Known")
		u.settle()
	}
	stored := printed[findings.FindingList](u.browser, "findings", "--id", finding.ID).Findings[0]
	if stored.Status != findings.Muted || stored.Review.Reason != "Known" {
		u.t.Errorf("the finding is %s, with the review %+v", stored.Status, stored.Review)
	}
}

// visitStuckRun has a rank that stopped at the same line of code where the others wait, so only its phase differs.
func (u *untidy) visitStuckRun() {
	const (
		culprit  = 2
		stepLine = `{"run": "stuck", "rank": %d, "world": 4, "step": %d, ` +
			`"step_ms": 1000, "wait_ms": 10, "tokens": %d, "ts_ms": %d}` + "\n"
		beatLine = `{"run": "stuck", "kind": "beat", "rank": %d, "world": 4, "step": 30, ` +
			`"phase": %q, "stack": "train.py:9", "ts_ms": %d}` + "\n"
	)
	began := u.minutesAgo(240)
	lastBeat := began.Add(20 * time.Minute)
	var lines string
	for rank := range 4 {
		for step := range 30 {
			at := began.Add(time.Duration(step) * time.Second)
			lines += fmt.Sprintf(stepLine, rank, step, 1000*step, at.UnixMilli())
		}
		phase := "wait"
		if rank == culprit {
			phase = "backward"
		}
		lines += fmt.Sprintf(beatLine, rank, phase, lastBeat.UnixMilli())
	}
	u.importText(lines)

	u.open("page=runs&run=stuck")
	u.shows("Rank 2 holds the others up", "3 ranks: 0-1, 3 waiting", "last line at "+lastBeat.Format(time.DateTime))
	u.inspect()
	if strings.Contains(u.text(), "tokens/s") {
		u.t.Error("a stuck run is shown with a throughput:", u.text())
	}
}

// visitHungNode has GPUs that read 100% busy while their run hangs. They must be shown as hung, and not as working.
func (u *untidy) visitHungNode() {
	const (
		jobEvent = `{"kind": "job", "id": "200", "job": {
			"account": "nlp", "nodes": "gpu03", "gpus": [{"count": "2"}], "start": %q}}`
		runLine = `{"run": "spins", "job": "200", "world": 2, "rank": %d, "step": %d, "ts_ms": %d, %s}` + "\n"
		reading = "gpu_readings,node=gpu03,uuid=GPU-3%[1]d index=%[1]d,utilization_percent=100,period_seconds=300\n"
	)
	postEventList(u.t, u.url, fmt.Sprintf(jobEvent, stamp(u.minutesAgo(30))))
	u.open("page=jobs&job=200")

	var steps, readings string
	for rank := range 2 {
		for step := range 30 {
			at := u.minutesAgo(20).Add(time.Duration(step) * time.Second)
			steps += fmt.Sprintf(runLine, rank, step, at.UnixMilli(), `"step_ms": 1000, "wait_ms": 10`)
		}
		steps += fmt.Sprintf(runLine, rank, 30, u.now.UnixMilli(), `"kind": "beat", "phase": "wait"`)
		readings += fmt.Sprintf(reading, rank)
	}
	write(u.t, u.url, readings)
	request(u.t, u.url+"/api/v1/steps", steps)

	u.open("page=fleet")
	u.shows("hung gpu03 GPUs 0-1 job 200 (nlp)")
	u.click("tbody a", "gpu03")
	u.shows("0 of 2 GPUs are working. 2 are hung.", "GPU 0 hung job 200")
}

// visitFaultyNode has a node that has never sent a reading, and a fault from its kernel log that names no holder.
func (u *untidy) visitFaultyNode() {
	const (
		jobEvent = `{"kind": "job", "id": "201", "job": {
			"account": "nlp", "state": "FAILED", "nodes": "gpu04", "gpus": [{"count": "1"}], "start": %q, "end": %q}}`
		faultEvent = `{"kind": "fault", "id": "f", "fault": {
			"node": "gpu04", "kind": "xid", "xid": 79, "pci": "0000:3b:00", "class": "hardware",
			"meaning": "The GPU has fallen off the bus", "start": %q}}`
	)
	postEventList(u.t, u.url,
		fmt.Sprintf(jobEvent, stamp(u.minutesAgo(30)), stamp(u.minutesAgo(19))),
		fmt.Sprintf(faultEvent, stamp(u.minutesAgo(20))),
	)
	u.open("page=fleet" + u.window)
	u.shows("1 has a fault", "fault gpu04 The GPU has fallen off the bus")
	u.inspect()
	u.click("tbody a", "gpu04")
	u.shows("1 open fault: The GPU has fallen off the bus.", "Jobs killed 1", "hardware job 201 (nlp)")
	u.inspect()
}
