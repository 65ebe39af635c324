package fleet

import (
	"cmp"
	"slices"
	"sort"
)

// Vanished is the state of an attempt that was gone before anything said that it had ended.
const Vanished = "Vanished"

// lists are the coverage of the lists of pods and of nodes, each in order of time.
type lists struct{ pods, nodes []*Coverage }

func newLists(coverage []Coverage) *lists {
	l := &lists{}
	for i := range coverage {
		switch c := &coverage[i]; {
		case !c.To.Known(): // sinfo prints no time
		case c.Of == OfPods:
			l.pods = append(l.pods, c)
		case c.Of == OfNodes:
			l.nodes = append(l.nodes, c)
		}
	}
	byTime := func(a, b *Coverage) int { return cmp.Compare(a.To, b.To) }
	slices.SortFunc(l.pods, byTime)
	slices.SortFunc(l.nodes, byTime)
	return l
}

// splitAt returns the lists from before a time, of that time, and from after it.
func splitAt(sorted []*Coverage, t Time) (before, at, after []*Coverage) {
	first := sort.Search(len(sorted), func(i int) bool { return sorted[i].To >= t })
	end := sort.Search(len(sorted), func(i int) bool { return sorted[i].To > t })
	return sorted[:first], sorted[first:end], sorted[end:]
}

// sameCluster reports whether two lists are of one cluster. Lists seldom name theirs, so their
// content has to tell.
func sameCluster(earlier, later *Coverage) bool {
	if earlier.Cluster != "" && later.Cluster != "" {
		return earlier.Cluster == later.Cluster
	}
	if slices.ContainsFunc(earlier.Marks, func(mark string) bool { return slices.Contains(later.Marks, mark) }) {
		return true
	}
	// With nothing in common, they are of two clusters if the later has something that the earlier
	// should have had too. If all of it is newer, the cluster has been renewed, as spot nodes are.
	return earlier.Oldest.Known() && later.Oldest >= earlier.To
}

// isLacked reports whether a list from after something was last seen should have had it.
func isLacked(sorted []*Coverage, lastSeen Time, inScope func(*Coverage) bool) bool {
	_, own, later := splitAt(sorted, lastSeen)
	for _, had := range own {
		lacks := func(list *Coverage) bool { return inScope(list) && sameCluster(had, list) }
		if inScope(had) && slices.ContainsFunc(later, lacks) {
			return true
		}
	}
	return false
}

func (c *Coverage) mayBeOf(cluster string) bool {
	return c.Cluster == cluster || c.Cluster == "" || cluster == ""
}

func (c *Coverage) wouldHaveNode(n *Node) bool {
	inPool := func(pool string) bool { return slices.Contains(c.Pools, pool) }
	return c.mayBeOf(n.Cluster) && (len(c.Pools) == 0 || slices.ContainsFunc(n.Pools, inPool))
}

// boundNode starts a machine with the first list that has it if an earlier one did not, and ends
// it with the last if a later one does not.
func (l *lists) boundNode(machine Machine, versions []Node) {
	if len(l.nodes) < 2 {
		return
	}
	seen := Span{Forever, NoTime}
	for i := range versions {
		seen = Span{min(seen.From, versions[i].firstSeen()), max(seen.To, versions[i].Observed)}
	}
	if first := &machine[0]; first.Listed && !first.From.Known() && l.wasAbsent(first, seen.From) {
		first.From = min(seen.From, first.Span().To)
		first.Estimated = true
	}
	if last := &machine[len(machine)-1]; !last.To.Known() && isLacked(l.nodes, seen.To, func(c *Coverage) bool { return c.wouldHaveNode(last) }) {
		last.To = max(seen.To, last.From)
		last.Estimated = true
	}
}

// wasAbsent reports whether a list from before a node was first seen would have had it.
func (l *lists) wasAbsent(n *Node, firstSeen Time) bool {
	earlier, own, _ := splitAt(l.nodes, firstSeen)
	for _, had := range own {
		lacked := func(list *Coverage) bool { return list.wouldHaveNode(n) && sameCluster(list, had) }
		if had.wouldHaveNode(n) && slices.ContainsFunc(earlier, lacked) {
			return true
		}
	}
	return false
}

// endVanishedPods ends each pod that a later list lacks, or whose node is gone, where it was last seen.
func (f *Fleet) endVanishedPods(l *lists) {
	nodeEnds := map[[2]string]Time{}
	for _, machine := range f.Machines {
		if last := &machine[len(machine)-1]; last.To.Known() && last.Estimated && len(l.nodes) > 1 {
			nodeEnds[[2]string{f.ClusterOf(last.Cluster), last.Name}] = last.To
		}
	}
	var shared Interner
	for i, a := range f.attempts {
		if a.Source != SourcePodList || a.Status != Open {
			continue
		}
		inScope := func(c *Coverage) bool {
			return c.mayBeOf(a.Cluster) && (c.Namespace == "" || c.Namespace == a.Namespace)
		}
		nodeEnd, nodeIsGone := nodeEnds[[2]string{f.ClusterOf(a.Cluster), a.Nodes}]
		nodeIsGone = nodeIsGone && l.hasNodeListAfter(max(a.Observed, nodeEnd))
		if !nodeIsGone && !isLacked(l.pods, a.Observed, inScope) {
			continue
		}
		ended, class := *a, *a.Class
		class.State = Vanished
		ended.Class = shared.Class(class)
		ended.Status = Estimated
		ended.End = max(a.Observed, a.Start)
		f.attempts[i] = &ended
	}
}

func (l *lists) hasNodeListAfter(t Time) bool { return l.nodes[len(l.nodes)-1].To > t }

// takeTurns makes the GPUs of a claim that pods share count once. The pod that started first pays
// until it ends, and then the next.
func (f *Fleet) takeTurns() {
	users := map[[2]string][]int{}
	for i, a := range f.attempts {
		if a.SharedClaim != "" && a.Start.Known() {
			claim := [2]string{f.ClusterOf(a.Cluster), a.SharedClaim}
			users[claim] = append(users[claim], i)
		}
	}
	for _, places := range users {
		slices.SortFunc(places, func(i, j int) int {
			return cmp.Or(cmp.Compare(f.attempts[i].Start, f.attempts[j].Start), cmp.Compare(f.attempts[i].ID, f.attempts[j].ID))
		})
		paidUntil := NoTime
		for _, place := range places {
			turn := *f.attempts[place]
			held := turn.Held()
			if turn.OpenEnded() {
				held.To = Forever
			}
			switch {
			case held.To <= paidUntil:
				turn.Grant = &Grant{}
			case held.From < paidUntil:
				turn.Start = paidUntil
				if turn.Elapsed != NoMillis {
					turn.Elapsed = held.To.Sub(paidUntil)
				}
			}
			paidUntil = max(paidUntil, held.To)
			f.attempts[place] = &turn
		}
	}
}

// withSeenClaim gives a pod whose claim has been released what an earlier list showed of it.
func withSeenClaim(best *Attempt, versions []*Attempt) *Attempt {
	if best.Unpriced != ClaimUnseen {
		return best
	}
	var seen *Attempt
	for _, a := range versions {
		if a.Unpriced != ClaimUnseen && a.Start.Known() && (seen == nil || compareVersions(a, seen) > 0) {
			seen = a
		}
	}
	if seen == nil {
		return best
	}
	joined := *best
	joined.Grant = seen.Grant
	return &joined
}
