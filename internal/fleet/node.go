package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// Node is one version of a machine's GPU capacity. Start from NewNode.
type Node struct {
	Cluster string
	Name    string
	// Unnamed marks a machine that its list only counts. Name is then made up,
	// and no hold can be matched to it.
	Unnamed bool
	Pools   []string
	Devices []Device
	// Slices says how many of each kind of slice the whole node is cut into.
	Slices map[string]int64
	// Unit is the slice that a job gets when it asks this node for "a GPU";
	// "" for a whole one.
	Unit string

	From, To Time // NoTime where the node has no known beginning or end

	Unavailable      Share // how much was out of service, at most all of it
	UnavailableSince Time  // NoTime if the record does not say

	// The bytes of one GPU, and of the host; 0 is not known.
	VRAM, Memory, Disk int64

	Observed  Time
	Estimated bool // From or To was inferred
}

// NewNode returns a node with no GPUs and no known times.
func NewNode(name string) Node {
	return Node{Name: name, From: NoTime, To: NoTime, UnavailableSince: NoTime, Observed: NoTime}
}

// GPUs counts the devices of n.
func (n *Node) GPUs() Share {
	var total Share
	for _, device := range n.Devices {
		total += device.Count
	}
	return total
}

// SameHardware reports whether a job would get the same of n as of other.
func (n *Node) SameHardware(other *Node) bool {
	return n.Unit == other.Unit && slices.Equal(n.Devices, other.Devices) && slices.Equal(n.Pools, other.Pools) && maps.Equal(n.Slices, other.Slices)
}

// Span is the time in which n exists.
func (n *Node) Span() Span {
	if n.To.Known() {
		return Span{n.From, n.To}
	}
	return Span{n.From, Forever}
}

// Machine is the history of one node: versions in order, none overlapping.
type Machine []Node

// settleNodes keeps the latest observed version for each (node, From), and
// lets each version end where the next begins. A version that names no cluster
// belongs to the only cluster known to have a node of its name.
func settleNodes(versions []Node) []Machine {
	clusters := map[string][]string{}
	for _, node := range versions {
		if node.Cluster != "" && !slices.Contains(clusters[node.Name], node.Cluster) {
			clusters[node.Name] = append(clusters[node.Name], node.Cluster)
		}
	}
	nodes := slices.Clone(versions)
	for i := range nodes {
		if named := clusters[nodes[i].Name]; len(named) == 1 {
			nodes[i].Cluster = named[0]
		}
	}
	slices.SortFunc(nodes, compareNodes)

	var machines []Machine
	for _, node := range nodes {
		if len(machines) > 0 {
			machine := &machines[len(machines)-1]
			if last := &(*machine)[len(*machine)-1]; last.Cluster == node.Cluster && last.Name == node.Name {
				if last.From != node.From {
					last.To = min(last.Span().To, node.From)
					*machine = append(*machine, node)
				}
				continue
			}
		}
		machines = append(machines, Machine{node})
	}
	return machines
}

// compareNodes sorts by identity, then best version first.
func compareNodes(a, b Node) int {
	order := cmp.Or(
		cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.From, b.From),
		cmp.Compare(b.Observed, a.Observed), cmp.Compare(b.GPUs(), a.GPUs()),
	)
	if order != 0 {
		return order
	}
	return cmp.Compare(fmt.Sprint(b), fmt.Sprint(a))
}
