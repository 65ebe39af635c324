package export

import (
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// focusColumns are those that FOCUS 1.2 makes mandatory, and some that it
// recommends or that apply to metered usage.
var focusColumns = []string{
	"BilledCost", "ContractedCost", "EffectiveCost", "ListCost", "BillingCurrency", "BillingAccountId", "BillingAccountName",
	"BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargeFrequency",
	"ConsumedQuantity", "ConsumedUnit", "PricingQuantity", "PricingUnit", "InvoiceIssuerName", "ProviderName", "PublisherName",
	"ServiceCategory", "ServiceSubcategory", "ServiceName", "AvailabilityZone", "InvoiceId",
}

// withFocusKeys adds the keys that every row of FOCUS has to a grouping.
func withFocusKeys(by string) string {
	for _, key := range []ledger.Key{ledger.Account, ledger.Model} {
		if !slices.ContainsFunc(strings.Split(by, ","), func(given string) bool { return strings.EqualFold(strings.TrimSpace(given), string(key)) }) {
			by += "," + string(key)
		}
	}
	return strings.TrimPrefix(by, ",")
}

// focusFigures are the columns that hold numbers.
var focusFigures = []string{"BilledCost", "ContractedCost", "EffectiveCost", "ListCost", "ConsumedQuantity", "PricingQuantity", "x_GpuSeconds", "x_UnpricedGpuSeconds"}

// focusRow has the cells that are not null, by column.
type focusRow map[string]string

// Focus writes a statement's lines and adjustments as FOCUS 1.2 CSV. Null is an empty cell.
func Focus(w io.Writer, s *ledger.Statement) error {
	header, rows, err := focusTable(s)
	if err != nil {
		return err
	}
	table := [][]string{header}
	for _, r := range rows {
		cells := make([]string, len(header))
		for i, name := range header {
			if cells[i] = r[name]; !slices.Contains(focusFigures, name) {
				cells[i] = asText(cells[i])
			}
		}
		table = append(table, cells)
	}
	return csv.NewWriter(w).WriteAll(table)
}

// focusTable leaves an unpriced line out, since FOCUS has no null cost and the line is not
// free; the statement's warnings name it.
func focusTable(s *ledger.Statement) (header []string, rows []focusRow, _ error) {
	if s.Currency == nil {
		return nil, nil, errors.New("FOCUS is a bill, so it needs prices")
	}
	header = slices.Clone(focusColumns)
	for _, key := range s.By {
		header = append(header, focusName(key))
	}
	bill := cmp.Or(s.Billing, new(ledger.Billing))
	if len(s.Lines) < s.LineCount {
		bill = new(ledger.Billing) // some of the lines add up to no invoice
	}
	costs := invoicedCosts(s, bill)
	for i := range s.Lines {
		if line := &s.Lines[i]; costs[i] != nil && (line.Attempts > 0 || strings.Trim(*costs[i], "0.") != "") {
			r, err := usageRow(s, line, *costs[i])
			if err != nil {
				return nil, nil, err
			}
			rows = append(rows, r)
		}
	}
	for _, a := range bill.Adjustments {
		r, err := adjustmentRow(s, a)
		if err != nil {
			return nil, nil, err
		}
		rows = append(rows, r)
	}
	for i := 0; i < len(rows) && bill.Closed; i++ {
		account := rows[i]["BillingAccountName"]
		rows[i]["InvoiceId"] = billing.InvoiceID(bill.Period, map[bool]*string{true: &account}[account != ""])
	}
	return append(header, "x_GpuSeconds", "x_UnpricedGpuSeconds"), rows, nil
}

// invoicedCosts rounds the lines of each account so that they add up to its invoice, if it has one.
func invoicedCosts(s *ledger.Statement, bill *ledger.Billing) []*string {
	costs, places := make([]*string, len(s.Lines)), map[string][]int{}
	for i := range s.Lines {
		id := billing.InvoiceID(bill.Period, s.Lines[i].Key[ledger.Account])
		costs[i], places[id] = s.Lines[i].Cost, append(places[id], i)
	}
	for _, invoice := range bill.Invoices {
		var amounts []*string
		for _, i := range places[invoice.ID] {
			amounts = append(amounts, s.Lines[i].CostPrecise)
		}
		for k, cost := range billing.Apportion(billing.CurrencyOf(s), orElse(invoice.Usage, "0"), amounts) {
			costs[places[invoice.ID][k]] = cost
		}
	}
	return costs
}

// focusName spells label:cost-centre as x_LabelCostCentre.
func focusName(key ledger.Key) string {
	if key == ledger.Model {
		return "x_GpuModel"
	}
	name := "x_"
	for word := range strings.FieldsFuncSeq(string(key), func(r rune) bool { return r > 'z' || r < '0' || strings.ContainsRune(":;<=>?@[\\]^_`", r) }) {
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	return name
}

const focusIssuer, focusUnit = "gputally", "GPU-Hours"

func newFocusRow(s *ledger.Statement, line *ledger.Line, cost string) (focusRow, error) {
	period, charge, err := focusPeriods(s, line)
	if err != nil {
		return nil, err
	}
	account := orElse(line.Key[ledger.Account], "")
	r := focusRow{
		"BilledCost": cost, "ContractedCost": cost, "EffectiveCost": cost, "ListCost": cost, "BillingCurrency": *s.Currency,
		// The id cannot be null, so time of no account is billed to the cluster's own.
		"BillingAccountId": cmp.Or(account, focusIssuer), "BillingAccountName": account,
		"BillingPeriodStart": period[0], "BillingPeriodEnd": period[1], "ChargePeriodStart": charge[0], "ChargePeriodEnd": charge[1],
		"InvoiceIssuerName": focusIssuer, "ProviderName": focusIssuer, "PublisherName": focusIssuer,
		"ServiceCategory": "Compute", "ServiceSubcategory": "Other (Compute)", "ServiceName": "GPU cluster",
	}
	for _, key := range s.By {
		r[focusName(key)] = orElse(line.Key[key], "")
	}
	return r, nil
}

func (r focusRow) setUsage(held, priced string) {
	r["ChargeCategory"], r["ChargeFrequency"] = "Usage", "Usage-Based"
	r["ConsumedQuantity"], r["ConsumedUnit"], r["PricingQuantity"], r["PricingUnit"] = inHours(held, 9), focusUnit, inHours(priced, 9), focusUnit
}

func usageRow(s *ledger.Statement, line *ledger.Line, cost string) (focusRow, error) {
	r, err := newFocusRow(s, line, cost)
	if err != nil {
		return nil, err
	} else if line.Unallocated {
		r["ChargeCategory"], r["ChargeFrequency"], r["ChargeDescription"] = "Adjustment", "One-Time", "GPU time that nobody held"
		return r, nil
	}
	all, _ := new(big.Rat).SetString(line.GPUSeconds) // the ledger wrote both
	unpriced, _ := new(big.Rat).SetString(line.UnpricedGPUSeconds)
	r.setUsage(line.GPUSeconds, all.Sub(all, unpriced).FloatString(9))
	r["ChargeDescription"], r["x_GpuSeconds"], r["x_UnpricedGpuSeconds"] = "GPU time held", line.GPUSeconds, line.UnpricedGPUSeconds
	return r, nil
}

// adjustmentRow dates a correction by the month that it corrects.
func adjustmentRow(s *ledger.Statement, a ledger.Adjustment) (focusRow, error) {
	corrects := cmp.Or(a.Corrects, new(ledger.Correction))
	r, err := newFocusRow(s, &ledger.Line{Key: map[ledger.Key]*string{ledger.Account: a.Account, ledger.Model: corrects.Model}}, orElse(a.Amount, "0"))
	if err != nil {
		return nil, err
	}
	r["ChargeCategory"], r["ChargeFrequency"], r["ChargeDescription"], r["x_GpuSeconds"] = "Adjustment", "One-Time", describeAdjustment(a), orElse(a.GPUSeconds, "")
	switch {
	case a.Kind == ledger.FaultCredit || corrects.Credit || a.Kind == ledger.Manual && strings.HasPrefix(orElse(a.Amount, ""), "-"):
		r["ChargeCategory"] = "Credit"
	case a.Kind != ledger.Manual:
		r.setUsage(*a.GPUSeconds, *a.GPUSeconds)
	}
	if a.UnpricedGPUSeconds != nil {
		r["x_UnpricedGpuSeconds"] = *a.UnpricedGPUSeconds
	}
	if month, err := time.Parse(billing.MonthLayout, corrects.Period); err == nil {
		start := func(months int) string {
			return fleet.StartOfDay(month.Year(), month.Month()+time.Month(months), 1, zoneOf(s)).In(time.UTC).Format(focusTime)
		}
		r["ChargeClass"], r["ChargePeriodStart"], r["ChargePeriodEnd"] = "Correction", start(0), start(1)
	}
	return r, nil
}

const focusTime = "2006-01-02T15:04:05Z"

// zoneOf takes a statement that has a start.
func zoneOf(s *ledger.Statement) *time.Location {
	zone, err := time.LoadLocation(s.Zone)
	if err != nil { // it is a fixed offset
		from, _ := time.Parse(time.RFC3339Nano, *s.From)
		return from.Location()
	}
	return zone
}

// focusPeriods returns the window, and the part of it that a line covers.
func focusPeriods(s *ledger.Statement, line *ledger.Line) (period, charge []string, _ error) {
	if s.From == nil || s.To == nil {
		return nil, nil, errors.New("FOCUS needs a billing period: give a month, or from and to")
	}
	from, errFrom := time.Parse(time.RFC3339Nano, *s.From)
	to, errTo := time.Parse(time.RFC3339Nano, *s.To)
	zone := zoneOf(s)
	spell := func() []string {
		return []string{from.UTC().Format(focusTime), to.Add(time.Second - 1).UTC().Format(focusTime)}
	}
	period = spell()
	for key, layout := range map[ledger.Key]string{ledger.Day: time.DateOnly, ledger.Month: "2006-01"} {
		date, err := time.Parse(layout, orElse(line.Key[key], ""))
		if err != nil {
			continue
		}
		next := date.AddDate(0, 1, 0)
		if key == ledger.Day {
			next = date.AddDate(0, 0, 1)
		}
		start := func(day time.Time) fleet.Time { return fleet.StartOfDay(day.Year(), day.Month(), day.Day(), zone) }
		from, to = max(fleet.At(from), start(date)).In(zone), min(fleet.At(to), start(next)).In(zone)
	}
	return period, spell(), errors.Join(errFrom, errTo)
}
