package diagnose

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// attempt is a run from one start to its end.
type attempt struct {
	Number int64
	World  int
	Ranks  []rank
	Index  map[int]int32 // into Ranks, by number

	// Pending are the steps after those in Tally, and Cells counts their ranks.
	Pending map[int64][]cell
	Cells   int
	// Pauses are what heartbeats said of those steps.
	Pauses map[int64]pause
	Tally  tally
	Tokens [2]reading // the first and the latest

	// FromFiles is set if its lines were imported. Those come rank by rank, and not step by step.
	FromFiles bool
	// TooLate counts the ranks' steps that came after Tally had passed them.
	TooLate int64

	// HiddenWaits is set if some collectives are in a compiled graph, where their waits look like own work.
	HiddenWaits bool
	// LearnsStages is set if the ranks say which is before them in a pipeline, and not their stages.
	LearnsStages bool
	// StagesAreStale is set if one has said so since the stages were worked out.
	StagesAreStale bool
}

// rank is the latest that one has said.
type rank struct {
	Number, Stage int
	Host, GPU     string
	// Began and Heard are the times of its first and latest lines, by its own clock.
	Began, Heard int64
	Step         int64 // the highest that it has finished, or -1
	StepTime     int64
	EarlierTime  int64 // of the step before that one, or 0
	Beat         beat
	Beats        bool
	Moved        int64 // when it last made progress
	Exited       bool
	Code         int
	Error        string
	TotalMB      float64
	OOMs         float64
	// Upstream is the rank before it in a pipeline, if HasUpstream is set.
	Upstream    int
	HasUpstream bool
}

type beat struct {
	Step, Time            int64
	Entered, Progress     float64 // -1 is not known
	Phase, Waiting, Stack string
	Channels              string
	// BetweenSteps is set where loops do long work: after a loader has run out, or at an occasional barrier.
	BetweenSteps bool
}

type reading struct {
	Time  int64
	Value float64
}

// The phases of own work that a line names. The rest of it is phaseCount.
const (
	dataPhase  = 0
	phaseCount = 4
)

var (
	phaseFields = [phaseCount]step.Field{step.DataMS, step.ForwardMS, step.BackwardMS, step.OptimizerMS}
	phaseNames  = [phaseCount + 1]string{"data", "forward", "backward", "optimizer", "other"}
)

// cell is one rank's step. Times are milliseconds.
type cell struct {
	Time         int64
	Rank, Index  int32
	Stage        int32
	Step, Wait   float32
	Phases       [phaseCount]float32
	Aside        [excuseCount]float32
	Memory, Busy float32 // -1 is not known
	// Split is set if its own work can be told from its wait.
	Split   bool
	Traffic *traffic
}

type traffic struct {
	Counts                  [step.CollectiveCount]float32
	Bytes, BusBytes, Failed float32
}

func (c *cell) aside() float64 { return float64(c.Aside[0] + c.Aside[1] + c.Aside[2]) }

func (c *cell) own() float64 { return max(0, float64(c.Step-c.Wait)-c.aside()) }

func orUnknown(l *step.Line, f step.Field) float64 {
	if l.Has(f) {
		return l.Get(f)
	}
	return -1
}

func (a *attempt) rankOf(l *step.Line) int32 {
	if l.Rank < len(a.Ranks) && a.Ranks[l.Rank].Number == l.Rank {
		return int32(l.Rank)
	}
	i, known := a.Index[l.Rank]
	if !known {
		if a.Index == nil {
			a.Index = map[int]int32{}
		}
		i, a.Ranks = int32(len(a.Ranks)), append(a.Ranks, rank{Number: l.Rank, Step: -1, Beat: beat{Step: -1, Entered: -1, Progress: -1}})
		a.Index[l.Rank] = i
	}
	return i
}

func (a *attempt) add(l *step.Line, rules Rules) {
	index := a.rankOf(l)
	r := &a.Ranks[index]
	a.World, r.Stage = max(a.World, l.World), max(r.Stage, l.Stage)
	r.Host, r.GPU = cmp.Or(r.Host, l.Host), cmp.Or(r.GPU, l.GPU)
	r.TotalMB, r.OOMs = max(r.TotalMB, l.Get(step.TotalMemoryMB)), max(r.OOMs, l.Get(step.OOMs))
	if l.Time > 0 {
		began := max(1, l.Time-int64(l.Get(step.StepMS)))
		r.Began, r.Heard = min(cmp.Or(r.Began, began), began), max(r.Heard, l.Time)
	}
	if count := (reading{l.Time, l.Get(step.Tokens)}); l.Has(step.Tokens) && l.Time > 0 {
		if a.Tokens[0].Time == 0 || count.Time < a.Tokens[0].Time {
			a.Tokens[0] = count
		}
		if a.Tokens[1].Time == 0 || count.Value > a.Tokens[1].Value {
			a.Tokens[1] = count
		}
	}
	a.HiddenWaits = a.HiddenWaits || l.Get(step.HiddenWaits) > 0
	if l.Kind != step.Done {
		a.addBeat(r, l, rules)
		return
	}
	a.noteUpstream(r, l)
	switch {
	case l.Step == r.Step-1:
		r.EarlierTime = l.Time
	case l.Step == r.Step+1:
		r.EarlierTime = r.StepTime
	case l.Step > r.Step:
		r.EarlierTime = 0
	}
	if l.Step > r.Step && l.Step <= a.Tally.Last {
		a.TooLate++
	}
	if l.Step > r.Step {
		r.Step, r.StepTime, r.Moved = l.Step, l.Time, max(r.Moved, l.Time)
		if !r.Exited && l.Step >= r.Beat.Step {
			r.Error = "" // it got over it
		}
	}
	if l.Step > a.Tally.Last {
		if a.Pending == nil {
			a.Pending = map[int64][]cell{}
		}
		cells := a.Pending[l.Step]
		if cells == nil && len(a.Pending) < 64 {
			cells = make([]cell, 0, len(a.Ranks))
		}
		a.Pending[l.Step], a.Cells = append(cells, a.cellOf(l, index)), a.Cells+1
	}
}

func (a *attempt) cellOf(l *step.Line, index int32) cell {
	c := cell{
		Time: l.Time, Rank: int32(l.Rank), Index: index, Stage: int32(l.Stage), Step: float32(l.Get(step.StepMS)), Wait: float32(l.Get(step.WaitMS)),
		Memory: float32(orUnknown(l, step.GPUMemoryMB)), Busy: float32(orUnknown(l, step.GPUPercent)), Split: l.Has(step.WaitMS),
	}
	var named float32
	for i, f := range phaseFields {
		c.Phases[i] = float32(l.Get(f))
		named += c.Phases[i]
	}
	for i, f := range excuseFields {
		c.Aside[i] = float32(l.Get(f))
	}
	if !c.Split && l.Has(step.ForwardMS) && l.Has(step.BackwardMS) {
		c.Split, c.Wait = true, max(0, c.Step-named-float32(c.aside()))
	}
	if count, bytes, busBytes := l.Traffic(a.size()); count+bytes+l.Get(step.Failed) > 0 {
		c.Traffic = &traffic{Bytes: float32(bytes), BusBytes: float32(busBytes), Failed: float32(l.Get(step.Failed))}
		for kind := range step.CollectiveCount {
			c.Traffic.Counts[kind] = float32(l.Get(kind.Count()))
		}
	}
	return c
}

// size is how many ranks there are, heard or not.
func (a *attempt) size() int { return max(a.World, len(a.Ranks)) }

func (a *attempt) ended() bool {
	return !slices.ContainsFunc(a.Ranks, func(r rank) bool { return !r.Exited })
}

// passed is the highest step that no rank which is heard has yet to report.
func (a *attempt) passed() int64 {
	lowest := int64(math.MaxInt64)
	for i := range a.Ranks {
		if r := &a.Ranks[i]; !r.Exited {
			lowest = min(lowest, r.Step)
		}
	}
	return lowest
}

// mostPending is how many cells wait for ranks that lag, or whose number is not known.
func (a *attempt) mostPending() int {
	const least, most = 50_000, 2_000_000
	if a.FromFiles {
		return most
	}
	return min(max(least, 400*len(a.Ranks)), most)
}

func (a *attempt) settle(rules Rules, over bool) {
	if len(a.Pending) == 0 || a.Tally.Last < 0 && len(a.Pending) < warmUpSteps && !over {
		return
	}
	until := int64(-1)
	if over {
		until = math.MaxInt64
	} else if len(a.Ranks) == a.World {
		until = a.passed()
	}
	steps, cells, most := slices.Sorted(maps.Keys(a.Pending)), a.Cells, a.mostPending()
	count := 0
	for ; count < len(steps) && (steps[count] <= until || cells > most); count++ {
		cells -= len(a.Pending[steps[count]])
	}
	if a.Tally.Last < 0 && count < warmUpSteps && !over && a.Cells <= most {
		return
	}
	a.learnStages()
	a.Tally.fold(a, steps[:count], rules)
	for _, number := range steps[:count] {
		delete(a.Pending, number)
	}
	a.Cells = cells
	maps.DeleteFunc(a.Pauses, func(number int64, _ pause) bool { return number < a.Tally.Last })
}

// tallied returns the sum of the steps so far. With final, that is all of them.
func (a *attempt) tallied(rules Rules, final bool) *tally {
	a.learnStages()
	steps := slices.Sorted(maps.Keys(a.Pending))
	if !final && len(steps) > 0 {
		count, _ := slices.BinarySearch(steps, min(a.passed(), math.MaxInt64-1)+1)
		steps = steps[:count]
	}
	if len(steps) == 0 {
		return &a.Tally
	}
	t := a.Tally.clone()
	t.fold(a, steps, rules)
	return t
}
