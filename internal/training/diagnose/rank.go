package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/gputally/gputally/internal/model/step"
)

// rank is the latest state of one process of an attempt. Its times are by its own clock.
type rank struct {
	Number, Stage int
	Host, GPU     string
	// Began is when the rank is first known to have run, and Heard is the time of its latest line.
	Began, Heard int64
	// Step is the highest step that it has finished, or -1, and StepTime is when it did.
	Step     int64
	StepTime int64
	// EarlierTime is when it finished the step before Step, or 0.
	EarlierTime int64
	// Beat is its latest heartbeat, if Beats is set.
	Beat  beat
	Beats bool
	// Moved is when it last made progress.
	Moved int64
	// Code is its exit status, if Exited is set. A negative status is the signal that ended it.
	Exited bool
	Code   int
	Error  string
	// TotalMB is the size of its GPU's memory, and OOMs counts the allocations that failed.
	TotalMB float64
	OOMs    float64
	// Upstream is the rank before it in a pipeline, if HasUpstream is set.
	Upstream    int
	HasUpstream bool
}

// noteLine takes what any kind of line says of its rank.
func (r *rank) noteLine(line *step.Line) {
	r.Stage = max(r.Stage, line.Stage)
	r.Host = cmp.Or(r.Host, line.Host)
	r.GPU = cmp.Or(r.GPU, line.GPU)
	r.TotalMB = max(r.TotalMB, line.Get(step.TotalMemoryMB))
	r.OOMs = max(r.OOMs, line.Get(step.OOMs))
	if line.Time <= 0 {
		return
	}

	began := max(1, line.Time-int64(line.Get(step.StepMS)))
	if r.Began == 0 || began < r.Began {
		r.Began = began
	}
	r.Heard = max(r.Heard, line.Time)
}

// noteStep takes a finished step, which may come out of order.
func (r *rank) noteStep(line *step.Line) {
	switch {
	case line.Step == r.Step-1:
		r.EarlierTime = line.Time
	case line.Step == r.Step+1:
		r.EarlierTime = r.StepTime
	case line.Step > r.Step:
		r.EarlierTime = 0
	}
	if line.Step <= r.Step {
		return
	}

	r.Step = line.Step
	r.StepTime = line.Time
	r.Moved = max(r.Moved, line.Time)
	if !r.Exited && line.Step >= r.Beat.Step {
		r.Error = "" // The rank has recovered from it.
	}
}

// inStep reports whether the rank's latest heartbeat came after its latest finished step.
func (r *rank) inStep() bool {
	if !r.Beats {
		return false
	}
	if r.Beat.Time == r.StepTime {
		return r.Beat.Step > r.Step
	}
	return r.Beat.Time > r.StepTime
}

// position returns the step that the rank is in, or else the last that it finished.
func (r *rank) position() int64 {
	if r.inStep() {
		return max(r.Beat.Step, r.Step)
	}
	return r.Step
}

// hasCurrentBeat reports whether the latest heartbeat says what the rank is doing, or was doing when it was told
// to end.
func (r *rank) hasCurrentBeat() bool { return r.inStep() && !r.exitedByItself() }

var (
	peerError = regexp.MustCompile(
		`(?i)time[d ]*out|nccl|gloo|collective|connection (reset|closed)|broken pipe|DistBackendError|DistNetworkError`)
	waitPhase = regexp.MustCompile(`(?i)wait|collective|comm|barrier|reduce|gather|broadcast|to.?all|send|recv`)
)

// gaveUpWaiting reports whether the rank failed because another rank did not answer.
func (r *rank) gaveUpWaiting() bool {
	return r.Error != "" && peerError.MatchString(r.Error) && !strings.Contains(r.Error, "DataLoader")
}

// waits reports whether the rank is waiting for another, or was when it failed.
func (r *rank) waits() bool {
	return r.gaveUpWaiting() || (r.inStep() && waitPhase.MatchString(r.Beat.Phase))
}

// These are Linux's numbers. The ranks may run on another system than this program does.
const (
	sighup  = 1
	sigint  = 2
	sigabrt = 6
	sigterm = 15
)

// endedBy reports whether a signal ended the rank. For SIGTERM, Python gives the status -15 and a shell gives 143.
func (r *rank) endedBy(signal int) bool { return r.Code == -signal || r.Code == 128+signal }

// wasToldToEnd reports whether the rank was asked to end, as a launcher asks the peers of a rank that died.
func (r *rank) wasToldToEnd() bool {
	return slices.ContainsFunc([]int{sigterm, sigint, sighup}, r.endedBy) ||
		strings.HasPrefix(r.Error, "KeyboardInterrupt")
}

// exitedByItself reports whether the rank has ended, well or badly, without being asked to.
func (r *rank) exitedByItself() bool { return r.Exited && !r.wasToldToEnd() }

// died reports whether the rank ended with a failure of its own.
func (r *rank) died() bool {
	hasFailed := r.Code != 0 || r.Error != ""
	return hasFailed && r.exitedByItself() && !r.gaveUpWaiting()
}

// aborted reports whether SIGABRT ended the rank, which is what NCCL's watchdog sends when a collective times out.
func (r *rank) aborted() bool { return r.endedBy(sigabrt) }
