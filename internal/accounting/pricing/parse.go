package pricing

import (
	"cmp"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/strictyaml"
)

// maxEntries keeps the search for a price, which is linear, short.
const maxEntries = 2000

var (
	bookKeys  = []string{"currency", "decimals", "timezone", "prices", "models", "slices", "slurm_mig"}
	bookHints = map[string]string{
		"rates": "prices", "gpus": "prices", "tz": "timezone", "zone": "timezone",
		"partitions": "models", "pools": "models", "mig": "slurm_mig",
	}
	entryKeys = []string{
		"model", "slice", "pool", "qos", "from", "rate", "cost",
		"tflops", "vram_gib", "over_request", "tflops_over", "vram_gib_over",
	}
	entryHints = map[string]string{
		"price": "rate", "hourly": "rate", "perhour": "rate", "pergpuhour": "rate", "gpuhour": "rate", "charge": "rate",
		"gpu": "model", "type": "model", "gputype": "model", "partition": "pool", "queue": "pool",
		"since": "from", "date": "from", "start": "from", "effective": "from", "mig": "slice", "vram": "vram_gib",
	}
)

// Parse reads a price book. Its dates are in zone unless it names its own.
// The error is a fleet.Problem.
func Parse(name string, data []byte, zone *time.Location) (*Book, error) {
	book, err := ParseStored(name, data, zone)
	if err != nil {
		return nil, err
	}
	for clash := range book.clashes() {
		return nil, fleet.Problem{File: name, Line: max(clash.a.line, clash.b.line), Message: clash.String()}
	}
	return book, nil
}

// ParseStored is Parse for a book that has been accepted before. Where its entries overlap, a
// model's price beats a pool's, and a pool's beats that of a QoS.
func ParseStored(name string, data []byte, zone *time.Location) (*Book, error) {
	file, top := strictyaml.Parse(name, data)
	for _, value := range top.Pairs() {
		if literal.Key(value.Key) == "rate" {
			value.Fail(`this is a price book, whose rates go in a list: write "prices:", and under it "- rate: %.20s"`, value.Text())
		}
	}
	fields := top.Fields(bookKeys, bookHints)
	book := &Book{
		Currency: parseCurrency(fields["currency"], fields["decimals"]),
		models:   map[string]string{},
		slices:   map[string]fleet.Fraction{},
	}
	if value := fields["timezone"]; value.Present() {
		named, err := literal.Zone(value.Text())
		if value.Check(err); err == nil {
			zone = named
		}
	}
	for _, value := range fields["models"].Pairs() {
		book.models[fleet.Fold(value.Key)] = value.Text()
	}
	for _, value := range fields["slices"].Pairs() {
		book.slices[fleet.Fold(value.Key)] = parseFraction(value)
	}
	switch mode := fleet.Fold(fields["slurm_mig"].Text()); mode {
	case "", "whole", "fraction":
		book.slurmMIG = mode
	default:
		fields["slurm_mig"].Fail("use whole or fraction")
	}
	book.entries = parseEntries(fields["prices"], zone)
	if len(book.entries)+len(book.models)+len(book.slices) == 0 && book.slurmMIG == "" {
		top.Fail(`there are no prices; add "prices:" and under it a line such as "- rate: 2.50"`)
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	book.sortEntries()
	return book, nil
}

// FlatBook returns the text of a book that charges rate for any GPU-hour.
// An empty currency is the default one.
func FlatBook(rate, currency string) ([]byte, error) {
	amount, err := ParseAmount(rate)
	if err != nil {
		return nil, fmt.Errorf("rate: %w", err)
	}
	unit, err := ParseCurrency(cmp.Or(currency, DefaultCurrency))
	if err != nil {
		return nil, fmt.Errorf("currency: %w", err)
	}
	decimals, _ := amount.FloatPrec()
	return fmt.Appendf(nil, "currency: %q\nprices:\n  - rate: %s\n", unit.Code, amount.FloatString(decimals)), nil
}

func parseCurrency(code, decimals strictyaml.Value) Currency {
	name := DefaultCurrency
	if code.Present() {
		name = literal.Keyword([]byte(code.Text()))
	}
	unit, err := ParseCurrency(name)
	code.Check(err)
	if decimals.Present() {
		if unit.Decimals, err = strconv.Atoi(decimals.Text()); err != nil || unit.Decimals < 0 || unit.Decimals > 12 {
			decimals.Fail("use a whole number from 0 to 12")
		}
	}
	return unit
}

func parseEntries(list strictyaml.Value, zone *time.Location) []*entry {
	items := list.List()
	if len(items) > maxEntries {
		list.Fail("there are more than %d", maxEntries)
		return nil
	}
	type identity struct {
		Selector
		from fleet.Time
		kind int
	}
	var entries []*entry
	lines := map[identity]int{}
	for index, item := range items {
		e := parseEntry(item, zone)
		e.index = index
		if item.Present() {
			e.line = item.Line()
		}
		for kind, given := range []bool{e.rate != nil, e.cost != nil, e.formula != nil} {
			if id := (identity{e.folded(), e.from, kind}); given {
				if line, twice := lines[id]; twice {
					item.Fail(`line %d already prices the same GPUs from the same date; give one of them a "from"`, line)
				}
				lines[id] = item.Line()
			}
		}
		entries = append(entries, e)
	}
	return entries
}

func parseEntry(item strictyaml.Value, zone *time.Location) *entry {
	fields := item.Fields(entryKeys, entryHints)
	name := func(key string) string {
		text := fields[key].Text()
		if len(text) > 200 {
			fields[key].Fail("the name is longer than 200 bytes")
			return ""
		}
		if key != "slice" && strings.Trim(text, "*") == "" {
			return ""
		}
		return text
	}
	amount := func(key string) *big.Rat {
		if !fields[key].Present() {
			return nil
		}
		value, err := ParseAmount(fields[key].Text())
		fields[key].Check(err)
		return value
	}
	e := &entry{
		Selector: Selector{Slice: name("slice"), Model: name("model"), Pool: name("pool"), QoS: name("qos")},
		from:     fleet.NoTime, rate: amount("rate"), cost: amount("cost"),
	}
	if from := fields["from"]; from.Present() {
		var err error
		if _, plainNumber := literal.Digits([]byte(from.Text())); plainNumber {
			from.Fail("write the date as YYYY-MM-DD")
		}
		e.from, err = literal.ParseTime(from.Text(), zone, 0)
		from.Check(err)
	}
	f := formula{amount("tflops"), amount("vram_gib"), amount("tflops_over"), amount("vram_gib_over"), amount("over_request")}
	switch {
	case f.tflops != nil && f.vram != nil:
		e.formula = &f
	case f != formula{}:
		item.Fail(`pricing by claim needs both "tflops" and "vram_gib"; either may be 0`)
	case e.rate == nil && e.cost == nil:
		item.Fail(`this entry has no "rate" and no "cost"`)
	}
	if e.cost != nil && (e.QoS != "" || e.Slice != "") {
		fields["cost"].Fail(`hardware costs the same whoever uses it, so give "cost" in an entry with no qos or slice`)
	}
	e.compile()
	return e
}

func parseFraction(value strictyaml.Value) fleet.Fraction {
	numerator, denominator, divided := strings.Cut(value.Text(), "/")
	if !divided {
		denominator = "1"
	}
	above, errAbove := ParseAmount(strings.TrimSpace(numerator))
	below, errBelow := ParseAmount(strings.TrimSpace(denominator))
	if errAbove == nil && errBelow == nil && above.Sign() > 0 && above.Cmp(below) <= 0 {
		if part := above.Quo(above, below); part.Denom().IsInt64() {
			return fleet.Fraction{Num: part.Num().Int64(), Den: part.Denom().Int64()}
		}
	}
	value.Fail("use a part of one GPU, such as 1/8 or 0.25")
	return fleet.Fraction{}
}
