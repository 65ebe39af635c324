package activity

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/device"
	"github.com/gputally/gputally/internal/model/fleet"
)

// Tenancy is which GPUs an agent saw on a node, and who had them. It leaves out what
// they did, so that years of it are small.
type Tenancy struct {
	Node    string
	devices Devices
}

// Put takes an hour, in place of any earlier version of it.
func (t *Tenancy) Put(hour Hour) {
	fresh := map[Key][]Run{}
	for _, d := range hour.Devices {
		t.devices.find(d)
		fresh[d.Key] = d.Runs
	}
	span := hour.Span()
	for i := range t.devices {
		d := &t.devices[i]
		first, _ := slices.BinarySearchFunc(d.Runs, span.From+1, func(r Run, at fleet.Time) int { return cmp.Compare(r.To, at) })
		later := slices.Clone(d.Runs[first:])
		if d.Runs = d.Runs[:first]; len(later) > 0 {
			d.Runs = extend(d.Runs, later[0].clip(fleet.Span{From: fleet.NoTime, To: span.From}))
		}
		for _, r := range fresh[d.Key] {
			if r.State != Lost {
				r.State = Unread
			}
			if r.Work, r.Energy, r.Memory = 0, NoEnergy, 0; r.Watched {
				d.Runs = extend(d.Runs, r)
			}
		}
		for _, r := range later {
			d.Runs = extend(d.Runs, r.clip(fleet.Span{From: span.To, To: fleet.Forever}))
		}
	}
}

// Until is the end of what is known.
func (t *Tenancy) Until() fleet.Time {
	until := fleet.NoTime
	for _, d := range t.devices {
		if n := len(d.Runs); n > 0 {
			until = max(until, d.Runs[n-1].To)
		}
	}
	return until
}

// processID is the id of the attempts that are made of a holder's processes.
func processID(node, label string) string { return node + ": " + device.ParseHolder(label).String() }

// level is a change in how much there is of a model.
type level struct {
	at    fleet.Time
	model string
	lost  bool
	share fleet.Share
}

// Records makes the node's capacity of its GPUs, and holds of the processes on them.
func (t *Tenancy) Records(now fleet.Time, shared *fleet.Interner) (records fleet.Records) {
	var all []level
	held := map[string][]level{}
	DefaultRules.Parts(t.devices, fleet.Span{From: fleet.NoTime, To: now}, now, func(p Part) {
		both := []level{{p.From, p.GPU.Model, p.Class == Gone, p.Share}, {p.To, p.GPU.Model, p.Class == Gone, -p.Share}}
		if all = append(all, both...); p.Holder != "" && p.Class != Gone {
			held[p.Holder] = append(held[p.Holder], both...)
		}
	})
	steady(all, func(span fleet.Span, devices []fleet.Device, lost fleet.Share) {
		node := fleet.NewNode(t.Node)
		node.From, node.To, node.Observed, node.Devices, node.Unavailable, node.UnavailableSince = span.From, span.To, span.To, devices, lost, span.From
		records.Nodes = append(records.Nodes, node)
	})
	for label, levels := range held {
		h := device.ParseHolder(label)
		owner := shared.Owner(fleet.Owner{Account: accountOf(h), User: *cmp.Or(h.User, new("")), Namespace: *cmp.Or(h.Namespace, new(""))})
		steady(levels, func(span fleet.Span, devices []fleet.Device, _ fleet.Share) {
			a := fleet.NewAttempt()
			a.Owner, a.Class, a.Grant = owner, shared.Class(fleet.Class{Source: fleet.SourceProcesses}), shared.Grant(fleet.Grant{Devices: devices})
			a.ID, a.Name, a.Nodes = processID(t.Node, label), cmp.Or(schedulersName(h), h.String()), t.Node
			a.Start, a.End, a.Observed, a.Status = span.From, span.To, span.To, fleet.Estimated
			records.Attempts = append(records.Attempts, &a)
		})
	}
	return records
}

// steady yields the spans in which there is something, and it stays the same.
func steady(levels []level, yield func(fleet.Span, []fleet.Device, fleet.Share)) {
	slices.SortFunc(levels, func(a, b level) int { return cmp.Compare(a.at, b.at) })
	shares := map[string]fleet.Share{}
	var shown []fleet.Device
	var lost, shownLost fleet.Share
	var since fleet.Time
	for i, l := range levels {
		if shares[l.model] += l.share; l.lost {
			lost += l.share
		}
		if i+1 < len(levels) && levels[i+1].at == l.at {
			continue
		}
		var devices []fleet.Device
		for _, model := range slices.Sorted(maps.Keys(shares)) {
			if shares[model] > 0 {
				devices = append(devices, fleet.Device{Model: model, Count: shares[model]})
			}
		}
		if slices.Equal(devices, shown) && lost == shownLost {
			continue
		} else if len(shown) > 0 {
			yield(fleet.Span{From: since, To: l.at}, shown, shownLost)
		}
		shown, shownLost, since = devices, lost, l.at
	}
}
