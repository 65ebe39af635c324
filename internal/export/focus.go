package export

import (
	"encoding/csv"
	"errors"
	"io"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/ledger"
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

// Focus writes a statement's lines as FOCUS 1.2 CSV. Null is an empty cell.
//
// FOCUS has no null cost, and an unpriced line is not free, so it is left out;
// the statement's warnings name it.
func Focus(w io.Writer, s *ledger.Statement) error {
	if s.Currency == nil {
		return errors.New("FOCUS is a bill, so it needs prices")
	}
	out := csv.NewWriter(w)
	header := slices.Clone(focusColumns)
	for _, key := range s.By {
		header = append(header, focusName(key))
	}
	rows := [][]string{append(header, "x_GpuSeconds", "x_UnpricedGpuSeconds")}
	for i := range s.Lines {
		if line := &s.Lines[i]; line.Cost != nil && (line.Attempts > 0 || strings.Trim(*line.Cost, "0.") != "") {
			row, err := focusRow(s, line)
			if err != nil {
				return err
			}
			rows = append(rows, row)
		}
	}
	return out.WriteAll(rows)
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

func focusRow(s *ledger.Statement, line *ledger.Line) ([]string, error) {
	billing, charge, err := focusPeriods(s, line)
	if err != nil {
		return nil, err
	}
	const issuer, unit = "gputally", "GPU-Hours"
	cost, account := *line.Cost, asText(orElse(line.Key[ledger.Account], ""))
	all, _ := new(big.Rat).SetString(line.GPUSeconds) // the ledger wrote both
	unpriced, _ := new(big.Rat).SetString(line.UnpricedGPUSeconds)
	priced := all.Sub(all, unpriced).FloatString(9)
	// The id cannot be null, so time of no account is billed to the cluster's own.
	id := account
	if id == "" {
		id = issuer
	}
	row := slices.Concat([]string{cost, cost, cost, cost, *s.Currency, id, account}, billing, charge, []string{
		"Usage", "", "GPU time held", "Usage-Based", inHours(line.GPUSeconds, 9), unit, inHours(priced, 9), unit, issuer, issuer, issuer,
		"Compute", "Other (Compute)", "GPU cluster", "", "",
	})
	for _, key := range s.By {
		row = append(row, asText(orElse(line.Key[key], "")))
	}
	return append(row, line.GPUSeconds, line.UnpricedGPUSeconds), nil
}

// focusPeriods returns the window, and the part of it that a line covers.
func focusPeriods(s *ledger.Statement, line *ledger.Line) (billing, charge []string, _ error) {
	if s.From == nil || s.To == nil {
		return nil, nil, errors.New("FOCUS needs a billing period: give a month, or from and to")
	}
	from, errFrom := time.Parse(time.RFC3339Nano, *s.From)
	to, errTo := time.Parse(time.RFC3339Nano, *s.To)
	zone, errZone := time.LoadLocation(s.Zone)
	if errZone != nil {
		zone = from.Location() // the zone is a fixed offset
	}
	spell := func() []string {
		const layout = "2006-01-02T15:04:05Z"
		return []string{from.UTC().Format(layout), to.Add(time.Second - 1).UTC().Format(layout)}
	}
	billing = spell()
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
	return billing, spell(), errors.Join(errFrom, errTo)
}
