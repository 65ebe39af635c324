//go:build integration

package integration

import (
	"context"
	"fmt"
	"io/fs"
	neturl "net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/coder/websocket"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/testkit/publicdata"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/probe"
)

var everyPage = []string{
	"page=overview", "page=fleet", "page=fleet&tab=damage", "page=jobs", "page=jobs&tab=queues", "page=runs", "page=costs", "page=costs&tab=budgets",
	"page=costs&tab=periods", "page=costs&tab=prices", "page=findings", "page=findings&tab=alerts", "page=explore", "page=explore&tab=logs", "page=setup",
}

// showsStatement compares the page with the table that the command prints: each line's name, jobs, hours and cost.
func (b *browser) showsStatement(args ...string) {
	b.t.Helper()
	s := statement(b.t, args...)
	if len(s.Lines) == 0 {
		b.t.Fatal("the command prints no lines")
	}
	b.shows("Charged " + words.Group(*s.Total.Cost) + " " + *s.Currency)
	table := output(b.t, "", binary, append([]string{"statement", "--tz", "UTC"}, args...)...)
	_, table, _ = strings.Cut(table, " JOBS ")
	rows := strings.Split(table, "\n")[1:]
	for i, line := range append(s.Lines, ledger.Line{Figures: s.Total.Figures}) {
		b.shows(strings.Join(strings.Fields(rows[i])[:3], " ") + " " + words.Group(*line.Cost))
	}
}

func TestDashboardFromEmptyToAStatement(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--data", t.TempDir())
	b := openBrowser(t, url)
	b.shows("No data yet", "gputally agent --server "+url)
	b.inspect()
	for _, query := range everyPage {
		if b.open(query); !strings.Contains(query, "setup") && !strings.HasSuffix(query, "explore") && b.eval(`!!document.querySelector(".empty p")`) != "true" {
			t.Errorf("%s is empty, and does not say what to do", query)
		}
	}
	files := []string{"../examples/jobs.txt", "../examples/nodes.txt", "../examples/prices.yaml"}
	for _, path := range files {
		content, err := os.ReadFile(path)
		check(t, err)
		b.drop(path, string(content))
	}
	b.shows("44 read, 44 new", "price-book, now in force", "See the overview")
	b.drop("more.csv", "id,account,start,duration,gpus\n1,a,2026-10-05,60,1\n2,a,soon,60,1\n")
	b.shows(`Line 3: start: "soon" is not a time`)
	b.drop("letter.txt", "Dear reader")
	b.shows("letter.txt: this is not a kind of file")
	b.excuse("/import")

	// A URL with only a statement's parameters shows that statement.
	args := append([]string{"--month", "2026-11"}, files...)
	b.open("month=2026-11&by=account")
	b.showsStatement(args...)

	// A line leads to its jobs, which add up to it, and the link can be shared.
	first := statement(t, args...).Lines[0]
	b.click("tbody a", *first.Key["account"])
	b.do(chromedp.Reload())
	b.shows("GPU statement by job", "account="+*first.Key["account"], "Charged "+words.Group(*first.Cost)+" USD")
	b.eval("history.back()")
	b.shows("GPU statement by account")
	b.choose("[name=by0]", "model")
	b.showsStatement(append(args, "--by", "model")...)

	b.click(".window button", "UTC")
	b.do(chromedp.SendKeys("[name=tz]", "Pacific/Auckland"+kb.Enter))
	b.shows("2026-11-01 to 2026-12-01, Pacific/Auckland")
	args = []string{"--server", url, "--month", "2026-11", "--by", "model", "--tz", "Pacific/Auckland"}
	b.showsStatement(args...)
	b.eval("(URL.createObjectURL = (file) => { window.saved = file; return '#' }, HTMLAnchorElement.prototype.click = () => {}, named('button', 'CSV').click(), settled())")
	if want := output(t, "", binary, append([]string{"statement", "--format", "csv"}, args...)...); b.eval("saved.text()") != want {
		t.Errorf("the download is\n%s\nwant\n%s", b.eval("saved.text()"), want)
	}

	submitted := time.Now().UTC().Add(-time.Hour).Truncate(time.Minute).Add(time.Second)
	request(t, url+"/api/v1/events", fmt.Sprintf(`{"events": [{"kind": "job", "id": "queued", "job": {"state": "PENDING", "gpus": [{"count": "4"}], "submit": %q,
		"course": {"reasons": [{"since": %[1]q, "code": "Resources"}]}}}]}`, stamp(submitted)))
	b.open("page=jobs&job=queued&tz=UTC")
	b.shows("waited for GPUs since "+submitted.Format(time.DateTime)+". The reason given is Resources.", "GPUs asked for 4")

	b.open("page=costs&month=never")
	b.shows(`"never" is not YYYY-MM`, "Clear the window and filters")
	b.excuse("status of 400")

	// A page that cannot be drawn says so, and spoils no other.
	b.eval(`(window.realFetch = fetch, window.fetch = async () => new Response("{}"))`)
	b.open("page=jobs")
	b.shows("This page could not be drawn")
	b.eval("window.fetch = realFetch")
	b.open("page=costs&month=2026-11")
	b.shows("GPU statement by account")
	b.excuse("TypeError", "    at ")
}

func TestDashboardOnPublicData(t *testing.T) {
	t.Parallel()
	pods := publicdata.Path(t, "pods-openb", "openb_pod_list_default.csv")
	_, url := serve(t, "--data", t.TempDir(), "--rate", "2.5")
	output(t, "", binary, "import", "--server", url, "--tz", "UTC", pods, publicdata.Path(t, "pods-openb", "openb_node_list_all_node.csv"))
	output(t, "", binary, "import", "--server", url, publicdata.Path(t, "dcgm", "h100x8-pods-a.prom"))
	b := openBrowser(t, url)
	// With no telemetry for that time, none of it may pass for idle or active.
	total := statement(t, pods, "--rate", "2.5").Total
	b.shows("Jobs cost "+words.Group(*total.Cost)+" USD", "Active unknown", "What held GPUs did is unknown")
	for _, query := range everyPage {
		b.open(query)
		b.inspectAsItIs()
	}
	b.open("page=costs&by=qos")
	b.showsStatement(pods, "--rate", "2.5", "--by", "qos")
	b.open("page=fleet")
	b.shows("of 6,220") // the publisher's 6,212, and the exporter's eight
	dearest := statement(t, pods, "--rate", "2.5", "--by", "job", "--limit", "1").Lines[0]
	b.open("page=jobs")
	b.click("tbody a", dearest.Job.ID)
	b.shows("Cost " + words.Group(*dearest.Cost) + " USD")
	b.inspectAsItIs()
}

func TestDashboardShowsMarkupAsText(t *testing.T) {
	t.Parallel()
	const name = "<img src=x onerror=alert(1)>"
	_, url := serve(t, "--data", t.TempDir(), "--rate", "1")
	now := time.Now()
	output(t, fmt.Sprintf("id,name,account,user,queue,submit,start,duration,gpus\n1,%[1]s,%[1]s,%[1]s,%[1]s,%[2]s,%[2]s,60,1\n", name, stamp(now.Add(-time.Hour))), binary, "import", "-", "--server", url)
	tag := strings.NewReplacer(" ", `\ `, "=", `\=`).Replace(name)
	write(t, url, fmt.Sprintf("gpu_readings,node=n,uuid=a,model=%s utilization_percent=1,period_seconds=300,holders=%q\ntf_system_log,pod=p message=%[2]q", tag, name))
	output(t, fmt.Sprintf(`{"run": %q, "job": "1", "rank": 0, "step": 0, "step_ms": 1, "host": %[1]q}`, name), binary, "import", "-", "--server", url)
	b := openBrowser(t, url)
	for _, query := range []string{
		"page=overview", "page=jobs", "page=jobs&job=1", "page=jobs&tab=queues", "page=jobs&q=img", "page=costs&by=job", "page=fleet&node=n",
		"page=runs", "page=runs&run=" + neturl.QueryEscape(name), "page=explore", "page=explore&tab=logs",
		"page=costs&tab=periods&month=" + now.Add(-time.Hour).UTC().Format("2006-01"),
	} {
		b.open(query + "&range=all")
		if b.shows(name); b.eval(`document.querySelectorAll("main img").length`) != "0" {
			t.Error(query, "has made an image of it")
		}
	}
	if errors := b.takeErrors(); errors != "" {
		t.Error(errors)
	}

	// The policy holds, and these tests would notice a flaw.
	wantText(t, b.eval(`(() => { try { document.body.innerHTML = "<b>x</b>" } catch (error) { return error } })()`), "TrustedHTML")
	b.eval(`(document.body.setAttribute("style", "color: red"), document.querySelector("main").append(document.createElement("button")), frame())`)
	if b.eval("document.body.style.color") != "" {
		t.Error("an inline style was applied")
	}
	wantText(t, b.takeErrors(), "style-src")
	b.loadAxe()
	wantText(t, b.eval("flaws()"), "button-name")
}

func TestDashboardIsLiveAndCatchesUp(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	token := writeFile(t, dir, "token", "open-sesame")
	_, url := serve(t, "--data", dir, "--token-file", token)
	network := startRelay(t, strings.TrimPrefix(url, "http://"))
	b := openBrowser(t, "http://"+network.address+"/?page=fleet")
	b.excuse("status of 401")
	b.inspect()
	for _, step := range [][2]string{{"wrong", "does not accept that token"}, {"open-sesame", "No GPUs yet"}} {
		b.shows("This server needs a token")
		b.eval("window.before = true")
		b.do(chromedp.SendKeys("[name=token]", step[0]+kb.Enter))
		eventually(t, "the page to load again", func() bool {
			loaded, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("!window.before && !!document.body")) // it fails while there is no page
			return loaded
		})
		b.shows(step[1])
	}
	b.excuse("status of 401")
	b.shows("Live")

	// Pages also ask again after some seconds with no news. Without that, only the WebSocket can move them.
	b.open("page=runs")
	b.eval(`import("/static/lib/answer.js").then(({fresh}) => (fresh.readings.most = Infinity))`)
	b.open("page=fleet")
	report := func(gpu, busy int) {
		t.Helper()
		write := fmt.Sprintf("gpu_readings,node=n1,uuid=GPU-%d index=%[1]d,utilization_percent=%d,period_seconds=300\n", gpu, busy)
		output(t, write, binary, "import", "-", "--server", url, "--token-file", token)
	}
	report(0, 90)
	b.shows("1 of 1 GPU")

	network.cut(true)
	b.shows("Reconnecting", "figures may be stale")
	b.eval(`import("/static/lib/live.js").then(({announce}) => announce("samples"))`)
	b.shows("Stale: this is as of", "1 of 1 GPU")
	report(1, 73)
	network.cut(false)
	b.shows("Live", "2 of 2 GPUs")
	b.excuse("net::ERR_", "WebSocket")

	b.do(chromedp.Focus("canvas"))
	b.press(kb.End)
	b.shows("n1, GPU 1", "Busy 73%", "Power unknown")
	b.press(kb.Enter)
	b.shows("What is n1 doing", "GPU 1 is GPU-1")
	b.press("gj")
	b.shows("Which jobs held the GPUs?")
	b.press("/" + kb.Backspace + "n1" + kb.Enter) // chromedp types a key even if the page has taken it
	b.shows("node n1")
}

func TestDashboardKeepsToATokensAccounts(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	admin, lead := writeFile(t, dir, "admin.token", "first"), writeFile(t, dir, "lead.token", "second")
	_, url := serve(t, "--rate", "2", "--tz", "Asia/Tokyo", "--config", writeFile(t, dir, "gputally.yaml", "data: books\ntokens: [{file: admin.token}, {file: lead.token, accounts: [speech]}]"))
	output(t, "", binary, "import", "../examples/jobs.txt", "--server", url, "--token-file", admin)
	b := openBrowser(t, url)
	b.eval(`sessionStorage.setItem("gputally-token", "second")`)
	b.do(chromedp.Reload())
	b.eval("settled()")
	b.excuse("status of 401")
	for _, query := range everyPage {
		if b.open(query + "&month=2026-11"); hasAny(b.text(), "vision", "could not be drawn") || b.eval(`!!document.querySelector("[role=alert]")`) == "true" {
			t.Errorf("%s: %s", query, b.text())
		}
		b.shows("Asia/Tokyo ▾")
	}
	// A page with nothing on it says what to do, but leads nowhere that is shut.
	for _, query := range everyPage {
		for _, month := range []string{"2026-11", "2020-01"} {
			b.open(query + "&month=" + month)
			b.fault("a link that it cannot open", b.eval(`[...document.querySelectorAll("main a")].find(({search}) =>
				/page=(fleet|explore|setup)/.test(search) && !/page=(fleet|explore|setup)/.test(location.search))?.href ?? ""`))
		}
	}
	b.open("page=costs&month=2026-11&tz=UTC")
	b.showsStatement("--server", url, "--token-file", lead, "--month", "2026-11")
}

func TestDashboardShowsWhatEachHolderOfASharedGPUUses(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--data", t.TempDir())
	write(t, url, fmt.Sprintf(`gpu_readings,node=n'1,uuid=GPU-a index=0,utilization_percent=70,period_seconds=300
gpu_readings,node=n'1,uuid=GPU-b index=1,utilization_percent=0,period_seconds=300
tf_worker_usage,node=n'1,uuid=GPU-a,worker=train,namespace=vision compute_percentage=60,memory_bytes=2147483648u
tf_worker_usage,node=n'1,uuid=GPU-a,worker=train,namespace=speech compute_percentage=99,memory_bytes=1u %d
tf_worker_usage,node=n'1,uuid=GPU-a,worker=train,namespace=speech memory_bytes=1073741824u
tf_worker_usage,node=n'1,uuid=GPU-b,worker=notebook compute_percentage=0,memory_bytes=0u
tf_worker_usage,node=n2,uuid=GPU-c,worker=elsewhere compute_percentage=1`, time.Now().Add(-time.Minute).UnixMilli()))
	b := openBrowser(t, url+"/?page=fleet&node=n%271")
	b.shows("vision/train GPU 0 60% 2.0", "speech/train GPU 0 unknown 1.0", "notebook GPU 1 0% 0.0")
	b.click("tbody a", "GPU 1")
	if b.shows("notebook GPU 1"); hasAny(b.text(), "/train", "elsewhere") {
		t.Error(b.text())
	}
}

func TestProbesReachTheSnapshotTheBusAndTheDashboard(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--data", t.TempDir())
	b := openBrowser(t, url+"/?page=fleet")
	conn, _, err := websocket.Dial(t.Context(), url+"/ws?topics="+probe.Table, nil) //nolint:bodyclose // the library does
	check(t, err)
	defer func() { _ = conn.CloseNow() }()

	telemetry := probe.New("gpu-17")
	ctx, stop := context.WithCancel(t.Context())
	reported := make(chan error)
	go func() { reported <- telemetry.Report(ctx, probe.Reporter{Server: url}) }()
	if _, message, err := conn.Read(t.Context()); !strings.Contains(string(message), `"kernels_total":0`) {
		t.Errorf("%s %v", message, err)
	}
	gpu := telemetry.Device("GPU-a")
	gpu.OutOfMemory()
	gpu.KernelEnter()
	gpu.SetVRAM(2<<30, 4<<30)
	stop() // the last report has them
	check(t, <-reported)
	waitForAnswer(t, url+"/api/snapshot", `"vram_total_bytes":4294967296`)
	b.shows("GPU-a 0 1 1 1 0 2.0 4.0", "gpu-17 "+filepath.Base(os.Args[0]), "host 0 0 0 0 0 unknown unknown")
	b.click("tbody a", "gpu-17")
	b.shows("What is gpu-17 doing", "GPU-a 0 1 1 1 0 2.0 4.0")
}

func TestDashboardEmbedsThePinnedPackagesUnchanged(t *testing.T) {
	sources := map[string]string{
		"htm/htm.mjs": "htm/dist/htm.mjs", "preact/preact.mjs": "preact/dist/preact.mjs", "preact/hooks.mjs": "preact/hooks/dist/hooks.mjs",
		"uplot/uPlot.esm.js": "uplot/dist/uPlot.esm.js", "uplot/uPlot.min.css": "uplot/dist/uPlot.min.css",
		"htm/LICENSE": "htm/LICENSE", "preact/LICENSE": "preact/LICENSE", "uplot/LICENSE": "uplot/LICENSE",
	}
	embedded := os.DirFS("../internal/api/web/static/third_party")
	names, err := fs.Glob(embedded, "*/*")
	if err != nil || len(names) != len(sources) {
		t.Fatal(names, err)
	}
	for _, name := range names {
		ours, _ := fs.ReadFile(embedded, name) // if it fails, they differ
		theirs, err := os.ReadFile(filepath.Join("../node_modules", sources[name]))
		if check(t, err); string(ours) != string(theirs) {
			t.Errorf("copy node_modules/%s to internal/api/web/static/third_party/%s", sources[name], name)
		}
	}
}

func TestAPageBlanksWhenItsTokenIsRevoked(t *testing.T) {
	t.Parallel()
	admin := writeFile(t, t.TempDir(), "admin.token", "first")
	_, url := serve(t, "--no-agent", "--data", t.TempDir(), "--token-file", admin)
	asAdmin := func(args ...string) string {
		return output(t, "", binary, append(args, "--server", url, "--token-file", admin)...)
	}
	asAdmin("import", "../examples/jobs.txt")
	b := openBrowser(t, url)
	b.eval(`sessionStorage.setItem("gputally-token", %q)`, strings.TrimSpace(asAdmin("token", "create", "finance")))
	b.do(chromedp.Reload())
	b.eval("settled()")
	b.open("page=costs&month=2026-11")
	b.shows("vision")

	// With its timers stopped the page asks nothing of its own accord, and can only be told.
	b.eval(`Array.from({length: setInterval(() => {}, 1e6) + 1}, (_, id) => clearInterval(id))`)
	asAdmin("token", "revoke", "finance")
	b.await("the page to blank", func() bool { return !strings.Contains(b.text(), "vision") })
	b.excuse("status of 401")
}

func TestDashboardTellsRunsOfOneNameApart(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--no-agent", "--data", t.TempDir())
	for cluster, stepMS := range map[string]int{"east": 200, "west": 600} {
		mustAnswer(t, url+"/api/v1/steps", repeated(20, fmt.Sprintf(`{"run": "train", "cluster": %q, "rank": 0, "step": %%d, "step_ms": %d}`+"\n", cluster, stepMS)))
	}
	b := openBrowser(t, url+"/?page=runs&run=train")
	b.shows("Several runs have that name")
	b.excuse("status of 409")
	b.click("tbody a", "account unknown, cluster west")
	b.shows("Why is train slow or stuck?", "600.0")
	b.choose(`select[aria-label="Compare with"]`, `{"run":"train","account":"-","cluster":"east"}`)
	b.shows("takes 3.00x as long")
}
