package slurm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/source"
)

// outage is the start or the end of one.
type outage struct {
	node string
	at   fleet.Time
	down bool
}

// readNodes takes each node's GPUs and its state now from the controller, and the exact
// times of its outages from the database.
func (p *poller) readNodes(ctx context.Context, from, now fleet.Time) error {
	past, err := p.readOutages(ctx, from)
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
		inService := node
		if inService.Unavailable, inService.UnavailableSince = 0, fleet.NoTime; !p.log.Seen().Known() && p.log.Node(node.Name) == nil {
			inService.Observed = fleet.MinTime // any list that was imported knows better
			p.log.AddNode(inService)
		}
		for _, o := range past[node.Name] {
			if reported[o] = true; !p.outages[o] {
				version := inService
				if version.From, version.Observed = o.at, now; o.down {
					version.Unavailable, version.UnavailableSince = version.GPUs(), o.at
				}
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

func (p *poller) readOutages(ctx context.Context, from fleet.Time) (map[string][]outage, error) {
	out, err := p.run(ctx, "sacctmgr", "--noheader", "--parsable", "show", "event", "event=node", "clusters="+p.name,
		"start="+spellTime(from), "format="+strings.Join(eventColumns, ","))
	if err != nil {
		return nil, err
	}
	rows, err := splitRows("sacctmgr", out, "|", eventColumns)
	spans := map[string][]fleet.Span{}
	for _, row := range rows {
		span := fleet.Span{From: unixTime(row["Start"]), To: fleet.Earliest(unixTime(row["End"]), fleet.Forever)}
		if span.From.Known() && !span.Empty() && OutOfService(row["State"]) {
			spans[row["NodeName"]] = append(spans[row["NodeName"]], span)
		}
	}
	outages := map[string][]outage{}
	for node, list := range spans {
		slices.SortFunc(list, func(a, b fleet.Span) int { return cmp.Compare(a.From, b.From) })
		until := fleet.NoTime
		for i, span := range list {
			// Each start is reported, since it takes the place of an end at the same time.
			outages[node], until = append(outages[node], outage{node, span.From, true}), max(until, span.To)
			if until != fleet.Forever && (i+1 == len(list) || list[i+1].From > until) {
				outages[node] = append(outages[node], outage{node, until, false})
			}
		}
	}
	return outages, err
}
