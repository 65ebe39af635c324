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

// pageTools defines the functions that the tests call in a page. It runs before the page's own scripts, and the
// page's content security policy does not apply to it.
const pageTools = `
// A request is pending until its whole body has arrived.
let pendingRequests = 0;
const plainFetch = fetch;
window.fetch = async (...request) => {
  pendingRequests++;
  try {
    const response = await plainFetch(...request);
    await response.clone().arrayBuffer();
    return response;
  } finally {
    pendingRequests--;
  }
};

// frame waits until the next frame has been drawn.
window.frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));

// settled waits until the page has been drawn and has nothing left to load. It needs three calm frames in a row,
// because an answer may lead to more requests, which are sent a frame later.
window.settled = async () => {
  const busy = () => pendingRequests > 0 || !document.querySelector("h1") || document.querySelector("[aria-busy=true]");
  let calmFrames = 0;
  while (calmFrames < 3) {
    if (busy()) {
      await new Promise((done) => setTimeout(done, 25));
    } else {
      await frame();
    }
    calmFrames = busy() ? 0 : calmFrames + 1;
  }
};

// named returns the first element that matches a selector and whose text starts with some text.
window.named = (selector, text) =>
  [...document.querySelectorAll(selector)].find((element) => element.innerText.trim().startsWith(text));

// flaws lists the serious and critical problems of accessibility that axe-core finds, one on a line.
window.flaws = async (options) => {
  const { violations } = await axe.run({ ...options, resultTypes: ["violations"] });
  return violations
    .filter(({ impact }) => impact === "serious" || impact === "critical")
    .map(({ id, nodes }) => id + ": " + nodes[0].html)
    .join("\n");
};`

// viewport is the size of a browser's window, in CSS pixels.
type viewport struct{ width, height int64 }

var (
	desktopViewport = viewport{width: 1440, height: 900}
	laptopViewport  = viewport{width: 1280, height: 800}
	phoneViewport   = viewport{width: 390, height: 800}
)

// browserPatience limits each action in the browser, and each wait for a page to show something.
const browserPatience = time.Minute

// browser is a tab of Chromium. Any error in its console fails the test, unless the test takes or excuses it.
type browser struct {
	t testing.TB
	// ctx is chromedp's handle on the tab.
	ctx context.Context
	// url is the address at which the tab was opened.
	url string

	mutex  sync.Mutex
	errors []string
}

// openBrowser starts Chromium for the rest of the test, and loads a page.
func openBrowser(t testing.TB, url string) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")),
		chromedp.DisableGPU,
		chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)
	ctx, stopChromium := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stopChromium)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	b := &browser{t: t, ctx: ctx, url: url}
	// The first call starts Chromium, which lives as long as that call's context. So this one has no timeout.
	check(t, chromedp.Do(ctx))
	check(t, chromedp.Listen(ctx, b.recordError))
	tools := page.AddScriptToEvaluateOnNewDocumentParams{Source: pageTools}
	_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, tools)
	check(t, err)
	t.Cleanup(func() {
		if errors := b.takeErrors(); errors != "" {
			t.Error("the console has:\n" + errors)
		}
	})

	b.resize(desktopViewport)
	b.do(chromedp.Navigate(url))
	b.settle()
	return b
}

// recordError keeps the events that count as errors: exceptions, any use of the console, and Chromium's own errors.
func (b *browser) recordError(event any) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		exception := cmp.Or(e.ExceptionDetails.Exception, new(runtime.RemoteObject))
		b.errors = append(b.errors, e.ExceptionDetails.Text+" "+exception.Description)
	case *runtime.EventConsoleAPICalled:
		b.errors = append(b.errors, fmt.Sprint("a call of console.", e.Type))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			b.errors = append(b.errors, e.Entry.Text+" "+e.Entry.URL)
		}
	}
}

// takeErrors returns the console's errors so far, and forgets them.
func (b *browser) takeErrors() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	text := strings.Join(b.errors, "\n")
	b.errors = nil
	return text
}

// excuse takes the errors that the test has caused on purpose. Each line of them must mention one of the causes.
func (b *browser) excuse(causes ...string) {
	b.t.Helper()
	for line := range strings.Lines(b.takeErrors()) {
		if !hasAny(line, causes...) {
			b.t.Error("the console has:", line)
		}
	}
}

func hasAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

func (b *browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, browserPatience)
	defer cancel()
	check(b.t, chromedp.Do(ctx, actions...))
}

// eval returns the value of a JavaScript expression as text. If the value is a promise, eval waits for it.
// The expression is a format for the arguments.
func (b *browser) eval(expression string, args ...any) string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, browserPatience)
	defer cancel()
	script := "(async () => String(await (" + fmt.Sprintf(expression, args...) + ")))()"
	result, err := chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
	if err != nil {
		b.t.Fatalf("%.400s: %v", script, err)
	}
	return result
}

// script is eval for statements, which it runs as the body of an async function.
func (b *browser) script(statements string, args ...any) string {
	b.t.Helper()
	return b.eval("(async () => {\n%s\n})()", fmt.Sprintf(statements, args...))
}

// settle waits until the page has been drawn and has nothing left to load.
func (b *browser) settle() {
	b.t.Helper()
	b.eval("settled()")
}

func (b *browser) reload() {
	b.t.Helper()
	b.do(chromedp.Reload())
	b.settle()
}

func (b *browser) resize(to viewport) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(to.width, to.height))
}

// text returns what the page says, with each run of white space as one space.
func (b *browser) text() string {
	return strings.Join(strings.Fields(b.eval("document.body.innerText")), " ")
}

// hasElement reports whether anything on the page matches a selector.
func (b *browser) hasElement(selector string) bool {
	b.t.Helper()
	return b.eval("document.querySelector(%q) !== null", selector) == "true"
}

// param returns a parameter of the page's address.
func (b *browser) param(name string) string {
	return b.eval("new URLSearchParams(location.search).get(%q)", name)
}

// await is like eventually, but it prints the page if it gives up.
func (b *browser) await(what string, done func() bool) {
	b.t.Helper()
	const pollPeriod = 100 * time.Millisecond
	deadline := time.Now().Add(browserPatience)
	for !done() {
		if time.Now().After(deadline) {
			b.t.Fatalf("%s lacks %q:\n%.4000s", b.eval("location.search"), what, b.text())
		}
		time.Sleep(pollPeriod)
	}
}

// shows waits for each of some texts in turn to be on the page.
func (b *browser) shows(wanted ...string) {
	b.t.Helper()
	for _, want := range wanted {
		b.await(want, func() bool { return strings.Contains(b.text(), want) })
	}
}

// open goes to an address as the browser's Back button does, without loading the scripts again.
func (b *browser) open(query string) {
	b.t.Helper()
	b.script(`
		history.pushState(null, "", %q);
		dispatchEvent(new PopStateEvent("popstate"));
		await settled();`, "?"+query)
}

// click waits for an element that matches a selector and whose text starts with some text, and clicks the first.
func (b *browser) click(selector, text string) {
	b.t.Helper()
	b.await(selector+" "+text, func() bool {
		clicked := b.script(`
			const element = named(%q, %q);
			element?.click();
			return element !== undefined;`, selector, text)
		return clicked == "true"
	})
	b.settle()
}

// choose picks an option of a <select> by its value.
func (b *browser) choose(selector, value string) {
	b.t.Helper()
	b.script(`
		const menu = document.querySelector(%q);
		menu.value = %q;
		menu.dispatchEvent(new Event("change", {bubbles: true}));
		await settled();`, selector, value)
}

// fill replaces the text of some visible fields, which are given as pairs of name and text.
// A text that ends with kb.Enter sends the form.
func (b *browser) fill(pairs ...string) {
	b.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		name := pair[0]
		text, sendsForm := strings.CutSuffix(pair[1], kb.Enter)
		b.script(`
			const field = [...document.querySelectorAll("main [name=%s]")].find((each) => each.checkVisibility());
			field.value = %q;
			field.focus();`, name, text)
		if sendsForm {
			b.press(kb.Enter)
		}
	}
}

// typeInto replaces the text of a field and tells the page so, as typing does. It is for fields whose input is watched.
func (b *browser) typeInto(name, text string) {
	b.t.Helper()
	b.script(`
		const field = document.querySelector("[name=%s]");
		field.value = %q;
		field.dispatchEvent(new Event("input", {bubbles: true}));
		await frame();`, name, text)
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
	b.settle()
}

// drop drags a file onto the page.
func (b *browser) drop(name, content string) {
	b.t.Helper()
	b.script(`
		const dataTransfer = new DataTransfer();
		dataTransfer.items.add(new File([%q], %q));
		document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));`,
		content, name)
}

// downloadName clicks a button, and returns the name of the file that the page would save. Nothing is saved.
func (b *browser) downloadName(button string) string {
	b.t.Helper()
	return b.eval(`new Promise((done) => {
		const realClick = HTMLAnchorElement.prototype.click;
		HTMLAnchorElement.prototype.click = function () {
			HTMLAnchorElement.prototype.click = realClick;
			done(this.download);
		};
		named("button", %q).click();
	})`, button)
}

// loadAxe adds axe-core, the checker of accessibility, to a page that does not have it yet.
func (b *browser) loadAxe() {
	b.t.Helper()
	if b.eval("typeof axe") != "undefined" {
		return
	}
	script, err := os.ReadFile("../node_modules/axe-core/axe.min.js")
	check(b.t, err)
	_, err = chromedp.Run(b.ctx, chromedp.Evaluate[bool](string(script)+";true"))
	check(b.t, err)
}

// wantNone fails the test if a search of the page for some problem has found anything.
func (b *browser) wantNone(problem, found string) {
	b.t.Helper()
	if found != "" {
		b.t.Errorf("%s: %s: %s", b.eval("location.search"), problem, found)
	}
}

// inspectAsItIs checks what must hold on every page: it shows no error and no stray JavaScript value, it is
// accessible, and the console is clean.
func (b *browser) inspectAsItIs() {
	b.t.Helper()
	const (
		shownError = `document.querySelector("[role=alert]")?.innerText ?? ""`
		strayValue = `document.body.innerText.match(/.*(undefined|NaN|\[object|could not be drawn).*/)?.[0] ?? ""`
	)
	b.loadAxe()
	b.wantNone("a failure is shown", b.eval(shownError))
	b.wantNone("a value is misspelt", b.eval(strayValue))
	b.wantNone("axe-core finds", b.eval("flaws()"))
	b.wantNone("the console has", b.takeErrors())
}

// inspect does what inspectAsItIs does, and then checks the page in the other theme, on a phone.
func (b *browser) inspect() {
	b.t.Helper()
	b.inspectAsItIs()

	b.resize(phoneViewport)
	b.switchTheme()
	flaws := b.eval(`flaws({runOnly: ["color-contrast", "link-in-text-block", "scrollable-region-focusable"]})`)
	b.wantNone("in the other theme, axe-core finds", flaws)
	b.wantNone("it is wider than a phone", b.script(`
		const width = document.documentElement.scrollWidth;
		return width > %d ? width : "";`, phoneViewport.width))

	b.resize(desktopViewport)
	b.switchTheme()
}

func (b *browser) switchTheme() {
	b.t.Helper()
	b.script(`
		const {switchTheme} = await import("/static/lib/colours.js");
		switchTheme();
		await settled();`)
}
