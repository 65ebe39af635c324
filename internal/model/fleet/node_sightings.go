package fleet

import (
	"cmp"
	"slices"
)

// Sighting records that one list showed a version of a node.
type Sighting struct {
	At Time
	// Import is as in Attempt. Of two lists of the same moment, the one that was imported later corrects the other.
	Import int32
}

// sightings returns at least one sighting: if none is recorded, the node was seen when it was observed.
func (n *Node) sightings() []Sighting {
	if len(n.Sightings) > 0 {
		return n.Sightings
	}
	return []Sighting{{At: n.Observed}}
}

// firstSeen returns the earliest time at which a list showed n.
func (n *Node) firstSeen() Time {
	first := n.Observed
	for _, sighting := range n.Sightings {
		first = min(first, sighting.At)
	}
	return first
}

// historyFromSightings takes the versions of a node that have the same From, most recent first, and returns the
// history that they imply.
//
// A version that is not from a list replaces those observed before it, for all time. A version from a list holds
// only from that list on. So if Monday's list shows 8 GPUs and Wednesday's shows 4, the node has 8 until Wednesday.
func historyFromSightings(versions []Node) []Node {
	if len(versions) == 1 || !versions[0].Listed {
		return versions[:1]
	}
	sightings := orderedSightings(versions)
	history := []Node{*sightings[0].node}
	for i := 1; i < len(sightings); i++ {
		previous, current := sightings[i-1], sightings[i]
		if current.node != previous.node {
			history = appendNodeChange(history, *current.node, Span{previous.At, current.At})
		}
	}
	return history
}

// sightedNode is a sighting with the version that it showed.
type sightedNode struct {
	Sighting
	node *Node
}

// orderedSightings takes versions that are most recent first. It returns the sightings that count, oldest first,
// and one for each moment.
func orderedSightings(versions []Node) []sightedNode {
	var sightings []sightedNode
	for i := range versions {
		node := &versions[i]
		if node.Listed {
			for _, sighting := range node.sightings() {
				sightings = append(sightings, sightedNode{sighting, node})
			}
			continue
		}
		// This version is not from a list, so it replaces all that is older. The exception is a follower's
		// guess at a node's past, which is dated MinTime so that any list overrules it.
		if node.Observed > MinTime {
			sightings = slices.DeleteFunc(sightings, func(s sightedNode) bool { return s.At < node.Observed })
			sightings = append(sightings, sightedNode{Sighting{At: node.Observed}, node})
		}
		break
	}
	slices.SortStableFunc(sightings, func(a, b sightedNode) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(b.Import, a.Import))
	})
	return slices.CompactFunc(sightings, func(a, b sightedNode) bool { return a.At == b.At })
}

// appendNodeChange extends a node's history with the next version that a list showed. betweenLists runs from
// the previous list to that one. The change is dated at the later list, unless the node says when it went down.
func appendNodeChange(history []Node, next Node, betweenLists Span) []Node {
	last := &history[len(history)-1]
	sameHardware := last.SameHardware(&next)
	if sameHardware && last.Unavailable == next.Unavailable {
		last.Observed = max(last.Observed, next.Observed)
		last.Listed = true
		return history
	}

	wentDown := sameHardware && next.Unavailable > last.Unavailable
	saysWhen := next.UnavailableSince > betweenLists.From && next.UnavailableSince <= betweenLists.To
	if wentDown && saysWhen {
		next.From = next.UnavailableSince
		next.Estimated = false
	} else {
		next.From = betweenLists.To
		next.Estimated = true
	}
	if next.Unavailable > 0 {
		next.UnavailableSince = next.From
	}

	// If the change came before the last version began, that version never held.
	if next.From <= last.From {
		next.From = last.From
		*last = next
		return history
	}
	last.To = min(last.Span().To, next.From)
	return append(history, next)
}
