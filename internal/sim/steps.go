package sim

import (
	"fmt"
	"math"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// course is the steps of an attempt that reports them. They are long, so that a month has few.
type course struct {
	usual, extra fleet.Millis // a step's length, and what a straggler adds
	// steps is how many it finishes, and the first slow ones are from firstSlow on.
	steps, firstSlow int64
}

const (
	stepsEach       = 100
	checkpointEvery = 20
	// The parts of a usual step.
	workPart, dataPart, checkpointPart = 0.9, 0.005, 0.04
)

// chartCourse moves the onset of a straggler or a hang to the end of a step.
func (a *attempt) chartCourse() {
	c := &a.course
	c.usual, c.firstSlow = max(a.length/stepsEach/fleet.Second, 5)*fleet.Second, math.MaxInt32
	if a.shown {
		c.usual = 15 * fleet.Second
	}
	stop := a.end
	switch before := int64(min(a.onset, a.end).Sub(a.running) / c.usual); a.trouble {
	case straggler:
		c.firstSlow, c.extra = before, fleet.Millis(a.severity*workPart*float64(c.usual))
		a.onset = a.endOfStep(before - 1)
	case hang:
		a.onset = a.endOfStep(before - 1)
		stop = a.onset
	case hardwareFault:
		stop = a.onset
	}
	for a.endOfStep(c.steps) <= stop {
		c.steps++
	}
}

func (a *attempt) endOfStep(number int64) fleet.Time {
	c := &a.course
	return a.running.Add(c.usual*fleet.Millis(number+1) + c.extra*fleet.Millis(max(0, number+1-c.firstSlow)))
}

// saved is the end of its last checkpoint, or else its start.
func (a *attempt) saved() fleet.Time {
	if last := a.course.steps/checkpointEvery*checkpointEvery - 1; last > 0 {
		return a.endOfStep(last)
	}
	return a.start
}

func (a *attempt) line(kind step.Kind, rank int, number int64, at fleet.Time) *step.Line {
	g := a.gpus[rank]
	return &step.Line{Kind: kind, Rank: rank, Step: number, Time: int64(at), Identity: step.Identity{
		Run: fmt.Sprint("sim-", a.name, map[bool]string{true: "-again"}[a.round > 0]), World: len(a.gpus),
		Host: g.node.name, GPU: g.uuid, Model: a.pool.model, Cluster: Cluster, Job: strconv.Itoa(a.job),
	}}
}

// steps returns the lines of a span. Ranks are heard at its end, and each period while they hang.
func (f *Fleet) steps(a *attempt, span fleet.Span, period fleet.Millis) (out []byte) {
	c, done := &a.course, int64(0)
	for ; done < c.steps && a.endOfStep(done) < span.To; done++ {
		for rank := 0; rank < len(a.gpus) && a.endOfStep(done) >= span.From; rank++ {
			out = f.finishedStep(a, rank, done).Append(out)
		}
	}
	beat := func(at fleet.Time) {
		for rank := range a.gpus {
			out = a.beat(rank, done, at).Append(out)
		}
	}
	if a.trouble == hang {
		for at := range ticks(span.Clip(fleet.Span{From: a.onset + 1, To: a.end - 1}), period) {
			beat(at)
		}
	}
	if last := min(span.To, a.end) - 1; last > a.running && last >= span.From && last > a.endOfStep(done-1) {
		beat(last)
	}
	for rank := 0; rank < len(a.gpus) && span.Contains(a.end); rank++ {
		l := a.line(step.Exit, rank, -1, a.end)
		if l.Set(step.ExitCode, map[trouble]float64{hang: -15, hardwareFault: -15}[a.trouble]); a.trouble == hardwareFault && rank == a.culprit {
			l.Set(step.ExitCode, 1)
			l.Error = "RuntimeError: CUDA error: unspecified launch failure"
		}
		out = l.Append(out)
	}
	return out
}

func (f *Fleet) finishedStep(a *attempt, rank int, number int64) *step.Line {
	c, end := &a.course, a.endOfStep(number)
	l, length := a.line(step.Done, rank, number, end), float64(end.Sub(a.endOfStep(number-1)))
	own := workPart * float64(c.usual) * (1 + 0.006*f.noise(int64(a.job), int64(rank), -1) + 0.018*f.noise(int64(a.job), int64(rank), number))
	data := dataPart * float64(c.usual)
	if a.trouble == inputStall {
		data += a.severity * float64(c.usual)
	}
	compute, backward := own-data, 0.0
	if rank == a.culprit && number >= c.firstSlow {
		backward = float64(c.extra)
	}
	wait := length - own - backward
	if number%checkpointEvery == checkpointEvery-1 {
		l.Set(step.CheckpointMS, math.Round(checkpointPart*float64(c.usual)))
		wait -= l.Get(step.CheckpointMS)
	}
	for field, ms := range map[step.Field]float64{
		step.StepMS: length, step.DataMS: data, step.ForwardMS: 0.32 * compute, step.BackwardMS: 0.62*compute + backward, step.OptimizerMS: 0.06 * compute,
		step.WaitMS: wait, step.AllReduce.MS(): wait, step.AllReduce.Count(): 64, step.AllReduce.Bytes(): float64(c.usual) * 6e6,
		step.Tokens: float64((number + 1) * int64(c.usual) * int64(len(a.gpus)) * 4),
	} {
		l.Set(field, math.Round(ms))
	}
	return l
}

func (a *attempt) beat(rank int, number int64, at fleet.Time) *step.Line {
	const main = "train.py:212 in main\n"
	l := a.line(step.Beat, rank, number, at)
	l.Set(step.Entered, float64(64*number))
	switch l.Phase = "forward"; {
	case a.trouble != hang || at <= a.onset:
	case rank == a.culprit:
		l.Phase, l.Stack = "data", main+"train.py:148 in next_batch\nshards.py:77 in read_shard\nsocket.py:720 in readinto"
	default:
		l.Set(step.Entered, float64(64*number+1))
		l.Phase, l.Waiting, l.Stack = "wait", "allreduce", main+"train.py:171 in train_step\ndistributed_c10d.py:2810 in all_reduce"
	}
	return l
}
