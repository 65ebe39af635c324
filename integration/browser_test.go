//go:build integration

package integration

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

// pageTools runs before a page's own scripts, and outside its content policy.
const pageTools = `
let asking = 0;
const plainFetch = fetch;
window.fetch = async (...request) => {
  asking++;
  try {
    const response = await plainFetch(...request);
    await response.clone().arrayBuffer();
    return response;
  } finally {
    asking--;
  }
};
window.frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
// An answer may lead to more questions, which are asked a frame later.
window.settled = async () => {
  const busy = () => asking > 0 || !document.querySelector("h1") || document.querySelector("[aria-busy=true]");
  for (let calm = 0; calm < 3; calm = busy() ? 0 : calm + 1) await (busy() ? new Promise((done) => setTimeout(done, 25)) : frame());
};
window.named = (selector, text) => [...document.querySelectorAll(selector)].find((element) => element.innerText.trim().startsWith(text));
window.flaws = async (options) => (await axe.run({ ...options, resultTypes: ["violations"] })).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical").map(({ id, nodes }) => id + ": " + nodes[0].html).join("\n");`

const desktopWidth, phoneWidth = 1440, 390

// browser is a tab of Chromium. Any error in its console fails the test, unless the test takes it.
type browser struct {
	t   testing.TB
	ctx context.Context // it is the handle on the tab
	url string

	mutex  sync.Mutex
	errors []string
}

func openBrowser(t testing.TB, url string) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")), chromedp.DisableGPU, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &browser{t: t, ctx: ctx, url: url}
	check(t, chromedp.Do(ctx)) // the first call starts it, for as long as that call's context lasts
	check(t, chromedp.Listen(ctx, b.hear))
	_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: pageTools})
	check(t, err)
	t.Cleanup(func() {
		if errors := b.takeErrors(); errors != "" {
			t.Error("the console has:\n" + errors)
		}
	})
	b.do(chromedp.EmulateViewport(desktopWidth, 900), chromedp.Navigate(url))
	b.eval("settled()")
	return b
}

func (b *browser) hear(event any) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.errors = append(b.errors, e.ExceptionDetails.Text+" "+cmp.Or(e.ExceptionDetails.Exception, new(runtime.RemoteObject)).Description)
	case *runtime.EventConsoleAPICalled:
		b.errors = append(b.errors, fmt.Sprint("a call of console.", e.Type))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			b.errors = append(b.errors, e.Entry.Text+" "+e.Entry.URL)
		}
	}
}

func (b *browser) takeErrors() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	text := strings.Join(b.errors, "\n")
	b.errors = nil
	return text
}

// excuse takes the console's errors, which must be of requests that the test made fail.
func (b *browser) excuse(causes ...string) {
	b.t.Helper()
	for line := range strings.Lines(b.takeErrors()) {
		if !hasAny(line, causes...) {
			b.t.Error("the console has:", line)
		}
	}
}

func hasAny(text string, parts ...string) bool {
	return len(parts) > 0 && (strings.Contains(text, parts[0]) || hasAny(text, parts[1:]...))
}

const browserPatience = time.Minute

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, browserPatience)
	defer cancel()
	check(b.t, chromedp.Do(ctx, actions...))
}

// eval returns the text of an expression, in which each %q is one of the arguments. It waits for a promise.
func (b *browser) eval(expression string, args ...any) string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, browserPatience)
	defer cancel()
	script := "(async () => String(await (" + fmt.Sprintf(expression, args...) + ")))()"
	result, err := chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%.200s: %v", script, err)
	}
	return result
}

func (b *browser) text() string {
	return strings.Join(strings.Fields(b.eval("document.body.innerText")), " ")
}

func (b *browser) await(what string, done func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(browserPatience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s lacks %q:\n%.4000s", b.eval("location.search"), what, b.text())
		}
	}
}

// shows waits until the page's text has each of these in it.
func (b *browser) shows(wanted ...string) {
	b.t.Helper()
	for _, want := range wanted {
		b.await(want, func() bool { return strings.Contains(b.text(), want) })
	}
}

// open goes to an address as the browser's Back button does, without loading the scripts again.
func (b *browser) open(query string) {
	b.t.Helper()
	b.eval(`(history.pushState(null, "", %q), dispatchEvent(new PopStateEvent("popstate")), settled())`, "?"+query)
}

// click chooses the first such element whose text starts so.
func (b *browser) click(selector, text string) {
	b.t.Helper()
	b.await(selector+" "+text, func() bool {
		return b.eval("((element) => (element?.click(), !!element))(named(%q, %q))", selector, text) == "true"
	})
	b.eval("settled()")
}

func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.eval(`(Object.assign(document.querySelector(%q), {value: %q}).dispatchEvent(new Event("change", {bubbles: true})), settled())`, selector, value)
}

// fill types texts over those of some fields, given as pairs of name and text. A last Enter sends the form.
func (b *browser) fill(pairs ...string) {
	b.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		text, sends := strings.CutSuffix(pair[1], kb.Enter)
		b.eval(`Object.assign([...document.querySelectorAll("main [name=%s]")].find((field) => field.checkVisibility()), {value: %q}).focus()`, pair[0], text)
		if sends {
			b.press(kb.Enter)
		}
	}
}

func (b *browser) param(name string) string {
	return b.eval("new URLSearchParams(location.search).get(%q)", name)
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
	b.eval("settled()")
}

func (b *browser) drop(name, content string) {
	b.t.Helper()
	b.eval(`(() => {
		const dataTransfer = new DataTransfer();
		dataTransfer.items.add(new File([%q], %q));
		document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
	})()`, content, name)
}

func (b *browser) loadAxe() {
	b.t.Helper()
	if b.eval("typeof axe") == "undefined" {
		script, err := os.ReadFile("../node_modules/axe-core/axe.min.js")
		check(b.t, err)
		_, err = chromedp.Run(b.ctx, chromedp.Evaluate[bool](string(script)+";true"))
		check(b.t, err)
	}
}

func (b *browser) fault(what, found string) {
	if b.t.Helper(); found != "" {
		b.t.Errorf("%s: %s: %s", b.eval("location.search"), what, found)
	}
}

// inspectAsItIs holds the page to what every page owes its reader.
func (b *browser) inspectAsItIs() {
	b.t.Helper()
	b.loadAxe()
	b.fault("a failure is shown", b.eval(`document.querySelector("[role=alert]")?.innerText ?? ""`))
	b.fault("a value is misspelt", b.eval(`document.body.innerText.match(/.*(undefined|NaN|\[object|could not be drawn).*/)?.[0] ?? ""`))
	b.fault("axe-core finds", b.eval("flaws()"))
	b.fault("the console has", b.takeErrors())
}

// inspect also looks at the page in the other theme, on a phone.
func (b *browser) inspect() {
	b.t.Helper()
	const switchTheme = `import("/static/lib/colours.js").then(({switchTheme}) => (switchTheme(), settled()))`
	b.inspectAsItIs()
	b.do(chromedp.EmulateViewport(phoneWidth, 800))
	b.eval(switchTheme)
	b.fault("in the other theme, axe-core finds", b.eval(`flaws({runOnly: ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]})`))
	b.fault("it is wider than a phone", b.eval(`document.documentElement.scrollWidth > %d ? document.documentElement.scrollWidth : ""`, phoneWidth))
	b.do(chromedp.EmulateViewport(desktopWidth, 900))
	b.eval(switchTheme)
}
