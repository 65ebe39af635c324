package server_test

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/accounts"
	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/findings"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/app/apptest"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/service/access"
)

// held returns a job on n1. Its times are in the format of at, and an empty end means that it still runs.
// More holds further JSON fields, each after a comma.
func held(id, account string, gpus int, start, end, more string) string {
	if end != "" {
		more += fmt.Sprintf(`, "end": %q`, rfc(at(end)))
	}
	return fmt.Sprintf(`{"kind": "job", "id": %q,
		"job": {"account": %q, "nodes": "n1", "gpus": [{"model": "a100", "count": "%d"}], "start": %q%s}}`,
		id, account, gpus, rfc(at(start)), more)
}

const (
	nodeN1     = `{"kind": "node", "id": "n1", "node": {"pools": ["main"], "gpus": [{"model": "a100", "count": "8"}]}}`
	twoDollars = "prices: [{model: a100, rate: 2}]"
	periods    = "/api/v1/periods"
	adjust     = "/api/v1/adjustments"
)

// budget returns an account's monthly budget.
func budget(account, amount string) billing.Budget {
	return billing.Budget{Account: account, Monthly: sum(&amount)}
}

func withBudgets(budgets ...billing.Budget) app.Options {
	return app.Options{Settings: app.Settings{Budgets: budgets}}
}

// closedJanuary returns a site that has closed January. A job of red's runs across the end of the month, as in
// scenario M3, and blue held one GPU for an hour.
func closedJanuary(t *testing.T, options app.Options) *site {
	s := newSite(t, at("2026-02-03 00:00"), options)
	s.prices(twoDollars)
	s.events(nodeN1,
		held("1", "red", 8, "2026-01-31 22:00", "2026-02-01 03:00", ""),
		held("2", "blue", 1, "2026-01-10 10:00", "2026-01-10 11:00", ""))
	s.post(periods, `{"month": "last", "by": "finance", "reason": "month end"}`)
	return s
}

// bills returns a month's invoices, each as "ACCOUNT USAGE KIND:ADJUSTMENT... =DUE".
func (s *site) bills(month string) string {
	var all []string
	for _, invoice := range get[billing.InvoiceList](s, "/api/v1/invoices?month=%s", month).Invoices {
		text := *invoice.Account + " " + sum(invoice.Usage).FloatString(2)
		for _, a := range invoice.Adjustments {
			text += " " + a.Kind + ":" + *cmp.Or(a.Amount, new("unpriced"))
		}
		all = append(all, text+" ="+*invoice.Due)
	}
	return strings.Join(all, "; ")
}

func (s *site) wantBills(month, want string) {
	s.t.Helper()
	if got := s.bills(month); got != want {
		s.t.Errorf("%s:\n got %s\nwant %s", month, got, want)
	}
}

// wantText checks that the answer of a route contains each text.
func (s *site) wantText(route string, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		expect(s.t, "GET "+s.URL+route, "", 200, text)
	}
}

func orNull(text *string) string { return *cmp.Or(text, new("null")) }

// january is the bills of closedJanuary.
const january = "red 32.00 =32.00; blue 2.00 =2.00"

func TestLateRecordsAdjustTheNextMonth(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	s.wantBills("2026-01", january)
	s.wantBills("2026-02", "red 48.00 =48.00")
	closed := s.send("GET", "/api/v1/statement?month=2026-01", "")

	corrected := observedAt(at("2026-02-02 00:00"), held("2", "red", 1, "2026-01-10 10:00", "2026-01-10 11:00", ""))
	s.events(held("3", "green", 2, "2026-01-20 10:00", "2026-01-20 13:00", ""), corrected)
	s.prices("prices: [{model: a100, rate: 3}]")
	s.restart()
	if now := s.send("GET", "/api/v1/statement?month=2026-01", ""); now != closed {
		t.Errorf("January was\n%s\nand is\n%s", closed, now)
	}
	s.wantText("/api/v1/statement?month=2026-01&live=true", `"cost":"69.00"`)
	s.wantText("/api/v1/statement?from=2026-01-10&to=2026-01-11", `"account":"blue"`, `"cost":"2.00"`)
	// The late records are billed at January's prices.
	const february = "red 72.00 late_facts:2.00 =74.00; blue 0.00 late_facts:-2.00 =-2.00; " +
		"green 0.00 late_facts:12.00 =12.00"
	s.wantBills("2026-02", february)
	s.wantText("/api/v1/invoices?month=2026-02&account=green",
		`"corrects":{"period":"2026-01","model":"a100"}`, "change 1 job: 3.", `"gpu_seconds":"21600"`)

	// Each late record is billed only once.
	s.setClock(at("2026-03-02 00:00"))
	s.post(periods, `{"month": "2026-02"}`)
	s.wantBills("2026-02", february)
	s.wantBills("2026-03", "")
	s.events(held("4", "green", 1, "2026-01-21 10:00", "2026-01-21 11:00", ""))
	s.wantBills("2026-03", "green 0.00 late_facts:2.00 =2.00")
	s.wantBills("2026-01", january)
	s.wantText("/api/v1/periods/verify", `{"ok":true`)
}

func TestPriceCorrectionsAndCredits(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	s.post(adjust, `{"corrects": "2026-01", "prices": "prices: [{rate: 1.50}]",
		"by": "finance", "reason": "the new rate began in January"}`)
	const credit = `{"account": "BLUE", "amount": "-0.75", "by": "ops", "reason": "=outage <b>", "key": "k"}`
	s.post(adjust, credit)
	s.restart()
	s.post(adjust, credit)
	s.wantBills("2026-02",
		"red 48.00 price_correction:-8.00 =40.00; blue 0.00 price_correction:-0.50 manual:-0.75 =-1.25")
	s.wantText("/api/v1/invoices?month=2026-02", `"by":"finance","reason":"the new rate began in January"`)
	s.wantText("/api/v1/invoices?month=2026-02&format=html", "=outage &lt;b&gt;", "raft")
	s.wantText("/api/v1/invoices?month=2026-02&format=csv", "-0.75")
	s.wantText("/api/v1/invoices?month=2026-02&offset=1&limit=5",
		`"invoices":[{"id":"2026-02/blue"`, `"invoice_count":2`)
	if csv := s.send("GET", "/api/v1/invoices?month=2026-02&format=csv", ""); strings.Contains(csv, ",=outage") {
		t.Errorf("a spreadsheet would run a reason: %s", csv)
	}

	// Records that arrive after the correction are billed at the corrected prices.
	s.setClock(at("2026-03-02 00:00"))
	s.post(periods, `{"month": "last"}`)
	s.events(held("3", "red", 1, "2026-01-20 10:00", "2026-01-20 12:00", ""))
	s.wantBills("2026-03", "red 0.00 late_facts:3.00 =3.00")
	s.wantBills("2026-01", january)
	s.wantText("/api/v1/periods/verify", `{"ok":true`)

	const inEuros = `{"corrects": "2026-01", "prices": "{currency: EUR, prices: [{rate: 1}]}", "reason": "r"}`
	for want, body := range map[string]string{
		"say why":                      `{"account": "red", "amount": "-1"}`,
		"red":                          `{"account": "rde", "amount": "-1", "reason": "r"}`,
		"at most 2 decimals":           `{"account": "red", "amount": "-1.005", "reason": "r"}`,
		"other than zero":              `{"account": "red", "amount": "0", "reason": "r"}`,
		"the period that they correct": `{"prices": "prices: [{rate: 1}]", "reason": "r"}`,
		"billed in USD":                inEuros,
	} {
		s.refuses(adjust, body, 422, want)
	}
	s.refuses(adjust, strings.Replace(credit, "0.75", "9", 1), 409, "another adjustment has that key")
	s.refuses(adjust, `{"account": "red", "amount": "1", "month": "2026-01", "reason": "r"}`, 409, "bill of 2026-03")
	s.refuses(adjust, `{"account": "red", "amount": "1", "corrects": "2026-03", "reason": "r"}`, 409, "is not closed")
}

func TestWhatIsNotClosed(t *testing.T) {
	s := newSite(t, at("2026-04-03 00:00"), app.Options{})
	s.events(held("1", "red", 1, "2026-01-10 10:00", "2026-01-10 11:00", ""))
	s.refuses(periods, `{"month": "2026-01"}`, 409, "no prices")
	s.prices("prices: [{model: h100, rate: 2}]")
	s.refuses(periods, `{"month": "2026-01"}`, 409, "3,600 of its GPU-seconds are unpriced")
	s.prices(twoDollars)
	s.events(`{"kind": "feed", "id": "c",
		"feed": {"scheduler": "slurm", "seen": "2026-01-30T00:00:00Z", "period_seconds": "30"}}`)
	s.refuses(periods, `{"month": "2026-01"}`, 409, "has not been heard from")
	s.refuses(periods, `{"month": "2026-04", "force": true}`, 409, "not over")
	first := s.post(periods, `{"month": "2026-01", "tz": "Asia/Tokyo", "force": true}`)
	again := s.post(periods, `{"month": "2026-01"}`)
	if again != first || !strings.Contains(first, `"from":"2026-01-01T00:00:00+09:00"`) {
		t.Error(first, again)
	}
	s.refuses(periods, `{"month": "2026-03", "force": true}`, 409, "the next is 2026-02")
	s.refuses(periods, `{"month": "2026-02", "tz": "UTC", "force": true}`, 409, "Asia/Tokyo")
}

func TestClosingKeepsItsAccountRules(t *testing.T) {
	rules := func(account string) accounts.Rules {
		return accounts.Rules{{Namespace: "ns", Account: account}}
	}
	pod := func(id, day string) string {
		more := fmt.Sprintf(`, "namespace": "ns", "source": %q`, fleet.SourceKubernetes)
		return held(id, "ns", 1, day+" 10:00", day+" 11:00", more)
	}
	s := newSite(t, at("2026-02-03 00:00"), app.Options{Accounts: rules("old")})
	s.prices(twoDollars)
	s.events(pod("1", "2026-01-10"), pod("2", "2026-02-01"))
	s.post(periods, `{"month": "last"}`)
	s.options.Accounts = rules("new")
	s.restart()
	s.events(pod("3", "2026-01-11"))
	s.wantText("/api/v1/statement?month=last", `"account":"old"`)
	s.wantBills("2026-02", "new 2.00 =2.00; old 0.00 late_facts:2.00 =2.00")
	s.wantText("/api/v1/periods/verify", `{"ok":true`)
}

func TestVerifyFindsTampering(t *testing.T) {
	for _, c := range []struct{ change, want string }{
		{
			change: `UPDATE filings SET body = CAST(replace(CAST(body AS TEXT), '"32.00"', '"22.00"') AS BLOB)`,
			want:   "what is stored has the digest",
		},
		{
			change: `UPDATE versions SET body = replace(body, '"count":"8"', '"count":"7"')`,
			want:   "it was closed as 61200, and is now 54000",
		},
	} {
		s := closedJanuary(t, app.Options{})
		s.wantText("/api/v1/periods/verify?month=2026-01", `{"ok":true`)
		s.editBooks(c.change)
		s.wantText("/api/v1/periods/verify", `{"ok":false`, c.want)
	}
}

func fault(id string, xid int, class, start string) string {
	return fmt.Sprintf(`{"kind": "fault", "id": %q, "fault": {"node": "n1", "kind": "xid", "xid": %d, "uuid": "GPU-a",
		"class": %q, "start": %q, "end": %[4]q}}`, id, xid, class, rfc(at(start)))
}

func TestOnlyHardwareFaultsAreCredited(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{CreditFaults: true})
	s.prices(twoDollars)
	const failed = `, "state": "FAILED"`
	s.events(nodeN1,
		held("1", "red", 8, "2026-01-10 10:00", "2026-01-10 12:00", failed),
		fault("a", 79, "hardware", "2026-01-10 11:59"),
		held("2", "blue", 8, "2026-01-11 10:00", "2026-01-11 11:00", failed),
		fault("b", 31, "application", "2026-01-11 10:59"),
		held("3", "green", 8, "2026-01-12 10:00", "2026-01-12 11:00", failed))
	s.post(periods, `{"month": "last"}`)
	s.wantBills("2026-01", "red 32.00 fault_credit:-32.00 =0.00; blue 16.00 =16.00; green 16.00 =16.00")
	node := get[findings.NodeList](s, "/api/v1/nodes?month=last").Nodes[0]
	if node.Faults != 1 || node.JobFaults != 1 || fmt.Sprint(node.Killed) != "[1]" {
		t.Errorf("want one fault of each kind, and job 1 killed: %s", jsonOf(node))
	}
	if *node.Cost != "32.00" || node.GPUs[0].GPU != "GPU-a" {
		t.Errorf("want a cost of 32.00 from GPU-a: %s", jsonOf(node))
	}
	if !strings.Contains(*node.Command, "NodeName=n1 State=DRAIN") {
		t.Error(*node.Command)
	}
	s.events(fault("c", 48, "hardware", "2026-01-12 10:59"))
	s.wantBills("2026-02", "green 0.00 late_facts:-16.00 =-16.00")
}

// Scenario M2, as it is billed.
func TestUnallocatedCostIsSpreadOrALine(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	s.prices("prices: [{rate: 3.75}]")
	const fourHours = `"from": "2026-01-10T10:00:00Z", "to": "2026-01-10T14:00:00Z", `
	s.events(strings.Replace(nodeN1, `"pools"`, fourHours+`"pools"`, 1),
		held("1", "red", 4, "2026-01-10 10:00", "2026-01-10 14:00", ""),
		held("2", "blue", 2, "2026-01-10 10:00", "2026-01-10 14:00", ""))
	own := get[ledger.Statement](s, "/api/v1/statement?month=last&unallocated=true")
	last := own.Lines[len(own.Lines)-1]
	if !last.Unallocated || *last.Cost != "30.00" || *own.Lines[0].Cost != "60.00" || *own.Total.Cost != "120.00" {
		t.Errorf("%+v", own)
	}
	s.post(periods, `{"month": "last", "spread": true}`)
	s.wantBills("2026-01", "red 80.00 =80.00; blue 40.00 =40.00")
	s.wantText("/api/v1/statement?month=last&account=red&by=job", `"due":"80.00"`)
}

func TestTokensSeeTheirOwnBills(t *testing.T) {
	s := closedJanuary(t, withBudgets(budget("red", "40"), budget("blue", "40")))
	s.post(adjust, `{"account": "red", "amount": "5", "reason": "r"}`)
	s.events(held("9", "red", 1, "2026-02-02 10:00", "2026-02-02 11:00", `, "running": "2026-02-02T10:30:00Z"`))
	s.options.Access.Tokens = []access.FixedToken{apptest.Token("blue", access.Viewer, "blue")}
	s.restart()
	for _, route := range []string{
		"invoices", "invoices?month=this", "invoices?format=csv&account=red",
		"statement?month=last", "statement?month=this&format=focus",
		"budgets", "findings", "alerts",
	} {
		answer := expect(t, "GET "+s.URL+"/api/v1/"+route, "", 200, "", bearer("blue")...)
		if strings.Contains(answer, `"red"`) || strings.Contains(answer, ",red,") {
			t.Errorf("%s: %s", route, answer)
		}
	}
	expect(t, "GET "+s.URL+"/api/v1/invoices", "", 200, `"due":"2.00"`, bearer("blue")...)
}

func TestBudgetsForecastTheMonth(t *testing.T) {
	options := withBudgets(budget("red", "1000"), budget("blue", "100"), budget("green", "50.50"))
	s := newSite(t, at("2026-04-11 00:00"), options)
	s.prices(twoDollars)
	s.events(held("1", "red", 1, "2026-03-20 00:00", "", ""),
		held("2", "blue", 8, "2026-04-01 00:00", "2026-04-01 10:00", ""))
	var got []string
	for _, b := range get[billing.BudgetList](s, "/api/v1/budgets").Budgets {
		runsOutOnApril21 := orNull(b.RunsOut) == "2026-04-21T20:00:00Z"
		got = append(got, fmt.Sprintf("%s %s %s %s %s %t",
			b.Account, b.State, orNull(b.Spent), orNull(b.BurnPerDay), orNull(b.Forecast), runsOutOnApril21))
	}
	want := []string{
		"blue exceeded 160.00 0.00 160.00 false",
		"red at_risk 480.00 48.00 1440.00 true",
		"green no_account null null null false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
}

// readings returns an agent's readings, one a minute in [from, to), of some GPUs of n1 starting at index first.
func readings(gpus, first int, from, to fleet.Time, fields string) string {
	var lines bytes.Buffer
	for now := from; now < to; now = now.Add(fleet.Minute) {
		for gpu := range gpus {
			fmt.Fprintf(&lines, "gpu_readings,node=n1,uuid=GPU-%d period_seconds=60,%s %d\n", first+gpu, fields, now)
		}
	}
	return lines.String()
}

const write = "/api/v2/write?precision=ms"

func TestStatementOutlivesItsSamples(t *testing.T) {
	s := newSite(t, at("2026-01-10 13:00"), app.Options{})
	s.needSamples()
	s.prices(twoDollars)
	s.events(nodeN1,
		held("1", "red", 2, "2026-01-10 10:00", "2026-01-10 12:00", `, "running": "2026-01-10T10:10:00Z"`))
	const busy = `utilization_percent=90,power_watts=300,holders="job 1"`
	const idle = `utilization_percent=0,power_watts=60,holders="job 1"`
	s.post(write, readings(2, 0, ten, minute(60), busy)+readings(2, 0, minute(60), minute(88), idle))
	// No statement has been requested, so the samples have not been summarized when retention removes them.
	s.setClock(at("2026-01-31 00:00"))
	s.post("/api/v1/tables/retention", `{"retention": "1d"}`)
	left := s.post("/api/v1/sql", `{"sql": "SELECT count(*) FROM gpu_readings"}`)
	if !strings.Contains(left, "[[0]]") {
		t.Fatal(left)
	}
	s.restart()
	s.wantText("/api/v1/statement?month=2026-01",
		`"starting":"1200","active":"6000","idle":"3600","hung":"0","unknown":"3600"`,
		`"coverage_percent":"72.7"`, `"energy_kwh":"0.66"`, `"idle":"2.00"`)

	// Samples that come after the closing change neither its split nor its digest.
	s.setClock(at("2026-02-01 01:00"))
	s.post(periods, `{"month": "last"}`)
	s.post(write, readings(2, 0, minute(88), minute(120), `utilization_percent=0,holders="job 1"`))
	s.wantText("/api/v1/statement?month=2026-01&live=true", `"idle":"7200"`)
	s.wantText("/api/v1/statement?month=2026-01", `"idle":"3600"`)
	s.wantText("/api/v1/periods/verify", `{"ok":true`)
}

func TestFindingsAreReviewed(t *testing.T) {
	s := newSite(t, at("2026-01-11 00:00"), app.Options{})
	s.prices(twoDollars)
	s.events(held("1", "red", 8, "2026-01-10 10:00", "2026-01-10 11:00", `, "running": "2026-01-10T10:30:00Z"`))
	id := get[findings.FindingList](s, "/api/v1/findings").Findings[0].ID
	review := func(status, reason string) string {
		return fmt.Sprintf(`{"id": %q, "status": %q, "reason": %q, "by": "ops"}`, id, status, reason)
	}
	const route = "/api/v1/findings/reviews"
	s.refuses(route, review("muted", " "), 422, "say why")
	s.refuses(route, `{"id": "0123456789ab", "status": "muted", "reason": "r"}`, 404, "no finding")
	s.post(route, review("acknowledged", "image is being slimmed"))
	s.wantText("/api/v1/findings?month=this", `"status":"acknowledged","reason":"image is being slimmed","by":"ops"`)
	s.post(route, review("muted", "expected"))
	s.restart()
	s.wantText("/api/v1/findings", `"findings":[],"finding_count":0,"muted":1`, `"cost":"8.00"`)
	s.wantText("/api/v1/findings?status=muted", id)
	s.post(route, review("open", ""))
	s.wantText("/api/v1/findings", `"finding_count":1`)
}
