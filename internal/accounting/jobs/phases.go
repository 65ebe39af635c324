package jobs

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/accounting/ledger"
	"github.com/gputally/gputally/internal/model/fleet"
)

// phase is how far an attempt has got. A greater phase is further.
type phase uint8

const (
	betweenAttempts phase = iota
	waiting
	queued
	submitting
	pending
	suspended
	starting
	running
	phaseCount
)

var phaseNames = [phaseCount]string{
	"between attempts", "waiting", "queued", "submitting", "pending", "suspended", "starting", "running",
}

func (p phase) String() string { return phaseNames[p] }

// phaseAfter has the phase that follows each of the points T1 to T7.
var phaseAfter = [fleet.Finished]phase{waiting, waiting, queued, submitting, pending, starting, running}

// stage is a stretch of time in one phase, for one reason.
type stage struct {
	fleet.Span
	phase  phase
	reason fleet.WaitReason
	gpus   fleet.Share // held
}

// rankCount is the number of values of stage.rank.
const rankCount = 2 * int(phaseCount)

// rank is greater for a stage that is further on. Within a phase, it is greater for one that gives a reason.
func (s *stage) rank() int {
	rank := 2 * int(s.phase)
	if s.reason.Code != "" {
		rank++
	}
	return rank
}

// appendStages appends the stages of an attempt, latest first. Some may be empty. If the attempt is
// not over, they run up to lastSeen.
func appendStages(stages []stage, a *fleet.Attempt, lastSeen fleet.Time) []stage {
	points := a.Points()
	// A record that has only a submit time does not tell a hold from the queue.
	hasOnlySubmit := a.History == nil && !a.Eligible.Known()
	if !slices.ContainsFunc(points[:fleet.Scheduled], fleet.Time.Known) {
		points[fleet.Received] = a.Submit
		hasOnlySubmit = true
	}
	// A record from a file seldom says when the job's containers ran, and then has no time for starting.
	runsAtOnce := a.History == nil && !a.Running.Known() && !points[fleet.Ran].Known()

	end := lastSeen
	if a.Status != fleet.Open {
		end = max(slices.Max(points[:]), a.End)
	}
	if suspension := suspensionOf(a, end); !suspension.Empty() {
		stages = append(stages, stage{Span: suspension, phase: suspended})
		end = suspension.From
	}

	for i, from := range slices.Backward(points[:fleet.Finished]) {
		if !from.Known() {
			continue
		}
		point := fleet.Point(i)
		s := stage{Span: fleet.Span{From: from, To: end}, phase: phaseAfter[point]}
		if point == fleet.Received && hasOnlySubmit {
			s.phase = pending
		}
		if point == fleet.Scheduled && runsAtOnce {
			s.phase = running
		}
		if s.phase >= starting {
			s.gpus = ledger.Granted(a)
		}
		stages = appendByReason(stages, s, a)
		end = min(end, from)
	}
	return stages
}

// suspensionOf returns the time for which an attempt that lasts up to end is not billed. Slurm says
// how long a job was suspended but not when, so that time is put last.
func suspensionOf(a *fleet.Attempt, end fleet.Time) fleet.Span {
	if !a.Start.Known() {
		return fleet.Span{}
	}
	billedUntil := a.Held().To
	if a.OpenEnded() {
		billedUntil = max(a.Start, end.Add(-a.Paused()))
	}
	return fleet.Span{From: billedUntil, To: end}
}

// appendByReason appends s, cut wherever the attempt's reason for waiting changes.
func appendByReason(stages []stage, s stage, a *fleet.Attempt) []stage {
	if a.History == nil || s.phase == running {
		return append(stages, s)
	}
	for _, reason := range slices.Backward(a.History.WaitReasons) {
		if !s.isExplainedBy(reason) {
			continue
		}
		last := s
		last.From = max(s.From, reason.Since)
		last.reason = reason
		stages = append(stages, last)
		s.To = last.From
	}
	return append(stages, s)
}

// isExplainedBy reports whether a reason applies to the end of s. The reasons why an attempt had no
// GPUs do not explain a slow start, nor the other way round.
func (s *stage) isExplainedBy(reason fleet.WaitReason) bool {
	if reason.Since >= s.To {
		return false
	}
	if s.phase == starting {
		return reason.Since >= s.From && reason.Code != fleet.Unschedulable
	}
	return true
}

// stageEdge is the start or the end of a stage.
type stageEdge struct {
	at    fleet.Time
	stage *stage
}

// mergeStages lays the stages of a job's attempts over each other. At each time, the result has the
// stage that is furthest on, with the GPUs of them all. It is in order, and has no gaps.
func mergeStages(stages []stage) []stage {
	edges := edgesOf(stages)
	var merged []stage
	var open openStages
	for i, edge := range edges {
		open.cross(edge)
		isLastAtItsTime := i+1 < len(edges) && edges[i+1].at != edge.at
		if !isLastAtItsTime {
			continue
		}
		s := open.furthestAt(edge.at)
		s.Span = fleet.Span{From: edge.at, To: edges[i+1].at}
		s.gpus = open.gpus
		merged = appendOrExtend(merged, s)
	}
	return merged
}

func edgesOf(stages []stage) []stageEdge {
	var edges []stageEdge
	for i := range stages {
		if s := &stages[i]; !s.Empty() {
			edges = append(edges, stageEdge{at: s.From, stage: s}, stageEdge{at: s.To, stage: s})
		}
	}
	slices.SortStableFunc(edges, func(a, b stageEdge) int { return cmp.Compare(a.at, b.at) })
	return edges
}

// appendOrExtend appends s, or makes the last stage longer if s has the same phase and reason.
func appendOrExtend(stages []stage, s stage) []stage {
	if len(stages) == 0 {
		return append(stages, s)
	}
	last := &stages[len(stages)-1]
	if last.phase != s.phase || last.reason.Code != s.reason.Code {
		return append(stages, s)
	}
	last.To = s.To
	last.gpus = max(last.gpus, s.gpus)
	return stages
}

// openStages follows the stages that have begun, as mergeStages moves through time.
type openStages struct {
	// byRank has a stack for each rank, with the latest to begin on top. A stage that has ended is
	// dropped only once it comes to the top, so that a job of many pods costs no searching.
	byRank [rankCount][]*stage
	gpus   fleet.Share
}

func (o *openStages) cross(edge stageEdge) {
	s := edge.stage
	if edge.at == s.To {
		o.gpus -= s.gpus
		return
	}
	o.gpus += s.gpus
	o.byRank[s.rank()] = append(o.byRank[s.rank()], s)
}

// furthestAt returns the stage of the highest rank that lasts beyond an instant. If none does, the
// job is between attempts.
func (o *openStages) furthestAt(at fleet.Time) stage {
	for rank, stack := range slices.Backward(o.byRank[:]) {
		for len(stack) > 0 && stack[len(stack)-1].To <= at {
			stack = stack[:len(stack)-1]
		}
		o.byRank[rank] = stack
		if len(stack) > 0 {
			return *stack[len(stack)-1]
		}
	}
	return stage{phase: betweenAttempts}
}
