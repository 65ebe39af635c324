package diagnose

import (
	"cmp"

	"github.com/gputally/gputally/internal/model/step"
)

// beat is a heartbeat: where a rank was in a step that it had not finished yet.
type beat struct {
	Step, Time int64
	// Entered counts the collectives that the rank has entered, and Progress is a counter that rises while it
	// works. Either may be notKnown.
	Entered, Progress float64
	// The texts are those of step.Line.
	Phase, Waiting, Stack string
	Channels              string
	// BetweenSteps is set where loops do long work: after a loader has run out, or at an occasional barrier.
	BetweenSteps bool
}

// pause is what the heartbeats of all ranks said during a step.
type pause struct {
	// Excused says which excuses some rank had.
	Excused [excuseCount]bool
	// Stalled is set if some rank made no progress for long enough to be a hang.
	Stalled bool
	// Inferring is set if the model ran without gradients, as in the rollouts of reinforcement learning.
	Inferring bool
}

const maxPauses = 100_000

func (a *attempt) addBeatOrExit(r *rank, line *step.Line, rules Rules) {
	isExit := line.Kind == step.Exit
	if isExit {
		r.Exited = true
		r.Code = cmp.Or(int(line.Get(step.ExitCode)), r.Code)
	}
	// The first error is the cause, and later ones follow from it. One from a past step no longer holds.
	isCurrent := isExit || line.Step < 0 || line.Step >= r.Step
	if r.Error == "" && isCurrent {
		r.Error = line.Error
	}

	// An exit that names a phase also serves as a last heartbeat.
	if (isExit && line.Phase == "") || line.Time < r.Beat.Time {
		return
	}
	r.noteBeat(line)
	a.notePause(r, rules)
}

func (r *rank) noteBeat(line *step.Line) {
	now := beat{
		Step:         line.Step,
		Time:         line.Time,
		Entered:      valueOrNotKnown(line, step.CollectivesEntered),
		Progress:     valueOrNotKnown(line, step.Progress),
		Phase:        line.Phase,
		Waiting:      line.LastCollective,
		Stack:        line.Stack,
		Channels:     line.Channels,
		BetweenSteps: line.Get(step.BetweenSteps) > 0,
	}
	if now.Step < 0 {
		now.Step = r.Step + 1
	}

	if r.showsProgress(&now) && line.Kind == step.Heartbeat && line.Error == "" {
		r.Moved = max(r.Moved, line.Time)
	} else if now.Step == r.Beat.Step && now.Stack == "" {
		// The rank is where it was, so the stack that it sent earlier still holds.
		now.Stack = r.Beat.Stack
	}
	r.Beat = now
	r.Beats = true
}

// showsProgress reports whether a new heartbeat shows that the rank has moved since the last.
func (r *rank) showsProgress(now *beat) bool {
	before := &r.Beat
	if now.Step == before.Step {
		return now.Entered > before.Entered || now.Progress > before.Progress || now.Phase != before.Phase
	}
	// The first heartbeat of the next step shows no progress, since it may come long after that step began.
	return now.Step > max(before.Step, r.Step+1)
}

// notePause keeps what a rank's latest heartbeat says of its step, to explain the step if it turns out to be long.
func (a *attempt) notePause(r *rank, rules Rules) {
	p := a.Pauses[r.Beat.Step]
	if r.Moved > 0 && float64(r.Beat.Time-r.Moved) >= rules.hangMS(0) {
		p.Stalled = true
	}
	if r.Beat.Phase == "inference" {
		p.Inferring = true
	}
	if excuse := excuseOf(r.Beat.Phase); excuse != noExcuse {
		p.Excused[excuse] = true
	}

	if a.Pauses == nil {
		a.Pauses = map[int64]pause{}
	}
	if p != (pause{}) && len(a.Pauses) < maxPauses {
		a.Pauses[r.Beat.Step] = p
	}
}
