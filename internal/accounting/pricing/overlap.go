package pricing

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
)

// priceKind is what an entry may set. Each kind is looked up on its own.
type priceKind struct {
	// keys are those of an entry that spell it.
	keys []string
	// spell returns text that is equal for equal prices, and "" if the entry does not set one.
	spell func(*entry) string
}

var priceKinds = []*priceKind{
	{[]string{"rate", "tflops", "vram_gib", "over_request", "tflops_over", "vram_gib_over"}, (*entry).spellCharge},
	{[]string{"cost"}, (*entry).spellCost},
}

func (e *entry) spellCharge() string {
	var text string
	if e.rate != nil {
		text = e.rate.String()
	}
	if f := e.formula; f != nil {
		text += fmt.Sprint(" by claim ", f.tflops, f.vram, f.tflopsOver, f.vramOver, f.overRequest)
	}
	return text
}

func (e *entry) spellCost() string {
	if e.cost == nil {
		return ""
	}
	return e.cost.String()
}

// includes reports whether a field of e fits all that a name or a pattern does.
func (e *entry) includes(field int, name string) bool {
	return e.patterns[field] == nil || name != "" && e.patterns[field].MatchString(name)
}

// includesAll reports whether e applies to all that s does.
func (e *entry) includesAll(s Selector) bool {
	for field, name := range s.fields() {
		if !e.includes(field, name) {
			return false
		}
	}
	return true
}

// overlap returns what two entries both apply to. Patterns such as "*a100*" and "*h100*", of which
// neither includes the other, are taken to be for different things.
func overlap(a, b *entry) (_ Selector, exists bool) {
	var both [4]string
	ofA, ofB := a.fields(), b.fields()
	for field := range both {
		switch {
		case a.includes(field, ofB[field]):
			both[field] = ofB[field]
		case b.includes(field, ofA[field]):
			both[field] = ofA[field]
		default:
			return Selector{}, false
		}
	}
	return Selector{both[sliceField], both[modelField], both[poolField], both[qosField]}, true
}

// clash is two entries that give different prices to the same GPU time, where neither is narrower.
type clash struct {
	a, b *entry
	both Selector
	from fleet.Time
	kind *priceKind
}

func (c clash) String() string {
	first, second := c.a, c.b
	if second.line < first.line {
		first, second = second, first
	}
	return fmt.Sprintf("line %d (%s) and line %d (%s) give different prices to the same GPUs, and neither is narrower; say which is meant with an entry such as {%s, %s: PRICE}",
		first.line, first.Selector, second.line, second.Selector, c.both, c.kind.keys[0])
}

// String spells s as in a book.
func (s Selector) String() string {
	var terms []string
	for field, name := range s.fields() {
		if strings.ContainsAny(name, "*:,{}#") {
			name = fmt.Sprintf("%q", name)
		}
		if name != "" {
			terms = append(terms, selectorKeys[field]+": "+name)
		}
	}
	return strings.Join(terms, ", ")
}

var selectorKeys = [...]string{"slice", "model", "pool", "qos"}

// clashes yields those that no narrower entry settles. A price for a slice is no rival to one for GPUs.
func (b *Book) clashes() iter.Seq[clash] {
	return func(yield func(clash) bool) {
		for _, kind := range priceKinds {
			entries := slices.DeleteFunc(slices.Clone(b.entries), func(e *entry) bool { return kind.spell(e) == "" })
			ends := endsOf(entries)
			for i, later := range entries {
				for _, earlier := range entries[:i] {
					both, exists := overlap(earlier, later)
					switch {
					case !exists || (earlier.Slice == "") != (later.Slice == "") || ends[earlier] <= later.from:
					case earlier.includesAll(later.Selector) || later.includesAll(earlier.Selector):
					case kind.spell(earlier) == kind.spell(later) || isSettled(entries, both, later.from):
					case !yield(clash{earlier, later, both, later.from, kind}):
						return
					}
				}
			}
		}
	}
}

// endsOf takes entries in order of date, and returns when each is replaced by one for the same things.
func endsOf(entries []*entry) map[*entry]fleet.Time {
	ends := map[*entry]fleet.Time{}
	latest := map[Selector]*entry{}
	for _, e := range entries {
		if before := latest[e.folded()]; before != nil {
			ends[before] = e.from
		}
		latest[e.folded()] = e
		ends[e] = fleet.Forever
	}
	return ends
}

func (s Selector) folded() Selector {
	return Selector{fleet.Fold(s.Slice), fleet.Fold(s.Model), fleet.Fold(s.Pool), fleet.Fold(s.QoS)}
}

func isSettled(entries []*entry, both Selector, at fleet.Time) bool {
	same := strings.EqualFold
	return slices.ContainsFunc(entries, func(e *entry) bool {
		return same(e.Model, both.Model) && same(e.Pool, both.Pool) && same(e.QoS, both.QoS) && same(e.Slice, both.Slice) && e.from <= at
	})
}

// winners returns the entries that set one kind of price for all of s, each from its own date on.
func (b *Book) winners(s Selector, kind *priceKind) (winners []*entry) {
	for _, e := range b.entries {
		last := len(winners) - 1
		switch {
		case kind.spell(e) == "" || !e.includesAll(s):
		case last < 0:
			winners = append(winners, e)
		case e.from == winners[last].from:
			winners[last] = slices.MaxFunc([]*entry{winners[last], e}, bySpecificity)
		case e.specificity >= winners[last].specificity:
			winners = append(winners, e)
		}
	}
	return winners
}

func bySpecificity(a, b *entry) int { return cmp.Compare(a.specificity, b.specificity) }
