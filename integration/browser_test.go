//go:build integration

package integration

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/coder/websocket"

	"github.com/gputally/gputally/internal/words"
	"github.com/gputally/gputally/probe"
)

// watchErrors runs before a page's own scripts.
const watchErrors = `window.faults = [];
for (const name of ["error", "unhandledrejection", "securitypolicyviolation"]) {
  addEventListener(name, (event) => faults.push(name + ": " + (event.message ?? event.reason ?? event.violatedDirective)), true);
}`

type browser struct {
	t   *testing.T
	ctx context.Context // it is the handle on the tab
}

func openBrowser(t *testing.T, url string) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := browser{t, ctx}
	b.do()
	_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: watchErrors})
	check(t, err)
	b.do(chromedp.Navigate(url))
	t.Cleanup(func() {
		if faults := b.eval(`faults.join("\n")`); faults != "" {
			t.Error(faults)
		}
	})
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) eval(expression string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	check(b.t, err)
	return result
}

// shows waits until the page's text has want in it.
func (b browser) shows(want string) {
	b.t.Helper()
	var text string
	for deadline := time.Now().Add(30 * time.Second); !strings.Contains(text, want); time.Sleep(50 * time.Millisecond) {
		if text = strings.Join(strings.Fields(b.eval("document.body.innerText")), " "); time.Now().After(deadline) {
			b.t.Fatalf("the page lacks %q:\n%s", want, text)
		}
	}
}

func (b browser) drop(name, content string) {
	b.t.Helper()
	quoted, err := json.Marshal(content)
	check(b.t, err)
	b.eval(fmt.Sprintf(`(() => {
		const dataTransfer = new DataTransfer();
		dataTransfer.items.add(new File([%s], %q));
		document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
	})()`, quoted, name))
}

func TestDashboardShowsTheStatementOfDroppedFiles(t *testing.T) {
	_, url := serve(t, "--data", t.TempDir())
	b := openBrowser(t, url)
	b.shows("No jobs yet")
	files := []string{"../examples/jobs.txt", "../examples/nodes.txt", "../examples/prices.yaml"}
	for _, path := range files {
		content, err := os.ReadFile(path)
		check(t, err)
		b.drop(path, string(content))
	}
	b.shows("44 read, 44 new")
	b.shows("price-book, now in force")
	b.shows("of capacity went")

	b.eval(`(month => { month.value = "2026-11"; month.dispatchEvent(new Event("change", {bubbles: true})); })(document.querySelector("[name=month]"))`)
	want := statement(t, append(files, "--month", "2026-11")...)
	b.shows("Charged " + words.Group(*want.Total.Cost) + " USD")
	for _, row := range strings.Split(output(t, "", binary, append([]string{"statement", "--tz", "UTC", "--month", "2026-11"}, files...)...), "\n")[4:8] {
		b.shows(strings.Join(strings.Fields(row)[:4], " "))
	}

	// A line leads to its jobs, which add up to it, and the link can be shared.
	b.do(chromedp.Click("tbody a"))
	b.shows("GPU statement by job")
	b.shows("Charged " + words.Group(*want.Lines[0].Cost) + " USD")
	b.do(chromedp.Reload())
	b.shows("account=" + *want.Lines[0].Key["account"])
	b.eval("history.back()")
	b.shows("GPU statement by account")

	const hostile = "<img src=x onerror=alert(1)>"
	b.drop("more.csv", "id,account,start,duration,gpus\n1,"+hostile+",2026-11-05,60,1\n2,a,soon,60,1\n")
	b.shows(hostile + " 1 0.02")
	b.shows(`Line 3: start: "soon" is not a time`)
	b.drop("letter.txt", "Dear reader")
	b.shows("letter.txt: this is not a kind of file")
}

func TestProbesReachTheSnapshotTheBusAndTheDashboard(t *testing.T) {
	_, url := serve(t, "--data", t.TempDir())
	b := openBrowser(t, url)
	b.shows("No jobs yet")
	conn, _, err := websocket.Dial(t.Context(), url+"/ws?topics="+probe.Table, nil) //nolint:bodyclose // the library does
	check(t, err)
	defer func() { _ = conn.CloseNow() }()

	telemetry := probe.New("<b>gpu-17")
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
	b.shows("GPU-a 0 1 1 1 0 2.0 4.0")
	b.shows("<b>gpu-17 integration.test")
	b.shows("host 0 0 0 0 0 - -")
}

func TestDashboardAsksForTheToken(t *testing.T) {
	dir := t.TempDir()
	_, url := serve(t, "--data", dir, "--token-file", writeFile(t, dir, "token", "open-sesame"))
	b := openBrowser(t, url)
	for _, step := range [][2]string{{"wrong", "does not accept that token"}, {"open-sesame", "No jobs yet"}} {
		b.shows("This server needs a token")
		b.do(chromedp.SetValue("[name=token]", step[0]), chromedp.Click("#sign-in button"))
		b.shows(step[1])
	}
}
