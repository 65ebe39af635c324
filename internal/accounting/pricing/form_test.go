package pricing_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gputally/gputally/internal/accounting/pricing"
)

const annotated = `# Agreed in May.
Currency: EUR
models: {debug: t4}
prices:
  - {Model: a100, rate: &usual 2.50} # the old racks
  - model: "h100*"
    rate: *usual
  - {pool: shared, model: l4, tflops: 0.01, vram_gib: 0.02}
`

func TestAFormChangesOnlyWhatWasEdited(t *testing.T) {
	form, err := pricing.FormOf([]byte(annotated))
	if err != nil {
		t.Fatal(err)
	}
	if form.Currency != "EUR" || form.Entries[1].Rate != "2.50" ||
		form.Entries[2].Other != "tflops: 0.01, vram_gib: 0.02" {
		t.Fatalf("%+v", form)
	}
	form.Entries[0].Rate = "3"
	form.Entries = append(form.Entries,
		pricing.FormEntry{Model: "*: odd, #name", From: "2026-03-01", Rate: "4"},
		pricing.FormEntry{Model: "null", Rate: "5"})
	text, err := form.Apply([]byte(annotated), time.UTC)
	if err != nil {
		t.Fatal(err)
	}
	for _, kept := range []string{"# Agreed in May.", "# the old racks", "debug: t4"} {
		if !strings.Contains(string(text), kept) {
			t.Errorf("%q is gone from\n%s", kept, text)
		}
	}
	form.Entries[3].Place = 4
	form.Entries[4].Place = 5
	if again, _ := pricing.FormOf(text); !reflect.DeepEqual(again, form) {
		t.Errorf("%+v\nwant %+v", again, form)
	}
}

func TestAMistakeInAFormNamesItsRow(t *testing.T) {
	for want, entry := range map[string]pricing.FormEntry{
		`row 4: rate: "cheap"`:          {Model: "t4", Rate: "cheap"},
		"row 4: prices: row 1 already":  {Model: "A100", Rate: "1"},
		"the price book has no entry 9": {Place: 9},
	} {
		form, _ := pricing.FormOf([]byte(annotated))
		form.Entries = append(form.Entries, entry)
		if _, err := form.Apply([]byte(annotated), time.UTC); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%v, want %s", err, want)
		}
	}
}

func FuzzForm(f *testing.F) {
	f.Add(annotated, "a100")
	f.Add("{prices: [{rate: 1}]}", "~")
	f.Add("models: {a: b}\nprices:", "x\ny")
	f.Fuzz(func(t *testing.T, book, model string) {
		if _, err := pricing.Parse("prices", []byte(book), time.UTC); err != nil {
			return
		}
		form, err := pricing.FormOf([]byte(book))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := form.Apply([]byte(book), time.UTC); err != nil {
			t.Fatal("an unchanged form is refused:", err)
		}
		form.Entries = append(form.Entries, pricing.FormEntry{Model: model, From: "2031-01-01", Rate: "1"})
		if text, err := form.Apply([]byte(book), time.UTC); err == nil {
			if again, _ := pricing.FormOf(text); len(again.Entries) != len(form.Entries) {
				t.Fatalf("%s", text)
			}
		}
	})
}
