package sim

import (
	"math"
	"strconv"

	"github.com/gputally/gputally/internal/model/fleet"
	"github.com/gputally/gputally/internal/model/step"
)

// stepPlan is the training steps of an attempt. It is zero unless the attempt reports them.
type stepPlan struct {
	// length is that of a usual step. Steps are long, so that a month has few.
	length fleet.Millis
	// count is how many steps the attempt finishes.
	count int64
	// A straggler adds delay to each step from firstSlow on.
	delay     fleet.Millis
	firstSlow int64
}

const (
	stepsPerAttempt    = 100
	minStepLength      = 5 * fleet.Second
	showcaseStepLength = 15 * fleet.Second
	checkpointEvery    = 20
	collectivesPerStep = 64

	// These are parts of a usual step. Loading data is within the work.
	workPart       = 0.9
	dataPart       = 0.005
	checkpointPart = 0.04

	// exitTerminated is how Python reports a process that was ended by SIGTERM.
	exitTerminated = -15
)

func (a *attempt) reportsSteps() bool { return a.steps.length > 0 }

// planSteps divides an attempt into steps. It moves the onset of a straggler or a hang back to the
// end of a step.
func (a *attempt) planSteps() {
	plan := &a.steps
	plan.firstSlow = math.MaxInt32
	plan.length = max(roundDown(a.length/stepsPerAttempt, fleet.Second), minStepLength)
	if a.isInShowcase {
		plan.length = showcaseStepLength
	}

	stepsBeforeOnset := int64(min(a.onset, a.end).Sub(a.running) / plan.length)
	workEnds := a.end
	switch a.trouble {
	case straggler:
		plan.firstSlow = stepsBeforeOnset
		plan.delay = fleet.Millis(a.severity * workPart * float64(plan.length))
		a.onset = a.endOfStep(stepsBeforeOnset - 1)
	case hang:
		a.onset = a.endOfStep(stepsBeforeOnset - 1)
		workEnds = a.onset
	case hardwareFault:
		workEnds = a.onset
	}
	for a.endOfStep(plan.count) <= workEnds {
		plan.count++
	}
}

// endOfStep takes a step's number, which counts from 0. Step -1 ends when the work begins.
func (a *attempt) endOfStep(number int64) fleet.Time {
	steps := number + 1
	slowSteps := max(0, steps-a.steps.firstSlow)
	return a.running.Add(a.steps.length*fleet.Millis(steps) + a.steps.delay*fleet.Millis(slowSteps))
}

// lastCheckpoint returns when the attempt last saved its work, or else its start.
func (a *attempt) lastCheckpoint() fleet.Time {
	checkpoints := a.steps.count / checkpointEvery
	if checkpoints == 0 {
		return a.start
	}
	return a.endOfStep(checkpoints*checkpointEvery - 1)
}

// stepLines returns what the hooks of an attempt's ranks send in a span. To keep the lines few, the
// ranks send a heartbeat only at the end of the span, and in each period while they hang.
func (f *Fleet) stepLines(a *attempt, span fleet.Span, period fleet.Millis) []byte {
	var out []byte
	current := int64(0) // the step that is under way at the end of the span
	for ; current < a.steps.count && a.endOfStep(current) < span.To; current++ {
		if a.endOfStep(current) < span.From {
			continue
		}
		for rank := range a.gpus {
			out = f.finishedStepLine(a, rank, current).Append(out)
		}
	}

	if a.trouble == hang {
		hanging := fleet.Span{From: a.onset + 1, To: a.end - 1}
		for at := range ticks(span.Clip(hanging), period) {
			out = a.appendHeartbeats(out, current, at)
		}
	}
	lastMoment := min(span.To, a.end) - 1
	if lastMoment >= span.From && lastMoment > a.endOfStep(current-1) {
		out = a.appendHeartbeats(out, current, lastMoment)
	}

	if span.Contains(a.end) {
		for rank := range a.gpus {
			out = a.exitLine(rank).Append(out)
		}
	}
	return out
}

func (a *attempt) newLine(kind step.Kind, rank int, number int64, at fleet.Time) *step.Line {
	run := "sim-" + a.name
	if a.retries > 0 {
		run += "-again"
	}
	g := a.gpus[rank]
	return &step.Line{
		Kind: kind,
		Rank: rank,
		Step: number,
		Time: int64(at),
		Identity: step.Identity{
			Run:     run,
			World:   len(a.gpus),
			Host:    g.node.name,
			GPU:     g.uuid,
			Model:   a.pool.model,
			Cluster: Cluster,
			Job:     strconv.Itoa(a.job),
		},
	}
}

func (f *Fleet) finishedStepLine(a *attempt, rank int, number int64) *step.Line {
	end := a.endOfStep(number)
	line := a.newLine(step.StepDone, rank, number, end)
	length := float64(end.Sub(a.endOfStep(number - 1)))
	usualLength := float64(a.steps.length)

	rankBias := 0.006 * noise(f.Seed, int64(a.job), int64(rank), -1)
	jitter := 0.018 * noise(f.Seed, int64(a.job), int64(rank), number)
	work := workPart * usualLength * (1 + rankBias + jitter)
	data := dataPart * usualLength
	if a.trouble == inputStall {
		data += a.severity * usualLength
	}
	compute := work - data
	delay := 0.0
	if rank == a.culprit && number >= a.steps.firstSlow {
		delay = float64(a.steps.delay)
	}
	wait := length - work - delay
	if number%checkpointEvery == checkpointEvery-1 {
		line.Set(step.CheckpointMS, math.Round(checkpointPart*usualLength))
		wait -= line.Get(step.CheckpointMS)
	}

	const (
		bytesPerMillisecond  = 6e6
		tokensPerMillisecond = 4 // for each rank
	)
	set := func(field step.Field, value float64) { line.Set(field, math.Round(value)) }
	set(step.StepMS, length)
	set(step.DataMS, data)
	set(step.ForwardMS, 0.32*compute)
	set(step.BackwardMS, 0.62*compute+delay)
	set(step.OptimizerMS, 0.06*compute)
	set(step.WaitMS, wait)
	set(step.AllReduce.MS(), wait)
	set(step.AllReduce.Count(), collectivesPerStep)
	set(step.AllReduce.Bytes(), usualLength*bytesPerMillisecond)
	set(step.Tokens, float64((number+1)*int64(a.steps.length)*int64(len(a.gpus))*tokensPerMillisecond))
	return line
}

// In a hang, the culprit is stuck reading data, and the other ranks wait for it in a collective.
const (
	culpritStack = "train.py:212 in main\ntrain.py:148 in next_batch\n" +
		"shards.py:77 in read_shard\nsocket.py:720 in readinto"
	waitingStack = "train.py:212 in main\ntrain.py:171 in train_step\ndistributed_c10d.py:2810 in all_reduce"
)

// appendHeartbeats adds a heartbeat of each rank, during the step with some number.
func (a *attempt) appendHeartbeats(out []byte, number int64, at fleet.Time) []byte {
	isHung := a.trouble == hang && at > a.onset
	for rank := range a.gpus {
		line := a.newLine(step.Heartbeat, rank, number, at)
		enteredCollectives := collectivesPerStep * number
		switch {
		case !isHung:
			line.Phase = "forward"
		case rank == a.culprit:
			line.Phase = "data"
			line.Stack = culpritStack
		default:
			line.Phase = "wait"
			line.LastCollective = "allreduce"
			line.Stack = waitingStack
			enteredCollectives++
		}
		line.Set(step.CollectivesEntered, float64(enteredCollectives))
		out = line.Append(out)
	}
	return out
}

func (a *attempt) exitLine(rank int) *step.Line {
	line := a.newLine(step.Exit, rank, -1, a.end)
	switch {
	case a.trouble == hardwareFault && rank == a.culprit:
		line.Set(step.ExitCode, 1)
		line.Error = lastLogLines[hardwareFault]
	case a.trouble == hardwareFault || a.trouble == hang:
		line.Set(step.ExitCode, exitTerminated)
	default:
		line.Set(step.ExitCode, 0)
	}
	return line
}
