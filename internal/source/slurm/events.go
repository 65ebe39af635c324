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

// KindEvents is the output of `sacctmgr show event`.
const KindEvents = "sacctmgr-events"

// IsEvents reports whether a table lists nodes' outages.
func IsEvents(layout *table.Layout) bool {
	has := func(keys ...string) bool { return layout.Column(keys...) >= 0 }
	return has("nodename") && has("timestart", "start") && has("timeend", "end") && has("reason", "state") &&
		!has("jobid", "jobidraw", "id", "alloctres", "gres", "gpus")
}

// ReadEvents reads `sacctmgr show event`, parsable or in columns.
func ReadEvents(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = KindEvents
	c, err := layout.NewColumns(&source.Options{}) // --map is about the job files beside this one
	if err != nil {
		return err
	}
	node, cluster := c.Find("node", "nodename"), c.Find("cluster", "cluster")
	start, end := c.Find("start", "timestart", "start"), c.Find("end", "timeend", "end")
	state, reason := c.Find("state", "state"), c.Find("reason", "reason")
	c.Report(out)
	habits := layout.NewHabits(options, []int{start, end}, nil)

	err = layout.Read(out, options.MaxRecords, func(part *source.Result) table.Parser {
		clock := habits.Clock()
		return func(row *table.Row) error {
			name := literal.Text(row.Cell(node))
			if name == "" {
				part.Skip("changes to the whole cluster")
				return nil
			}
			from, errFrom := clock.Parse(row.Cell(start))
			to, errTo := clock.Parse(row.Cell(end))
			if err := cmp.Or(c.Blame(start, errFrom), c.Blame(end, errTo)); err != nil {
				return err
			}
			outage := fleet.Outage{
				Span:        fleet.Span{From: from.Early, To: to.NotBefore(from.Early)},
				Node:        name,
				Cluster:     cmp.Or(literal.Text(row.Cell(cluster)), options.Cluster),
				PoweredDown: wasPoweredDown(literal.Text(row.Cell(state)), literal.Text(row.Cell(reason))),
			}
			if err := checkOutage(outage, layout.FixedWidth(), part.Horizon); err != nil {
				return err
			}
			part.Mention(outage.From)
			part.Mention(outage.To)
			part.Outages = append(part.Outages, outage)
			return nil
		}
	})
	for i := range out.Outages {
		out.Outages[i].Observed = out.Span.To
	}
	habits.Report(out)
	return err
}

func checkOutage(o fleet.Outage, isFixedWidth bool, horizon fleet.Time) error {
	switch {
	case isFixedWidth && (strings.HasSuffix(o.Node, "+") || strings.HasSuffix(o.Cluster, "+")):
		return errors.New("a name is cut to fit its column; use sacctmgr -P")
	case !o.From.Known():
		return errors.New("the event has no start")
	case o.From > horizon:
		return fleet.FutureError{Field: "start", Time: o.From}
	case o.To.Known() && o.To < o.From:
		return errors.New("the event ends before it starts")
	}
	return nil
}

// wasPoweredDown also goes by the reason that Slurm gives itself, since sacctmgr cuts the state short.
func wasPoweredDown(state, reason string) bool {
	return PoweredDown(state) || strings.EqualFold(reason, "Powered down")
}
