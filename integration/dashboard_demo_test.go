//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/jobs"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/service/alerting/alert"
	"github.com/gputally/gputally/internal/text/words"
	"github.com/gputally/gputally/internal/training/diagnose"
)

// printed returns what a command says of the browser's server.
func printed[T any](b *browser, args ...string) (answer T) {
	b.t.Helper()
	check(b.t, json.Unmarshal([]byte(output(b.t, "", binary, append(args, "--server", b.url, "--format", "json")...)), &answer))
	return answer
}

func usd(amount *string) string {
	if amount == nil {
		return "unpriced"
	}
	return words.Group(*amount) + " USD"
}

// demoBrowser knows its months by name, since "last" changes if one ends during the test.
type demoBrowser struct {
	*browser
	closed, next string
}

// The fleet goes on as it is looked at, so figures are compared in last month, which is closed.
func TestDashboardOnTheDemoFleet(t *testing.T) {
	t.Parallel()
	_, url := serve(t, "--demo")
	b := openBrowser(t, url)
	b.shows("Where did the GPU money go?", "Simulated data", "Live")
	books := printed[wire.PeriodList](b, "periods")
	demo := demoBrowser{b, books.Periods[0].Period, *books.Next}
	for _, query := range everyPage {
		b.open(query)
		b.inspect()
	}
	for _, visit := range []func(demoBrowser){
		visitOverview, visitFleet, visitJobs, visitStraggler, visitHang, visitBudgets, visitPeriods, visitFindings, visitAlerts, visitExplore,
	} {
		visit(demo)
	}
}

func visitOverview(b demoBrowser) {
	total, found := statement(b.t, "--server", b.url, "--month", b.closed).Total, printed[findings.FindingList](b.browser, "findings", "--month", b.closed)
	b.open("page=overview&month=" + b.closed)
	b.shows("Jobs cost "+usd(total.Cost)+", and "+usd(found.Total.Cost)+" of that was lost", words.Group(total.SplitCost.Idle), words.Group(*total.UnallocatedCost))
	for _, finding := range found.Findings[:5] {
		b.shows(finding.Summary + " " + usd(finding.Cost))
	}
	// Each level of the picture is the one before, less the steps between them. Each is rounded to a hundredth.
	const worstLevel = `[...document.querySelectorAll(".waterfall a")].reduce(([left, worst], row) => {
		const hours = Number(row.children[3].innerText.replace("−", "-").replace(/[,<]/g, ""));
		return row.matches(".level") ? [hours, Math.max(worst, Math.abs(hours - (left ?? hours)))] : [left + hours, worst];
	}, [null, 0])[1]`
	if b.shows("Capacity 100.0%", "however lightly used"); b.eval(worstLevel+" < 0.05") != "true" {
		b.t.Error("the picture is off by", b.eval(worstLevel))
	}
	b.click(".waterfall a", "Held by jobs")
	b.shows(words.Count(total.Jobs, "job")+" held", "which cost "+usd(total.Cost))

	b.open("page=overview&month=" + b.closed)
	b.do(chromedp.Focus(".leads"))
	b.press(kb.ArrowLeft + kb.Enter) // the last day
	day := statement(b.t, "--server", b.url, "--from", b.param("from"), "--to", b.param("to"))
	b.shows("Which jobs held the GPUs?", "which cost "+usd(day.Total.Cost))
}

func visitFleet(b demoBrowser) {
	b.open("page=fleet")
	b.shows("of 108 GPUs are working", "hung sim-", "fault sim-")
	pictures := map[string]bool{}
	colourings := []string{"State", "Memory", "Temperature", "Power", "Holder", "Activity"}
	for _, colouring := range colourings {
		b.click(".segments a", colouring)
		pictures[b.eval(`document.querySelector("canvas").toDataURL()`)] = true
	}
	if len(pictures) != len(colourings) {
		b.t.Errorf("the heat map has %d looks", len(pictures))
	}
	until := time.Now().UTC().AddDate(0, 0, -3).Format(time.DateOnly) // the demo may have only four days of last month
	worst := printed[findings.NodeList](b.browser, "nodes", "--to", until).Nodes[0]
	b.open("page=fleet&tab=damage&to=" + until)
	b.shows(worst.Node + " cost jobs " + usd(worst.Cost))
	b.click("tbody a", worst.Node)
	b.shows("It has cost jobs "+usd(worst.Cost), "Temperature, °C")
	b.click("tbody a", "GPU 1")
	b.shows("Faults of GPU 1")
	b.inspect()
}

func visitJobs(b demoBrowser) {
	listed := printed[jobs.JobList](b.browser, "jobs", "--limit", "0").Jobs
	requeued := listed[slices.IndexFunc(listed, func(job jobs.JobDetail) bool {
		return job.Kind == nil && len(job.Attempts) > 1 && *job.State == "COMPLETED"
	})]
	b.do(chromedp.SendKeys("#search", requeued.ID+kb.Enter))
	b.click("tbody a", requeued.ID)
	b.shows("Cost "+usd(requeued.Cost), fmt.Sprint("Attempt ", len(requeued.Attempts)), "What its GPUs did", "[simulated]")
	b.inspect()
	b.fault("a bar leaves its lane", b.eval(`[...document.querySelectorAll(".lane span")].find((bar) => bar.offsetLeft < 0)?.title ?? ""`))

	b.open("page=jobs&month=" + b.closed)
	b.click(".segments a", "Failed")
	b.shows("which cost " + usd(statement(b.t, "--server", b.url, "--month", b.closed, "--where", "outcome=failed").Total.Cost))
	b.open("page=jobs&tab=queues&month=" + b.closed)
	for _, queue := range printed[jobs.QueueList](b.browser, "queues", "--month", b.closed).Queues {
		b.shows(fmt.Sprint(*queue.Name, " ", words.Group(fmt.Sprint(queue.Wait.Attempts)), " "))
	}
}

// finishedRun returns what the command says of a run that is over, and whose culprit is one rank.
func finishedRun(b *browser, verdict string) diagnose.Standing {
	runs := ask[wire.RunList](b.t, b.url+"/api/v1/runs?limit=1000").Runs
	i := slices.IndexFunc(runs, func(run diagnose.Standing) bool {
		return run.State == "finished" && run.Verdict == verdict && len(run.Culprits) == 1 && run.Attempts == 1 && (verdict != diagnose.Hang || len(run.Stacks) > 1)
	})
	if i < 0 {
		b.t.Fatal("the demo has no run with the verdict", verdict)
	}
	return printed[diagnose.Standing](b, "diagnose", runs[i].Run)
}

func visitStraggler(b demoBrowser) {
	run := finishedRun(b.browser, diagnose.Rank)
	b.open("page=runs&run=" + run.Run)
	b.shows(run.Summary, fmt.Sprintf("Own work Rank %d ", run.Culprits[0]), "Bandwidth", "Productive")
	b.inspect()
	// The row whose pixels are furthest from the others' is the culprit's.
	const darkestRow = `(() => {
		const canvas = document.querySelector("canvas"), {width, height} = canvas, ranks = %d, [left, top, bottom] = [60, 6, 20];
		const light = (y) => canvas.getContext("2d").getImageData(left, y, width - left, 1).data.reduce((sum, value) => sum + value);
		const rows = Array.from({length: ranks}, (_, rank) => light(Math.floor(top + (rank + 0.4) * (height - top - bottom) / ranks)));
		const usual = rows.toSorted((a, b) => a - b)[ranks >> 1], apart = rows.map((row) => Math.abs(row - usual));
		return apart.flatMap((distance, rank) => distance > Math.max(...apart) / 3 ? rank : []);
	})()`
	if got := b.eval(darkestRow, run.Ranks); got != fmt.Sprint(run.Culprits[0]) {
		b.t.Errorf("%s: the ranks %s stand out of the heat map, and the culprit is %d", run.Run, got, run.Culprits[0])
	}
}

func visitHang(b demoBrowser) {
	run, other := finishedRun(b.browser, diagnose.Hang), finishedRun(b.browser, diagnose.Rank)
	b.open("page=runs&run=" + run.Run)
	b.shows(run.Summary, fmt.Sprintf("Rank %d holds the others up %s", run.Culprits[0], strings.Join(run.Stacks[0].Frames, " ")))
	b.inspect()
	const versus = `[aria-label="Compare with"]`
	b.choose(versus, b.eval(`[...document.querySelector(%q).options].find((option) => option.text.includes(%q)).value`, versus, other.Run))
	b.shows(run.Summary, other.Summary, "Own work of "+run.Run, "Own work of "+other.Run)
	b.inspect()
}

func visitBudgets(b demoBrowser) {
	b.open("page=costs&month=" + b.closed)
	b.showsStatement("--server", b.url, "--month", b.closed)
	b.click(".tabs a", "Budgets")
	for _, budget := range printed[billing.BudgetList](b.browser, "budgets", b.closed).Budgets {
		b.shows(budget.Account+" "+usd(&budget.Budget)+" a month", "Spent "+words.Group(*budget.Spent)+" "+*budget.Percent+"%")
	}
}

func visitPeriods(b demoBrowser) {
	b.open("page=costs&tab=periods")
	for _, invoice := range printed[billing.InvoiceList](b.browser, "invoice", b.closed).Invoices {
		b.shows(words.Group(*invoice.Usage), words.Group(*invoice.Due)+" HTML")
	}
	b.click("button", "Verify")
	b.shows("verified")
	b.click("a", "Drafts of")
	b.click("summary", "File a credit")
	b.fill("account", "visoin", "amount", "12.34", "reason", "A test", "by", "ann"+kb.Enter)
	b.shows(`no job is of "visoin"`)
	b.excuse("status of 422")
	b.fill("account", "vision"+kb.Enter)
	b.shows("A test by ann", "– −12.34")
	b.inspect()
	wantText(b.t, output(b.t, "", binary, "invoice", b.next, "--account", "vision", "--server", b.url), "-12.34")
}

func visitFindings(b demoBrowser) {
	found := printed[findings.FindingList](b.browser, "findings", "--month", b.closed)
	b.open("page=findings&month=" + b.closed)
	b.shows("Jobs lost "+usd(found.Total.Cost), words.Count(found.FindingCount, "finding"))
	first := found.Findings[0]
	for _, step := range [][2]string{{"Acknowledge", findings.Acknowledged}, {"Mute", findings.Muted}} {
		b.open("page=findings&month=" + b.closed + "&id=" + first.ID)
		b.shows(first.NextStep)
		b.fill("reason", "Seen")
		b.click("button", step[0])
		b.shows(step[1] + " " + first.Summary)
		if now := printed[findings.FindingList](b.browser, "findings", "--month", b.closed, "--id", first.ID).Findings[0]; now.Status != step[1] || now.Review.Reason != "Seen" {
			b.t.Errorf("%+v", now)
		}
	}
	b.inspect()
	b.click("a", "All findings")
	b.shows(words.Count(found.FindingCount-1, "finding"), "1 more is muted")
}

func visitAlerts(b demoBrowser) {
	isHang := func(a alert.Alert) bool { return a.Rule == "hang" && a.State == "firing" }
	var alerts []alert.Alert
	eventually(b.t, "the alert of a hang", func() bool {
		alerts = printed[wire.AlertList](b.browser, "alerts").Alerts
		return slices.ContainsFunc(alerts, isHang)
	})
	b.open("page=findings&tab=alerts&state=firing")
	b.click("summary", "Hang")
	b.shows(alerts[slices.IndexFunc(alerts, isHang)].Description, "the finding")
	b.inspect()
	b.eval(`named("button", "Acknowledge").form.reason.value = "Restarting it"`)
	b.click("button", "Acknowledge")
	b.shows("Acknowledged", ": Restarting it")
	b.fill("reason", "Until it is back")
	b.click("button", "Silence")
	b.open("page=findings&tab=alerts&state=silenced")
	b.click("summary", "Hang")
	b.shows(": Until it is back")
}

func visitExplore(b demoBrowser) {
	const sql = "SELECT account, count(*) AS jobs FROM jobs WHERE started < date_trunc('month', now()) GROUP BY 1"
	b.open("page=explore")
	b.fill("sql", sql)
	b.click("button", "Run")
	for _, row := range strings.Fields(output(b.t, "", binary, "query", sql, "--server", b.url, "--format", "csv")) {
		b.shows(strings.ReplaceAll(row, ",", " "))
	}
	for _, example := range []string{"Jobs started each day", "Hottest nodes"} {
		if b.click(".chip", example); b.eval(`document.querySelectorAll(".uplot canvas").length`) != "1" {
			b.t.Errorf("%s has no chart: %s", example, b.text())
		}
	}
	b.fill("sql", "SELECT acount FROM jobs")
	b.click("button", "Run")
	b.shows(`"acount" not found`)
	b.excuse("status of 400")

	b.open("page=explore&tab=logs&since=30d")
	b.fill("q", "checkpoint sav*"+kb.Enter)
	if b.shows("checkpoint saved"); strings.Contains(b.text(), "starts on") {
		b.t.Error("lines that do not match are shown")
	}
}
