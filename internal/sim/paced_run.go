package sim

import (
	"fmt"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// PacedRun is a training run whose steps keep to a clock, so that each rank's lines can be made
// without the others'. One rank is slow.
type PacedRun struct {
	Name       string
	Ranks      int
	Start      fleet.Time
	StepLength fleet.Millis
}

// SlowRank returns the rank that holds the others up.
func (r PacedRun) SlowRank() int { return r.Ranks / 3 }

// Append adds what a rank's hook sends in a span: its steps, and a heartbeat each second.
func (r PacedRun) Append(out []byte, rank int, span fleet.Span) []byte {
	identity := step.Identity{
		Run:     r.Name,
		World:   r.Ranks,
		Host:    fmt.Sprintf("sim-h100-%02d", rank/GPUsPerNode+1),
		Cluster: Cluster,
	}
	// Times in this span count from the run's start.
	elapsed := fleet.Span{From: span.From - r.Start, To: span.To - r.Start}

	afterStart := elapsed.Clip(fleet.Span{From: 1, To: fleet.Forever})
	for end := range ticks(afterStart, r.StepLength) {
		line := step.Line{Identity: identity, Rank: rank, Step: r.stepAt(end) - 1, Time: int64(r.Start + end)}
		r.setPhases(&line)
		out = line.Append(out)
	}
	for at := range ticks(elapsed, fleet.Second) {
		line := step.Line{
			Identity: identity,
			Kind:     step.Heartbeat,
			Rank:     rank,
			Step:     r.stepAt(at),
			Time:     int64(r.Start + at),
			Phase:    "forward",
		}
		line.Set(step.CollectivesEntered, float64(collectivesPerStep*line.Step))
		out = line.Append(out)
	}
	return out
}

// stepAt returns the step that is under way at a time since the run's start.
func (r PacedRun) stepAt(elapsed fleet.Time) int64 { return int64(elapsed) / int64(r.StepLength) }

func (r PacedRun) setPhases(line *step.Line) {
	length := float64(r.StepLength)
	work := length * 0.75 * (1 + 0.02*noise(0, int64(line.Rank), line.Step, 0))
	if line.Rank == r.SlowRank() {
		work *= 1.25
	}

	// Values are cut to three decimals, which keeps the lines short.
	set := func(field step.Field, value float64) { line.Set(field, float64(int64(value*1000))/1000) }
	set(step.StepMS, length)
	set(step.DataMS, 0.01*work)
	set(step.ForwardMS, 0.32*work)
	set(step.BackwardMS, 0.61*work)
	set(step.OptimizerMS, 0.06*work)
	set(step.WaitMS, length-work)
	set(step.AllReduce.MS(), length-work)
	set(step.AllReduce.Count(), collectivesPerStep)
	set(step.AllReduce.Bytes(), 6e9)
}
