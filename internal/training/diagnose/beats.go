package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
)

func (a *attempt) addBeat(r *rank, l *step.Line, rules Rules) {
	if l.Kind == step.Exit {
		r.Exited, r.Code = true, cmp.Or(int(l.Get(step.ExitCode)), r.Code)
	}
	// The first error is the cause; others follow from it.
	if r.Error == "" && (l.Step < 0 || l.Step >= r.Step || l.Kind == step.Exit) {
		r.Error = l.Error
	}
	if l.Kind == step.Exit && l.Phase == "" || l.Time < r.Beat.Time {
		return
	}
	before := r.Beat
	now := beat{
		Step:         l.Step,
		Time:         l.Time,
		Entered:      orUnknown(l, step.Entered),
		Progress:     orUnknown(l, step.Progress),
		Phase:        l.Phase,
		Waiting:      l.Waiting,
		Stack:        l.Stack,
		Channels:     l.Channels,
		BetweenSteps: l.Get(step.BetweenSteps) > 0,
	}
	if now.Step < 0 {
		now.Step = r.Step + 1
	}
	// A first heartbeat in a step shows no progress: it may come long after the step began.
	moved := now.Step == before.Step && (now.Entered > before.Entered || now.Progress > before.Progress || now.Phase != before.Phase) || now.Step > max(before.Step, r.Step+1)
	if moved && l.Kind == step.Beat && l.Error == "" {
		r.Moved = max(r.Moved, l.Time)
	} else if now.Step == before.Step && now.Stack == "" {
		now.Stack = before.Stack
	}
	r.Beat, r.Beats = now, true

	p := a.Pauses[now.Step]
	if r.Moved > 0 && float64(l.Time-r.Moved) >= rules.hangMS(0) {
		p.Stalled = true
	}
	p.Inferring = p.Inferring || l.Phase == "inference"
	if excuse := excuseOf(l.Phase); excuse >= 0 {
		p.Excused[excuse] = true
	}
	if a.Pauses == nil {
		a.Pauses = map[int64]pause{}
	}
	if p != (pause{}) && len(a.Pauses) < 100_000 {
		a.Pauses[now.Step] = p
	}
}

// inStep reports whether its latest heartbeat came after its latest step.
func (r *rank) inStep() bool {
	return r.Beats && (r.Beat.Time > r.StepTime || r.Beat.Time == r.StepTime && r.Beat.Step > r.Step)
}

var (
	peerError = regexp.MustCompile(`(?i)time[d ]*out|nccl|gloo|collective|connection (reset|closed)|broken pipe|DistBackendError|DistNetworkError`)
	waitPhase = regexp.MustCompile(`(?i)wait|collective|comm|barrier|reduce|gather|broadcast|to.?all|send|recv`)
)

// blocked reports whether it failed for want of another rank.
func (r *rank) blocked() bool {
	return r.Error != "" && peerError.MatchString(r.Error) && !strings.Contains(r.Error, "DataLoader")
}

// stopped reports whether it was told to end, as a launcher does to the peers of one that died.
func (r *rank) stopped() bool {
	return slices.Contains([]int{-15, 143, -2, 130, -1, 129}, r.Code) || strings.HasPrefix(r.Error, "KeyboardInterrupt")
}

func (r *rank) died() bool {
	return r.Exited && (r.Code != 0 || r.Error != "") && !r.blocked() && !r.stopped()
}

// aborted reports whether it ended with SIGABRT, which is how NCCL's watchdog ends a rank whose collective timed out.
func (r *rank) aborted() bool { return r.Code == -6 || r.Code == 134 }

func (r *rank) waits() bool { return r.blocked() || r.inStep() && waitPhase.MatchString(r.Beat.Phase) }
