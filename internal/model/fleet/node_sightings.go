package fleet

import (
	"cmp"
	"slices"
)

// Sighting is one list's showing of a node.
type Sighting struct {
	At Time
	// Import is as in an Attempt. Of two lists of the same moment, the later import is the correction.
	Import int32
}

func (n *Node) sightings() []Sighting {
	if len(n.Sightings) > 0 {
		return n.Sightings
	}
	return []Sighting{{At: n.Observed}}
}

// firstSeen is the earliest time at which a list showed n.
func (n *Node) firstSeen() Time {
	first := n.Observed
	for _, sighting := range n.Sightings {
		first = min(first, sighting.At)
	}
	return first
}

// asSighted takes the versions of a node that have the same start, best first, and returns its
// history. A version that is not from a list replaces those observed before it, for all time.
// What a list shows holds from that list on.
func asSighted(rivals []Node) []Node {
	if len(rivals) == 1 || !rivals[0].Listed {
		return rivals[:1]
	}
	type sighted struct {
		Sighting
		node *Node
	}
	var all []sighted
	for i := range rivals {
		node := &rivals[i]
		if node.Listed {
			for _, sighting := range node.sightings() {
				all = append(all, sighted{sighting, node})
			}
			continue
		}
		// A follower dates its guess at a node's past so, to let any list know better.
		if node.Observed > MinTime {
			all = slices.DeleteFunc(all, func(s sighted) bool { return s.At < node.Observed })
			all = append(all, sighted{Sighting{At: node.Observed}, node})
		}
		break
	}
	slices.SortStableFunc(all, func(a, b sighted) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(b.Import, a.Import))
	})
	all = slices.CompactFunc(all, func(a, b sighted) bool { return a.At == b.At })

	history := []Node{*all[0].node}
	for i := 1; i < len(all); i++ {
		if all[i].node != all[i-1].node {
			history = withChange(history, *all[i].node, Span{all[i-1].At, all[i].At})
		}
	}
	return history
}

// withChange adds how a node was at the end of between, where history has how it was at the start.
func withChange(history []Node, next Node, between Span) []Node {
	last := &history[len(history)-1]
	sameHardware := last.SameHardware(&next)
	if sameHardware && last.Unavailable == next.Unavailable {
		last.Observed = max(last.Observed, next.Observed)
		last.Listed = true
		return history
	}
	next.From = between.To
	next.Estimated = true
	wentDown := sameHardware && next.Unavailable > last.Unavailable
	if wentDown && next.UnavailableSince > between.From && next.UnavailableSince <= between.To {
		next.From = next.UnavailableSince
		next.Estimated = false
	}
	if next.Unavailable > 0 {
		next.UnavailableSince = next.From
	}
	if next.From <= last.From {
		next.From = last.From
		*last = next
		return history
	}
	last.To = min(last.Span().To, next.From)
	return append(history, next)
}
