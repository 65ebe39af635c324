package slurm

import (
	"cmp"
	"errors"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
)

// IsEvents reports whether a table lists the outages of nodes, as `sacctmgr show event` does.
func IsEvents(layout *table.Layout) bool {
	return layout.Has("nodename") &&
		layout.Has("timestart", "start") &&
		layout.Has("timeend", "end") &&
		layout.Has("reason", "state") &&
		!layout.Has("jobid", "jobidraw", "id", "alloctres", "gres", "gpus")
}

// eventColumns holds the index of each column of a table of events, or -1 for one that the table lacks.
type eventColumns struct {
	*table.Columns
	node, cluster int
	start, end    int
	state, reason int
}

// ReadEvents reads the output of `sacctmgr show event`, either parsable or in fixed-width columns.
func ReadEvents(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = KindEvents
	// The user's --map is meant for the files of jobs that are read beside this one.
	columns, err := layout.NewColumns(&source.Options{})
	if err != nil {
		return err
	}
	c := &eventColumns{
		Columns: columns,
		node:    columns.Find("node", "nodename"),
		cluster: columns.Find("cluster", "cluster"),
		start:   columns.Find("start", "timestart", "start"),
		end:     columns.Find("end", "timeend", "end"),
		state:   columns.Find("state", "state"),
		reason:  columns.Find("reason", "reason"),
	}
	c.Report(out)

	conventions := layout.NewConventions(options, []int{c.start, c.end}, nil)
	err = layout.Read(out, options.MaxRecords, func(part *source.Result) table.Parser {
		parser := &eventParser{eventColumns: c, out: part, clock: conventions.Clock(), defaultCluster: options.Cluster}
		return parser.parse
	})
	for i := range out.Outages {
		out.Outages[i].Observed = out.Span.To
	}
	conventions.Report(out)
	return err
}

type eventParser struct {
	*eventColumns
	out            *source.Result
	clock          *literal.Clock
	defaultCluster string
}

func (p *eventParser) parse(row *table.Row) error {
	node := literal.Text(row.Cell(p.node))
	if node == "" {
		p.out.Skip("changes to the whole cluster")
		return nil
	}
	from, err := p.clock.Parse(row.Cell(p.start))
	if err != nil {
		return p.ErrorIn(p.start, err)
	}
	to, err := p.clock.Parse(row.Cell(p.end))
	if err != nil {
		return p.ErrorIn(p.end, err)
	}
	// sacctmgr cuts the state short, so the reason that Slurm gives itself counts too.
	poweredDown := PoweredDown(literal.Text(row.Cell(p.state))) ||
		strings.EqualFold(literal.Text(row.Cell(p.reason)), "Powered down")
	outage := fleet.Outage{
		Span:        fleet.Span{From: from.Early, To: to.NotBefore(from.Early)},
		Node:        node,
		Cluster:     cmp.Or(literal.Text(row.Cell(p.cluster)), p.defaultCluster),
		PoweredDown: poweredDown,
	}
	if err := p.check(outage); err != nil {
		return err
	}
	p.out.Mention(outage.From)
	p.out.Mention(outage.To)
	p.out.Outages = append(p.out.Outages, outage)
	return nil
}

func (p *eventParser) check(o fleet.Outage) error {
	switch {
	case p.FixedWidth() && (strings.HasSuffix(o.Node, "+") || strings.HasSuffix(o.Cluster, "+")):
		return errors.New("a name is cut to fit its column; use sacctmgr -P")
	case !o.From.Known():
		return errors.New("the event has no start")
	case o.From > p.out.Horizon:
		return fleet.FutureError{Field: "start", Time: o.From}
	case o.To.Known() && o.To < o.From:
		return errors.New("the event ends before it starts")
	}
	return nil
}
