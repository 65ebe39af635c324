package fleet

import (
	"cmp"
	"slices"
)

// OutageEvent is a time in which a node, which is the event's id, could run no job. Times are RFC 3339.
type OutageEvent struct {
	From        string `json:"from"`
	To          string `json:"to,omitempty" doc:"Leave out while it lasts."`
	PoweredDown bool   `json:"powered_down,omitempty" doc:"The node was no capacity at all."`
}

// Outage is an OutageEvent that was checked. Its To is NoTime while it lasts.
type Outage struct {
	Span
	Cluster, Node string
	PoweredDown   bool
	Observed      Time
}

// Event returns o in its wire form.
func (o *Outage) Event() Event {
	outage := &OutageEvent{From: wireTime(o.From), To: wireTime(o.To), PoweredDown: o.PoweredDown}
	return Event{Kind: KindOutage, Cluster: o.Cluster, ID: o.Node, Observed: wireTime(o.Observed), Outage: outage}
}

func (f *fields) outage(e Event) Outage {
	o := Outage{
		Span:        Span{f.time("from", e.Outage.From), f.time("to", e.Outage.To)},
		Cluster:     e.Cluster,
		Node:        e.ID,
		PoweredDown: e.Outage.PoweredDown,
	}
	o.Observed = max(f.time("observed", e.Observed), o.From)
	f.check(o.From.Known(), "an outage needs a from")
	f.check(!o.To.Known() || o.To >= o.From, "to is before from")
	return o
}

// applyOutages cuts the machines' versions where their outages begin and end.
func (f *Fleet) applyOutages(versions []Outage) {
	// The version that has an end comes first, and so is the one that is kept.
	outages := slices.Clone(versions)
	slices.SortFunc(outages, func(a, b Outage) int {
		return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(b.To, a.To), cmp.Compare(b.Observed, a.Observed))
	})
	byNode := map[string][]Outage{}
	for _, o := range outages {
		known := byNode[Fold(o.Node)]
		if n := len(known); n == 0 || known[n-1].From != o.From || known[n-1].Cluster != o.Cluster || known[n-1].PoweredDown != o.PoweredDown {
			byNode[Fold(o.Node)] = append(known, o)
		}
	}
	for i, machine := range f.Machines {
		var down, off []Span
		for _, o := range byNode[Fold(machine[0].Name)] {
			switch cluster := machine[0].Cluster; {
			case o.Cluster != cluster && o.Cluster != "" && cluster != "":
			case o.PoweredDown:
				off = append(off, Span{o.From, machine.endOf(o)})
			default:
				down = append(down, Span{o.From, machine.endOf(o)})
			}
		}
		if len(down)+len(off) > 0 {
			f.Machines[i] = machine.withOutages(Union(down, 0), Union(off, 0))
		}
	}
}

// endOf ends an outage that had not ended at the next list that shows the node in service.
func (m Machine) endOf(o Outage) Time {
	if o.To.Known() {
		return o.To
	}
	end := Forever
	for i := range m {
		if m[i].Unavailable > 0 || m[i].PoweredDown {
			continue
		}
		for _, sighting := range m[i].sightings() {
			if sighting.At > o.Observed {
				end = min(end, sighting.At)
			}
		}
	}
	return end
}

func (m Machine) withOutages(down, off Spans) Machine {
	// A list's state with no date stands for all the past only until the outages say what that was.
	if first := &m[0]; first.Listed {
		first.PoweredDown = first.PoweredDown && len(off) == 0
		if !first.UnavailableSince.Known() && len(down) > 0 {
			first.Unavailable = 0
		}
	}
	m = m.changedDuring(down, func(n *Node) {
		n.Unavailable = n.GPUs()
		n.UnavailableSince = n.From
	})
	return m.changedDuring(off, func(n *Node) { n.PoweredDown = true })
}

// changedDuring returns m with its versions cut at the ends of spans, and those within them changed.
func (m Machine) changedDuring(spans Spans, change func(*Node)) Machine {
	var cut Machine
	for _, version := range m {
		add := func(span Span) *Node {
			piece := version
			piece.From = span.From
			if span.To != Forever {
				piece.To = span.To
			}
			cut = append(cut, piece)
			return &cut[len(cut)-1]
		}
		rest := version.Span()
		within := spans.Within(rest)
		for _, span := range within {
			if rest.From < span.From {
				add(Span{rest.From, span.From})
			}
			change(add(span))
			rest.From = span.To
		}
		if len(within) == 0 || !rest.Empty() {
			add(rest)
		}
	}
	return cut
}

// applyPower takes away the GPUs of nodes that are powered down, except while a job shows that they were not.
func (f *Fleet) applyPower() {
	isOff := func(n Node) bool { return n.PoweredDown }
	busy := map[string][]Span{}
	for _, machine := range f.Machines {
		if slices.ContainsFunc(machine, isOff) {
			busy[Fold(machine[0].Name)] = nil
		}
	}
	if len(busy) == 0 {
		return
	}
	for _, a := range f.attempts {
		if !a.Start.Known() || len(a.Devices) == 0 {
			continue
		}
		hosts, _ := ExpandHosts(a.Nodes) // a list that cannot be expanded names no machine
		for _, host := range hosts {
			if spans, wanted := busy[Fold(host)]; wanted {
				busy[Fold(host)] = append(spans, a.Held())
			}
		}
	}
	for i, machine := range f.Machines {
		if !slices.ContainsFunc(machine, isOff) {
			continue
		}
		machine = machine.changedDuring(Union(busy[Fold(machine[0].Name)], 0), func(n *Node) { n.PoweredDown = false })
		for k := range machine {
			if machine[k].PoweredDown {
				machine[k].removeGPUs()
			}
		}
		f.Machines[i] = machine
	}
}

// removeGPUs keeps their models, which a job on the node may need for its price.
func (n *Node) removeGPUs() {
	n.Unavailable = 0
	n.Cards = 0
	n.Devices = slices.Clone(n.Devices)
	for i := range n.Devices {
		n.Devices[i].Count = 0
	}
}
