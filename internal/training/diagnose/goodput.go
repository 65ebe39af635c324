package diagnose

import (
	"math"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// The good reasons to make no progress.
const (
	checkpointing = iota
	evaluating
	compiling
	excuseCount
)

var excuseFields = [excuseCount]step.Field{step.CheckpointMS, step.EvalMS, step.CompileMS}

// excuseOf returns -1 for a phase that is none.
func excuseOf(phase string) int {
	phase = strings.ToLower(phase)
	for excuse, starts := range [excuseCount][]string{{"checkpoint", "ckpt", "sav"}, {"eval", "valid", "test"}, {"compil", "warm", "start", "init", "setup"}} {
		for _, start := range starts {
			if strings.HasPrefix(phase, start) {
				return excuse
			}
		}
	}
	return -1
}

// pause is what heartbeats said during a step.
type pause struct {
	Excused [excuseCount]bool
	Stalled bool
	// Inferring is set if the model ran without gradients, as in the rollouts of reinforcement learning.
	Inferring bool
}

// spent divides an attempt's time. Work is yet to be split into what was productive and what was lost.
type spent struct {
	Work, Unknown float64
	// Hung is the time of Stalls. The run went on after them, so what it did in them is unknown.
	Hung    float64
	Excused [excuseCount]float64
}

// spend files a step's time and the gap before it, and reports whether it is an ordinary one.
func (f *folder) spend(s *summary, gap float64, warm bool) (ordinary bool) {
	for excuse, ms := range s.aside {
		f.Spent.Excused[excuse] += ms
	}
	if !warm && f.Count > 0 {
		f.LongestEvaluation = max(f.LongestEvaluation, s.aside[evaluating])
	}
	usual, during, before := f.Pace.Usual, f.attempt.Pauses[s.number], f.attempt.Pauses[f.Last]
	surplus, into := gap+max(0, s.length-usual), &f.Spent.Unknown
	if s.length+gap > 2*usual {
		usual = f.usual()
		surplus = gap + max(0, s.length-usual)
		isLong := surplus >= f.rules.hangMS(usual)
		if isLong && (during.Stalled || before.Stalled) {
			into = &f.Spent.Hung
		} else if isLong && during.Inferring && gap < usual {
			into = &f.Spent.Work
		}
		for excuse := excuseCount - 1; excuse >= 0 && (isLong || !s.setAside); excuse-- {
			if during.Excused[excuse] || before.Excused[excuse] && gap > usual {
				into = &f.Spent.Excused[excuse]
			}
		}
	}
	if s.aside[checkpointing] > 0 || into == &f.Spent.Excused[checkpointing] {
		f.Saved, f.SavedAt = f.Spent.Work, s.time
	}
	if warm {
		into = &f.Spent.Excused[compiling]
	} else if into == &f.Spent.Unknown && s.length-usual < f.rules.hangMS(usual) {
		f.Spent.Work, f.Spent.Unknown = f.Spent.Work+s.length, f.Spent.Unknown+gap
		return true
	}
	if *into += surplus; into == &f.Spent.Hung && len(f.Stalls) < fleet.MaxLosses {
		from := s.time - int64(s.length+gap)
		f.Stalls = append(f.Stalls, stretch{First: s.number, From: from, To: from + int64(surplus)})
	}
	f.Spent.Work += min(s.length, usual)
	return false
}

// Goodput divides a run's GPU-seconds, across its attempts. Its JSON is public.
type Goodput struct {
	Total      string  `json:"total"`
	Productive string  `json:"productive"`
	Starting   string  `json:"starting" doc:"Up to each attempt's first step, and warm-up and compilation."`
	Input      string  `json:"input_stall"`
	Straggler  string  `json:"straggler_wait"`
	Network    string  `json:"network" doc:"What slow collectives added."`
	Checkpoint string  `json:"checkpoint"`
	Evaluation string  `json:"evaluation"`
	Hung       string  `json:"hung"`
	Redone     string  `json:"redone" doc:"Work that a restart threw away."`
	Unknown    string  `json:"unknown" doc:"Time that no step accounts for."`
	Ratio      float64 `json:"ratio" doc:"productive over total."`
}

// usage is a Goodput's terms in GPU-milliseconds, in the order of its fields.
type usage [10]int64

func gpuMS(ms float64, ranks int) int64 { return int64(min(math.Round(ms)*float64(ranks), 1<<52)) }

func seconds(gpuMS int64) string { return fleet.Millis(gpuMS).Seconds() }

// addUsage takes the attempt that followed, or nil.
func (j *judged) addUsage(sum *usage, next *judged) {
	t := j.tally
	s, since := t.Spent, j.sinceLastStep()
	excused := s.Excused
	s.Unknown += s.Hung
	s.Hung = 0
	switch excuse := j.excuse(); {
	case j.hung > 0:
		s.Hung += since
	case t.Count == 0:
		excused[compiling] += since
	case excuse >= 0:
		excused[excuse] += since
	default:
		s.Unknown += since
	}
	excused[compiling] += j.beforeFirstStep()
	straggler := min(j.straggling, s.Work)
	input := min(t.Input, s.Work-straggler)
	network := min(j.networkLost, s.Work-straggler-input)
	productive := s.Work - straggler - input - network
	redone := productive * j.partRedone(next)
	for i, ms := range [...]float64{productive - redone, excused[compiling], input, straggler, network, excused[checkpointing], excused[evaluating], s.Hung, redone, s.Unknown} {
		sum[i] += gpuMS(ms, j.size())
	}
}

// partRedone goes by the steps' numbers if the next attempt carries them on, and else by the last checkpoint.
func (j *judged) partRedone(next *judged) float64 {
	t := j.tally
	switch {
	case next == nil || t.Count == 0:
		return 0
	case next.tally.Count > 0 && next.tally.First > t.First:
		return float64(max(0, t.Last-next.tally.First+1)) / float64(t.Last-t.First+1)
	case j.ended() && !j.failed():
		return 0
	case t.Saved >= 0:
		return 1 - step.Ratio(t.Saved, t.Spent.Work)
	}
	return 1
}

// beforeFirstStep is the median over the ranks, each by its own clock.
func (j *judged) beforeFirstStep() float64 {
	if j.tally.Span[0] == 0 {
		return 0
	}
	var waits []float64
	for i := range j.Ranks {
		if r := &j.Ranks[i]; r.Began > 0 && r.StepTime > 0 && r.Step == j.tally.Last {
			waits = append(waits, float64(r.StepTime-r.Began-(j.tally.Span[1]-j.tally.Span[0])))
		}
	}
	if len(waits) == 0 {
		return 0
	}
	slices.Sort(waits)
	return max(0, middle(waits))
}

func (u *usage) goodput() *Goodput {
	var total int64
	for _, ms := range u {
		total += ms
	}
	if total == 0 {
		return nil
	}
	return &Goodput{
		seconds(total), seconds(u[0]), seconds(u[1]), seconds(u[2]), seconds(u[3]), seconds(u[4]), seconds(u[5]), seconds(u[6]), seconds(u[7]), seconds(u[8]), seconds(u[9]),
		rounded(float64(u[0]) / float64(total)),
	}
}
