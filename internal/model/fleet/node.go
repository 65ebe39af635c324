package fleet

import (
	"cmp"
	"fmt"
	"iter"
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
	// Cards counts the physical GPUs where Devices are Slurm's MIG slices, and is otherwise 0.
	Cards Share
	// Slices says how many of each kind of slice the whole node is cut into.
	Slices map[string]int64
	// Replicas says how many holders share one slice of each MIG profile that is time-sliced.
	Replicas map[string]int64
	// Unit is the slice that a job gets when it asks this node for "a GPU";
	// "" for a whole one.
	Unit string

	From, To Time // NoTime where the node has no known beginning or end

	Unavailable      Share // how much was out of service, at most all of it
	UnavailableSince Time  // NoTime if the record does not say

	// PoweredDown marks a machine that is switched off, or a cloud node that does not exist just now.
	PoweredDown bool

	// The bytes of one GPU, and of the host; 0 is not known.
	VRAM, Memory, Disk int64

	Observed  Time
	Estimated bool // From or To was inferred

	// Listed marks what a list showed at one moment. It replaces other versions only from then on.
	Listed bool
	// Sightings are the lists that showed this version to a server. Elsewhere, it has one at Observed.
	Sightings []Sighting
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
	return n.Unit == other.Unit &&
		n.VRAM == other.VRAM &&
		n.PoweredDown == other.PoweredDown &&
		slices.Equal(n.Devices, other.Devices) &&
		slices.Equal(n.Pools, other.Pools) &&
		maps.Equal(n.Slices, other.Slices) &&
		maps.Equal(n.Replicas, other.Replicas)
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

// settleNodes makes the history of each node. A version that names no cluster belongs to the only
// cluster known to have a node of its name.
func settleNodes(versions []Node, lists *lists) []Machine {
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
	sameNode := func(a, b *Node) bool { return a.Cluster == b.Cluster && a.Name == b.Name }
	for ofNode := range runsOf(nodes, sameNode) {
		machines = append(machines, machineOf(ofNode, lists))
	}
	return machines
}

// machineOf takes sorted versions, and lets each end where the next begins.
func machineOf(versions []Node, lists *lists) Machine {
	var machine Machine
	sameStart := func(a, b *Node) bool { return a.From == b.From }
	for rivals := range runsOf(versions, sameStart) {
		for len(machine) > 0 && machine[len(machine)-1].From >= rivals[0].From {
			machine = machine[:len(machine)-1]
		}
		if len(machine) > 0 {
			last := &machine[len(machine)-1]
			last.To = min(last.Span().To, rivals[0].From)
		}
		machine = append(machine, asSighted(rivals)...)
	}
	lists.boundNode(machine, versions)
	return machine
}

// runsOf yields each run of neighbours that belong together.
func runsOf[T any](sorted []T, together func(a, b *T) bool) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for len(sorted) > 0 {
			length := 1
			for length < len(sorted) && together(&sorted[0], &sorted[length]) {
				length++
			}
			if !yield(sorted[:length]) {
				return
			}
			sorted = sorted[length:]
		}
	}
}

// compareNodes sorts by identity, then best version first.
func compareNodes(a, b Node) int {
	order := cmp.Or(
		cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Name, b.Name), cmp.Compare(a.From, b.From),
		cmp.Compare(b.Observed, a.Observed), cmp.Compare(len(b.Sightings), len(a.Sightings)), cmp.Compare(b.GPUs(), a.GPUs()),
	)
	if order != 0 {
		return order
	}
	return cmp.Compare(fmt.Sprint(b), fmt.Sprint(a))
}
