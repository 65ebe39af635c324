package sheet

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/source"
	"github.com/gputally/gputally/internal/source/slurm"
	"github.com/gputally/gputally/internal/source/table"
	"github.com/gputally/gputally/internal/text/literal"
	"github.com/gputally/gputally/internal/text/words"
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
	nameKey, errName := ownColumn(layout, "the node's name", "node", append(slices.Clone(nodeNames), "name"), isNodeName)
	gpusKey, errGPUs := ownColumn(layout, "its count of GPUs", "gpus", namesOf("gpus"), isGPUCount)
	if err := cmp.Or(errName, errGPUs); err != nil {
		return out.Errorf(layout.Line, "--nodes takes a node list, and %v", err)
	}
	name, gpus := c.Find("node", nameKey), c.Find("gpus", gpusKey)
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
			node.PoweredDown = slurm.PoweredDown(literal.Keyword(row.Cell(state)))
			if slurm.OutOfService(literal.Keyword(row.Cell(state))) && !node.PoweredDown {
				node.Unavailable, node.UnavailableSince = node.GPUs(), node.From
			}
			part.Records.Nodes = append(part.Records.Nodes, node)
			return nil
		}
	})
	out.Records.Nodes = mergePools(out.Records.Nodes)
	if from < 0 && to < 0 {
		out.ListNodes()
	}
	habits.Report(out)
	return err
}

var (
	nodeWords    = regexp.MustCompile(`node|host|server|machine|instance`)
	notNameWords = regexp.MustCompile(`type|pool|group|state|status|count|num|gpu|cpu|mem|ip$|addr`)
	gpuWords     = regexp.MustCompile(`gpu|card|accel`)
	notCountWord = regexp.MustCompile(`model|type|name|product|mem|ram|gb|gib|use|free|alloc|avail|idle|util|id$|index|driver|power|watt|price|cost|rate|vendor|arch`)
)

func isNodeName(key string) bool { return nodeWords.MatchString(key) && !notNameWords.MatchString(key) }
func isGPUCount(key string) bool { return gpuWords.MatchString(key) && !notCountWord.MatchString(key) }

// ownColumn returns the key of the column that has a usual name or, failing that, of the only one whose name fits.
func ownColumn(layout *table.Layout, what, advised string, usual []string, fits func(key string) bool) (string, error) {
	if at := layout.Column(usual...); at >= 0 {
		return layout.Keys[at], nil
	}
	var keys, names []string
	for i, key := range layout.Keys {
		if fits(key) {
			keys = append(keys, key)
			names = append(names, layout.Names[i])
		}
	}
	switch len(keys) {
	case 0:
		return "", fmt.Errorf("no column has %s; name it %q. The columns are %s", what, advised, words.List(layout.Names, 12))
	case 1:
		return keys[0], nil
	}
	return "", fmt.Errorf("%s could each be %s; name the right one %q", words.List(names, 6), what, advised)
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
