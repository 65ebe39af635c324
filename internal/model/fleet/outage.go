package fleet

import (
	"cmp"
	"slices"
)

// Outage is a time in which a node could run no job. Its GPUs count as unavailable for that time or, if the node
// was powered down, as no capacity at all.
type Outage struct {
	Span          // To is NoTime while it lasts
	Cluster, Node string
	PoweredDown   bool
	Observed      Time
}

// OutageEvent is the wire form of an Outage. The event's id is the name of the node. Times are RFC 3339.
type OutageEvent struct {
	From        string `json:"from"`
	To          string `json:"to,omitempty" doc:"Leave out while it lasts."`
	PoweredDown bool   `json:"powered_down,omitempty" doc:"The node was no capacity at all."`
}

// Event returns o in its wire form.
func (o *Outage) Event() Event {
	return Event{
		Kind:     KindOutage,
		Cluster:  o.Cluster,
		ID:       o.Node,
		Observed: wireTime(o.Observed),
		Outage:   &OutageEvent{From: wireTime(o.From), To: wireTime(o.To), PoweredDown: o.PoweredDown},
	}
}

func (p *eventParser) outage(e Event) Outage {
	o := Outage{
		Span:        Span{p.time("from", e.Outage.From), p.time("to", e.Outage.To)},
		Cluster:     e.Cluster,
		Node:        e.ID,
		PoweredDown: e.Outage.PoweredDown,
	}
	o.Observed = max(p.time("observed", e.Observed), o.From)
	p.require(o.From.Known(), "an outage needs a from")
	p.require(!o.To.Known() || o.To >= o.From, "to is before from")
	return o
}

// applyOutages writes the outages into the histories of their nodes.
func (f *Fleet) applyOutages(versions []Outage) {
	outagesByNode := settleOutages(versions)
	for i, history := range f.NodeHistories {
		node := &history[0]
		var unavailable, poweredDown []Span
		for _, outage := range outagesByNode[Fold(node.Name)] {
			if !mayBeSameCluster(outage.Cluster, node.Cluster) {
				continue
			}
			span := Span{outage.From, history.endOfOutage(outage)}
			if outage.PoweredDown {
				poweredDown = append(poweredDown, span)
			} else {
				unavailable = append(unavailable, span)
			}
		}
		if len(unavailable) > 0 || len(poweredDown) > 0 {
			f.NodeHistories[i] = history.withOutages(Union(unavailable, 0), Union(poweredDown, 0))
		}
	}
}

// settleOutages returns the best version of each outage, by the folded name of its node.
func settleOutages(versions []Outage) map[string][]Outage {
	// Of the versions with one start, that with the latest end comes first and is kept.
	outages := slices.Clone(versions)
	slices.SortFunc(outages, func(a, b Outage) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(b.To, a.To), cmp.Compare(b.Observed, a.Observed))
	})
	byNode := map[string][]Outage{}
	for _, outage := range outages {
		node := Fold(outage.Node)
		kept := byNode[node]
		if len(kept) == 0 || !isSameOutage(kept[len(kept)-1], outage) {
			byNode[node] = append(kept, outage)
		}
	}
	return byNode
}

func isSameOutage(a, b Outage) bool {
	return a.From == b.From && a.Cluster == b.Cluster && a.PoweredDown == b.PoweredDown
}

// endOfOutage returns when an outage of the node ended. If the outage does not say, it ended with the next list
// that shows the node in service. If there is no such list, the result is Forever.
func (m NodeHistory) endOfOutage(outage Outage) Time {
	if outage.To.Known() {
		return outage.To
	}
	end := Forever
	for i := range m {
		if m[i].Unavailable > 0 || m[i].PoweredDown {
			continue
		}
		for _, sighting := range m[i].sightings() {
			if sighting.At > outage.Observed {
				end = min(end, sighting.At)
			}
		}
	}
	return end
}

// withOutages returns the history with the node unavailable and powered down at the given times.
func (m NodeHistory) withOutages(unavailable, poweredDown Spans) NodeHistory {
	// If the first list shows the node as down and gives no date, it is assumed to have always been down.
	// Outages say when it really was, so they replace that assumption.
	first := &m[0]
	if first.Listed && len(poweredDown) > 0 {
		first.PoweredDown = false
	}
	if first.Listed && len(unavailable) > 0 && !first.UnavailableSince.Known() {
		first.Unavailable = 0
	}

	m = m.changedDuring(unavailable, func(n *Node) {
		n.Unavailable = n.GPUs()
		n.UnavailableSince = n.From
	})
	return m.changedDuring(poweredDown, func(n *Node) { n.PoweredDown = true })
}

// changedDuring returns a new history, in which the versions are cut where the spans begin and end, and change is
// applied to the pieces within the spans.
func (m NodeHistory) changedDuring(spans Spans, change func(*Node)) NodeHistory {
	var history NodeHistory
	for _, version := range m {
		rest := version.Span()
		affected := spans.Within(rest)
		for _, span := range affected {
			if rest.From < span.From {
				history = append(history, version.limitedTo(Span{rest.From, span.From}))
			}
			history = append(history, version.limitedTo(span))
			change(history.last())
			rest.From = span.To
		}
		if len(affected) == 0 || !rest.Empty() {
			history = append(history, version.limitedTo(rest))
		}
	}
	return history
}

// limitedTo returns a copy of n for a part of its time.
func (n *Node) limitedTo(span Span) Node {
	piece := *n
	piece.From = span.From
	if span.To != Forever {
		piece.To = span.To
	}
	return piece
}
