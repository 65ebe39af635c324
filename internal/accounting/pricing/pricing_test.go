package pricing_test

import (
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
)

const book = "\ufeffCurrency: eur\r\n" + `timezone: Europe/Paris
prices:
  - {rate: 1}
  - {from: 2026-06-01, rate: 1.5}
  - {qos: low, rate: 0.5}
  - {pool: spot, rate: 0.6}
  - {model: "*h100*", rate: 3}
  - {model: "*h100*nvl*", rate: 3.5}
  - {model: H100, Rate: "4,25", cost: 2}
  - {model: h100, from: 1 Mar 2026, cost: 2.5}
  - {model: h100, qos: low, from: 2026-02-01, rate: 2}
  - {pool: claims, tflops: 0.01, vram_gib: 0}
`

func describe(periods []pricing.Period) string {
	var parts []string
	for _, period := range periods {
		text := "none"
		if period.Price != nil {
			text = pricing.Currency{}.Price(period.Price.PerHour)
		}
		if period.From.Known() {
			text += " from " + period.From.In(time.UTC).Format("01-02T15")
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ", ")
}

func TestMostSpecificThenLatestPriceWins(t *testing.T) {
	b, err := pricing.ParseStored("book", []byte(book), time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	claim := fleet.VGPUClaim{TFLOPSRequest: 10e6, TFLOPSLimit: 20e6}
	for _, c := range []struct {
		periods []pricing.Period
		want    string
	}{
		{b.Rates(pricing.Item{}), "1, 1.5 from 05-31T22"},
		{b.Rates(pricing.Item{QoS: "LOW"}), "0.5"},
		{b.Rates(pricing.Item{QoS: "low", Pools: []string{"other", "spot"}}), "0.6"},
		{b.Rates(pricing.Item{Model: "NVIDIA-H100-80GB", Pools: []string{"spot"}}), "3"},
		{b.Rates(pricing.Item{Model: "NVIDIA-H100-NVL"}), "3.5"},
		{b.Rates(pricing.Item{Model: "h100", QoS: "low"}), "4.25, 2 from 01-31T23"},
		{b.Costs(pricing.Item{Model: "h100"}), "2, 2.5 from 02-28T23"},
		{b.Costs(pricing.Item{Model: "a100"}), "none"},
		{b.IdleCosts(pricing.Item{Model: "a100"}), "1, 1.5 from 05-31T22"},
		{b.Rates(pricing.Item{Pools: []string{"claims"}, QoS: "high", Claim: claim}), "0.16"},
		{(*pricing.Book)(nil).Rates(pricing.Item{}), "none"},
	} {
		if got := describe(c.periods); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestBadBooksNameLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "book: the file is empty",
		"curency: EUR":                         `book:1: unknown key "curency"; did you mean "currency"?`,
		"prices:\n- price: 2":                  `book:2: unknown key "price"; did you mean "rate"?`,
		"prices:\n- {rate: 2, colour: red}":    `book:2: unknown key "colour"; use one of model,`,
		"prices:\n- rate: -2":                  `book:2: rate: "-2" is negative`,
		"prices:\n- rate: 1,500":               `could be 1.500 or 1500`,
		"prices:\n- rate: $2":                  `give the currency by its code`,
		"prices:\n- rate:":                     "book:2: rate: the value is missing",
		"prices:\n- model: a100":               `has no "rate"`,
		"prices:\n- rate: 1\n- rate: 2":        "book:3: prices: line 2 already prices the same GPUs",
		"prices:\n- {rate: 1, rate: 2}":        `"rate" is given twice`,
		"prices:\n- {rate: 1, from: 1/2/2026}": "write it as YYYY-MM-DD",
		"prices:\n- {tflops: 1}":               `needs both`,
		"prices:\n- {qos: low, cost: 1}":       "whoever uses it",
		"prices:\n\t- rate: 1":                 "book:2: YAML cannot be indented with a tab",
		"prices:\n  a100: 2":                   "expected a list",
		"slices: {shard: 9/8}":                 "use a part of one GPU",
		"rate: 2.50":                           `book:1: rate: this is a price book, whose rates go in a list`,
		"decimals: 13":                         "book:1: decimals: use a whole number from 0 to 12",
		"slurm_mig: half":                      "book:1: slurm_mig: use whole or fraction",
		"prices:\n- {rate: 1, from: 2026}":     "book:2: from: write the date as YYYY-MM-DD",
		"currency: USD":                        "there are no prices",
		strings.Repeat("#", 300<<10):           "larger than 256 KiB",
	} {
		_, err := pricing.Parse("book", []byte(text), time.UTC)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v, want %s", text, err, want)
		}
	}
}

func TestApportion(t *testing.T) {
	thirds := []*big.Int{big.NewInt(1), big.NewInt(0), big.NewInt(2), big.NewInt(1)}
	for total, want := range map[int64]string{
		133: "[33 0 67 33]",
		134: "[34 0 67 33]",
		136: "[34 0 68 34]",
		131: "[33 0 66 32]",
	} {
		got := fmt.Sprint(pricing.Currency{Decimals: 2}.Apportion(big.NewInt(total), thirds, big.NewInt(3)))
		if got != want {
			t.Errorf("%d: %s, want %s", total, got, want)
		}
	}
}

func TestCurrenciesHaveTheirOwnDecimals(t *testing.T) {
	for code, want := range map[string]string{"USD": "0.13", "jpy": "0", "KWD": "0.125", "credits": "0.13"} {
		currency, err := pricing.ParseCurrency(code)
		if got := currency.Format(currency.Round(big.NewInt(1), big.NewInt(8))); err != nil || got != want {
			t.Errorf("%s: %s, %v; want %s", code, got, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(book)
	f.Add("slices: {shard: 1/8}\nmodels: {p: a100}\nslurm_mig: fraction\ndecimals: 4")
	f.Fuzz(func(t *testing.T, text string) {
		b, err := pricing.Parse("book", []byte(text), time.UTC)
		if err != nil {
			return
		}
		next := fleet.NoTime
		for _, period := range b.IdleCosts(pricing.Item{Model: "h100", Pools: []string{"spot"}}) {
			if period.From != next || period.Empty() {
				t.Fatalf("periods do not follow on: %+v", period)
			}
			next = period.To
		}
		if next != fleet.Forever {
			t.Error("periods end")
		}
	})
}
