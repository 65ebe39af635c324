package kineto

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gputally/gputally/internal/model/step"
	"github.com/gputally/gputally/internal/source"
)

// addSteps passes a line for each ProfilerStep to out. The trace must have been summarised.
func (t *trace) addSteps(options *source.Options, out *source.Result) error {
	if len(t.steps) == 0 {
		out.Warn("it marks no steps; give the profiler a schedule, and call its step().")
	}
	slices.SortFunc(t.collectives, func(a, b collective) int { return cmp.Compare(a.start, b.start) })
	template := t.lineTemplate(out.File)
	activity := t.activity()
	// If a run has several ranks and the trace has no collectives, their time is unknown rather than zero.
	showsWaits := len(t.collectives) > 0 || template.World <= 1

	for _, number := range slices.Sorted(maps.Keys(t.steps)) {
		s := t.steps[number]
		line := template
		line.Step = number
		line.Time = t.unixMilli(s.to)
		line.Set(step.StepMS, milliseconds(s.length()))
		if showsWaits {
			line.Set(step.WaitMS, milliseconds(activity.busy.lengthWithin(s)-activity.working.lengthWithin(s)))
		}
		activity.setPhases(&line, s)
		t.countCollectives(&line, s)

		if err := line.Check(); err != nil {
			return err
		}
		if err := out.AddStep(options, 0, &line); err != nil {
			return err
		}
	}
	return nil
}

// lineTemplate returns what all lines of the trace share.
func (t *trace) lineTemplate(file string) step.Line {
	line := step.Line{Identity: step.Identity{Run: source.UnnamedRun, Host: t.Host}}
	if t.profile.Rank != nil {
		line.Rank = *t.profile.Rank
	} else {
		line.Rank, _ = source.RankInName(file) // A trace that names no rank anywhere is rank 0.
	}
	if t.profile.World != nil {
		line.World = max(*t.profile.World, 0)
	}
	if t.profile.GPU != nil {
		line.Model = *t.profile.GPU
	}
	return line
}

// unixMilli converts the time of an event. It returns 0 for a time that is not between the years 2001 and 2191,
// since such a trace counts from the machine's start.
func (t *trace) unixMilli(eventTime int64) int64 {
	const earliest, latest = 1e12, 7e12
	ms := t.BaseTime/1e6 + eventTime/1e6
	if ms < earliest || ms > latest {
		return 0
	}
	return ms
}

func milliseconds(ns int64) float64 { return float64(ns) / 1e6 }

// activity says when the device that trains was doing what. That is the GPU if the trace has kernels.
type activity struct {
	onGPU bool
	// working is the rank's own work, and busy is that together with its collectives.
	working, busy spanSet
	// phases are the calls on the CPU that make up each phase.
	phases map[step.Field]spanSet
}

func (t *trace) activity() *activity {
	// The CPU runs ahead of a GPU, so with a GPU its calls do not show how long backward and the optimizer took.
	if t.profile.Kernels > 0 {
		return &activity{
			onGPU:   true,
			working: union(t.computeKernels),
			busy:    union(t.computeKernels, t.ncclKernels),
			phases:  map[step.Field]spanSet{step.DataMS: union(t.dataCalls)},
		}
	}
	return &activity{
		working: union(t.cpuWork),
		busy:    union(t.cpuWork, t.glooCalls),
		phases: map[step.Field]spanSet{
			step.DataMS:      union(t.dataCalls),
			step.BackwardMS:  union(t.backward),
			step.OptimizerMS: union(t.optimizerCalls),
		},
	}
}

func (a *activity) setPhases(line *step.Line, s span) {
	for field, calls := range a.phases {
		if a.onGPU {
			// Loading data costs time only while the GPU has nothing else to do.
			line.Set(field, milliseconds(calls.lengthWithout(a.busy, s)))
		} else if len(calls) > 0 {
			line.Set(field, milliseconds(calls.lengthWithin(s)))
		}
	}
}

// countCollectives adds those that start within a step to its line.
func (t *trace) countCollectives(line *step.Line, s span) {
	first, _ := slices.BinarySearchFunc(t.collectives, s.from, func(c collective, time int64) int {
		return cmp.Compare(c.start, time)
	})
	for _, c := range t.collectives[first:] {
		if c.start >= s.to {
			break
		}
		line.Add(c.kind.Count(), 1)
		line.Add(c.kind.Bytes(), c.bytes)
	}
}
