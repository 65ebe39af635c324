package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
)

// outage is the start or the end of one.
type outage struct {
	node      string
	at        fleet.Time
	down, off bool
}

// readNodes takes each node's GPUs and its state now from the controller, and the exact
// times of its outages from the database.
func (p *poller) readNodes(ctx context.Context, from, now fleet.Time) error {
	past, err := p.readOutages(ctx, from, now)
	if err != nil {
		return err
	}
	out, err := p.run(ctx, "scontrol", "--all", "show", "node")
	if err != nil {
		return err
	}
	list := source.NewResult("scontrol")
	if err := ReadScontrol(bytes.NewReader(out), &source.Options{Zone: time.UTC, Origin: fleet.NoTime}, list); err != nil {
		return err
	} else if len(list.Problems) > 0 {
		return list.Problems[0]
	} else if len(list.Records.Nodes) == 0 {
		return errors.New("`scontrol show node` lists none")
	}
	// After a pause, a change that has no time of its own may have come at any time in it.
	inexact := p.log.Seen() < now.Add(-3*fleet.Millis(p.log.Period.Milliseconds())-fleet.Minute)
	there, reported := map[string]bool{}, map[outage]bool{}
	for _, node := range list.Records.Nodes {
		if node.GPUs() == 0 {
			continue
		}
		there[node.Name] = true
		node.Listed = false
		inService := node
		inService.Unavailable = 0
		inService.UnavailableSince = fleet.NoTime
		inService.PoweredDown = false
		if !p.log.Seen().Known() && p.log.Node(node.Name) == nil {
			first := inService
			first.Observed = fleet.MinTime // any list that was imported knows better
			first.PoweredDown = node.PoweredDown || slices.ContainsFunc(past[node.Name], func(o outage) bool { return o.off })
			p.log.AddNode(first)
		}
		for _, o := range past[node.Name] {
			if reported[o] = true; !p.outages[o] {
				version := inService
				if version.From, version.Observed = o.at, now; o.down {
					version.Unavailable, version.UnavailableSince = version.GPUs(), o.at
				}
				version.PoweredDown = o.off
				p.log.AddNode(version)
			}
		}
		p.putNode(node, now, inexact)
	}
	for name := range p.log.Nodes() {
		if !there[name] {
			p.log.RemoveNode(name, p.log.Seen(), inexact)
		}
	}
	p.outages = reported
	return nil
}

// putNode adds what the database has no event for, such as a node that still drains.
func (p *poller) putNode(node fleet.Node, now fleet.Time, inexact bool) {
	node.From, node.Estimated = now, inexact
	if latest := p.log.Node(node.Name); latest != nil && latest.SameHardware(&node) && node.Unavailable > 0 && node.UnavailableSince > latest.From {
		node.From, node.Estimated = node.UnavailableSince, false
	}
	p.log.PutNode(node)
}

var eventColumns = []string{"NodeName", "Start", "End", "State"}

// readOutages returns none if the database keeps them from this user. The controller's states still count.
func (p *poller) readOutages(ctx context.Context, from, now fleet.Time) (map[string][]outage, error) {
	if p.eventsHidden {
		return nil, nil
	}
	out, err := p.run(ctx, "sacctmgr", "--noheader", "--parsable", "show", "event", "event=node", "clusters="+p.name,
		"start="+spellTime(from), "end="+spellTime(now.Add(overlap)), "format="+strings.Join(eventColumns, ","))
	if err != nil && denied.MatchString(err.Error()) {
		p.eventsHidden = true
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	rows, err := splitRows("sacctmgr", out, "|", eventColumns)
	byNode := map[string][]fleet.Outage{}
	for _, row := range rows {
		o := fleet.Outage{
			Span:        fleet.Span{From: unixTime(row["Start"]), To: fleet.Earliest(unixTime(row["End"]), fleet.Forever)},
			PoweredDown: PoweredDown(row["State"]),
		}
		if o.From.Known() && !o.Empty() && (o.PoweredDown || OutOfService(row["State"])) {
			byNode[row["NodeName"]] = append(byNode[row["NodeName"]], o)
		}
	}
	outages := map[string][]outage{}
	for node, list := range byNode {
		slices.SortFunc(list, func(a, b fleet.Outage) int { return cmp.Compare(a.From, b.From) })
		until := fleet.NoTime
		for i, o := range list {
			// Each start is reported, since it takes the place of an end at the same time.
			outages[node] = append(outages[node], outage{node: node, at: o.From, down: !o.PoweredDown, off: o.PoweredDown})
			until = max(until, o.To)
			if until != fleet.Forever && (i+1 == len(list) || list[i+1].From > until) {
				outages[node] = append(outages[node], outage{node: node, at: until})
			}
		}
	}
	return outages, err
}
