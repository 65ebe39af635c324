package export

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
)

// InvoiceFormats lists the formats of WriteInvoices.
var InvoiceFormats = []string{"table", "json", "csv", "html"}

// WriteInvoices writes a period's invoices in a named format. It returns that format, for its
// media type and extension.
func WriteInvoices(w io.Writer, formatName string, list *billing.InvoiceList) (Format, error) {
	if !slices.Contains(InvoiceFormats, formatName) {
		return Format{}, unknownFormatError(formatName, InvoiceFormats)
	}
	format, _ := FormatNamed(formatName) // Each is also a format of statements.
	switch formatName {
	case "json":
		return format, JSON(w, list)
	case "csv":
		return format, writeInvoiceCSV(w, list)
	case "html":
		page := map[string]any{"Title": "GPU invoices for " + list.Period, "Invoices": invoiceViews(list)}
		return format, pages.ExecuteTemplate(w, "invoices.html", page)
	}
	return format, writeInvoiceTables(w, list)
}

func writeInvoiceTables(w io.Writer, list *billing.InvoiceList) error {
	out := bufio.NewWriter(w)
	for i, v := range invoiceViews(list) {
		if i > 0 {
			fmt.Fprintln(out)
		}
		v.print(out)
	}
	if len(list.Invoices) == 0 {
		fmt.Fprintln(out, "There are no invoices for "+list.Period+".")
	}
	return out.Flush()
}

type invoiceView struct {
	view
	Headline factList
}

func invoiceViews(list *billing.InvoiceList) []*invoiceView {
	var views []*invoiceView
	for i := range list.Invoices {
		views = append(views, newInvoiceView(list, &list.Invoices[i]))
	}
	return views
}

func newInvoiceView(list *billing.InvoiceList, invoice *billing.Invoice) *invoiceView {
	v := new(invoiceView)
	v.Title = "GPU invoice for " + orElse(invoice.Account, "jobs of no account") + ", " + list.Period
	v.Window = formatWindow(&list.From, &list.To, list.Zone)
	v.Headline.add("Due", withCurrency(formatCost(invoice.Due), list.Currency))
	v.table = *newTable("item", ">jobs", ">GPU-hours", withCurrency(">amount", list.Currency))
	v.Total = &row{Cells: []string{"Due", "", "", formatCost(invoice.Due)}}

	if list.Closed {
		v.Facts.add("Invoice", invoice.ID)
		v.Facts.add("Closed", formatTime(*list.ClosedAt)+", with the digest "+*list.Digest)
	} else {
		v.Title += " (draft)"
		v.Facts.add("Draft", "the period is not closed, so this may still change")
	}
	v.addUsage(invoice)
	v.addAdjustments(invoice.Adjustments)
	if list.Spread {
		v.Facts.add("Unallocated", "the amounts include a share of the cost of the GPUs that nobody held")
	}
	for _, warning := range list.Warnings {
		v.Facts.add("Note", warning)
	}
	return v
}

func (v *invoiceView) addUsage(invoice *billing.Invoice) {
	for _, line := range invoice.Lines {
		model := orElse(line.Model, "GPUs of no known model")
		v.addRow(model, formatCount(line.Jobs), formatHours(line.GPUSeconds), formatCost(line.Cost))
		if line.UnpricedGPUSeconds != "0" {
			v.Facts.add("Unpriced", fmt.Sprintf("%s GPU-hours of %s have no price, and are not in the amount",
				formatHours(line.UnpricedGPUSeconds), model))
		}
		if line.IdleGPUSeconds != "0" {
			v.Facts.add("Idle", fmt.Sprintf("%s of the GPU-hours of %s were held and not used",
				formatHours(line.IdleGPUSeconds), model))
		}
	}
}

// addAdjustments gives each adjustment a row, and a footnote with its reason.
func (v *invoiceView) addAdjustments(adjustments []ledger.Adjustment) {
	for i, a := range adjustments {
		hours := ""
		if a.GPUSeconds != nil && *a.GPUSeconds != "0" {
			hours = formatHours(*a.GPUSeconds)
		}
		footnote := fmt.Sprintf("[%d]", i+1)
		v.addRow(adjustmentName(a)+" "+footnote, "", hours, formatCost(a.Amount))
		v.Facts.add(footnote, reasonWithAuthor(a))
	}
}

var adjustmentKindNames = map[string]string{
	ledger.LateFacts:   "Late records",
	ledger.Repricing:   "Price correction",
	ledger.Manual:      "Manual adjustment",
	ledger.FaultCredit: "Credit for a fault",
}

// adjustmentName returns a text such as "Late records for 2026-11, a100".
func adjustmentName(a ledger.Adjustment) string {
	name := adjustmentKindNames[a.Kind]
	if a.Corrects == nil {
		return name
	}
	name += " for " + a.Corrects.Period
	switch {
	case a.Corrects.Credit:
		return name + ", credit for faults"
	case a.Corrects.Model != nil:
		return name + ", " + *a.Corrects.Model
	}
	return name
}

func reasonWithAuthor(a ledger.Adjustment) string { return a.Reason + " (" + a.By + ")" }

func describeAdjustment(a ledger.Adjustment) string {
	return adjustmentName(a) + ". " + reasonWithAuthor(a)
}

var invoiceCSVColumns = []string{
	"invoice", "period", "account", "kind", "model", "jobs", "gpu_seconds", "gpu_hours",
	"amount", "amount_precise", "currency", "unpriced_gpu_seconds", "idle_gpu_seconds", "energy_kwh",
	"corrects", "by", "reason", "digest",
}

// writeInvoiceCSV writes no totals, so that the amounts can be summed.
func writeInvoiceCSV(w io.Writer, list *billing.InvoiceList) error {
	records := [][]string{invoiceCSVColumns}
	for i := range list.Invoices {
		invoice := &list.Invoices[i]
		for _, cells := range invoiceItems(invoice) {
			if list.Closed { // A draft has no id yet.
				cells["invoice"] = invoice.ID
			}
			cells["period"] = list.Period
			cells["account"] = escapeFormula(orEmpty(invoice.Account))
			cells["currency"] = orEmpty(list.Currency)
			cells["digest"] = orEmpty(list.Digest)

			var record []string
			for _, name := range invoiceCSVColumns {
				record = append(record, cells[name])
			}
			records = append(records, record)
		}
	}
	return csv.NewWriter(w).WriteAll(records)
}

// invoiceItems returns the cells of each line and each adjustment of an invoice, by column.
func invoiceItems(invoice *billing.Invoice) []map[string]string {
	var items []map[string]string
	for _, line := range invoice.Lines {
		items = append(items, map[string]string{
			"kind":                 "usage",
			"model":                escapeFormula(orEmpty(line.Model)),
			"jobs":                 strconv.Itoa(line.Jobs),
			"gpu_seconds":          line.GPUSeconds,
			"gpu_hours":            secondsToHours(line.GPUSeconds, csvHourDecimals),
			"amount":               orEmpty(line.Cost),
			"amount_precise":       orEmpty(line.CostPrecise),
			"unpriced_gpu_seconds": line.UnpricedGPUSeconds,
			"idle_gpu_seconds":     line.IdleGPUSeconds,
			"energy_kwh":           orEmpty(line.Energy),
		})
	}
	for _, a := range invoice.Adjustments {
		corrects := cmp.Or(a.Corrects, new(ledger.Correction))
		items = append(items, map[string]string{
			"kind":           a.Kind,
			"model":          escapeFormula(orEmpty(corrects.Model)),
			"gpu_seconds":    orEmpty(a.GPUSeconds),
			"gpu_hours":      secondsToHours(orEmpty(a.GPUSeconds), csvHourDecimals),
			"amount":         orEmpty(a.Amount),
			"amount_precise": orEmpty(a.AmountPrecise),
			"corrects":       corrects.Period,
			"by":             escapeFormula(a.By),
			"reason":         escapeFormula(a.Reason),
		})
	}
	return items
}
