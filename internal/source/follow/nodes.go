package follow

import (
	"iter"
	"maps"

	"github.com/gputally/gputally/internal/model/fleet"
)

// Node returns the latest version of one that has not left, or nil.
func (l *Log) Node(name string) *fleet.Node {
	if node := l.nodes[name]; node != nil && !node.To.Known() {
		return node
	}
	return nil
}

// LeftAt returns when a node left, or NoTime.
func (l *Log) LeftAt(name string) fleet.Time {
	if node := l.nodes[name]; node != nil {
		return node.To
	}
	return fleet.NoTime
}

// Nodes yields the names of all that are known. Some may be put meanwhile.
func (l *Log) Nodes() iter.Seq[string] { return maps.Keys(l.nodes) }

// AddNode reports a version at any place in a node's history. Of those with one From,
// the one that was observed last counts.
func (l *Log) AddNode(node fleet.Node) {
	node.Cluster = l.Cluster
	if latest := l.nodes[node.Name]; latest == nil || node.From >= latest.From {
		l.nodes[node.Name] = &node
	}
	l.unsent.Nodes = append(l.unsent.Nodes, node)
}

// PutNode reports how a node is from node.From on, if that is news.
func (l *Log) PutNode(node fleet.Node) {
	if latest := l.nodes[node.Name]; latest != nil {
		if !latest.To.Known() && latest.SameHardware(&node) && latest.Unavailable == node.Unavailable {
			return
		}
		node.From, node.Observed = max(node.From, latest.From+1, latest.To), latest.Observed+1
	}
	if node.UnavailableSince, node.Observed = fleet.NoTime, max(node.Observed, l.Time()); node.Unavailable > 0 {
		node.UnavailableSince = node.From
	}
	l.AddNode(node)
}

// RemoveNode reports that a node left.
func (l *Log) RemoveNode(name string, at fleet.Time, estimated bool) {
	if latest := l.Node(name); latest != nil {
		node := *latest
		node.To, node.Estimated, node.Observed = max(at, node.From), node.Estimated || estimated, max(l.Time(), node.Observed+1)
		l.AddNode(node)
	}
}
