package fleet

import (
	"cmp"
	"iter"
	"slices"
)

// settleNodes returns the history of each node, in order of cluster and name.
func settleNodes(versions []Node, lists *listIndex) []NodeHistory {
	nodes := slices.Clone(versions)
	fillInClusters(nodes)
	slices.SortFunc(nodes, compareNodeVersions)

	var histories []NodeHistory
	sameNode := func(a, b *Node) bool { return a.Cluster == b.Cluster && a.Name == b.Name }
	for ofNode := range consecutiveGroups(nodes, sameNode) {
		history := nodeHistory(ofNode)
		lists.inferNodeLifetime(history, ofNode)
		histories = append(histories, history)
	}
	return histories
}

// fillInClusters gives a cluster to each version that names none, if only one cluster has a node of its name.
func fillInClusters(nodes []Node) {
	clustersByName := map[string][]string{}
	for i := range nodes {
		node := &nodes[i]
		if node.Cluster != "" && !slices.Contains(clustersByName[node.Name], node.Cluster) {
			clustersByName[node.Name] = append(clustersByName[node.Name], node.Cluster)
		}
	}
	for i := range nodes {
		clusters := clustersByName[nodes[i].Name]
		if len(clusters) == 1 {
			nodes[i].Cluster = clusters[0]
		}
	}
}

// compareNodeVersions sorts by node, then by From, and then best version first.
func compareNodeVersions(a, b Node) int {
	order := cmp.Or(
		cmp.Compare(a.Cluster, b.Cluster),
		cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.From, b.From),
		cmp.Compare(b.Observed, a.Observed),
		cmp.Compare(len(b.Sightings), len(a.Sightings)),
		cmp.Compare(b.GPUs(), a.GPUs()),
	)
	if order != 0 {
		return order
	}
	return compareAsText(b, a)
}

// nodeHistory takes the sorted versions of one node, and ends each where the next begins.
func nodeHistory(versions []Node) NodeHistory {
	var history NodeHistory
	sameFrom := func(a, b *Node) bool { return a.From == b.From }
	for group := range consecutiveGroups(versions, sameFrom) {
		from := group[0].From
		// Lists may have added changes from after this version begins, which it replaces.
		for len(history) > 0 && history.last().From >= from {
			history = history[:len(history)-1]
		}
		if len(history) > 0 {
			last := history.last()
			last.To = min(last.Span().To, from)
		}
		history = append(history, historyFromSightings(group)...)
	}
	return history
}

// consecutiveGroups cuts a sorted slice into groups of neighbours that belong together, and yields each group.
func consecutiveGroups[T any](sorted []T, belongTogether func(a, b *T) bool) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		rest := sorted
		for len(rest) > 0 {
			size := 1
			for size < len(rest) && belongTogether(&rest[0], &rest[size]) {
				size++
			}
			if !yield(rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}
