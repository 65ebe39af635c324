package pricing

import (
	"fmt"
	"iter"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// priceKind is one of the two things that an entry may set: what is charged, and what the hardware
// costs. Each kind is looked up on its own, so only entries of one kind can conflict.
type priceKind struct {
	// keys are the keys of an entry that set this kind of price. Messages suggest the first.
	keys []string
	// fingerprint returns text that is equal for equal prices, or "" if the entry does not set one.
	fingerprint func(*entry) string
}

var priceKinds = []*priceKind{
	{
		keys:        []string{"rate", "tflops", "vram_gib", "over_request", "tflops_over", "vram_gib_over"},
		fingerprint: chargeFingerprint,
	},
	{
		keys:        []string{"cost"},
		fingerprint: costFingerprint,
	},
}

func chargeFingerprint(e *entry) string {
	var text string
	if e.rate != nil {
		text = e.rate.String()
	}
	if f := e.formula; f != nil {
		text += fmt.Sprint(" by claim ", f.tflops, f.vram, f.tflopsOver, f.vramOver, f.overRequest)
	}
	return text
}

func costFingerprint(e *entry) string {
	if e.cost == nil {
		return ""
	}
	return e.cost.String()
}

// entriesOf returns the entries that set one kind of price, in order of date.
func (b *Book) entriesOf(kind *priceKind) []*entry {
	return slices.DeleteFunc(slices.Clone(b.entries), func(e *entry) bool { return kind.fingerprint(e) == "" })
}

// conflict is two entries that give different prices to the same GPU time, where neither is narrower.
// For example, {model: h100, rate: 2} and {pool: condo, rate: 0} conflict over the H100s in condo.
type conflict struct {
	earlier, later *entry // by date
	overlap        Selector
	kind           *priceKind
}

// problem describes c as a mistake in a file, on the line of whichever entry is written last.
func (c conflict) problem(file string) fleet.Problem {
	first, second := c.earlier, c.later
	if second.line < first.line {
		first, second = second, first
	}
	message := fmt.Sprintf(
		"line %d (%s) and line %d (%s) give different prices to the same GPUs, and neither is narrower; "+
			"say which is meant with an entry such as {%s, %s: PRICE}",
		first.line, first.Selector, second.line, second.Selector, c.overlap, c.kind.keys[0])
	return fleet.Problem{File: file, Line: second.line, Message: message}
}

// conflicts yields the conflicts that no narrower entry settles.
func (b *Book) conflicts() iter.Seq[conflict] {
	return func(yield func(conflict) bool) {
		for _, kind := range priceKinds {
			entries := b.entriesOf(kind)
			replacedAt := replacementTimes(entries)
			for i, later := range entries {
				for _, earlier := range entries[:i] {
					c, found := conflictBetween(earlier, later, kind)
					if !found || replacedAt[earlier] <= later.from || c.isSettledBy(entries) {
						continue
					}
					if !yield(c) {
						return
					}
				}
			}
		}
	}
}

// conflictBetween compares two entries, whatever their dates and whatever else the book says.
func conflictBetween(earlier, later *entry, kind *priceKind) (conflict, bool) {
	// A price for a slice does not compete with one for whole GPUs.
	if (earlier.Slice == "") != (later.Slice == "") {
		return conflict{}, false
	}
	overlap, overlaps := overlapOf(earlier, later)
	if !overlaps {
		return conflict{}, false
	}
	oneIsNarrower := earlier.covers(later.Selector) || later.covers(earlier.Selector)
	if oneIsNarrower || kind.fingerprint(earlier) == kind.fingerprint(later) {
		return conflict{}, false
	}
	return conflict{earlier: earlier, later: later, overlap: overlap, kind: kind}, true
}

// overlapOf returns what two entries both apply to, if there is any such thing. Two patterns of which
// neither covers the other, such as "*a100*" and "*h100*", are taken to be for different GPUs.
func overlapOf(a, b *entry) (Selector, bool) {
	var narrower [fieldCount]string
	fieldsOfA, fieldsOfB := a.fields(), b.fields()
	for field := range narrower {
		switch {
		case a.matchesField(field, fieldsOfB[field]):
			narrower[field] = fieldsOfB[field]
		case b.matchesField(field, fieldsOfA[field]):
			narrower[field] = fieldsOfA[field]
		default:
			return Selector{}, false
		}
	}
	return Selector{
		Slice: narrower[sliceField],
		Model: narrower[modelField],
		Pool:  narrower[poolField],
		QoS:   narrower[qosField],
	}, true
}

// isSettledBy reports whether one of the entries is for exactly the overlap, and is in force by the
// time that the conflict begins.
func (c conflict) isSettledBy(entries []*entry) bool {
	overlap := c.overlap.folded()
	return slices.ContainsFunc(entries, func(e *entry) bool {
		return e.from <= c.later.from && e.folded() == overlap
	})
}

// replacementTimes returns when each entry is replaced by a later one with the same selector, or Forever
// if it never is. The entries must be in order of date.
func replacementTimes(entries []*entry) map[*entry]fleet.Time {
	replacedAt := map[*entry]fleet.Time{}
	latest := map[Selector]*entry{}
	for _, e := range entries {
		if previous, ok := latest[e.folded()]; ok {
			replacedAt[previous] = e.from
		}
		latest[e.folded()] = e
		replacedAt[e] = fleet.Forever
	}
	return replacedAt
}
