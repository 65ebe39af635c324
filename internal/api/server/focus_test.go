package server_test

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"io"
	"math/big"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"github.com/gputally/gputally/internal/accounting/billing"
	"github.com/gputally/gputally/internal/app"
)

// The columns of FOCUS 1.2, from the table of content constraints of each.
var (
	focusNeverNull = strings.Fields(`BilledCost BillingAccountId BillingCurrency BillingPeriodEnd BillingPeriodStart ChargeCategory ChargePeriodEnd
		ChargePeriodStart ContractedCost EffectiveCost InvoiceIssuerName ListCost ProviderName PublisherName ServiceCategory ServiceName`)
	focusMandatory = append(strings.Fields("BillingAccountName ChargeClass ChargeDescription PricingQuantity PricingUnit"), focusNeverNull...)
	focusOthers    = strings.Fields("AvailabilityZone ChargeFrequency ConsumedQuantity ConsumedUnit InvoiceId ServiceSubcategory")
	focusNumber    = regexp.MustCompile(`^-?\d+(\.\d+)?$`)
	focusTime      = regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$`)
)

func checkFocusRow(t *testing.T, r map[string]string) {
	t.Helper()
	rule := func(holds bool, text string) {
		if t.Helper(); !holds {
			t.Errorf("%s: %v", text, r)
		}
	}
	for _, name := range focusMandatory {
		_, present := r[name]
		rule(present && (r[name] != "" || !slices.Contains(focusNeverNull, name)), name+" is missing")
	}
	for name, value := range r {
		rule(slices.Contains(focusMandatory, name) || slices.Contains(focusOthers, name) || regexp.MustCompile(`^x_[A-Z][A-Za-z0-9]*$`).MatchString(name), name+" is no column")
		rule(!strings.HasSuffix(name, "Cost") && !strings.HasSuffix(name, "Quantity") || value == "" || focusNumber.MatchString(value), name+" is no number")
		rule(!strings.Contains(name, "Period") || focusTime.MatchString(value), name+" is no time in UTC")
	}
	usage, correction := r["ChargeCategory"] == "Usage", r["ChargeClass"] == "Correction"
	rule(slices.Contains([]string{"Usage", "Purchase", "Tax", "Credit", "Adjustment"}, r["ChargeCategory"]), "the category")
	rule(slices.Contains([]string{"One-Time", "Recurring", "Usage-Based"}, r["ChargeFrequency"]), "the frequency")
	rule(r["ServiceCategory"] == "Compute" && r["ServiceSubcategory"] == "Other (Compute)" && r["BillingCurrency"] == "USD", "the service or the currency")
	rule(correction || r["ChargeClass"] == "", "the class")
	rule(correction == (r["ChargePeriodEnd"] <= r["BillingPeriodStart"]), "only what is of an earlier period is a correction")
	rule(r["ChargePeriodStart"] < r["ChargePeriodEnd"] && r["BillingPeriodStart"] < r["BillingPeriodEnd"], "a period is empty")
	rule(usage || r["ConsumedQuantity"] == "", "only usage is consumed")
	rule(!usage || correction || r["ConsumedQuantity"] != "" && r["PricingQuantity"] != "", "usage needs quantities")
	rule((r["ConsumedQuantity"] == "") == (r["ConsumedUnit"] == "") && (r["PricingQuantity"] == "") == (r["PricingUnit"] == ""), "a quantity goes with a unit")
	rule(usage || r["ListCost"] == r["BilledCost"] && r["EffectiveCost"] == r["BilledCost"] && r["ContractedCost"] == r["BilledCost"], "the costs of a credit are equal")
}

func (s *site) download(route string) []byte {
	request, _ := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL+route, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: %v %s", route, err, body)
	}
	return body
}

func csvRows(t *testing.T, text []byte) (rows []map[string]string) {
	table, err := csv.NewReader(bytes.NewReader(text)).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, cells := range table[1:] {
		row := map[string]string{}
		for i, name := range table[0] {
			row[name] = cells[i]
		}
		rows = append(rows, row)
	}
	return rows
}

// parquetRows goes by the types that the file declares.
func parquetRows(t *testing.T, file []byte) (rows []map[string]string) {
	reader := parquet.NewReader(bytes.NewReader(file))
	fields, records := reader.Schema().Fields(), make([]parquet.Row, reader.NumRows())
	if n, err := reader.ReadRows(records); n != len(records) {
		t.Fatal(err)
	}
	for _, record := range records {
		row := map[string]string{}
		for i, value := range record {
			switch name, kind := fields[i].Name(), fields[i].Type().String(); {
			case value.IsNull():
				row[name] = ""
			case kind == "DECIMAL(38,9)":
				scaled := new(big.Int).SetBytes(value.ByteArray())
				if scaled.Bit(127) == 1 {
					scaled.Sub(scaled, new(big.Int).Lsh(big.NewInt(1), 128))
				}
				row[name] = new(big.Rat).SetFrac(scaled, big.NewInt(1e9)).FloatString(9)
			case strings.HasPrefix(kind, "TIMESTAMP(isAdjustedToUTC=true,unit=MILLIS"):
				row[name] = time.UnixMilli(value.Int64()).UTC().Format(time.RFC3339)
			case kind == "STRING" && len(value.ByteArray()) > 0:
				row[name] = value.String()
			default:
				t.Fatalf("%s is %q of %s", name, value, kind)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func TestFocusKeepsTheRulesOfItsSpecification(t *testing.T) {
	s := closedJanuary(t, app.Options{CreditFaults: true})
	s.events(held("3", "green", 2, "2026-01-20 10:00", "2026-01-20 13:00", ""), held("4", "", 1, "2026-02-02 10:00", "2026-02-02 10:01", ""),
		held("5", "blue", 8, "2026-02-02 11:00", "2026-02-02 12:00", `, "state": "FAILED"`), fault("a", 79, "hardware", "2026-02-02 11:59"))
	s.setClock(at("2026-02-15 00:00"))
	for _, day := range []string{"10", "11", "12", "13", "14"} { // each is 3.33 cents
		s.events(held(day, "green", 1, "2026-02-"+day+" 10:00", "2026-02-"+day+" 10:01", ""))
	}
	s.post(adjust, `{"corrects": "2026-01", "prices": "prices: [{rate: 1.77}]", "reason": "r"}`)
	s.post(adjust, `{"account": "red", "amount": "-5", "reason": "r"}`)
	s.post(adjust, `{"account": "red", "amount": "1.25", "corrects": "2026-01", "reason": "r"}`)
	s.setClock(at("2026-03-02 00:00"))
	s.post(periods, `{"month": "last"}`)
	invoices := get[billing.InvoiceList](s, "/api/v1/invoices").Invoices

	for _, by := range []string{"account", "day,job"} {
		route := "/api/v1/statement?month=last&by=" + by + "&format="
		asText, asParquet := csvRows(t, s.download(route+"focus")), parquetRows(t, s.download(route+"parquet"))
		billed, kinds := map[string][]*string{}, map[string]bool{}
		for i, r := range asText {
			checkFocusRow(t, r)
			checkFocusRow(t, asParquet[i])
			for name, value := range r {
				if other := asParquet[i][name]; other != value && (!focusNumber.MatchString(other) || sum(&other).Cmp(sum(new(cmp.Or(value, "-1")))) != 0) {
					t.Errorf("%s is %q in CSV and %q in Parquet", name, value, other)
				}
			}
			billed[r["InvoiceId"]], kinds[r["ChargeCategory"]+r["ChargeClass"]] = append(billed[r["InvoiceId"]], new(r["BilledCost"])), true
		}
		for _, invoice := range invoices {
			if got := sum(billed[invoice.ID]...).FloatString(2); got != *invoice.Due {
				t.Errorf("by %s, %s adds up to %s, and %s is due", by, invoice.ID, got, *invoice.Due)
			}
		}
		if len(billed) != len(invoices) || len(asText) != len(asParquet) || len(kinds) != 4 {
			t.Errorf("%d ids for %d invoices; %v", len(billed), len(invoices), kinds)
		}
	}
	for _, r := range csvRows(t, s.download("/api/v1/statement?from=2026-02-01&to=2026-02-05&unallocated=true&format=focus")) {
		checkFocusRow(t, r)
	}
}
