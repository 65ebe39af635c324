package findings

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// groupChange is a step in the state of a nodeGroup. A group can have millions, so the numbers are small.
type groupChange struct {
	at fleet.Time
	// If jobs is not 0, that many more jobs of a shape wait.
	shape jobShape
	jobs  int32
	// Otherwise, the free GPUs of one of the group's machines change by freed.
	machine int32
	freed   fleet.Share
}

// stranded yields each span of the window in which GPUs of the group were stranded, and how many were.
func (g *nodeGroup) stranded(demand *ledger.Demand, window fleet.Span) iter.Seq2[fleet.Span, int] {
	return func(yield func(fleet.Span, int) bool) {
		changes := g.changes(demand, window)
		state := newGroupState(g)
		for i := range len(changes) - 1 {
			state.apply(changes[i])
			span := fleet.Span{From: changes[i].at, To: changes[i+1].at}
			if span.Empty() {
				continue
			}
			if gpus := state.strandedGPUs(); gpus > 0 && !yield(span, gpus) {
				return
			}
		}
	}
}

// changes returns all that happened in the group during the window, in order.
func (g *nodeGroup) changes(demand *ledger.Demand, window fleet.Span) []groupChange {
	changes := slices.Clone(g.waits)
	for i, m := range g.machines {
		free := func(share fleet.Share, span fleet.Span) {
			within := span.Clip(window)
			if share == 0 || within.Empty() {
				return
			}
			changes = append(changes,
				groupChange{at: within.From, machine: int32(i), freed: share},
				groupChange{at: within.To, machine: int32(i), freed: -share},
			)
		}
		for _, node := range m.Versions {
			free(node.GPUs(), node.Span())
			free(-min(node.Unavailable, node.GPUs()), node.Span().Clip(since(node.UnavailableSince)))
		}
		for span, held := range demand.On(m) {
			free(-held, span)
		}
	}
	slices.SortFunc(changes, func(a, b groupChange) int { return cmp.Compare(a.at, b.at) })
	return changes
}

// groupState is what is free in a nodeGroup at an instant, and what waits for it.
type groupState struct {
	largestNode int
	free        []fleet.Share // by machine
	// nodesByFreeGPUs counts the machines by how many whole GPUs they have free. The count for 0 is not used.
	nodesByFreeGPUs map[int]int

	waiting map[jobShape]int
	shapes  []jobShape // the keys of waiting, largest first
}

func newGroupState(g *nodeGroup) *groupState {
	return &groupState{
		largestNode:     g.largestNode,
		free:            make([]fleet.Share, len(g.machines)),
		nodesByFreeGPUs: map[int]int{},
		waiting:         map[jobShape]int{},
	}
}

func (s *groupState) apply(c groupChange) {
	if c.jobs != 0 {
		s.addWaiting(c.shape, int(c.jobs))
		return
	}
	s.nodesByFreeGPUs[s.freeGPUs(c.machine)]--
	s.free[c.machine] += c.freed
	s.nodesByFreeGPUs[s.freeGPUs(c.machine)]++
}

func (s *groupState) freeGPUs(machine int32) int {
	whole := int(max(0, s.free[machine]) / fleet.OneGPU)
	return min(whole, s.largestNode)
}

func (s *groupState) addWaiting(shape jobShape, jobs int) {
	s.waiting[shape] += jobs
	if s.waiting[shape] == 0 {
		delete(s.waiting, shape)
	}
	if len(s.waiting) != len(s.shapes) {
		s.shapes = slices.SortedFunc(maps.Keys(s.waiting), func(a, b jobShape) int {
			return cmp.Or(cmp.Compare(b.total, a.total), cmp.Compare(b.perNode, a.perNode))
		})
	}
}

// strandedGPUs counts the free GPUs that waiting jobs would take if they were together. It hands them
// to the jobs that cannot be placed as things are, largest first, so that no GPU counts twice.
func (s *groupState) strandedGPUs() int {
	if len(s.shapes) == 0 {
		return 0
	}
	stranded := 0
	left := s.usableInGroupsOf(1)
	for _, shape := range s.shapes {
		if shape.total > left || s.usableInGroupsOf(shape.perNode) >= shape.total {
			continue
		}
		jobsServed := min(s.waiting[shape], left/shape.total)
		stranded += jobsServed * shape.total
		left -= jobsServed * shape.total
	}
	return stranded
}

// usableInGroupsOf counts the free GPUs that a job could use if it needs perNode of them together.
func (s *groupState) usableInGroupsOf(perNode int) int {
	groups := 0
	for gpus, nodes := range s.nodesByFreeGPUs {
		groups += gpus / perNode * nodes
	}
	return groups * perNode
}
