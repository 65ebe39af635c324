package billing_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

var dollars = pricing.Currency{Code: "USD", Decimals: 2}

// decimals splits text at its spaces, and reads "null" as nil.
func decimals(text string) []*string {
	var list []*string
	for word := range strings.FieldsSeq(text) {
		if word == "null" {
			list = append(list, nil)
		} else {
			list = append(list, &word)
		}
	}
	return list
}

func shownList(list []*string) string {
	var texts []string
	for _, text := range list {
		texts = append(texts, shown(text))
	}
	return strings.Join(texts, " ")
}

func TestApportion(t *testing.T) {
	for _, c := range []struct{ total, amounts, want string }{
		{"1.00", "0.333333333333333333 0.333333333333333333 0.333333333333333333", "0.34 0.33 0.33"},
		{"0.03", "0.014 null 0.016", "0.01 null 0.02"},
		{"0.01", "0 0.004", "0.00 0.01"},
		{"0", "null", "null"},
	} {
		equal(t, c.amounts, shownList(billing.Apportion(dollars, c.total, decimals(c.amounts))), c.want)
	}
}

func TestDue(t *testing.T) {
	for _, c := range []struct{ cost, adjustments, want string }{
		{"10.00", "", "10.00"},
		{"10.00", "-12.50 null 0.25", "-2.25"},
		{"null", "3.00", "3.00"},
		{"null", "null", "null"},
		{"null", "", "null"},
	} {
		var adjustments []ledger.Adjustment
		for _, amount := range decimals(c.adjustments) {
			adjustments = append(adjustments, ledger.Adjustment{Amount: amount})
		}
		equal(t, c.cost+" and "+c.adjustments, shown(billing.Due(dollars, decimals(c.cost)[0], adjustments)), c.want)
	}
}

// Each of red's three lines is a third of the rate.
func TestTheLinesOfAnInvoiceAddUpToItsUsage(t *testing.T) {
	for prices, want := range map[string]string{
		"prices: [{rate: 1}]":                       "0.34 0.33 0.33 = 1.00",
		"prices: [{rate: 2}]":                       "0.67 0.67 0.66 = 2.00",
		"{currency: JPY, prices: [{rate: 100}]}":    "34 33 33 = 100",
		"{decimals: 4, prices: [{rate: 1}]}":        "0.3334 0.3333 0.3333 = 1.0000",
		"prices: [{model: a100, rate: 1}]":          "0.33 null null = 0.33",
		"prices: [{model: another-model, rate: 1}]": "null null null = null",
		"": "null null null = null",
	} {
		s := newSite(t, prices)
		for _, model := range []string{"a100", "h100", "t4"} {
			s.record(job(model, "red", 1, model, "01-10 10:00", "01-10 10:20"))
		}
		bill, _ := s.draft(january)
		var costs []*string
		for _, line := range bill.Invoices[0].Lines {
			costs = append(costs, line.Cost)
		}
		equal(t, prices, shownList(costs)+" = "+shown(bill.Invoices[0].Due), want)
	}
}

func TestInvoicesAddUpToTheStatement(t *testing.T) {
	s := newSite(t, "prices: [{rate: 1}]")
	for _, account := range []string{"ant", "bee", "cat"} {
		s.record(job(account, account, 1, "a100", "01-10 10:00", "01-10 10:20"))
	}
	s.wantBill(january, "ant 0.34 = 0.34; bee 0.33 = 0.33; cat 0.33 = 0.33")
}

func TestInvoiceID(t *testing.T) {
	equal(t, "an account", billing.InvoiceID(january, new("Vision")), "2026-01/vision")
	equal(t, "no account", billing.InvoiceID(january, nil), "2026-01")
}

func TestAListHasOnlyTheInvoicesThatItsReaderMaySee(t *testing.T) {
	s := closedJanuary(t)
	s.file(billing.Entry{Kind: ledger.Manual, Month: february, Account: "blue", Amount: "-0.75"})
	bill, _ := s.draft(february)
	for _, c := range []struct {
		scope fleet.Scope
		only  []string
		want  string
	}{
		{fleet.AllAccounts(), []string{"BLUE"}, "1 invoices, 1 adjustments, -0.75"},
		{fleet.Accounts("red"), nil, "1 invoices, 0 adjustments, 48.00"},
		{fleet.Accounts("red"), []string{"blue"}, "0 invoices, 0 adjustments, null"},
		{fleet.AllAccounts(), nil, "2 invoices, 1 adjustments, 47.25"},
	} {
		list := billing.NewInvoiceList(s.period(february), bill, nil)
		list.Filter(c.scope, c.only)
		got := fmt.Sprintf("%d invoices, %d adjustments, %s",
			len(list.Invoices), len(list.Adjustments), shown(list.Due))
		equal(t, fmt.Sprint(c.scope, c.only), got, c.want)
	}
}

func TestTheDraftIDChangesOnlyWithTheAmounts(t *testing.T) {
	s := closedJanuary(t)
	draftID := func() string {
		bill, _ := s.draft(february)
		return bill.DraftID()
	}
	checked := draftID()
	s.record(job("3", "red", 1, "a100", "03-20 10:00", "03-20 11:00"))
	equal(t, "after a job in March", draftID(), checked)
	s.record(job("4", "red", 1, "a100", "01-20 10:00", "01-20 11:00"))
	if draftID() == checked {
		t.Error("an adjustment left the id as it was")
	}
}

func TestComparePrices(t *testing.T) {
	s := newSite(t, twoDollars)
	s.record(
		job("1", "red", 8, "a100", "01-10 10:00", "01-10 11:00"),
		job("2", "blue", 1, "h100", "01-10 10:00", "01-10 11:00"),
	)
	for prices, want := range map[string]string{
		"prices: [{rate: 1.75}]":               "red 16.00 14.00 -2.00; blue null 1.75 null; null 16.00 15.75 -0.25",
		"prices: [{rate: 2}]":                  "blue null 2.00 null; red 16.00 16.00 0.00; null 16.00 18.00 2.00",
		"{currency: EUR, prices: [{rate: 3}]}": "red 16.00 24.00 null; blue null 3.00 null; null 16.00 27.00 null",
	} {
		change, err := billing.ComparePrices(s.records(), *s.period(january), prices, s.now)
		s.must(err)
		var rows []string
		for _, row := range append(change.Accounts, change.Total) {
			rows = append(rows, shownList([]*string{row.Account, row.Before, row.After, row.Change}))
		}
		equal(t, prices, strings.Join(rows, "; "), want)
	}
}
