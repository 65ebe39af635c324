package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
)

// Pipeline judges a trace of operations. Who is to blame is found as for any steps, by each
// rank's compute; what it costs is found by replaying the dependencies.
func Pipeline(name string, ops []step.Op, o Options) *Report {
	steps := graphsOf(ops)
	run, world := &Run{}, worldOf(ops)
	for _, g := range steps {
		for _, line := range g.lines(name) {
			_ = run.Add(&line) // there is one attempt
		}
	}
	o.Final = true
	report, j := run.judge(&Options{Final: true, Zone: o.Zone})
	if j == nil {
		return report
	}
	typical := typicalTimes(steps)
	replay := func(fixed func(*operation) bool) (total float64) {
		for _, g := range steps {
			total += g.replay(func(op *operation) float64 {
				if fixed(op) {
					return typical[op.Name]
				}
				return op.work
			})
		}
		return total
	}
	var observed float64
	for _, g := range steps {
		observed += g.length
	}
	measured, ideal := replay(func(*operation) bool { return false }), replay(func(*operation) bool { return true })
	if report.Ranks, report.Goodput, report.Communication, report.Others = world, nil, nil, []Finding{}; ideal <= 0 || report.Verdict == Unknown {
		return report
	}
	report.Slowdown = new(rounded(measured / ideal))
	if measured < 0.85*observed {
		report.Warnings = append(report.Warnings, fmt.Sprintf("The trace accounts for only %s of the steps' time, so the slowdown is rough.", percent(measured/observed)))
	}
	// These are judged anew, for their summaries to end with the replay's figures.
	for i, f := range judgeAttempt(j.attempt, j.options, true).findings {
		saved := measured - replay(func(op *operation) bool { return len(f.Culprits) == 0 || slices.Contains(f.Culprits, op.Rank) })
		f.lost, f.ranks = 1000*min(max(saved, 0), max(measured-ideal, 0)), world
		f.Share, f.Lasting = new(rounded(step.Ratio(f.lost/1000, measured-ideal))), slowdown(1000*measured, f.lost)
		f.note("Replayed, a step takes %s as it was, and %s with every operation at its kind's usual time.", lengthOf(1000*measured/float64(len(steps))), lengthOf(1000*ideal/float64(len(steps))))
		if f.finish(&o); i == 0 {
			report.Finding = *f
		} else {
			report.Others = append(report.Others, *f)
		}
	}
	if o.Rate != nil {
		report.Currency = orNull(o.Currency.Code)
	}
	return report
}

// worldOf allows for a trace that has one rank of each tensor-parallel group.
func worldOf(ops []step.Op) int {
	ranks, stride, highest := map[int]bool{}, 0, 0
	for _, op := range ops {
		ranks[op.Rank], highest = true, max(highest, op.Rank)
		for a := op.Rank; a != 0; {
			stride, a = a, stride%a
		}
	}
	if stride*len(ranks) == highest+stride && len(ranks) > 2 {
		return highest + stride
	}
	return len(ranks)
}

// operation is an Op in the graph of its step.
type operation struct {
	step.Op
	// work is its duration less any wait for its peers.
	work  float64
	after []*operation
	end   float64 // in the replay
}

func (op *operation) finish() float64 { return op.Start + op.Duration }

// graph is one step. The operations of a meeting start when all of them can.
type graph struct {
	ops      []operation
	meetings [][]*operation // in an order in which they can be replayed
	length   float64
}

func graphsOf(ops []step.Op) (graphs []*graph) {
	byStep, stages := map[int64]*graph{}, 0
	for _, op := range ops {
		if byStep[op.Step] == nil {
			byStep[op.Step] = &graph{}
		}
		byStep[op.Step].ops, stages = append(byStep[op.Step].ops, operation{Op: op, work: op.Duration}), max(stages, op.Stage+1)
	}
	for _, number := range slices.Sorted(maps.Keys(byStep)) {
		g := byStep[number]
		slices.SortFunc(g.ops, func(a, b operation) int {
			return cmp.Or(a.Rank-b.Rank, cmp.Compare(a.finish(), b.finish()), cmp.Compare(a.Start, b.Start), cmp.Compare(a.Name, b.Name), a.Seq-b.Seq)
		})
		g.ops = slices.CompactFunc(g.ops, func(a, b operation) bool { return a.Op == b.Op })
		g.link()
		g.meet(stages)
		graphs = append(graphs, g)
	}
	return graphs
}

// link makes each operation follow the last few of its rank that had ended when it began.
func (g *graph) link() {
	const slack, rounding, few = 0.005, 2e-5, 6 // timers overlap a little, and may be 32-bit floats
	first, last := g.ops[0].Start, 0.0
	for from, to := 0, 0; from < len(g.ops); from = to {
		for ; to < len(g.ops) && g.ops[to].Rank == g.ops[from].Rank; to++ {
			op := &g.ops[to]
			ended, _ := slices.BinarySearchFunc(g.ops[from:to], op.Start+slack, func(other operation, start float64) int { return cmp.Compare(other.finish(), start) })
			for i := max(0, ended-few); i < ended; i++ {
				if before := &g.ops[from+i]; before.finish()-op.Start <= max(rounding, before.Duration/4) {
					op.after = append(op.after, before)
				}
			}
			first, last = min(first, op.Start), max(last, op.finish())
		}
	}
	g.length = last - first
}

func isCompute(name string) bool { return strings.Contains(name, "compute") }

func isTransfer(name string) bool {
	return slices.ContainsFunc([]string{"send", "recv", "reduce", "gather", "broadcast", "to-all", "clip"}, func(word string) bool { return strings.Contains(name, word) })
}

// meetingKey is the same for the operations that wait for each other; -1 is any.
type meetingKey struct {
	name                string
	seq, replica, stage int
}

func (op *operation) meeting(stages int) (_ meetingKey, meets bool) {
	key := meetingKey{op.Name, op.Seq, op.Replica, op.Stage}
	switch direction, isReceive := strings.CutSuffix(op.Name, "-recv"); {
	case isReceive:
		key.name, key.stage = direction+"-send", (op.Stage+stages+map[bool]int{true: -1, false: 1}[direction == "forward"])%stages
	case strings.HasSuffix(op.Name, "-send"):
	case strings.Contains(op.Name, "embedding"):
		key.stage = -1
	case strings.Contains(op.Name, "clip"):
		key.replica, key.stage = -1, -1
	case isTransfer(op.Name) && !strings.Contains(op.Name, "layernorm"): // which stays within a tensor-parallel group
		key.replica = -1
	default:
		return key, false
	}
	return key, true
}

func lastStart(meeting []*operation) (start float64) {
	for _, op := range meeting {
		start = max(start, op.Start)
	}
	return start
}

func (g *graph) meet(stages int) {
	places := map[meetingKey]int{}
	var all [][]*operation
	for i := range g.ops {
		key, meets := g.ops[i].meeting(stages)
		if at, begun := places[key]; meets && begun {
			all[at] = append(all[at], &g.ops[i])
		} else if all = append(all, []*operation{&g.ops[i]}); meets {
			places[key] = len(all) - 1
		}
	}
	const skew = 0.01 // of clocks
	for _, meeting := range all {
		start := lastStart(meeting)
		// One that was over before its peer began did not wait for it.
		if slices.ContainsFunc(meeting, func(op *operation) bool { return op.finish() < start-skew }) {
			g.meetings = slices.AppendSeq(g.meetings, slices.Chunk(meeting, 1))
			continue
		}
		for _, op := range meeting {
			op.work = max(0, op.finish()-start)
		}
		g.meetings = append(g.meetings, meeting)
	}
	g.order()
}

// order puts each meeting after those that it follows. Where skewed clocks make a cycle, it is cut.
func (g *graph) order() {
	slices.SortStableFunc(g.meetings, func(a, b []*operation) int { return cmp.Compare(lastStart(a), lastStart(b)) })
	place, seen := make(map[*operation]int, len(g.ops)), make([]bool, len(g.meetings))
	for i, meeting := range g.meetings {
		for _, op := range meeting {
			place[op] = i
		}
	}
	ordered := make([][]*operation, 0, len(g.meetings))
	var visit func(int)
	visit = func(i int) {
		if seen[i] {
			return
		}
		seen[i] = true
		for _, op := range g.meetings[i] {
			for _, before := range op.after {
				visit(place[before])
			}
		}
		ordered = append(ordered, g.meetings[i])
	}
	for i := range g.meetings {
		visit(i)
	}
	g.meetings = ordered
}

// replay returns how long the step takes if each operation starts as soon as it can.
func (g *graph) replay(work func(*operation) float64) (length float64) {
	for i := range g.ops {
		g.ops[i].end = 0
	}
	for _, meeting := range g.meetings {
		start := 0.0
		for _, op := range meeting {
			for _, before := range op.after {
				start = max(start, before.end)
			}
		}
		for _, op := range meeting {
			op.end = start + work(op)
			length = max(length, op.end)
		}
	}
	return length
}

// typicalTimes are the mean for compute, which has to be done somewhere, and the median for
// transfers, whose outliers need not be.
func typicalTimes(graphs []*graph) map[string]float64 {
	all, typical := map[string][]float64{}, map[string]float64{}
	for _, g := range graphs {
		for i := range g.ops {
			all[g.ops[i].Name] = append(all[g.ops[i].Name], g.ops[i].work)
		}
	}
	for name, times := range all {
		if slices.Sort(times); isTransfer(name) {
			typical[name] = middle(times)
			continue
		}
		for _, time := range times {
			typical[name] += time / float64(len(times))
		}
	}
	return typical
}

// lines sums each rank's compute.
func (g *graph) lines(run string) (lines []step.Line) {
	for i, op := range g.ops {
		if i == 0 || op.Rank != g.ops[i-1].Rank {
			l := step.Line{Identity: step.Identity{Run: run, Stage: op.Stage}, Rank: op.Rank, Step: op.Step}
			l.Set(step.StepMS, 1000*g.length)
			l.Set(step.WaitMS, 1000*g.length)
			lines = append(lines, l)
		}
		if l := &lines[len(lines)-1]; isCompute(op.Name) {
			l.Add(map[bool]step.Field{true: step.BackwardMS, false: step.ForwardMS}[strings.Contains(op.Name, "backward")], 1000*op.Duration)
			l.Set(step.WaitMS, max(0, l.Get(step.WaitMS)-1000*op.Duration))
		}
	}
	return lines
}
