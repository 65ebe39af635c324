package diagnose

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
)

// tally sums an attempt's steps, one after the other. Times are milliseconds of the wall clock.
type tally struct {
	First, Last int64 // steps
	Count       int   // of those that were seen
	Compared    int   // and of those that were not warm-up or a pause
	Blind       int   // and of those whose own work is not known
	Span        [2]int64
	Lags        []lag // as attempt.Ranks
	Peers       peerage
	Episodes    []episode // that are over

	// Of the steps that were compared: their time; that less a replay in which every rank works
	// for the mean time; and the input and the collectives of the usual rank.
	Measured, Uneven, Input, Transfer float64
	UnevenSteps, InputSteps           int
	Busy, BusySteps                   float64
	Stages                            map[int32]float64 // the sum of each one's usual own work
	FirstStages                       map[int32]float64 // the same after stageHistorySteps, and never changed
	Pace, Network                     shift
	Flow                              step.Flow

	Spent spent
	// Saved is the productive time up to the last checkpoint, or -1.
	Saved float64
	// SavedAt is the time of that checkpoint, or 0.
	SavedAt int64
	// Stalls are the times when it looked hung, and then went on.
	Stalls []stretch
	// LongestEvaluation is that of any step after warm-up.
	LongestEvaluation float64
}

// mostlyBlind reports whether most steps do not tell own work from waiting.
func (t *tally) mostlyBlind() bool { return 2*t.Blind > t.Compared }

func (t *tally) clone() *tally {
	c := *t
	c.Lags, c.Episodes, c.Stages = slices.Clone(t.Lags), slices.Clone(t.Episodes), maps.Clone(t.Stages)
	c.Stalls = slices.Clip(t.Stalls)
	return &c
}

// warmUpSteps are looked at together, to tell which of them are warm-up.
const warmUpSteps = 12

// folder has what a tally needs only while it takes in steps.
type folder struct {
	*tally
	attempt *attempt
	rules   Rules
	scratch []float64
	own     []float64
}

func (t *tally) fold(a *attempt, steps []int64, rules Rules) {
	if len(steps) == 0 {
		return
	}
	f := &folder{tally: t, attempt: a, rules: rules}
	t.Lags = append(t.Lags, make([]lag, len(a.Ranks)-len(t.Lags))...)
	warm := 0
	if t.Last < 0 {
		t.First, t.Saved = steps[0], -1
		warm = f.countWarmUp(steps[:min(len(steps), warmUpSteps)])
	}
	for i, number := range steps {
		f.add(number, a.cellsOf(number), i < warm)
	}
}

// tidy orders cells by stage and rank, and keeps the last of any repeats.
func tidy(cells []cell) []cell {
	ordered := true
	for i := 1; i < len(cells) && ordered; i++ {
		ordered = cells[i-1].Stage < cells[i].Stage || cells[i-1].Stage == cells[i].Stage && cells[i-1].Rank < cells[i].Rank
	}
	if ordered {
		return cells
	}
	// Sorting keys moves less memory.
	const bits = 24
	keys := make([]uint64, len(cells))
	for i := range cells {
		keys[i] = uint64(cells[i].Stage)<<(bits+20) | uint64(cells[i].Rank)<<bits | uint64(i)&(1<<bits-1)
	}
	slices.Sort(keys)
	kept := make([]cell, 0, len(cells))
	for i, key := range keys {
		if i+1 == len(keys) || keys[i+1]>>bits != key>>bits {
			kept = append(kept, cells[key&(1<<bits-1)])
		}
	}
	return kept
}

// sample returns a value of up to most of n things, in order. Which ones changes with the step,
// and follows no pattern that ranks have.
func (f *folder) sample(n, most int, value func(i int) float64) []float64 {
	f.scratch = f.scratch[:0]
	for i := range min(n, most) {
		if n > most {
			i = int((uint64(i) + uint64(f.Count)*uint64(most)) * 2654435761 % uint64(n))
		}
		f.scratch = append(f.scratch, value(i))
	}
	slices.Sort(f.scratch)
	return f.scratch
}

func middle(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (f *folder) median(cells []cell, value func(*cell) float64) float64 {
	return middle(f.sample(len(cells), 31, func(i int) float64 { return value(&cells[i]) }))
}

func stepOf(c *cell) float64 { return float64(c.Step) }

func (f *folder) countWarmUp(steps []int64) (count int) {
	lengths := make([]float64, len(steps))
	for i, number := range steps {
		lengths[i] = f.median(f.attempt.cellsOf(number), stepOf)
	}
	f.Pace.Usual = middle(slices.Sorted(slices.Values(lengths[len(lengths)/2:])))
	for count < len(lengths)/2 && lengths[count] > 1.3*f.Pace.Usual {
		count++
	}
	return count
}

// summary is one step, of all its ranks.
type summary struct {
	number, time           int64
	length                 float64 // without what was set aside
	mostOwn, meanOwn       float64
	leastWait, meanWait    float64
	aside                  [excuseCount]float64
	split, whole, setAside bool
}

func (f *folder) add(number int64, cells []cell, warm bool) {
	s := f.summarise(number, cells)
	gap := f.median(cells, func(c *cell) float64 {
		if before := f.Lags[c.Index].Time; before > 0 && c.Time > 0 {
			return max(0, float64(c.Time-before)-float64(c.Step))
		}
		return 0
	})
	if f.Span[0] == 0 && s.time > 0 {
		f.Span[0] = s.time - int64(f.median(cells, stepOf))
	}
	if f.spend(&s, gap, warm) {
		f.compare(&s, cells)
	}
	for i := range cells {
		f.Lags[cells[i].Index].Time = cells[i].Time
	}
	f.Last, f.Count, f.Span[1] = number, f.Count+1, max(f.Span[1], s.time)
}

func (f *folder) summarise(number int64, cells []cell) summary {
	s := summary{number: number, leastWait: math.Inf(1), split: true, whole: len(cells) == f.attempt.size()}
	f.own = f.own[:0]
	for i := range cells {
		c := &cells[i]
		own := c.own()
		f.own, s.mostOwn, s.meanOwn = append(f.own, own), max(s.mostOwn, own), s.meanOwn+own
		s.leastWait, s.meanWait, s.split = min(s.leastWait, float64(c.Wait)), s.meanWait+float64(c.Wait), s.split && c.Split
		for excuse, ms := range c.Aside {
			if float64(ms) > s.aside[excuse] {
				s.aside[excuse], s.setAside = float64(ms), true
			}
		}
	}
	s.meanOwn, s.meanWait = s.meanOwn/float64(len(cells)), s.meanWait/float64(len(cells))
	s.time = int64(f.median(cells, func(c *cell) float64 { return float64(c.Time) }))
	s.length = max(s.mostOwn, f.median(cells, stepOf)-s.aside[0]-s.aside[1]-s.aside[2])
	return s
}

// A step counts as uneven, or as short of input, if this part of it was lost that way.
const (
	unevenPart = 0.10
	inputPart  = 0.20
)

func (f *folder) compare(s *summary, cells []cell) {
	input := f.median(cells, func(c *cell) float64 { return float64(c.Phases[dataPhase]) })
	f.Compared, f.Measured, f.Uneven, f.Input = f.Compared+1, f.Measured+s.length, f.Uneven+s.mostOwn-s.meanOwn, f.Input+min(input, s.meanOwn)
	if !s.split {
		f.Blind++
	}
	if input > inputPart*s.length {
		f.InputSteps++
	}
	f.compareRanks(s, cells)
	f.Pace.add(s, s.length, 1.15*f.Pace.Usual)
	busBytes := f.addReadings(cells)
	// The wait of the last to arrive is the time that the data took.
	if s.split && len(cells) > 1 && !s.setAside && 100*len(cells) >= 95*f.attempt.size() && len(f.attempt.Ranks) == f.attempt.size() {
		f.Transfer += s.leastWait
		f.Flow.AddStep(s.meanWait, s.leastWait, busBytes)
		f.Network.add(s, s.leastWait, f.Network.Usual+max(f.Network.Usual/2, 0.05*s.length))
	}
}

func (f *folder) addReadings(cells []cell) (meanBusBytes float64) {
	flow := &f.Flow
	for i := range cells {
		c := &cells[i]
		if flow.StepMS, flow.WaitMS = flow.StepMS+float64(c.Step), flow.WaitMS+float64(c.Wait); c.Traffic != nil {
			for kind, count := range c.Traffic.Counts {
				flow.Counts[kind] += float64(count)
			}
			flow.Bytes, flow.Failed = flow.Bytes+float64(c.Traffic.Bytes), flow.Failed+float64(c.Traffic.Failed)
			meanBusBytes += float64(c.Traffic.BusBytes) / float64(len(cells))
		}
		if c.Busy >= 0 {
			f.Busy, f.BusySteps = f.Busy+float64(c.Busy), f.BusySteps+1
		}
		if c.Memory >= 0 {
			f.Lags[c.Index].Memory.add(float64(f.Count), float64(c.Memory))
		}
	}
	return meanBusBytes
}

// shift follows a figure of the whole run, and finds when it stays above its own history.
type shift struct {
	// Usual is the lowest median of a block of steps.
	Usual  float64
	Block  [10]float64
	Filled int
	Score  int
	// Open is the stretch since Score left zero, and Worst the costliest that counted.
	Open, Worst stretch
}

// stretch is some steps in which something was too slow.
type stretch struct {
	First, Last int64
	From, To    int64 // times
	Steps, Late int
	// Sums over its steps: of the figure, of what it should have been, and of the steps' lengths.
	Value, Usual, Measured float64
}

func (s *stretch) add(of *summary, value, usual float64, late bool) {
	if s.Steps == 0 {
		s.First, s.From = of.number, max(0, of.time-int64(of.length))
	}
	if s.Steps, s.Value, s.Usual, s.Measured = s.Steps+1, s.Value+value, s.Usual+usual, s.Measured+of.length; late {
		s.Late, s.Last, s.To = s.Late+1, of.number, of.time
	}
}

func (s *stretch) excess() float64 { return max(0, s.Value-s.Usual) }

func (h *shift) add(s *summary, value, bound float64) {
	const enough = 10
	if late := h.Filled >= len(h.Block) && value > bound; late {
		h.Open.add(s, value, h.Usual, true)
		if h.Score = min(h.Score+1, 2*enough); h.Score >= enough && (h.Open.First == h.Worst.First || h.Open.excess() > h.Worst.excess()) {
			h.Worst = h.Open
		}
	} else if h.Score = max(h.Score-2, 0); h.Score == 0 {
		h.Open = stretch{}
	} else {
		h.Open.add(s, value, h.Usual, false)
	}
	h.Block[h.Filled%len(h.Block)] = value
	if h.Filled++; h.Filled%len(h.Block) == 0 {
		slices.Sort(h.Block[:])
		if median := middle(h.Block[:]); h.Filled == len(h.Block) || median < h.Usual {
			h.Usual = median
		}
	}
}

// usual is the length of a step now: the latest block's median, or the first steps'.
func (t *tally) usual() float64 {
	if t.Pace.Filled < len(t.Pace.Block) {
		return t.Pace.Usual
	}
	block := t.Pace.Block
	slices.Sort(block[:])
	return cmp.Or(middle(block[:]), t.Pace.Usual)
}
