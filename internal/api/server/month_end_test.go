package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/api/wire"
	"github.com/gputally/gputally/internal/app"
)

func jsonOf(value any) string {
	text, _ := json.Marshal(value) // The tests pass only values that can be encoded.
	return string(text)
}

func TestPricesArePreviewedAndReplaceOnlyWhatWasSeen(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	book := get[wire.PriceBookText](s, "/api/v1/prices")
	book.Form.Entries[0].Rate = "3"
	proposal := jsonOf(wire.ProposedPrices{Form: &book.Form, Replaces: 1})
	preview := decode[wire.PricePreview](t, s.post("/api/v1/prices/preview", proposal))
	// January is closed, so only red's three hours in February change.
	const wantChange = `[{"account":"red","before":"48.00","after":"72.00","change":"24.00"`
	if got := jsonOf(preview.Accounts); !strings.HasPrefix(got, wantChange) || len(preview.Accounts) != 1 {
		t.Error(got)
	}
	s.wantBills("2026-02", "red 48.00 =48.00")

	setting := jsonOf(wire.NewPrices{YAML: preview.YAML, Replaces: preview.Replaces})
	s.post("/api/v1/prices", setting)
	s.post("/api/v1/prices", setting)
	s.wantBills("2026-02", "red 72.00 =72.00")
	s.wantBills("2026-01", january)
	s.wantText("/api/v1/prices/versions", `"version_count":2`)
	s.wantText("/api/v1/audit", "POST /api/v1/prices", "price book sha256:")

	s.refuses("/api/v1/prices", `{"yaml": "prices: [{rate: 9}]", "replaces": 1}`, http.StatusConflict, "to version 2")
	s.refuses("/api/v1/prices/preview", proposal, http.StatusConflict, "to version 2")
	const unreadable = `{"yaml": "prices: [{rate: much}]", "replaces": 2}`
	s.refuses("/api/v1/prices", unreadable, http.StatusUnprocessableEntity, "much")
	answer := s.post("/api/v1/import?propose_prices=true", "prices: [{rate: 9}]")
	if !strings.Contains(answer, "proposed_prices") {
		t.Error(answer)
	}
	s.wantBills("2026-02", "red 72.00 =72.00")
}

func TestBudgetsAreDatedAndOutlastTheConfiguration(t *testing.T) {
	s := closedJanuary(t, withBudgets(budget("red", "100")))
	// want checks red's budgets for January, February and March.
	want := func(want string) {
		t.Helper()
		var got []string
		for _, month := range []string{"2026-01", "2026-02", "2026-03"} {
			amount := "-"
			for _, budget := range get[billing.BudgetList](s, "/api/v1/budgets?month=%s", month).Budgets {
				amount = budget.Budget
			}
			got = append(got, amount)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%v, want %s", got, want)
		}
	}
	want("100.00 100.00 100.00")
	s.post("/api/v1/budgets", `{"account": "red", "amount": "", "from": "2026-03"}`)
	s.post("/api/v1/budgets", `{"account": "Red", "amount": "40"}`)
	s.post("/api/v1/budgets", `{"account": "Red", "amount": "40"}`)
	want("100.00 40.00 -")
	s.wantText("/api/v1/budgets", `"state":"exceeded"`)
	s.wantText("/api/v1/audit", "POST /api/v1/budgets", "set budgets")
	s.restart()
	want("100.00 40.00 -")
	s.options.Budgets = []billing.Budget{budget("red", "200")}
	s.restart()
	want("100.00 200.00 -")

	s.refuses("/api/v1/budgets", `{"account": "red", "amount": "0"}`, http.StatusUnprocessableEntity, "above 0")
	s.refuses("/api/v1/budgets", `{"account": "rde", "amount": ""}`, http.StatusNotFound, "no budget to end")
}

func TestAnAdjustmentNamesItsJobsOnEveryPage(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	s.events(held("3", "green", 1, "2026-01-11 10:00", "2026-01-11 11:00", ""))
	s.setClock(at("2026-02-04 00:00"))
	s.events(held("2", "green", 1, "2026-01-10 10:00", "2026-01-10 11:00", ""))
	list := get[billing.InvoiceList](s, "/api/v1/invoices?month=2026-02&limit=1")
	var got []string
	for _, adjustment := range list.Adjustments {
		got = append(got, *adjustment.Account)
		for _, job := range adjustment.Jobs {
			got = append(got, fmt.Sprint(job.ID, ":", job.Removed))
		}
	}
	if strings.Join(got, " ") != "blue 2:true green 2:false 3:false" ||
		*list.Due != "50.00" || *list.Obstacle != "2026-02 is not over" {
		t.Error(got, *list.Due, *list.Obstacle)
	}
}

func TestDownloadsAreNamedForWhatTheyHold(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	for _, c := range []struct{ query, want string }{
		{
			query: "statement?format=csv&month=last&account=red",
			want:  "attachment; filename=statement-2026-01-red.csv",
		},
		{
			query: "statement?format=csv&from=2026-01-05&to=2026-01-09",
			want:  "attachment; filename=statement-2026-01-05-to-2026-01-09.csv",
		},
		{query: "statement?month=this&rate=1", want: "inline; filename=statement-2026-02-what-if.json"},
		{query: "invoices?format=html&account=red", want: "attachment; filename=invoice-2026-01-red.html"},
		{query: "invoices?format=csv&month=this", want: "attachment; filename=invoices-2026-02-draft.csv"},
		{
			query: "invoices?format=csv&account=a%22%0D%0A/é",
			want:  "attachment; filename*=utf-8''invoice-2026-01-a_%C3%A9.csv",
		},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL+"/api/v1/"+c.query, nil)
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		must(t, response.Body.Close())
		if got := response.Header.Get("Content-Disposition"); got != c.want {
			t.Errorf("%s: %s, want %s", c.query, got, c.want)
		}
	}
}

func TestABudgetSetForALaterMonthOutlastsAChangeToAnEarlierOne(t *testing.T) {
	s := closedJanuary(t, app.Options{})
	s.post("/api/v1/budgets", `{"account": "red", "amount": "100", "from": "2026-02"}`)
	s.post("/api/v1/budgets", `{"account": "red", "amount": "100", "from": "2026-03"}`)
	s.post("/api/v1/budgets", `{"account": "red", "amount": "500", "from": "2026-02"}`)
	s.wantText("/api/v1/budgets?month=2026-02", `"budget":"500.00"`)
	s.wantText("/api/v1/budgets?month=2026-03", `"budget":"100.00"`)
}

func TestAClosedMonthHasNoSpendingStillToCome(t *testing.T) {
	s := newSite(t, at("2026-02-03 00:00"), app.Options{})
	s.prices("prices: [{rate: 2}]")
	s.events(held("1", "red", 1, "2026-01-01 00:00", "2026-01-03 00:00", ""))
	s.post("/api/v1/budgets", `{"account": "red", "amount": "100", "from": "2026-01"}`)
	s.post("/api/v1/import", "JobID|Account|AllocTRES|Start|End|State\n"+
		"2|red|gres/gpu:h100=1|2026-01-03T00:00:00|2026-01-03T01:00:00|COMPLETED\n")
	s.post(periods, `{"month": "last", "by": "finance", "reason": "month end", "force": true}`)
	s.wantText("/api/v1/budgets?month=2026-01", `"state":"within"`, `"spent":"98.00"`, `"forecast":"98.00"`)
}
