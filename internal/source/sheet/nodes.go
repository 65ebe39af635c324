package sheet

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gputally/gputally/internal/fleet"
	"github.com/gputally/gputally/internal/literal"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/source/table"
)

// ReadNodes reads a table with a node in each row. With from and to columns, a
// node may have several rows, one for each period.
func ReadNodes(layout *table.Layout, options *source.Options, out *source.Result) error {
	out.Kind = KindNodes
	// --map is about the job files that are read beside this one.
	c, err := layout.NewColumns(&source.Options{})
	if err != nil {
		return err
	}
	name, gpus := c.Find("node", append(slices.Clone(nodeNames), "name")...), c.Find("gpus", namesOf("gpus")...)
	model, pool := c.Find("model", namesOf("model")...), c.Find("pool", namesOf("pool")...)
	state, cluster := c.Find("state", namesOf("state")...), c.Find("cluster", namesOf("cluster")...)
	from, to := c.Find("from", "from", "start", "added"), c.Find("to", "to", "end", "removed")
	c.Report(out)

	habits := layout.NewHabits(options, []int{from, to}, []int{gpus})
	err = layout.Read(out, options.MaxRecords, func(part *source.Result) table.Parser {
		clock := habits.Clock()
		return func(row *table.Row) error {
			node := fleet.NewNode(literal.Text(row.Cell(name)))
			devices, errGPUs := readDevices(c, clock.Numbers, row, gpus, model)
			began, errFrom := clock.Parse(row.Cell(from))
			ended, errTo := clock.Parse(row.Cell(to))
			switch err := cmp.Or(errGPUs, c.Blame(from, errFrom), c.Blame(to, errTo)); {
			case err != nil:
				return err
			case node.Name == "":
				return errors.New("the node has no name")
			case ended.Known() && ended.Early < began.Early:
				return errors.New("the node is removed before it is added")
			}
			node.Devices, node.From, node.To = devices, began.Early, ended.Early
			node.Cluster, node.Pools = literal.Text(row.Cell(cluster)), fleet.SplitList(literal.Text(row.Cell(pool)))
			if slurm.OutOfService(literal.Keyword(row.Cell(state))) {
				node.Unavailable, node.UnavailableSince = node.GPUs(), node.From
			}
			part.Records.Nodes = append(part.Records.Nodes, node)
			return nil
		}
	})
	out.Records.Nodes = mergePools(out.Records.Nodes)
	habits.Report(out)
	return err
}

// mergePools gives every row of a node the pools of all its rows.
func mergePools(nodes []fleet.Node) []fleet.Node {
	type period struct {
		cluster, name string
		from          fleet.Time
	}
	pools := map[period][]string{}
	for _, node := range nodes {
		key := period{node.Cluster, node.Name, node.From}
		pools[key] = slices.Compact(slices.Sorted(slices.Values(slices.Concat(pools[key], node.Pools))))
	}
	for i, node := range nodes {
		nodes[i].Pools = pools[period{node.Cluster, node.Name, node.From}]
	}
	return nodes
}
