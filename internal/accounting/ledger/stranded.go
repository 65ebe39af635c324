package ledger

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/accounting/pricing"
	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/text/words"
)

// leastWait is how long a scheduler may take before a wait says anything.
const leastWait = 5 * fleet.Minute

// shape is what a job needs: so many GPUs, in groups of so many on a node.
type shape struct{ total, together int }

// shelf is nodes that the same jobs may use.
type shelf struct {
	cluster, pool, model string
	machines             []*machine
	largest              int
	waits                []shelfChange
	longest              *fleet.Attempt
	longestWait          fleet.Millis
}

// shelfChange is in the free share of a machine or, if it has a shape, in the jobs that wait.
type shelfChange struct {
	at      fleet.Time
	by      fleet.Share
	machine int
	shape   shape
}

// findStranded finds when enough GPUs were free for a waiting job, but not together.
func (x *audit) findStranded() {
	var shelves []*shelf
	byKind, byMachine := map[[3]string]*shelf{}, map[*machine]*shelf{}
	for _, m := range x.placer.inventory.machines {
		node := m.at(x.Window.To)
		if len(node.Devices) != 1 || node.Devices[0].Slice != "" || node.Unit != "" || node.Unnamed {
			continue
		}
		h := x.placer.supplies(node)[0]
		key := [3]string{node.Cluster, h.pool, h.model}
		if byKind[key] == nil {
			byKind[key] = &shelf{cluster: node.Cluster, pool: h.pool, model: h.model}
			shelves = append(shelves, byKind[key])
		}
		s := byKind[key]
		s.machines, s.largest, byMachine[m] = append(s.machines, m), max(s.largest, wholeOf(node.GPUs())), s
	}
	for attempts := range x.fleet.Jobs() {
		for _, a := range attempts {
			if wait := waitOf(x.fleet, a); granted(a) >= 2*fleet.OneGPU && wait.Length() >= leastWait && !wait.Clip(x.Window).Empty() && !a.Ticket() {
				x.addWait(a, wait, shelves, byMachine)
			}
		}
	}
	// Holds on no known node could be on any, so what is free is then not known.
	for i := 0; i < len(shelves) && len(x.capacity.floating) == 0; i++ {
		if len(shelves[i].waits) > 0 {
			x.sweepShelf(shelves[i])
		}
	}
}

// forLackOfGPUs are the reasons for a wait that more free GPUs would end.
var forLackOfGPUs = []string{"Resources", "Priority", "None", fleet.Unschedulable}

func (x *audit) addWait(a *fleet.Attempt, wait fleet.Span, shelves []*shelf, byMachine map[*machine]*shelf) {
	parts, needs := x.partsOf(a, x.holderOf(a.Owner, a.Class)), shape{total: wholeOf(granted(a))}
	if len(parts) == 0 || parts[0].slice != "" {
		return
	}
	s := byMachine[parts[0].machine]
	if a.Start.Known() {
		needs.together = wholeOf(slices.MinFunc(parts, func(a, b part) int { return cmp.Compare(a.share, b.share) }).share)
	} else if at := slices.IndexFunc(shelves, func(s *shelf) bool { return s.serves(x.fleet.ClusterOf(a.Cluster), &parts[0]) }); at >= 0 {
		s, needs.together = shelves[at], min(needs.total, shelves[at].largest)
	}
	if s == nil || needs.together < 2 {
		return
	} else if length := wait.Length(); length > s.longestWait || length == s.longestWait && a.ID < s.longest.ID {
		s.longest, s.longestWait = a, length
	}
	add := func(span fleet.Span) {
		if span = span.Clip(x.Window); !span.Empty() {
			s.waits = append(s.waits, shelfChange{at: span.From, by: 1, shape: needs}, shelfChange{at: span.To, by: -1, shape: needs})
		}
	}
	if a.Course == nil || len(a.Course.Reasons) == 0 {
		add(wait)
		return
	}
	for _, reason := range slices.Backward(a.Course.Reasons) {
		if slices.Contains(forLackOfGPUs, reason.Code) {
			add(wait.Clip(fleet.Span{From: reason.Since, To: fleet.Forever}))
		}
		wait.To = min(wait.To, reason.Since)
	}
}

func (s *shelf) serves(cluster string, p *part) bool {
	return (s.cluster == "" || s.cluster == cluster) && (p.model == "" || strings.EqualFold(p.model, s.model)) &&
		(p.pool == "" || slices.Contains(strings.Split(s.pool, ","), p.pool))
}

func (s *shelf) changes(window fleet.Span) []shelfChange {
	changes := s.waits
	for i, m := range s.machines {
		add := func(span fleet.Span, by fleet.Share) {
			if span = span.Clip(window); !span.Empty() && by != 0 {
				changes = append(changes, shelfChange{at: span.From, by: by, machine: i}, shelfChange{at: span.To, by: -by, machine: i})
			}
		}
		for _, node := range m.versions {
			add(node.Span(), node.GPUs())
			add(node.Span().Clip(fleet.Span{From: node.UnavailableSince, To: fleet.Forever}), -min(node.Unavailable, node.GPUs()))
		}
		for _, h := range m.demand {
			add(h.span, -h.share)
		}
	}
	slices.SortFunc(changes, func(a, b shelfChange) int { return cmp.Compare(a.at, b.at) })
	return changes
}

func (x *audit) sweepShelf(s *shelf) {
	changes, free := s.changes(x.Window), make([]fleet.Share, len(s.machines))
	whole := func(machine int) int { return min(int(max(0, free[machine])/fleet.OneGPU), s.largest) }
	nodesWith, waiting := map[int]int{}, map[shape]int{}
	var shapes []shape
	f, values := x.finding(KindStranded, nil, s.cluster, s.pool, s.model), x.idleCosts.of(pricing.Item{Model: s.model, Pools: strings.Split(s.pool, ",")})
	var lasted fleet.Millis
	var most int
	for i, c := range changes[:len(changes)-1] {
		if c.shape == (shape{}) {
			nodesWith[whole(c.machine)]--
			free[c.machine] += c.by
			nodesWith[whole(c.machine)]++
		} else if waiting[c.shape] += int(c.by); waiting[c.shape] == 0 || waiting[c.shape] == int(c.by) {
			maps.DeleteFunc(waiting, func(_ shape, count int) bool { return count == 0 })
			shapes = slices.SortedFunc(maps.Keys(waiting), func(a, b shape) int { return cmp.Or(b.total-a.total, b.together-a.together) })
		}
		span := fleet.Span{From: c.at, To: changes[i+1].at}
		if span.Empty() || len(shapes) == 0 {
			continue
		}
		gpus := strandedOf(nodesWith, shapes, waiting)
		if share := fleet.Share(gpus) * fleet.OneGPU; gpus > 0 {
			f.held.Add(share.For(span.Length()))
			f.bill.addSpan(values, share, span)
			f.span, lasted, most = fleet.Span{From: min(f.span.From, span.From), To: span.To}, lasted+span.Length(), max(most, gpus)
		}
	}
	name := strings.TrimSpace("pool " + s.pool)
	f.Owner, f.Cause = map[bool]string{true: "the cluster", false: name}[s.pool == ""], causeScheduler
	f.Summary = fmt.Sprintf("Jobs queued for %s while enough of them were free in %s, but scattered over its nodes", strings.TrimSpace(s.model+" GPUs"), f.Owner)
	f.NextStep = "Have the scheduler pack small jobs onto the fullest nodes, or keep some nodes for whole-node jobs."
	f.note("For %s, up to %s would have served a waiting job had they been together.", lengthOf(lasted), words.Count(most, "free GPU"))
	f.note("%s waited longest for several GPUs on a node: %s.", s.longest.Label(), lengthOf(s.longestWait))
}

// strandedOf hands the free GPUs to the waiting jobs that cannot be placed, largest first.
func strandedOf(nodesWith map[int]int, shapes []shape, waiting map[shape]int) (stranded int) {
	left := 0
	for gpus, nodes := range nodesWith {
		left += gpus * nodes
	}
	for _, needs := range shapes {
		if needs.total > left {
			continue
		}
		groups := 0
		for gpus, nodes := range nodesWith {
			groups += gpus / needs.together * nodes
		}
		if groups*needs.together < needs.total {
			taken := min(waiting[needs], left/needs.total) * needs.total
			stranded, left = stranded+taken, left-taken
		}
	}
	return stranded
}
