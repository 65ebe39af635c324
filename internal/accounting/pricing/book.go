package pricing

import (
	"cmp"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Book says what GPU time costs, and how to count what a record leaves open.
// It never changes. A nil Book prices nothing.
type Book struct {
	Currency Currency

	// closed are spans, in order, in which another book's prices apply.
	closed []closedSpan

	entries  []*entry
	models   map[string]string // by folded pool
	slices   map[string]fleet.Fraction
	slurmMIG string // "whole", "fraction", or "" if the book does not say
}

// Selector is what an entry applies to; "" is anything.
type Selector struct{ Slice, Model, Pool, QoS string }

// The places of a Selector's fields in an array.
const (
	sliceField = iota
	modelField
	poolField
	qosField
)

func (s Selector) fields() [4]string { return [...]string{s.Slice, s.Model, s.Pool, s.QoS} }

type entry struct {
	Selector
	// index is its place in the book's list, and line that in its text.
	index, line int
	patterns    [4]*regexp.Regexp // in the order of Selector's fields; nil is anything
	specificity int
	from        fleet.Time
	rate, cost  *big.Rat
	formula     *formula
}

// Item is a kind of GPU time to price.
type Item struct {
	Slice, Model string
	Pools        []string // a node may be in several
	QoS          string
	Claim        fleet.Claim
}

// Price is what an hour of an Item costs.
type Price struct {
	Selector
	From    fleet.Time // NoTime if it has always applied
	PerHour *big.Rat
	// PerUnit means per slice or per claimed GPU, whatever share of a GPU that is.
	PerUnit bool
	Formula bool
}

// Period is a stretch of time with one price, or with none.
type Period struct {
	fleet.Span
	Price *Price
}

// Rates returns what item is charged, as periods in order that cover all time.
func (b *Book) Rates(item Item) []Period {
	return b.schedule(item, func(e *entry) *Price {
		if e.formula != nil && item.Claim != (fleet.Claim{}) {
			if perHour := e.formula.perHour(item.Claim, item.QoS); perHour != nil {
				return &Price{Selector: e.Selector, From: e.from, PerHour: perHour, PerUnit: true, Formula: true}
			}
			return nil
		}
		return e.price(e.rate)
	})
}

// Costs returns what item costs its owner, like Rates.
func (b *Book) Costs(item Item) []Period {
	return b.schedule(item, func(e *entry) *Price { return e.price(e.cost) })
}

// IdleCosts values time that nobody held: at cost, or else at the rate.
func (b *Book) IdleCosts(item Item) []Period {
	var periods []Period
	for _, cost := range b.Costs(item) {
		if cost.Price != nil {
			periods = append(periods, cost)
		} else {
			periods = appendWithin(periods, b.Rates(item), cost.Span)
		}
	}
	return periods
}

// HasCosts reports whether b says what any hardware costs.
func (b *Book) HasCosts() bool {
	return b != nil && slices.ContainsFunc(b.entries, func(e *entry) bool { return e.cost != nil })
}

// Entries counts the prices of b.
func (b *Book) Entries() int { return len(b.entries) }

// ModelOf returns the model of untyped GPUs in pool, or "".
func (b *Book) ModelOf(pool string) string {
	if b == nil {
		return ""
	}
	return b.models[fleet.Fold(pool)]
}

// FractionOf returns the part of a GPU that b says a slice is.
func (b *Book) FractionOf(slice string) (fleet.Fraction, bool) {
	if b == nil {
		return fleet.Fraction{}, false
	}
	fraction, ok := b.slices[fleet.Fold(slice)]
	return fraction, ok
}

// MIGIsFraction reports whether a model such as "a100_1g.10gb", which is a MIG slice that Slurm counts
// as a GPU, is to count as its part of the card.
func (b *Book) MIGIsFraction(model string) bool {
	card, profile := fleet.SplitMIG(model)
	switch {
	case profile == "":
		return false
	case b == nil:
		return true
	case b.slurmMIG != "":
		return b.slurmMIG == "fraction"
	}
	// A price under the slice's own name is for one slice.
	return !slices.ContainsFunc(b.entries, func(e *entry) bool {
		return e.Model != "" && e.patterns[modelField].MatchString(model) && !e.patterns[modelField].MatchString(card)
	})
}

// WithSlurmMIG returns b with a setting for "slurm_mig", unless it has its own.
func (b *Book) WithSlurmMIG(setting string) *Book {
	if b == nil || b.slurmMIG != "" {
		return b
	}
	with := *b
	with.slurmMIG = setting
	return &with
}

func (e *entry) price(perHour *big.Rat) *Price {
	if perHour == nil {
		return nil
	}
	return &Price{Selector: e.Selector, From: e.from, PerHour: perHour, PerUnit: e.Slice != ""}
}

// ownSchedule walks the entries by date. At each instant the most specific one in
// force wins, and among equally specific ones the latest.
func (b *Book) ownSchedule(item Item, priceOf func(*entry) *Price) []Period {
	periods := []Period{{Span: fleet.Span{From: fleet.NoTime, To: fleet.Forever}}}
	if b == nil {
		return periods
	}
	best := -1
	for _, e := range b.entries {
		if e.specificity < best || !e.matches(item) {
			continue
		}
		price := priceOf(e)
		if price == nil {
			continue
		}
		last := &periods[len(periods)-1]
		if last.From != e.from {
			last.To = e.from
			periods = append(periods, Period{fleet.Span{From: e.from, To: fleet.Forever}, price})
		} else if e.specificity > best {
			last.Price = price
		}
		best = e.specificity
	}
	return periods
}

func (e *entry) matches(item Item) bool {
	fits := func(field int, value string) bool {
		return e.patterns[field] == nil || value != "" && e.patterns[field].MatchString(value)
	}
	inPool := e.Pool == "" || slices.ContainsFunc(item.Pools, func(pool string) bool { return fits(poolField, pool) })
	return fits(sliceField, item.Slice) && fits(modelField, item.Model) && inPool && fits(qosField, item.QoS)
}

// compile prepares e for matching. More fields are more specific; then slice
// beats model beats pool beats QoS; then names beat patterns, and long patterns
// beat short ones.
func (e *entry) compile() {
	var fields, which, exact, length int
	for i, text := range e.fields() {
		if text == "" {
			continue
		}
		e.patterns[i] = regexp.MustCompile("(?is)^" + strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, ".*") + "$")
		fields++
		which |= 8 >> i
		if strings.Contains(text, "*") {
			length += len(text)
		} else {
			exact |= 8 >> i
		}
	}
	e.specificity = fields<<24 | which<<20 | exact<<16 | min(length, 1<<16-1)
}

func (b *Book) sortEntries() {
	slices.SortStableFunc(b.entries, func(x, y *entry) int { return cmp.Compare(x.from, y.from) })
}
