package diagnose

import "github.com/gputally/gputally/internal/model/fleet"

// spent divides the time of an attempt's steps, and of the gaps between them.
type spent struct {
	// Work is the time of training. Goodput later splits it into what was productive and what was lost.
	Work    float64
	Unknown float64
	// Hung is the time of tally.Stalls. The run went on after them, so Goodput counts it as unknown.
	Hung    float64
	Excused [excuseCount]float64
}

// surplusCause says why a step took longer than usual. It is an excuse, or one of these.
type surplusCause int

const (
	unexplained surplusCause = excuseCount + iota
	stalled
	inferring
)

// classifyTime adds a step's time, and the gap before it, to Spent. It reports whether the step is an ordinary
// one, in which the ranks can be compared.
func (acc *accumulator) classifyTime(s *stepSummary, gap float64, isWarmUp bool) (isOrdinary bool) {
	for excuse, ms := range s.excused {
		acc.Spent.Excused[excuse] += ms
	}
	if !isWarmUp && acc.Count > 0 {
		acc.LongestEvaluation = max(acc.LongestEvaluation, s.excused[evaluating])
	}

	usual := acc.Pace.Usual
	cause := unexplained
	if s.length+gap > 2*usual {
		// Pace.Usual is the run's best pace. A step that is far from it is measured against the current pace.
		usual = acc.usualStep()
		cause = acc.explainSurplus(s, gap, usual)
	}
	if s.excused[checkpointing] > 0 || cause == checkpointing {
		acc.Saved = acc.Spent.Work
		acc.SavedAt = s.time
	}
	if isWarmUp {
		cause = compiling
	}

	if cause == unexplained && s.length-usual < acc.rules.hangMS(usual) {
		acc.Spent.Work += s.length
		acc.Spent.Unknown += gap
		return true
	}
	acc.addSurplus(s, gap, surplusOf(s, gap, usual), cause)
	acc.Spent.Work += min(s.length, usual)
	return false
}

// surplusOf returns the time beyond that of a usual step: the gap before the step, and its overrun.
func surplusOf(s *stepSummary, gap, usual float64) float64 { return gap + max(0, s.length-usual) }

// explainSurplus finds the cause of a slow step in what the heartbeats said during it, and during the step before.
func (acc *accumulator) explainSurplus(s *stepSummary, gap, usual float64) surplusCause {
	during := acc.attempt.Pauses[s.number]
	before := acc.attempt.Pauses[acc.Last]
	isLong := surplusOf(s, gap, usual) >= acc.rules.hangMS(usual)

	// A step that timed its own excused work has had that taken off already. It is excused again only if it is long.
	if isLong || !s.hasExcusedTime {
		for excuse := range excuseCount {
			if during.Excused[excuse] || (before.Excused[excuse] && gap > usual) {
				return surplusCause(excuse)
			}
		}
	}
	switch {
	case isLong && (during.Stalled || before.Stalled):
		return stalled
	case isLong && during.Inferring && gap < usual:
		return inferring
	}
	return unexplained
}

func (acc *accumulator) addSurplus(s *stepSummary, gap, surplus float64, cause surplusCause) {
	switch cause {
	case unexplained:
		acc.Spent.Unknown += surplus
	case inferring:
		acc.Spent.Work += surplus
	case stalled:
		acc.Spent.Hung += surplus
		if len(acc.Stalls) < fleet.MaxLosses {
			from := s.time - int64(s.length+gap)
			acc.Stalls = append(acc.Stalls, stretch{First: s.number, From: from, To: from + int64(surplus)})
		}
	default:
		acc.Spent.Excused[cause] += surplus
	}
}
