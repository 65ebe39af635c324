package export

import (
	"bufio"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/text/words"
)

// InvoiceFormats lists the formats of WriteInvoices.
var InvoiceFormats = []string{"table", "json", "csv", "html"}

// WriteInvoices writes them in the format of a name, which it returns.
func WriteInvoices(w io.Writer, name string, list *billing.InvoiceList) (Format, error) {
	if !slices.Contains(InvoiceFormats, name) {
		return Format{}, fmt.Errorf("format: there is no %.20q; %s", name, words.Suggest(name, InvoiceFormats))
	}
	format, _ := FormatNamed(name) // statements have them all
	views := make([]invoiceView, len(list.Invoices))
	for i := range views {
		views[i] = newInvoiceView(list, &list.Invoices[i])
	}
	switch name {
	case "json":
		return format, JSON(w, list)
	case "csv":
		return format, invoiceCSV(w, list)
	case "html":
		return format, pages.ExecuteTemplate(w, "invoices.html", map[string]any{"Title": "GPU invoices for " + list.Period, "Invoices": views})
	}
	out := bufio.NewWriter(w)
	for i := range views {
		if i > 0 {
			fmt.Fprintln(out)
		}
		views[i].write(out)
	}
	if len(views) == 0 {
		fmt.Fprintln(out, "There are no invoices for "+list.Period+".")
	}
	return format, out.Flush()
}

type invoiceView struct {
	view
	Headline []fact
}

func newInvoiceView(list *billing.InvoiceList, invoice *billing.Invoice) invoiceView {
	unit := " " + orElse(list.Currency, "")
	v := invoiceView{view{
		Title: "GPU invoice for " + orElse(invoice.Account, "jobs of no account") + ", " + list.Period, Window: window(&list.From, &list.To, list.Zone),
		Columns: []column{{"item", false}, {"jobs", true}, {"GPU-hours", true}, {strings.TrimSpace("amount" + unit), true}},
		Total:   row{Cells: []string{"Due", "", "", money(invoice.Due, "unpriced")}},
	}, []fact{{"Due", strings.TrimSpace(money(invoice.Due, "unpriced") + unit)}}}
	note := func(name, value string) { v.Facts = append(v.Facts, fact{name, value}) }
	if list.Closed {
		note("Invoice", invoice.ID)
		note("Closed", clock(*list.ClosedAt)+", with the digest "+*list.Digest)
	} else {
		v.Title += " (draft)"
		note("Draft", "the period is not closed, so this may still change")
	}
	for _, line := range invoice.Lines {
		model := orElse(line.Model, "GPUs of no known model")
		v.Rows = append(v.Rows, row{Cells: []string{model, words.Group(strconv.Itoa(line.Jobs)), hours(line.GPUSeconds), money(line.Cost, "unpriced")}})
		if line.UnpricedGPUSeconds != "0" {
			note("Unpriced", hours(line.UnpricedGPUSeconds)+" GPU-hours of "+model+" have no price, and are not in the amount")
		}
		if line.IdleGPUSeconds != "0" {
			note("Idle", hours(line.IdleGPUSeconds)+" of the GPU-hours of "+model+" were held and not used")
		}
	}
	for i, a := range invoice.Adjustments {
		time := ""
		if a.GPUSeconds != nil && *a.GPUSeconds != "0" {
			time = hours(*a.GPUSeconds)
		}
		v.Rows = append(v.Rows, row{Cells: []string{fmt.Sprintf("%s [%d]", adjustmentName(a), i+1), "", time, money(a.Amount, "unpriced")}})
		note(fmt.Sprintf("[%d]", i+1), signedReason(a))
	}
	if list.Spread {
		note("Unallocated", "the amounts include a share of the cost of the GPUs that nobody held")
	}
	for _, warning := range list.Warnings {
		note("Note", warning)
	}
	return v
}

func adjustmentName(a ledger.Adjustment) string {
	name := map[string]string{ledger.LateFacts: "Late records", ledger.Repricing: "Price correction", ledger.Manual: "Manual adjustment", ledger.FaultCredit: "Credit for a fault"}[a.Kind]
	switch c := a.Corrects; {
	case c == nil:
		return name
	case c.Credit:
		return name + " for " + c.Period + ", credit for faults"
	case c.Model != nil:
		return name + " for " + c.Period + ", " + *c.Model
	default:
		return name + " for " + c.Period
	}
}

func signedReason(a ledger.Adjustment) string { return a.Reason + " (" + a.By + ")" }

func describeAdjustment(a ledger.Adjustment) string {
	return adjustmentName(a) + ". " + signedReason(a)
}

// invoiceCSV has no totals, so that the amounts can be summed.
func invoiceCSV(w io.Writer, list *billing.InvoiceList) error {
	rows := [][]string{{
		"invoice", "period", "account", "kind", "model", "jobs", "gpu_seconds", "gpu_hours", "amount", "amount_precise", "currency",
		"unpriced_gpu_seconds", "idle_gpu_seconds", "energy_kwh", "corrects", "by", "reason", "digest",
	}}
	for _, invoice := range list.Invoices {
		add := func(kind string, model *string, cells ...string) {
			id := invoice.ID
			if !list.Closed {
				id = ""
			}
			rows = append(rows, slices.Concat([]string{id, list.Period, asText(orElse(invoice.Account, "")), kind, asText(orElse(model, ""))}, cells, []string{orElse(list.Digest, "")}))
		}
		for _, l := range invoice.Lines {
			add("usage", l.Model, strconv.Itoa(l.Jobs), l.GPUSeconds, inHours(l.GPUSeconds, 6), orElse(l.Cost, ""), orElse(l.CostPrecise, ""), orElse(list.Currency, ""),
				l.UnpricedGPUSeconds, l.IdleGPUSeconds, orElse(l.Energy, ""), "", "", "")
		}
		for _, a := range invoice.Adjustments {
			var corrects ledger.Correction
			if a.Corrects != nil {
				corrects = *a.Corrects
			}
			seconds := orElse(a.GPUSeconds, "")
			add(a.Kind, corrects.Model, "", seconds, inHours(seconds, 6), orElse(a.Amount, ""), orElse(a.AmountPrecise, ""), orElse(list.Currency, ""), "", "", "", corrects.Period, asText(a.By), asText(a.Reason))
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// Adjustments writes them for a terminal.
func Adjustments(w io.Writer, period, currency string, adjustments []ledger.Adjustment) error {
	var rows [][]string
	for _, a := range adjustments {
		rows = append(rows, []string{orElse(a.Account, unknown), adjustmentName(a), money(a.Amount, "unpriced"), a.By, a.Reason})
	}
	return Grid(w, []string{"account", "adjustment", ">amount " + currency, "by", "reason"}, rows, words.Count(len(rows), "adjustment")+" on the bill of "+period)
}

// Periods writes closed periods for a terminal.
func Periods(w io.Writer, periods []billing.ClosedPeriod) error {
	var rows [][]string
	for _, p := range periods {
		rows = append(rows, []string{p.Period, hours(p.GPUSeconds), money(p.Cost, "unpriced"), strconv.Itoa(p.Adjustments), money(p.Due, "unpriced") + " " + p.Currency, clock(p.ClosedAt), p.By, p.Digest[:19] + "…"})
	}
	return Grid(w, []string{"period", ">GPU-hours", ">cost", ">adjustments", ">due", "closed", "by", "digest"}, rows, words.Count(len(rows), "closed period"))
}

// Budgets writes them for a terminal.
func Budgets(w io.Writer, list *billing.BudgetList) error {
	var rows [][]string
	for _, b := range list.Budgets {
		percent := "-"
		if b.Percent != nil {
			percent = *b.Percent + "%"
		}
		missing := "unknown"
		if b.State == billing.Unpriced {
			missing = "unpriced"
		}
		rows = append(rows, []string{
			b.Account, words.Group(b.Budget), money(b.Spent, missing), percent, money(b.BurnPerDay, "-"), money(b.Forecast, "-"),
			strings.ReplaceAll(b.State, "_", " "), clock(orElse(b.RunsOut, "")),
		})
	}
	note := fmt.Sprintf("%s for %s, as of %s, %s", words.Count(len(rows), "budget"), list.Period, clock(list.AsOf), list.Zone)
	return Grid(w, []string{"account", strings.TrimSpace(">budget " + orElse(list.Currency, "")), ">spent", ">used", ">per day", ">forecast", "state", "runs out"}, rows, note)
}
