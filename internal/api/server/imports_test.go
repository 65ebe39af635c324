package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app"
	"github.com/gputally/gputally/internal/model/fleet"
)

// dump returns sacct output with one job for each of some days of January. Each holds a GPU for an hour from noon.
func dump(firstDay, lastDay int) string {
	const row = "%d|red|COMPLETED|2026-01-%02[1]dT11:50:00|2026-01-%02[1]dT12:00:00|2026-01-%02[1]dT13:00:00|" +
		"3600|n1|gres/gpu:a100=1,gres/gpu=1\n"
	text := "JobID|Account|State|Submit|Start|End|ElapsedRaw|NodeList|AllocTRES\n"
	for day := firstDay; day <= lastDay; day++ {
		text += fmt.Sprintf(row, day)
	}
	return text
}

// load imports a file, and returns the id of the import.
func (s *site) load(text string, query ...string) int64 {
	s.t.Helper()
	answer := s.post("/api/v1/import?"+strings.Join(query, "&"), text)
	return *decode[wire.Imported](s.t, answer).ID
}

func (s *site) withdraw(id int64) {
	s.t.Helper()
	s.post(fmt.Sprintf("/api/v1/imports/%d/withdraw", id), `{"reason": "a mistake"}`)
}

func (s *site) total(query string) ledger.Total {
	s.t.Helper()
	return get[ledger.Statement](s, "/api/v1/statement?%s", query).Total
}

func (s *site) wantHours(query string, want int) {
	s.t.Helper()
	if got := s.total(query).GPUSeconds; got != fmt.Sprint(want*3600) {
		s.t.Errorf("%s: %s GPU-seconds, want %d", query, got, want*3600)
	}
}

func TestAJobReadInAnotherZoneCountsOnce(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	first := s.load(dump(1, 10), "name=a.txt", "tz=UTC")
	for _, zone := range []string{"Europe/Paris", "Asia/Kathmandu", "America/Los_Angeles"} {
		s.refuses("/api/v1/import?name=b.txt&tz="+zone, dump(5, 12), 409,
			"from import 1 (a.txt, in the zone UTC). Nothing was recorded, since 6 jobs would be billed twice")
	}
	s.wantHours("", 10)

	second := s.load(dump(5, 12), "tz=Europe/Paris", "replace=true")
	s.wantHours("", 12)
	s.wantHours("from=2026-01-05T11:00:00Z&to=2026-01-05T12:00:00Z", 1)
	s.withdraw(second)
	s.restart()
	s.wantHours("", 10)
	s.wantHours("from=2026-01-05T11:00:00Z&to=2026-01-05T12:00:00Z", 0)
	s.withdraw(first)
	s.load(dump(1, 10), "tz=Europe/Paris")
	s.wantHours("", 10)
}

func TestAWithdrawalLeavesWhatOtherImportsHave(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	s.prices(twoDollars)
	whole := s.load(dump(1, 31), "name=whole.txt")
	s.load(dump(1, 20), "name=part.txt")
	if again := s.load(dump(1, 31), "name=copy.txt"); again != whole {
		t.Errorf("the same file again is import %d, and not %d", again, whole)
	}
	s.post(periods, `{"month": "2026-01"}`)

	s.withdraw(whole)
	s.withdraw(whole)
	s.refuses("/api/v1/imports/99/withdraw", "{}", 404, "no import 99")
	s.wantHours("live=true", 20)
	s.wantBills("2026-01", "red 62.00 =62.00")
	s.wantBills("2026-02", "red 0.00 late_facts:-22.00 =-22.00")
	s.wantText("/api/v1/periods/verify", `{"ok":true`)
	s.wantText("/api/v1/audit", "import 1, whole.txt")
	s.wantText("/api/v1/imports", `"file":"part.txt","kind":"sacct"`, `"records":31`, `"reason":"a mistake"`)
	if events := get[wire.EventPage](s, "/api/v1/events").Events; len(events) != 20+1 {
		t.Errorf("%d events are listed, want the 20 jobs that count and their coverage", len(events))
	}
}

func TestANewerNodeListNeverRewritesThePast(t *testing.T) {
	s := newSite(t, at("2026-01-01 00:00"), app.Options{})
	for day, list := range []string{
		"a|p|gpu:8|idle\nb|p|gpu:4|idle\n",
		"a|p|gpu:8|drained\nb|p|gpu:2|idle\nc|p|gpu:1|idle\n",
		"x|other|gpu:16|idle\ny|other|gpu:16|idle~\n",
		"a|p|gpu:8|idle\nb|p|gpu:4|idle\n",
	} {
		s.setClock(at("2026-01-01 00:00").Add(fleet.Millis(day) * fleet.Day))
		s.load(list)
	}
	s.restart()
	// Only the second list has node c, so nothing says that it existed after that list was taken.
	for day, want := range []string{"28 0", "26 8", "26 8", "28 0"} {
		split := s.total(fmt.Sprintf("from=2026-01-0%dT12:00:00Z&to=2026-01-0%[1]dT12:00:01Z", day+1)).Split
		if got := *split.Capacity + " " + *split.Unavailable; got != want {
			t.Errorf("day %d: capacity and unavailable are %s, want %s", day+1, got, want)
		}
	}
}

func TestCloseRefusesOnDoubtsThatCouldChangeTheMoney(t *testing.T) {
	const (
		running  = "99|red|RUNNING|2026-01-30T00:00:00|2026-01-30T00:00:00|Unknown|3600|n1|gres/gpu:a100=1\n"
		december = "98|red|COMPLETED|2025-12-30T00:00:00|2025-12-30T00:00:00|2025-12-30T01:00:00|" +
			"3600|n1|gres/gpu:a100=1\n"
		shard = "97|red|COMPLETED|2026-01-30T00:00:00|2026-01-30T00:00:00|2026-01-30T01:00:00|3600|n1|gres/shard=1\n"
	)
	whole := dump(1, 31)
	for doubt, text := range map[string]string{
		"could not be read":                      whole[:len(whole)-40],
		"cover nothing from 2026-01-15T13:00":    dump(1, 15),
		"No record says when 1 job (99) ended":   whole + running,
		"close 2025-12 first":                    whole + december,
		"Slices of unknown size (shard) are not": whole + shard,
	} {
		s := newSite(t, at("2026-02-03 00:00"), app.Options{})
		s.prices(twoDollars)
		s.load(text)
		s.wantText("/api/v1/invoices?month=2026-01", doubt)
		s.refuses(periods, `{"month": "2026-01"}`, 409, doubt)
		s.post(periods, `{"month": "2026-01", "force": true}`)
		s.wantText(periods, doubt)
	}

	// Importing the whole file removes the doubt that a truncated copy raised.
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	s.prices(twoDollars)
	s.load(whole[:len(whole)-40], "name=cut.txt")
	s.load(whole, "name=whole.txt")
	s.post(periods, `{"month": "2026-01"}`)
}

func TestAClosingEqualsItsDraft(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	s.prices(twoDollars)
	s.load(dump(1, 31))
	draft := func() string { return *get[billing.InvoiceList](s, "/api/v1/invoices?month=2026-01").Draft }
	before := draft()
	s.post(adjust, `{"account": "red", "amount": "-5", "month": "2025-12", "reason": "r"}`)
	const bill = "red 62.00 manual:-5.00 =57.00"
	s.wantBills("2026-01", bill)
	s.refuses(periods, fmt.Sprintf(`{"month": "2026-01", "draft": %q}`, before), 409, "no longer those of that draft")
	s.post(periods, fmt.Sprintf(`{"month": "2026-01", "draft": %q}`, draft()))
	s.wantBills("2026-01", bill)
}

func TestALateJobWithNoPriceIsUnpriced(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	s.events(strings.Replace(held("7", "green", 1, "2026-01-20 10:00", "2026-01-20 11:00", ""), "a100", "h100", 1))
	s.wantText("/api/v1/invoices?month=2026-02&account=green",
		`"amount":null`, `"unpriced_gpu_seconds":"3600"`, `"due":null`)
	s.setClock(at("2026-03-02 00:00"))
	s.refuses(periods, `{"month": "2026-02"}`, 409, "3,600 GPU-seconds that came late for 2026-01 are unpriced")
	s.post(adjust, `{"corrects": "2026-01",
		"prices": "prices: [{model: a100, rate: 2}, {model: h100, rate: 3}]", "reason": "r"}`)
	s.post(periods, `{"month": "2026-02"}`)
	s.wantBills("2026-02", "red 48.00 =48.00; green 0.00 late_facts:unpriced price_correction:3.00 =3.00")
}

func TestAClosedMonthIsTheSameInEveryWindow(t *testing.T) {
	s := newSite(t, at("2026-03-03 00:00"), app.Options{})
	s.prices("prices: [{rate: 2, cost: 1}]")
	s.events(nodeN1, held("1", "red", 8, "2026-01-31 22:00", "2026-02-01 03:00", ""))
	s.post(periods, `{"month": "2026-01", "spread": true}`)
	s.prices("prices: [{rate: 3, cost: 1}]")
	s.events(held("2", "blue", 1, "2026-01-10 10:00", "2026-01-10 11:00", ""))

	// January has 5,952 GPU-hours, of which 16 were held, and February has 5,376, of which 24 were held.
	const (
		inJanuary  = "5968.00"
		inFebruary = "5424.00"
	)
	s.wantBills("2026-02", "red "+inFebruary+" late_facts:-350.12 =5073.88; blue 0.00 late_facts:351.12 =351.12")
	if february := s.total("month=2026-02"); *february.Cost != inFebruary {
		t.Errorf("the statement of February is %s, and its invoice %s", *february.Cost, inFebruary)
	}
	both := get[ledger.Statement](s, "/api/v1/statement?from=2026-01-01&to=2026-03-01&by=month,account")
	var got []string
	for _, line := range both.Lines {
		got = append(got, fmt.Sprintf("%s %s %s %s",
			*line.Key[ledger.Month], *line.Key[ledger.Account], *line.Cost, *line.HardwareCost))
	}
	got = append(got, fmt.Sprintf("total %s %s", *both.Total.Cost, *both.Total.HardwareCost))
	got = append(got, "capacity "+*both.Total.Split.Capacity)
	want := []string{
		"2026-01 red " + inJanuary + " 5952.00",
		"2026-02 red " + inFebruary + " 5376.00",
		"total 11392.00 11328.00",
		"capacity 40780800",
	}
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func TestAStartUpSettingAppliesOnlyWhenItChanges(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	startWith := func(rate int) {
		s.restart()
		must(t, s.Prices.Configure(t.Context(), fmt.Appendf(nil, "prices: [{rate: %d}]", rate)))
	}
	startWith(1)
	s.prices("prices: [{rate: 7}]")
	startWith(1)
	s.wantText("/api/v1/prices", "rate: 7")
	startWith(2)
	var got []string
	for _, v := range get[wire.PriceVersions](s, "/api/v1/prices/versions").Versions {
		fromConfig := *v.By == "the configuration"
		got = append(got, fmt.Sprintf("%d %s config=%t file=%s", v.Version, v.Text, fromConfig, v.From))
	}
	want := []string{
		"3 prices: [{rate: 2}] config=true file=",
		"2 prices: [{rate: 7}] config=false file=prices.yaml",
		"1 prices: [{rate: 1}] config=true file=",
	}
	if !slices.Equal(got, want) {
		t.Errorf("%q", got)
	}
	const overlapping = "prices: [{model: h100, rate: 2}, {pool: condo, rate: 0}]"
	s.refuses("/api/v1/import", overlapping, 422, "{model: h100, pool: condo, rate: PRICE}")
	if err := s.Prices.Configure(t.Context(), []byte(overlapping)); err == nil {
		t.Error("a setting with overlapping entries was applied")
	}
}

func TestBudgetsDoNotCountUncoveredDaysAsFree(t *testing.T) {
	s := newSite(t, at("2026-01-25 00:00"), withBudgets(budget("red", "50")))
	s.prices(twoDollars)
	s.load(dump(1, 10))
	s.wantText("/api/v1/budgets",
		`"state":"at_risk","spent":"20.00"`, `"burn_per_day":"2.00","forecast":"62.92"`, "go only up to 2026-01-10")
	s.setClock(at("2026-02-10 00:00"))
	s.wantText("/api/v1/budgets", `"state":"no_records","spent":null`)
}

func TestHistoryDoesNotRaiseTheCounters(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	s.prices(twoDollars)
	wantCost := func(cost string) {
		t.Helper()
		s.restart() // A start computes the totals at once.
		s.wantText("/metrics", `gputally_cost_total{account="red",currency="USD"} `+cost+"#")
	}
	s.load(dump(31, 31))
	wantCost("2")
	s.load(dump(1, 30))
	s.events(held("new", "red", 1, "2026-02-02 10:00", "2026-02-02 12:00", ""))
	// The totals are refreshed in the background, so poll until the counter moves.
	deadline := time.Now().Add(time.Minute)
	for strings.Contains(s.send("GET", "/metrics", ""), `currency="USD"} 2#`) && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	wantCost("6")
}
