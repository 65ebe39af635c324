package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// dropSuperseded keeps, of versions that share an id, those that no better
// version describes too.
func (f *Fleet) dropSuperseded(group []*Attempt) []*Attempt {
	if slices.ContainsFunc(group, isPod) {
		pods, others := splitPod(group)
		pod := f.withCourse(withSeenClaim(slices.MaxFunc(pods, compareVersions), pods), pods)
		return append(f.dropSuperseded(others), pod)
	}
	var followed []*Attempt
	if hasCourse := func(a *Attempt) bool { return a.Course != nil }; slices.ContainsFunc(group, hasCourse) {
		followed = slices.Clone(group)
	}
	var withClaims []*Attempt
	if slices.ContainsFunc(group, func(a *Attempt) bool { return a.Unpriced == ClaimUnseen }) {
		withClaims = slices.Clone(group)
	}
	slices.SortFunc(group, func(a, b *Attempt) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(a.Submit, b.Submit),
			cmp.Compare(a.Cluster, b.Cluster), compareVersions(b, a))
	})
	// Versions under one natural key are now adjacent, best first.
	var best []*Attempt
	for _, a := range group {
		if n := len(best); n > 0 && best[n-1].Start == a.Start && best[n-1].Submit == a.Submit && best[n-1].Cluster == a.Cluster {
			best[n-1] = f.resolve(best[n-1], a)
			continue
		}
		best = append(best, a)
	}

	superseded := make([]bool, len(best))
	eachRival(best, func(i, j int) {
		if sameAttempt(best[i], best[j]) {
			if compareRivals(best[i], best[j]) < 0 {
				superseded[i] = true
			} else {
				superseded[j] = true
			}
		}
	})
	kept := group[:0]
	for i, a := range best {
		if superseded[i] {
			delete(f.Disputed, a)
		} else {
			kept = append(kept, f.withCourse(withSeenClaim(a, withClaims), followed))
		}
	}
	return kept
}

// resolve returns which of two versions under one natural key counts. If they are equally recent
// and disagree, the one that was imported later is the correction of the other.
func (f *Fleet) resolve(better, other *Attempt) *Attempt {
	switch {
	case !disagree(better, other):
	case other.Import > better.Import:
		delete(f.Disputed, better)
		return other
	case other.Import == better.Import && other.Status == Final:
		f.Disputed[better] = true
	}
	return better
}

// splitPod sets apart the jobs of other clusters that only have the same id as a pod.
func splitPod(group []*Attempt) (pod, others []*Attempt) {
	for _, a := range group {
		inItsCluster := func(p *Attempt) bool {
			return isPod(p) && (p.Cluster == a.Cluster || p.Cluster == "" || a.Cluster == "")
		}
		if isPod(a) || a.Source == SourcePodList || slices.ContainsFunc(group, inItsCluster) {
			pod = append(pod, a)
		} else {
			others = append(others, a)
		}
	}
	return pod, others
}

// isPod reports whether the id of a is a pod's UID, which has one attempt whatever
// its versions say of the times.
func isPod(a *Attempt) bool {
	return (a.Source == SourceKubernetes || a.Source == SourceStateMetrics) && !a.Ticket()
}

// withCourse lets a version from a file or from metrics keep what a follower knew of
// its attempt: its job, its queue and why it waited.
func (f *Fleet) withCourse(best *Attempt, versions []*Attempt) *Attempt {
	followed := func(a *Attempt) bool { return a.Course != nil && a.Source != SourceStateMetrics }
	var from *Attempt
	for i := 0; i < len(versions) && !followed(best); i++ {
		if a := versions[i]; followed(a) && (isPod(a) || sameAttempt(a, best)) && (from == nil || compareVersions(a, from) > 0) {
			from = a
		}
	}
	if from == nil {
		return best
	}
	joined, course, class, owner := *best, *from.Course, *best.Class, *best.Owner
	course.Live, class.Queue, owner.Cluster = false, cmp.Or(from.Queue, best.Queue), cmp.Or(best.Cluster, from.Cluster)
	joined.Course, joined.Class, joined.Owner = &course, &class, &owner
	if f.Disputed[best] {
		f.Disputed[&joined] = true
	}
	return &joined
}

// eachRival visits the pairs that sameAttempt could accept, without trying all
// pairs: a table may use one name as the id of thousands of jobs.
// versions is sorted by start, so those that never started come first.
func eachRival(versions []*Attempt, visit func(i, j int)) {
	queued := map[Time][]int{}
	for i, a := range versions {
		for _, j := range queued[a.Submit] {
			visit(j, i)
		}
		if !a.Start.Known() {
			queued[a.Submit] = append(queued[a.Submit], i)
			continue
		}
		reach := a.Start + 1
		if a.Submit.Known() || a.Source == SourceSlurm {
			reach = max(reach, a.Held().To)
		}
		if vouched(a) == 1 {
			reach = Forever
		}
		for j := i + 1; j < len(versions) && j <= i+maxRivals && versions[j].Start < reach; j++ {
			visit(i, j)
		}
	}
}

// maxRivals bounds the versions of one id that are compared with each other
// while they overlap in time. A real job has a handful.
const maxRivals = 256

// sameAttempt reports whether two versions of one id, under different natural
// keys, describe one attempt. Dumps differ in their columns, a queued attempt
// has no start yet, and `sacct --truncate` moves starts.
func sameAttempt(a, b *Attempt) bool {
	if a.Cluster != b.Cluster && a.Cluster != "" && b.Cluster != "" {
		return false
	}
	bothSubmitted := a.Submit.Known() && b.Submit.Known()
	switch {
	case bothSubmitted && a.Submit != b.Submit:
		return false
	case a.Start == b.Start:
		return true
	// Slurm moves the start of a job whose nodes had to boot.
	case !a.Start.Known() || !b.Start.Known() || vouched(a)+vouched(b) > 0:
		return bothSubmitted
	default:
		overlap := !a.Held().Clip(b.Held()).Empty()
		return overlap && (bothSubmitted || a.Source == SourceSlurm && b.Source == SourceSlurm)
	}
}

// compareRivals is compareVersions, except that of two Slurm versions the one
// that was not truncated is better, however old.
func compareRivals(a, b *Attempt) int {
	if a.Source == SourceSlurm && b.Source == SourceSlurm && a.Status == b.Status && vouched(a)+vouched(b) == 0 && a.Start.Known() && b.Start.Known() && a.Start != b.Start {
		return cmp.Or(cmp.Compare(a.Held().Length(), b.Held().Length()), compareVersions(a, b))
	}
	return compareVersions(a, b)
}

// compareVersions is positive when a is the better version. The last terms
// only make the choice independent of arrival order.
func compareVersions(a, b *Attempt) int {
	order := cmp.Or(
		cmp.Compare(a.Status, b.Status),
		cmp.Compare(min(a.Start, MinTime), min(b.Start, MinTime)), // started beats queued
		cmp.Compare(vouched(a), vouched(b)),
		cmp.Compare(a.Observed, b.Observed),
		heldTime(a).Compare(heldTime(b)),
		cmp.Compare(a.Submit, b.Submit), cmp.Compare(a.Eligible, b.Eligible), cmp.Compare(a.Start, b.Start), cmp.Compare(a.End, b.End),
		cmp.Compare(a.Running, b.Running), cmp.Compare(a.Elapsed, b.Elapsed), cmp.Compare(a.Limit, b.Limit),
		cmp.Compare(a.Alias, b.Alias), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Nodes, b.Nodes),
	)
	if order != 0 {
		return order
	}
	if order = cmp.Or(compareTags(a, b), compareGrants(a.Grant, b.Grant)); order != 0 || a.Course == b.Course {
		return order
	}
	return cmp.Compare(fmt.Sprint(a.Course), fmt.Sprint(b.Course))
}

// vouched is 1 for an open version that a follower keeps up to date, however long
// ago it last changed.
func vouched(a *Attempt) int {
	if a.Status == Open && a.Live() {
		return 1
	}
	return 0
}

func compareTags(a, b *Attempt) int {
	order := cmp.Or(
		cmp.Compare(a.Account, b.Account), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.User, b.User),
		cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Pool, b.Pool),
		cmp.Compare(a.QoS, b.QoS), cmp.Compare(a.State, b.State), cmp.Compare(a.Source, b.Source),
		cmp.Compare(len(a.Labels), len(b.Labels)),
	)
	if order != 0 || len(a.Labels) == 0 {
		return order
	}
	return cmp.Compare(fmt.Sprint(a.Labels), fmt.Sprint(b.Labels))
}

func compareGrants(a, b *Grant) int {
	if a.Claim == b.Claim && a.Unpriced == b.Unpriced && a.SharedClaim == b.SharedClaim && slices.Equal(a.Devices, b.Devices) {
		return 0
	}
	typed := func(g *Grant) string {
		if len(g.Devices) == 0 {
			return ""
		}
		return g.Devices[0].Model
	}
	return cmp.Or(cmp.Compare(typed(a), typed(b)), cmp.Compare(fmt.Sprint(*a), fmt.Sprint(*b)))
}

func heldTime(a *Attempt) GPUTime {
	var total GPUTime
	if a.Start.Known() {
		for _, device := range a.Devices {
			total.Add(device.Count.For(a.Held().Length()))
		}
	}
	return total
}

// disagree reports whether two versions are equally recent, and differ on what was held or by whom.
func disagree(winner, loser *Attempt) bool {
	if winner.Status != loser.Status || winner.Observed != loser.Observed {
		return false
	}
	differ := func(a, b string) bool { return a != "" && b != "" && !strings.EqualFold(a, b) }
	return heldTime(winner) != heldTime(loser) ||
		!slices.Equal(slicesOf(winner), slicesOf(loser)) ||
		winner.Unpriced != loser.Unpriced ||
		differ(winner.Account, loser.Account) ||
		differ(winner.User, loser.User) ||
		differ(winner.Nodes, loser.Nodes) ||
		differ(winner.Name, loser.Name)
}

// slicesOf returns the names of the slices that a holds.
func slicesOf(a *Attempt) (names []string) {
	for _, device := range a.Devices {
		if device.Slice != "" {
			names = append(names, device.Slice)
		}
	}
	return names
}
