package billing

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/accounting/usage"
	"github.com/gputally/gputally/internal/text/literal"
)

// Work works out the bill of a closing from what it pins. The books are those before it.
func (b Books) Work(c *Closing, facts Facts, used usage.Source) (Bill, error) {
	adjustments, warnings, err := b.Adjust(&c.Period, facts, c, c.At)
	if err != nil {
		return Bill{}, err
	}
	f, err := facts(c, c.Terms.Accounts)
	if err != nil {
		return Bill{}, err
	}
	bill, err := Draw(f, &c.Period, used, adjustments, c.At)
	if err == nil {
		bill.Statement.Warnings = append(bill.Statement.Warnings, warnings...)
		bill.Statement.Doubts = append(bill.Statement.Doubts, warnings...)
	}
	return bill, err
}

// Verification is how a closed period compares with its records. Its JSON is public.
type Verification struct {
	Period      string   `json:"period"`
	Digest      string   `json:"digest"`
	OK          bool     `json:"ok"`
	Differences []string `json:"differences" doc:"The first 50."`

	isOfEarlierEdition bool
}

const mostDifferences = 50

// Verify checks a closing's digest and its link to the one before, works its bill out again,
// and compares every figure.
func (b Books) Verify(c *Closing, facts Facts, used usage.Source) Verification {
	v := Verification{Period: c.Month, Digest: c.Digest, Differences: []string{}, isOfEarlierEdition: c.Terms.Edition < Edition}
	if digest := DigestOf(c.stored); digest != c.Digest {
		v.note("what is stored has the digest %s", digest)
	}
	before, previous := b.Before(c), ""
	if before.Last() != nil {
		previous = before.Last().Digest
	}
	if previous != c.Previous {
		v.note("it follows a period with the digest %q, but the one before it has %q", c.Previous, previous)
	}
	var stored, again map[string]any
	bill, err := before.Work(c, facts, used)
	if err != nil {
		v.note("it cannot be worked out again: %v", err)
	} else if text, _ := json.Marshal(bill); json.Unmarshal(text, &again) == nil && json.Unmarshal(c.stored, &stored) == nil {
		v.compare("statement", stored["statement"], again["statement"])
		v.compare("invoices", stored["invoices"], again["invoices"])
	}
	v.OK = len(v.Differences) == 0
	return v
}

func (v *Verification) note(format string, args ...any) {
	if len(v.Differences) < mostDifferences {
		v.Differences = append(v.Differences, fmt.Sprintf(format, args...))
	}
}

// unbilledFigures are on no invoice, and a later edition may work them out better.
var unbilledFigures = []string{"wait", "hardware_cost", "unrecovered"}

func (v *Verification) isCompared(name string, stored, again map[string]any) bool {
	switch {
	case name == "warnings", stored["by"] == automatic && (name == "reason" || name == "jobs"):
		return false // wording
	case !v.isOfEarlierEdition:
		return true
	case name == "amount" || name == "amount_precise" || name == "due":
		// An adjustment with no price was written as zero.
		return again[name] != nil || !isZero(fmt.Sprint(stored[name]))
	}
	return !slices.Contains(unbilledFigures, name)
}

// compare passes over fields that were added since the period was closed.
func (v *Verification) compare(path string, stored, again any) {
	fields, isObject := stored.(map[string]any)
	otherFields, otherIsObject := again.(map[string]any)
	items, isList := stored.([]any)
	otherItems, otherIsList := again.([]any)
	switch {
	case isObject && otherIsObject:
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			if v.isCompared(name, fields, otherFields) {
				v.compare(path+"."+name, fields[name], otherFields[name])
			}
		}
	case isList && otherIsList && len(items) != len(otherItems):
		v.note("%s: it was closed with %d, and now has %d", path, len(items), len(otherItems))
	case isList && otherIsList:
		for i := range items {
			v.compare(fmt.Sprintf("%s[%d]", path, i), items[i], otherItems[i])
		}
	case !reflect.DeepEqual(stored, again):
		v.note("%s: it was closed as %.100v, and is now %.100v", path, fmt.Sprint(stored), fmt.Sprint(again))
	}
}

// ClosedPeriod is a closing in short. Its JSON is public.
type ClosedPeriod struct {
	Period       string   `json:"period" doc:"YYYY-MM."`
	From         string   `json:"from"`
	To           string   `json:"to"`
	Zone         string   `json:"zone"`
	ClosedAt     string   `json:"closed_at"`
	By           string   `json:"by"`
	Reason       string   `json:"reason"`
	Digest       string   `json:"digest" doc:"It covers the digest of the period before, too."`
	Currency     string   `json:"currency"`
	GPUSeconds   string   `json:"gpu_seconds"`
	Cost         *string  `json:"cost"`
	Adjustments  int      `json:"adjustment_count"`
	Due          *string  `json:"due"`
	Invoices     int      `json:"invoice_count"`
	Spread       bool     `json:"spread"`
	CreditFaults bool     `json:"credit_faults"`
	Prices       string   `json:"prices" doc:"The YAML of the price book that it was closed with."`
	Doubts       []string `json:"doubts" doc:"That it was closed in spite of."`
	Warnings     []string `json:"warnings" doc:"Of its statement, and of the files that were imported for it."`
}

// Location is the period's zone.
func (p *Period) Location() *time.Location {
	if zone, err := literal.Zone(p.Terms.Zone); err == nil {
		return zone
	}
	return time.UTC // Query reports it
}

// Summary returns c in short.
func (c *Closing) Summary() ClosedPeriod {
	zone, total, adjustments := c.Location(), &c.Statement.Total, c.Adjustments()
	return ClosedPeriod{
		c.Month, c.From.Format(zone), c.To.Format(zone), c.Terms.Zone, c.At.Format(zone), c.By, c.Reason, c.Digest, *c.Statement.Currency,
		total.GPUSeconds, total.Cost, len(adjustments), Due(CurrencyOf(c.Statement), total.Cost, adjustments), len(c.Invoices), c.Terms.Spread, c.Terms.CreditFaults, c.Terms.Prices,
		append([]string{}, c.Doubts...), append(append([]string{}, c.Notes...), c.Statement.Warnings...),
	}
}

// CurrencyOf returns that of a statement which has one.
func CurrencyOf(s *ledger.Statement) pricing.Currency {
	currency, _ := pricing.ParseCurrency(*s.Currency) // a price book had it
	return currency
}
