package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
)

// stepGraph is the operations of one step of a pipeline trace, with their dependencies. Its times are seconds.
type stepGraph struct {
	// ops are in the order of their ranks, and then of their ends.
	ops []operation
	// rendezvous has each operation once, in an order in which they can be replayed.
	rendezvous []rendezvous
	// length is how long the step took.
	length float64
}

// operation is an Op in the graph of its step.
type operation struct {
	step.Op
	// work is its duration less any wait for its peers.
	work float64
	// predecessors are the operations of the same rank that have to end before it starts.
	predecessors []*operation
	// replayedEnd is when it ends in the current replay.
	replayedEnd float64
}

func (op *operation) end() float64 { return op.Start + op.Duration }

// rendezvous is a set of operations that start when all of them can, such as a send and its receive.
// An operation that waits for no other rank is alone in its set.
type rendezvous []*operation

func (r rendezvous) lastStart() float64 {
	last := 0.0
	for _, op := range r {
		last = max(last, op.Start)
	}
	return last
}

// graphsOf returns a graph for each step of a trace, in order.
func graphsOf(ops []step.Op) []*stepGraph {
	opsByStep := map[int64][]operation{}
	stages := 0
	for _, op := range ops {
		opsByStep[op.Step] = append(opsByStep[op.Step], operation{Op: op, work: op.Duration})
		stages = max(stages, op.Stage+1)
	}

	var graphs []*stepGraph
	for _, number := range slices.Sorted(maps.Keys(opsByStep)) {
		graphs = append(graphs, newStepGraph(opsByStep[number], stages))
	}
	return graphs
}

func newStepGraph(ops []operation, stages int) *stepGraph {
	slices.SortFunc(ops, func(a, b operation) int {
		return cmp.Or(
			a.Rank-b.Rank,
			cmp.Compare(a.end(), b.end()),
			cmp.Compare(a.Start, b.Start),
			cmp.Compare(a.Name, b.Name),
			a.Seq-b.Seq,
		)
	})
	ops = slices.CompactFunc(ops, func(a, b operation) bool { return a.Op == b.Op })

	g := &stepGraph{ops: ops}
	firstStart := ops[0].Start
	lastEnd := 0.0
	firstOfRank := 0
	for i := range ops {
		op := &ops[i]
		if op.Rank != ops[firstOfRank].Rank {
			firstOfRank = i
		}
		op.findPredecessors(ops[firstOfRank:i])
		firstStart = min(firstStart, op.Start)
		lastEnd = max(lastEnd, op.end())
	}
	g.length = lastEnd - firstStart

	for _, matched := range matchOperations(ops, stages) {
		g.addRendezvous(matched)
	}
	g.sortByDependencies()
	return g
}

// findPredecessors makes an operation follow the last few of its rank that had ended when it began.
// It takes the rank's operations that end before this one does.
func (op *operation) findPredecessors(earlier []operation) {
	const (
		maxPredecessors = 6
		// The timers of consecutive operations overlap a little, and may be 32-bit floats.
		maxOverlap    = 0.005
		roundingError = 2e-5
	)
	ended, _ := slices.BinarySearchFunc(earlier, op.Start+maxOverlap, func(other operation, time float64) int {
		return cmp.Compare(other.end(), time)
	})
	for i := max(0, ended-maxPredecessors); i < ended; i++ {
		candidate := &earlier[i]
		overlap := candidate.end() - op.Start
		if overlap <= max(roundingError, candidate.Duration/4) {
			op.predecessors = append(op.predecessors, candidate)
		}
	}
}

var transferWords = []string{"send", "recv", "reduce", "gather", "broadcast", "to-all", "clip"}

func isTransfer(name string) bool {
	return slices.ContainsFunc(transferWords, func(word string) bool { return strings.Contains(name, word) })
}

// rendezvousKey is the same for the operations that wait for each other.
type rendezvousKey struct {
	name                string
	seq, replica, stage int
}

// acrossAll is the replica or the stage of a key whose operations span all replicas or all stages.
const acrossAll = -1

// rendezvousKey returns false for an operation that waits for no other rank of the trace.
func (op *operation) rendezvousKey(stages int) (rendezvousKey, bool) {
	key := rendezvousKey{name: op.Name, seq: op.Seq, replica: op.Replica, stage: op.Stage}
	direction, isReceive := strings.CutSuffix(op.Name, "-recv")
	switch {
	case isReceive:
		// A receive takes the key of its send. Activations come from the stage before, and gradients from the next.
		sender := op.Stage + 1
		if direction == "forward" {
			sender = op.Stage - 1
		}
		key.name = direction + "-send"
		key.stage = (sender + stages) % stages
	case strings.HasSuffix(op.Name, "-send"):
		// A send keeps its own key.
	case strings.Contains(op.Name, "embedding"):
		key.stage = acrossAll
	case strings.Contains(op.Name, "clip"):
		key.replica = acrossAll
		key.stage = acrossAll
	case isTransfer(op.Name) && !strings.Contains(op.Name, "layernorm"):
		// Layer norms are left out because they are reduced only within a tensor-parallel group.
		key.replica = acrossAll
	default:
		return key, false
	}
	return key, true
}

// matchOperations puts together the operations that have the same key.
func matchOperations(ops []operation, stages int) []rendezvous {
	var all []rendezvous
	indexOf := map[rendezvousKey]int{}
	for i := range ops {
		op := &ops[i]
		key, hasPeers := op.rendezvousKey(stages)
		if hasPeers {
			if index, found := indexOf[key]; found {
				all[index] = append(all[index], op)
				continue
			}
			indexOf[key] = len(all)
		}
		all = append(all, rendezvous{op})
	}
	return all
}

// addRendezvous adds matched operations, and takes their wait for each other off their work.
func (g *stepGraph) addRendezvous(matched rendezvous) {
	const maxClockSkew = 0.01
	start := matched.lastStart()

	// If one was over before its peer began, they did not wait for each other after all.
	if slices.ContainsFunc(matched, func(op *operation) bool { return op.end() < start-maxClockSkew }) {
		g.rendezvous = slices.AppendSeq(g.rendezvous, slices.Chunk(matched, 1))
		return
	}
	for _, op := range matched {
		op.work = max(0, op.end()-start)
	}
	g.rendezvous = append(g.rendezvous, matched)
}

// sortByDependencies sorts the rendezvous topologically. Where skewed clocks make a cycle, the cycle is cut.
func (g *stepGraph) sortByDependencies() {
	slices.SortStableFunc(g.rendezvous, func(a, b rendezvous) int { return cmp.Compare(a.lastStart(), b.lastStart()) })
	indexOf := make(map[*operation]int, len(g.ops))
	for i, members := range g.rendezvous {
		for _, op := range members {
			indexOf[op] = i
		}
	}

	sorted := make([]rendezvous, 0, len(g.rendezvous))
	visited := make([]bool, len(g.rendezvous))
	var visit func(int)
	visit = func(i int) {
		if visited[i] {
			return
		}
		visited[i] = true
		for _, op := range g.rendezvous[i] {
			for _, predecessor := range op.predecessors {
				visit(indexOf[predecessor])
			}
		}
		sorted = append(sorted, g.rendezvous[i])
	}
	for i := range g.rendezvous {
		visit(i)
	}
	g.rendezvous = sorted
}

// replay returns how long the step takes if each operation starts as soon as it can, and works for the given time.
func (g *stepGraph) replay(workOf func(*operation) float64) float64 {
	for i := range g.ops {
		g.ops[i].replayedEnd = 0
	}
	length := 0.0
	for _, members := range g.rendezvous {
		start := 0.0
		for _, op := range members {
			for _, predecessor := range op.predecessors {
				start = max(start, predecessor.replayedEnd)
			}
		}
		for _, op := range members {
			op.replayedEnd = start + workOf(op)
			length = max(length, op.replayedEnd)
		}
	}
	return length
}
