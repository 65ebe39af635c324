package ledger

import (
	"cmp"
	"slices"

	"github.com/gputally/gputally/internal/model/fleet"
)

// phase is how far an attempt has got; a later one is further.
type phase uint8

const (
	between phase = iota
	waiting
	queued
	submitting
	pending
	suspended
	starting
	running
)

var phaseNames = [...]string{"between attempts", "waiting", "queued", "submitting", "pending", "suspended", "starting", "running"}

// phaseAfter is what follows each point.
var phaseAfter = [fleet.Finished]phase{waiting, waiting, queued, submitting, pending, starting, running}

// stage is a stretch in one phase, for one reason.
type stage struct {
	fleet.Span
	phase  phase
	reason fleet.Reason
	gpus   fleet.Share // held
}

// rank puts a stage that says why before another of its phase.
func (s *stage) rank() int { return 2*int(s.phase) + min(len(s.reason.Code), 1) }

func granted(a *fleet.Attempt) (total fleet.Share) {
	for _, device := range a.Devices {
		total += device.Count
	}
	return total
}

// appendStages adds those of an attempt, which is known up to seen if it is not over.
func appendStages(stages []stage, a *fleet.Attempt, seen fleet.Time) []stage {
	points, end := a.Points(), seen
	onlySubmit := a.Course == nil && !a.Eligible.Known()
	if !slices.ContainsFunc(points[:fleet.Scheduled], fleet.Time.Known) {
		points[fleet.Received], onlySubmit = a.Submit, true
	}
	if a.Status != fleet.Open {
		end = max(slices.Max(points[:]), a.End)
	}
	if a.Start.Known() {
		billed := a.Held().To
		if a.OpenEnded() {
			billed = max(a.Start, end.Add(-a.Paused()))
		}
		if billed < end {
			stages, end = append(stages, stage{Span: fleet.Span{From: billed, To: end}, phase: suspended}), billed
		}
	}
	for i, from := range slices.Backward(points[:fleet.Finished]) {
		if !from.Known() {
			continue
		}
		s := stage{Span: fleet.Span{From: from, To: end}, phase: phaseAfter[i]}
		switch point := fleet.Point(i); {
		case point == fleet.Received && onlySubmit:
			s.phase = pending // such a record does not tell a hold from the queue
		case point == fleet.Scheduled && !a.Running.Known() && !points[fleet.Ran].Known() && a.Course == nil:
			s.phase = running
		}
		if s.phase >= starting {
			s.gpus = granted(a)
		}
		stages, end = appendByReason(stages, s, a), min(end, from)
	}
	return stages
}

// appendByReason cuts s where the reason for waiting changes.
func appendByReason(stages []stage, s stage, a *fleet.Attempt) []stage {
	if a.Course != nil && s.phase != running {
		for _, reason := range slices.Backward(a.Course.Reasons) {
			// Why it had no GPUs does not explain a slow start, nor the other way round.
			if reason.Since >= s.To || s.phase == starting && reason.Since < s.From || s.phase == starting && reason.Code == fleet.Unschedulable {
				continue
			}
			part := s
			part.From, part.reason = max(s.From, reason.Since), reason
			stages, s.To = append(stages, part), part.From
		}
	}
	return append(stages, s)
}

// furthest lays the stages of all attempts over each other, and returns at each time
// the one that is furthest on.
func furthest(stages []stage) (merged []stage) {
	type edge struct {
		at    fleet.Time
		stage int
	}
	var edges []edge
	for i, s := range stages {
		if !s.Empty() {
			edges = append(edges, edge{s.From, i}, edge{s.To, i})
		}
	}
	slices.SortStableFunc(edges, func(a, b edge) int { return cmp.Compare(a.at, b.at) })
	var open [2 * (running + 1)][]int // by rank, latest last; those that have ended are dropped from the end
	var gpus fleet.Share
	for i, e := range edges {
		if s := &stages[e.stage]; e.at == s.From {
			open[s.rank()], gpus = append(open[s.rank()], e.stage), gpus+s.gpus
		} else {
			gpus -= s.gpus
		}
		if i+1 == len(edges) || edges[i+1].at == e.at {
			continue
		}
		var top stage
		for p, list := range open {
			for len(list) > 0 && stages[list[len(list)-1]].To <= e.at {
				list = list[:len(list)-1]
			}
			if open[p] = list; len(list) > 0 {
				top = stages[list[len(list)-1]]
			}
		}
		top.Span, top.gpus = fleet.Span{From: e.at, To: edges[i+1].at}, gpus
		if n := len(merged); n > 0 && merged[n-1].phase == top.phase && merged[n-1].reason.Code == top.reason.Code {
			merged[n-1].To, merged[n-1].gpus = top.To, max(merged[n-1].gpus, gpus)
		} else {
			merged = append(merged, top)
		}
	}
	return merged
}
