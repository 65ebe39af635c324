package follow

import (
	"iter"
	"maps"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Node returns the latest version of a node, or nil if the node is unknown or has left.
func (l *Log) Node(name string) *fleet.Node {
	if node := l.nodes[name]; node != nil && !node.To.Known() {
		return node
	}
	return nil
}

// LeftAt returns when a node left the cluster, or NoTime.
func (l *Log) LeftAt(name string) fleet.Time {
	if node := l.nodes[name]; node != nil {
		return node.To
	}
	return fleet.NoTime
}

// Nodes yields the names of all known nodes, including those that have left. The caller may put nodes while
// it iterates.
func (l *Log) Nodes() iter.Seq[string] { return maps.Keys(l.nodes) }

// AddNode reports a version at any place in a node's history, without comparing it with the latest. Among versions
// with the same From, the one that was observed last counts.
func (l *Log) AddNode(node fleet.Node) {
	node.Cluster = l.Cluster
	if latest := l.nodes[node.Name]; latest == nil || node.From >= latest.From {
		l.nodes[node.Name] = &node
	}
	l.unsent.Nodes = append(l.unsent.Nodes, node)
}

// PutNode reports the state of a node from node.From on, unless it has not changed. The new version always begins
// after the latest one.
func (l *Log) PutNode(node fleet.Node) {
	if latest := l.nodes[node.Name]; latest != nil {
		hasLeft := latest.To.Known()
		if !hasLeft && latest.SameHardware(&node) && latest.Unavailable == node.Unavailable {
			return
		}
		node.From = max(node.From, latest.From+1, latest.To)
		node.Observed = latest.Observed + 1
	}
	node.Observed = max(node.Observed, l.Time())
	node.UnavailableSince = fleet.NoTime
	if node.Unavailable > 0 {
		node.UnavailableSince = node.From
	}
	l.AddNode(node)
}

// RemoveNode reports that a node left the cluster at a time, which may be an estimate.
func (l *Log) RemoveNode(name string, at fleet.Time, estimated bool) {
	latest := l.Node(name)
	if latest == nil {
		return
	}
	node := *latest
	node.To = max(at, node.From)
	node.Estimated = node.Estimated || estimated
	node.Observed = max(l.Time(), node.Observed+1)
	l.AddNode(node)
}
