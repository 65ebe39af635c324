package pricing

import (
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Selector says which GPU time an entry applies to. Each field is a name or a pattern with "*", and an
// empty field matches anything.
type Selector struct{ Slice, Model, Pool, QoS string }

// The fields of a Selector, from the most specific to the least.
const (
	sliceField = iota
	modelField
	poolField
	qosField
	fieldCount
)

// selectorKeys are the names that the fields have in a book.
var selectorKeys = [fieldCount]string{"slice", "model", "pool", "qos"}

func (s Selector) fields() [fieldCount]string {
	return [...]string{s.Slice, s.Model, s.Pool, s.QoS}
}

// folded returns s in a form in which selectors that differ only by letter case are equal.
func (s Selector) folded() Selector {
	return Selector{
		Slice: fleet.Fold(s.Slice),
		Model: fleet.Fold(s.Model),
		Pool:  fleet.Fold(s.Pool),
		QoS:   fleet.Fold(s.QoS),
	}
}

// String spells s as in a book, such as `model: "*h100*", pool: condo`.
func (s Selector) String() string {
	var terms []string
	for field, name := range s.fields() {
		if name == "" {
			continue
		}
		if strings.ContainsAny(name, "*:,{}#") {
			name = strconv.Quote(name)
		}
		terms = append(terms, selectorKeys[field]+": "+name)
	}
	return strings.Join(terms, ", ")
}

// entry is one item of a book's list of prices.
type entry struct {
	Selector
	from    fleet.Time // NoTime if it has always applied
	rate    *big.Rat   // what an hour is charged, or nil
	cost    *big.Rat   // what an hour costs the owner, or nil
	formula *formula   // what a claim is charged, or nil

	index int // in the book's list
	line  int // in the book's text

	patterns    [fieldCount]*regexp.Regexp // nil for a field that matches anything
	specificity int                        // of two entries that match, the higher wins
}

// compile prepares e for matching.
func (e *entry) compile() {
	for field, name := range e.fields() {
		if name != "" {
			expression := strings.ReplaceAll(regexp.QuoteMeta(name), `\*`, ".*")
			e.patterns[field] = regexp.MustCompile("(?is)^" + expression + "$")
		}
	}
	e.specificity = specificityOf(e.Selector)
}

// specificityOf ranks a selector. It packs these criteria into one number, so that each breaks the ties
// of the one before:
//
//  1. More fields beat fewer.
//  2. A slice beats a model, a model beats a pool, and a pool beats a QoS.
//  3. A name beats a pattern.
//  4. A long pattern beats a short one.
func specificityOf(s Selector) int {
	var count, givenFields, exactFields, patternLength int
	for field, name := range s.fields() {
		if name == "" {
			continue
		}
		bit := 1 << (fieldCount - 1 - field)
		count++
		givenFields |= bit
		if strings.Contains(name, "*") {
			patternLength += len(name)
		} else {
			exactFields |= bit
		}
	}
	return count<<24 | givenFields<<20 | exactFields<<16 | min(patternLength, 1<<16-1)
}

// matchesField reports whether one field of e matches a value. An empty value matches only an empty field.
func (e *entry) matchesField(field int, value string) bool {
	if e.patterns[field] == nil {
		return true
	}
	return value != "" && e.patterns[field].MatchString(value)
}

// matches reports whether e applies to an item.
func (e *entry) matches(item Item) bool {
	matchesPool := func(pool string) bool { return e.matchesField(poolField, pool) }
	return e.matchesField(sliceField, item.Slice) &&
		e.matchesField(modelField, item.Model) &&
		e.matchesField(qosField, item.QoS) &&
		(e.Pool == "" || slices.ContainsFunc(item.Pools, matchesPool))
}

// covers reports whether e applies to everything that s applies to. A pattern in s is matched as if it
// were a name, so "*h100*" covers "*h100*nvl*".
func (e *entry) covers(s Selector) bool {
	for field, name := range s.fields() {
		if !e.matchesField(field, name) {
			return false
		}
	}
	return true
}

// chargeFor returns what e charges for an item, or nil if e does not say.
func (e *entry) chargeFor(item Item) *Price {
	if e.formula == nil || item.Claim == (fleet.VGPUClaim{}) {
		return e.price(e.rate)
	}
	price := e.price(e.formula.perHour(item.Claim, item.QoS))
	if price != nil {
		price.PerUnit = true
		price.Formula = true
	}
	return price
}

// price describes one of e's hourly amounts. It returns nil if the amount is nil.
func (e *entry) price(perHour *big.Rat) *Price {
	if perHour == nil {
		return nil
	}
	return &Price{
		Selector: e.Selector,
		From:     e.from,
		PerHour:  perHour,
		PerUnit:  e.Slice != "",
	}
}
