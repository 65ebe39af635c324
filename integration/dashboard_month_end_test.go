//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/gputally/gputally/internal/accounting/billing"
)

// saves clicks a button, and returns the name of the file that it saves.
func (b *browser) saves(button string) string {
	b.t.Helper()
	return b.eval(`new Promise((done) => {
		const click = HTMLAnchorElement.prototype.click;
		HTMLAnchorElement.prototype.click = function () { HTMLAnchorElement.prototype.click = click; done(this.download) };
		named("button", %q).click();
	})`, button)
}

// types puts text into a field as the keyboard does, for one that watches its input.
func (b *browser) types(name, text string) {
	b.t.Helper()
	b.eval(`(Object.assign(document.querySelector("[name=%s]"), {value: %q}).dispatchEvent(new Event("input", {bubbles: true})), frame())`, name, text)
}

// Every month is named, so the test does not mind one ending as it runs.
func TestAMonthIsBilledInTheBrowser(t *testing.T) {
	t.Parallel()
	now := time.Now().UTC()
	first := time.Date(now.Year(), now.Month()-2, 1, 0, 0, 0, 0, time.UTC)
	month, next := first.Format(billing.MonthLayout), first.AddDate(0, 1, 0).Format(billing.MonthLayout)
	const long = "department-of-computational-astrophysics-and-planetary-science-2"
	job := func(id, account string, day int, model string) string {
		return fmt.Sprintf("%s,%s,%s-%02d 10:00:00,3600,2,%s\n", id, account, month, day, model)
	}
	const header = "id,account,start,duration,gpus,model\n"
	_, url := serve(t, "--data", t.TempDir())
	b := openBrowser(t, url)
	b.drop("jobs.csv", header+job("1", "vision", 5, "a100")+job("2", "vision", 20, "a100")+job("3", long, 20, "t4"))
	b.shows("3 new")
	b.drop("wrong.csv", header+job("4", "vision", 6, "a100"))
	b.await("the later file", func() bool {
		b.click("button[aria-label]", "Withdraw")
		return strings.Contains(b.text(), "The records of wrong.csv")
	})
	b.inspect()
	b.fill("reason", "A test cluster"+kb.Enter)
	b.shows("withdrawn", "A test cluster")

	editPrices(b, month)
	b.open("page=costs&tab=periods&month=" + month)
	b.shows("1 doubt could change the money", "10.00 USD is due on 2 invoices")
	b.inspect()
	b.do(chromedp.EmulateViewport(phoneWidth, 800))
	b.fault("the amounts are off a phone's screen", b.eval(`(table => table.scrollWidth > table.clientWidth ? table.scrollWidth : "")(document.querySelector("[aria-label=Invoices]"))`))
	b.open("page=costs&month=" + month)
	b.fault("the cost is off a phone's screen", b.eval(`(({right}) => right > innerWidth ? right : "")(named("th", "Cost").getBoundingClientRect())`))
	b.do(chromedp.EmulateViewport(desktopWidth, 900))

	// A dropped book is only previewed. This one mends the doubt.
	b.drop("new.yaml", "prices: [{model: a100, rate: 2}, {model: a100, from: "+month+"-15, rate: 3}, {model: t4, rate: 1}]")
	b.shows("What new.yaml would do", long+" unpriced 2.00")
	wantText(t, output(t, "", binary, "prices", "versions", "--server", url), "1 version")
	b.click("button", "Put them in force")
	b.shows("Version 2 in force", "from new.yaml")
	b.click("summary", "Version 1")
	b.click("button", "Preview going back")
	b.shows("What version 1 would do", long+" 2.00 unpriced")
	b.click("button", "Leave the prices")

	b.open("page=costs&tab=periods&month=" + month)
	b.shows("Nothing is in doubt", "12.00 USD is due")
	b.eval(`document.querySelector("[name=sure]").click()`)
	b.eval(`[...document.querySelectorAll("[name=by]")].at(-1).value = "ann"`)
	b.click("button", "Close "+month)
	b.shows(month + " is closed, with 12.00 USD due")
	if name := b.saves("CSV"); name != "invoices-"+month+".csv" {
		t.Error(name)
	}
	creditDespiteALostAnswer(b, month, next)

	output(t, header+job("5", "vision", 7, "a100"), binary, "import", "-", "--server", url, "--tz", "UTC")
	b.open("page=costs&tab=periods&month=" + next)
	b.click("[aria-label=Adjustments] a", "5")
	b.shows("Where did the time of job 5 go?", "Cost 4.00 USD")

	b.open("page=costs&tab=budgets&month=" + month)
	b.fill("account", "vision", "amount", "8"+kb.Enter)
	b.shows("vision is over budget already", "8.00 USD a month, from "+month)
	b.inspect()

	b.open("page=costs&month=" + month + "&rate=10&currency=EUR&where=account%3Dvision")
	b.shows("What-if: every GPU-hour is priced at 10 EUR", "Charged 40.00 EUR")
	if name := b.saves("CSV"); name != "statement-"+month+"-vision-what-if.csv" {
		t.Error(name)
	}
	b.click(".stats a", "40.00")
	b.click("tbody a", "1")
	b.shows("What-if", "Cost 20.00 EUR")
	b.click("a", "Use the real prices")
	b.shows("Cost 4.00 USD")

	wantText(t, output(t, "", binary, "audit", "--server", url), "/withdraw", "POST /api/v1/prices", "POST /api/v1/periods", "POST /api/v1/budgets", "POST /api/v1/adjustments")
}

func TestAMonthThatIsClosedWithSpreadSaysSoEverywhere(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--data", t.TempDir())
	output(t, "", binary, "import", "--server", url, "--tz", "UTC", "../examples/jobs.txt", "../examples/nodes.txt", "../examples/prices.yaml")
	b := openBrowser(t, url)
	b.open("page=costs&tab=periods&month=2026-11")
	b.choose("[name=spread]", "true")
	b.shows("They include the cost of unallocated GPUs")
	confirm := func() {
		b.eval(`(form => (form.querySelector("[type=checkbox]").checked = true, form.by.value = "ann"))(named("button", "Close 2026-11").form)`)
	}

	// What came in after the drafts were drawn is not closed unseen.
	b.eval(`import("/static/lib/answer.js").then(({fresh}) => Object.assign(fresh.books, {on: [], most: Infinity}))`)
	b.open("page=jobs")
	b.open("page=costs&tab=periods&month=2026-11&spread=true")
	output(t, "prices: [{rate: 1}]", binary, "import", "-", "--server", url)
	confirm()
	b.click("button", "Close 2026-11")
	b.excuse("status of 409")
	b.shows("no month is closed", "its invoices are no longer those of that draft")
	confirm()
	b.click("button", "Close 2026-11")

	total := statement(t, "--server", url, "--month", "2026-11").Total
	b.shows("2026-11 is closed, with " + usd(total.Cost))
	b.open("page=costs&month=2026-11")
	b.shows("with unallocated GPUs", "spread, as billed")
	if !total.Spread || strings.Contains(b.text(), "not charged") {
		t.Error(b.text())
	}
	b.open("page=overview&month=2026-11")
	b.shows("worth " + usd(total.UnallocatedCost) + ", spread over the jobs")
}

func editPrices(b *browser, month string) {
	b.open("page=costs&tab=prices&month=" + month)
	b.click("button", "Edit the prices")
	b.types("model1", "a100")
	b.types("rate1", "2")
	b.click("button", "Change from a date")
	b.types("from2", month+"-15")
	b.types("rate2", "three")
	b.click("button", "Preview")
	b.shows(`row 2: rate: "three"`)
	b.excuse("status of 422")
	b.types("rate2", "3")
	b.click("button", "Preview")
	b.shows("vision unpriced 10.00", "2.00 GPU-hours unpriced")
	b.inspect()
	b.click("button", "Put them in force")
	b.shows("Version 1 in force", "From 2.00 to 3.00 USD")
}

func creditDespiteALostAnswer(b *browser, month, next string) {
	b.open("page=costs&tab=periods&month=" + next)
	b.shows("Nothing to bill in " + next)
	b.eval(`(plain => window.fetch = async (address, options) => {
		const response = await plain(address, options);
		if (String(address).includes("adjustments")) throw new TypeError("the answer is lost");
		return response;
	})(fetch)`)
	file := func() {
		b.click("summary", "File a credit")
		b.choose("[name=corrects]", month)
		b.fill("account", "vision", "amount", "1.50", "reason", "A slow disk", "by", "ann"+kb.Enter)
	}
	file()
	b.shows("The server does not answer")
	b.do(chromedp.Reload())
	b.eval("settled()")
	file()
	b.shows("manual " + month + " A slow disk by ann")
	if list := printed[billing.InvoiceList](b, "invoice", next); len(list.Adjustments) != 1 || *list.Due != "-1.50" {
		b.t.Errorf("%+v", list)
	}
}
