package pricing_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

func TestOverlappingEntriesAreRefusedUntilOneSettlesThem(t *testing.T) {
	for _, c := range []struct{ entries, wantError string }{
		{
			"{model: h100, rate: 2}; {pool: condo, rate: 0}",
			"book:3: line 2 (model: h100) and line 3 (pool: condo) give different prices",
		},
		{"{pool: condo, rate: 0}; {qos: preempt, rate: 0.1}", "{pool: condo, qos: preempt, rate: PRICE}"},
		{"{model: h100, cost: 2}; {pool: condo, cost: 1}", "{model: h100, pool: condo, cost: PRICE}"},
		{
			`{model: "*h100*", pool: condo, rate: 1}; {model: h100, rate: 2}`,
			"{model: h100, pool: condo, rate: PRICE}",
		},
		{
			"{model: h100, rate: 2}; {pool: condo, rate: 2}; {model: h100, from: 2026-11-16, rate: 3}",
			"line 3 (pool: condo) and line 4",
		},
		{
			"{model: h100, rate: 2}; {pool: p, rate: 0}; {model: h100, pool: p, from: 2026-11-16, rate: 1}",
			"neither is narrower",
		},
		{"{model: h100, rate: 2}; {pool: condo, rate: 0}; {model: H100, pool: condo, rate: 0}", ""},
		{"{model: h100, rate: 2}; {pool: condo, rate: 2.00}", ""},
		{"{model: h100, rate: 2}; {pool: condo, cost: 1}", ""},
		{`{rate: 1}; {model: "*a100*", rate: 2}; {model: "*h100*", rate: 3}; {model: a100, qos: l, rate: 1}`, ""},
		{"{model: a100, rate: 2}; {slice: 1g.10gb, rate: 0.4}", ""},
	} {
		text := "prices:\n- " + strings.ReplaceAll(c.entries, "; ", "\n- ")
		_, err := pricing.Parse("book", []byte(text), time.UTC)
		if (err == nil) != (c.wantError == "") || !strings.Contains(fmt.Sprint(err), c.wantError) {
			t.Errorf("%s: got %v, want %q", c.entries, err, c.wantError)
		}
	}
}

func TestABookThatIsMadeExplicitBillsAsBefore(t *testing.T) {
	models := []string{"", "a100", "h100", "*h100*"}
	pools := []string{"", "condo", "spot"}
	levels := []string{"", "low"}
	var items []pricing.Item
	for _, model := range []string{"", "a100", "h100", "xh100"} {
		for _, pool := range pools {
			for _, qos := range levels {
				items = append(items, pricing.Item{Model: model, Pools: []string{pool}, QoS: qos})
			}
		}
	}

	changed := 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(values ...string) string { return values[random.IntN(len(values))] }
		text := "# our prices\nprices:\n"
		for range 2 + random.IntN(5) {
			text += fmt.Sprintf("  - {model: %q, pool: %q, qos: %q, rate: %d%s}\n",
				pick(models...), pick(pools...), pick(levels...), random.IntN(4),
				pick("", "", ", from: 2026-03-01", ", from: 2026-06-01"))
		}
		text = regexp.MustCompile(`\w+: "", `).ReplaceAllString(text, "")
		before, err := pricing.ParseStored("book", []byte(text), time.UTC)
		if err != nil {
			continue // it has the same entry twice
		}
		explicit, err := pricing.MakeExplicit([]byte(text), time.UTC)
		if err != nil {
			t.Fatalf("%v\n%s", err, text)
		}
		after, err := pricing.Parse("book", explicit, time.UTC)
		if err != nil || !strings.Contains(string(explicit), "# our prices") {
			t.Fatalf("%v\n%s", err, explicit)
		}
		if string(explicit) != text {
			changed++
		}
		for _, item := range items {
			for _, month := range []time.Month{time.February, time.May, time.August} {
				when := fleet.At(time.Date(2026, month, 1, 0, 0, 0, 0, time.UTC))
				if got, want := rateAt(after, item, when), rateAt(before, item, when); got != want {
					t.Fatalf("%+v in %s costs %s, and cost %s\n%s", item, month, got, want, explicit)
				}
			}
		}
	}
	if changed < 100 {
		t.Errorf("only %d books needed entries", changed)
	}
}

func rateAt(book *pricing.Book, item pricing.Item, when fleet.Time) string {
	for _, period := range book.Rates(item) {
		if period.Contains(when) && period.Price != nil {
			return period.Price.PerHour.RatString()
		}
	}
	return "unpriced"
}
